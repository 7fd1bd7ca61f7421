# A CPU head, and spot GPU workers that scale to zero. docs/deploying.md has the steps.
# Replace each value that starts with "!". Until then, `ray up` stops and names its line.
# Change the region, in two places, and the IamInstanceProfile names if yours differ.
cluster_name: tumorboard
max_workers: 8
idle_timeout_minutes: 3
# `ray up` copies this machine's token to the head, and the head to the workers.
auth_mode: token

provider:
  type: aws
  region: us-east-1
  # Spot instances cannot be stopped and started again.
  cache_stopped_nodes: false
  # Ray's own security group lets in only SSH, through which `ray dashboard` tunnels.

auth:
  ssh_user: ubuntu

docker:
  image: !REPLACE_WITH_YOUR_CUDA_IMAGE
  container_name: tumorboard
  run_options: ["--ulimit nofile=65536:65536"]
  # The head keeps a copy of the data as well as the prepared cases.
  head_run_options: ["--env TUMORBOARD_CACHE_GB=200"]
  worker_run_options:
    - --env TUMORBOARD_CACHE_GB=100
    # Ray chooses NVIDIA's runtime, but asks it for no GPU.
    - --env NVIDIA_VISIBLE_DEVICES=all
    - --gpus all

available_node_types:
  head:
    # With no CPU to offer, the head gets no tasks. It is sized for sending cases to the workers.
    resources: {CPU: 0}
    node_config:
      InstanceType: m6i.2xlarge
      # It needs Docker, NVIDIA's container toolkit and driver 580 or later. Ray's default is older.
      ImageId: &ami !REPLACE_WITH_AN_AMI_ID
      IamInstanceProfile: {Name: tumorboard-head}
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 300, VolumeType: gp3, Throughput: 300, Encrypted: true}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g5.2xlarge
      ImageId: *ami
      InstanceMarketOptions: {MarketType: spot}
      IamInstanceProfile: {Name: tumorboard-worker}
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 200, VolumeType: gp3, Throughput: 300, Encrypted: true}
head_node_type: head

# Ray pulls the image, but logs in to no registry. Delete this if the image is not in your own ECR.
initialization_commands:
  - >-
    region=us-east-1;
    account=$(aws sts get-caller-identity --region $region --query Account --output text) &&
    aws ecr get-login-password --region $region |
    docker login --username AWS --password-stdin $account.dkr.ecr.$region.amazonaws.com

# The image has everything.
setup_commands: []
head_setup_commands: []
worker_setup_commands: []

# `ray up` exports OMP_NUM_THREADS=1, which every task would keep however many CPUs it holds.
head_start_ray_commands:
  - ray stop
  - >-
    env -u OMP_NUM_THREADS ray start --head --port=6379 --num-cpus=0 --dashboard-host=127.0.0.1
    --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - env -u OMP_NUM_THREADS ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
