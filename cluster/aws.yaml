# A CPU head and up to eight spot GPU workers on AWS. Fill in each placeholder (see docs/launching.md), then,
# from the root of the checkout:  ray up cluster/aws.yaml
cluster_name: raytrain
auth_mode: token
max_workers: 8
upscaling_speed: 8
idle_timeout_minutes: 5

provider:
  type: aws
  region: REPLACE_ME_REGION
  use_internal_ips: true
  cache_stopped_nodes: false  # a stopped node's disk is still billed, and still holds the pixel cache

auth:
  ssh_user: ubuntu
  # From outside the VPC:
  # ssh_proxy_command: ssh -W %h:%p USER@BASTION

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # it decodes the images and runs the driver, and trains nothing
    node_config:
      InstanceType: m6i.2xlarge
      IamInstanceProfile: {Name: REPLACE_ME_HEAD_PROFILE}
      # One image for both, because Ray refuses a node whose Python differs from the head's.
      ImageId: &image REPLACE_ME_AMI
      # Without a security group of ours, the launcher makes one that opens SSH to the internet.
      NetworkInterfaces: &network
        - DeviceIndex: 0
          SubnetId: REPLACE_ME_SUBNET
          Groups: [REPLACE_ME_SECURITY_GROUP]
          AssociatePublicIpAddress: false
      MetadataOptions: &metadata {HttpTokens: required}
      BlockDeviceMappings: &disks
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 200, VolumeType: gp3, Encrypted: true, DeleteOnTermination: true}
  gpu_worker:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g6.2xlarge  # one NVIDIA L4
      InstanceMarketOptions:
        MarketType: spot
        SpotOptions: {SpotInstanceType: one-time, InstanceInterruptionBehavior: terminate}
      # The launcher gives workers no role, and they write to the run folder.
      IamInstanceProfile: {Name: REPLACE_ME_WORKER_PROFILE}
      ImageId: *image
      NetworkInterfaces: *network
      MetadataOptions: *metadata
      BlockDeviceMappings: *disks

file_mounts:
  ~/raytrain-source/pyproject.toml: pyproject.toml
  ~/raytrain-source/README.md: README.md
  ~/raytrain-source/raytrain: raytrain
  ~/raytrain-source/cluster/pins.txt: cluster/pins.txt
  ~/raytrain-source/cluster/install.sh: cluster/install.sh
rsync_exclude: [__pycache__]

# A worker that starts days after the head gets the head's version of every library, pinned or not.
cluster_synced_files: [~/raytrain-versions.txt]
setup_commands: []  # left out, this installs a nightly build of Ray
head_setup_commands:
  - bash ~/raytrain-source/cluster/install.sh
  - ~/raytrain-venv/bin/pip freeze --exclude raytrain > ~/raytrain-versions.txt
worker_setup_commands:
  - bash ~/raytrain-source/cluster/install.sh --constraint ~/raytrain-versions.txt

# Jobs inherit these variables. The RAYTRAIN_ ones describe the gpu_worker above, which Ray cannot tell a job about.
head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536;
    RAYTRAIN_WORKER_GPUS=1 RAYTRAIN_WORKER_CPUS=8 RAYTRAIN_GPU_MEMORY_GB=22
    MLFLOW_TRACKING_URI=http://REPLACE_ME_MLFLOW_ADDRESS:5000
    MLFLOW_DISABLE_TELEMETRY=true RAY_USAGE_STATS_ENABLED=0
    ray start --head --port=6379 --num-cpus=0 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536;
    MLFLOW_DISABLE_TELEMETRY=true RAY_USAGE_STATS_ENABLED=0
    ray start --address=$RAY_HEAD_IP:6379
