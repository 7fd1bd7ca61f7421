# A CPU head, and spot GPU workers that scale to zero. docs/clusters.md has the steps.
# Change: region, both IamInstanceProfile names, and the image.
cluster_name: tumorboard
max_workers: 8
idle_timeout_minutes: 3

provider:
  type: aws
  region: us-east-1
  # Spot instances cannot be stopped and started again.
  cache_stopped_nodes: false
  # Ray's own security group lets in only SSH, through which `ray dashboard` tunnels.

auth:
  ssh_user: ubuntu

docker:
  image: REGISTRY/tumorboard:cuda
  container_name: tumorboard
  run_options: ["--ulimit nofile=65536:65536"]

available_node_types:
  head:
    # With no CPU to offer, the head trains nothing. It audits, caches, validates and publishes.
    resources: {CPU: 0}
    node_config:
      InstanceType: m6i.2xlarge
      IamInstanceProfile: {Name: tumorboard-head}
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 300, Encrypted: true}}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g5.2xlarge
      InstanceMarketOptions: {MarketType: spot}
      IamInstanceProfile: {Name: tumorboard-worker}
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200, Encrypted: true}}
head_node_type: head

# Made by `ray get-auth-token --generate`.
file_mounts:
  ~/.ray/auth_token: ~/.ray/auth_token

# The image has everything.
setup_commands: []
head_setup_commands: []
worker_setup_commands: []

head_start_ray_commands:
  - ray stop
  - >-
    RAY_AUTH_MODE=token RAY_enable_autoscaler_v2=1 ray start --head --port=6379 --num-cpus=0
    --dashboard-host=127.0.0.1 --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - RAY_AUTH_MODE=token ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
