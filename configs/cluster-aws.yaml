# A Ray cluster on AWS that scales with the pending tasks, and down to its head node when idle. It
# is validated against Ray's schema, and has never been launched. It is billed until `ray down`.
cluster_name: distbench
max_workers: 8
upscaling_speed: 2.0
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # it holds the driver and the cache, and runs no fit
    node_config:
      InstanceType: m6i.xlarge
      # Canonical's current Ubuntu 24.04; our libraries do not install on Ray's default, 18.04.
      # To look it up, you and the head's role need ssm:GetParameters. An AMI id here needs nothing.
      ImageId: &image
        resolve:ssm:/aws/service/canonical/ubuntu/server/24.04/stable/current/amd64/hvm/ebs-gp3/ami-id
      BlockDeviceMappings: &disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 256, Encrypted: true}}
  worker:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 16}
    node_config:
      InstanceType: m6i.4xlarge
      ImageId: *image
      InstanceMarketOptions: {MarketType: spot}  # a lost node's tasks run again elsewhere
      BlockDeviceMappings: *disk

# Paths on the right are relative to where `ray up` is run. docs/cluster.md says how to fill dist/.
file_mounts:
  ~/distbench-dist: ./dist

initialization_commands:
  - cloud-init status --wait || true  # a new machine is still setting apt up
  - sudo apt-get update && sudo apt-get -o DPkg::Lock::Timeout=600 install -y python3-pip libgomp1

# Install the submitter's Python, libraries and distbench: a node with other versions is rejected.
setup_commands:
  # `file_mounts` deletes no files, so remove the wheels of earlier versions.
  - cd ~/distbench-dist && ls -t distbench-*.whl | tail -n +2 | xargs rm -f
  - test -x ~/distbench-uv/bin/uv || python3 -m pip install --target ~/distbench-uv uv
  - >-
    ~/distbench-uv/bin/uv venv --clear ~/distbench-venv
    --python "$(cat ~/distbench-dist/python-version)"
  - >-
    ~/distbench-uv/bin/uv pip install --python ~/distbench-venv/bin/python --compile-bytecode
    --requirements ~/distbench-dist/requirements.txt 'ray[default]' ~/distbench-dist/distbench-*.whl
  - >-
    grep -q distbench-venv ~/.bashrc ||
    echo 'export PATH="$HOME/distbench-venv/bin:$PATH"' >> ~/.bashrc

head_setup_commands:
  - ~/distbench-uv/bin/uv pip install --python ~/distbench-venv/bin/python boto3

# The autoscaler is the one that cluster-hosts.yaml is tested with.
head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; RAY_enable_autoscaler_v2=0 ray start --head --port=6379
    --object-manager-port=8076 --disable-usage-stats --autoscaling-config ~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; ray start --address="$RAY_HEAD_IP:6379" --object-manager-port=8076
    --disable-usage-stats
