# A lab's own machines, reached by SSH. docs/clusters.md has the steps.
# Change: the addresses, ssh_user and the image. Keep the machines behind a firewall.
cluster_name: tumorboard-lab

provider:
  type: local
  head_ip: 192.0.2.10
  worker_ips: [192.0.2.11, 192.0.2.12]

auth:
  ssh_user: tumorboard

# Both are the number of worker_ips: Ray learns a machine's GPUs only once it has joined.
min_workers: 2
max_workers: 2

docker:
  image: REGISTRY/tumorboard:cuda
  container_name: tumorboard
  run_options: ["--ulimit nofile=65536:65536"]

file_mounts:
  # Made by `ray get-auth-token --generate`.
  ~/.ray/auth_token: ~/.ray/auth_token
  # The credentials and endpoint_url of your S3 server.
  ~/.aws: ~/.aws

# The image has everything.
setup_commands: []
head_setup_commands: []
worker_setup_commands: []

head_start_ray_commands:
  - ray stop
  - >-
    RAY_AUTH_MODE=token ray start --head --port=6379 --dashboard-host=127.0.0.1
    --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - RAY_AUTH_MODE=token ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
