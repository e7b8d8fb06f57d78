# A CPU head and up to eight spot GPU workers on Google Cloud. Fill in each placeholder (see docs/launching.md), then,
# from the root of the checkout:  ray up cluster/gcp.yaml
cluster_name: raytrain
auth_mode: token
max_workers: 8
upscaling_speed: 8
idle_timeout_minutes: 5

provider:
  type: gcp
  project_id: REPLACE_ME_PROJECT
  region: REPLACE_ME_REGION
  availability_zone: REPLACE_ME_ZONE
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
    node_config:  # the launcher adds its own service account, which can start workers and reach the project's buckets
      machineType: n2-standard-8
      # No accessConfigs, so no external address. Without networkInterfaces, the launcher gives every node one.
      networkInterfaces: &network
        - subnetwork: projects/REPLACE_ME_PROJECT/regions/REPLACE_ME_REGION/subnetworks/REPLACE_ME_SUBNET
      # One image for both, because Ray refuses a node whose Python differs from the head's.
      disks: &disks
        - boot: true
          autoDelete: true
          type: PERSISTENT
          initializeParams:
            sourceImage: REPLACE_ME_IMAGE
            diskSizeGb: "200"
            diskType: zones/REPLACE_ME_ZONE/diskTypes/pd-balanced
  gpu_worker:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1}
    node_config:
      machineType: g2-standard-8  # comes with one NVIDIA L4
      scheduling:
        provisioningModel: SPOT
        instanceTerminationAction: DELETE
        onHostMaintenance: TERMINATE
        automaticRestart: false
      # The launcher gives workers no service account, and they write to the run folder.
      serviceAccounts:
        - email: REPLACE_ME_WORKER_SERVICE_ACCOUNT
          scopes: ["https://www.googleapis.com/auth/cloud-platform"]
      networkInterfaces: *network
      disks: *disks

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
  - bash ~/raytrain-source/cluster/install.sh google-api-python-client  # for the autoscaler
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
