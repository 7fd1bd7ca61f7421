# A lab's own machines, reached by SSH. docs/deploying.md has the steps.
# Replace each value that starts with "!". Until then, `ray up` stops and names its line.
# Keep the machines behind a firewall.
cluster_name: tumorboard-lab
# `ray up` copies this machine's token to the head, and the head to the workers.
auth_mode: token

provider:
  type: local
  head_ip: !REPLACE_WITH_AN_ADDRESS
  # All of them are started: Ray learns a machine's GPUs only once it has joined.
  worker_ips: !REPLACE_WITH_A_LIST_OF_ADDRESSES

auth:
  ssh_user: tumorboard
  # It is copied to the head, which logs in to the workers with it. It must have no passphrase.
  ssh_private_key: ~/.ssh/tumorboard

docker:
  image: !REPLACE_WITH_YOUR_CUDA_IMAGE
  container_name: tumorboard
  run_options:
    - --ulimit nofile=65536:65536
    # Ray chooses NVIDIA's runtime on a machine with GPUs, but asks it for none.
    - --env NVIDIA_VISIBLE_DEVICES=all
    # `ray down` deletes the container. The volume keeps the cache and the runs' own files.
    - --volume tumorboard:/home/tumorboard/work
    - --env TUMORBOARD_HOME=/home/tumorboard/work
  # The head keeps a copy of the data as well as the prepared cases.
  head_run_options: ["--env TUMORBOARD_CACHE_GB=200"]
  worker_run_options: ["--env TUMORBOARD_CACHE_GB=100"]

file_mounts:
  # The credentials and endpoint_url of your S3 server.
  ~/.aws: ~/.aws

# Without that runtime, the machine would join with no GPUs and say nothing.
initialization_commands:
  - >-
    ! nvidia-smi >/dev/null 2>&1 ||
    docker info -f '{{.Runtimes}}' | grep -q nvidia-container-runtime ||
    { echo "Docker cannot use the GPUs. Run nvidia-ctk runtime configure, and restart Docker."; exit 1; }

# The token and the key arrive as private files of ssh_user.
setup_commands:
  - >-
    test "$(stat -c %u ~/.ray/auth_token)" = "$(id -u)" ||
    { echo "Build the image with --build-arg USER_ID=$(stat -c %u ~/.ray/auth_token), the id of ssh_user."; exit 1; }
head_setup_commands: []
worker_setup_commands: []

# `ray up` exports OMP_NUM_THREADS=1, which every task would keep however many CPUs it holds.
# It also chooses autoscaler v2, which takes this head for a worker and leaves a machine unused.
head_start_ray_commands:
  - ray stop
  - >-
    env -u OMP_NUM_THREADS RAY_enable_autoscaler_v2=0 ray start --head --port=6379
    --dashboard-host=127.0.0.1 --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - env -u OMP_NUM_THREADS ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
