# A Ray cluster on machines that you can reach by ssh. Fill in the addresses, the user and the key.
# Each needs a Linux with glibc 2.28 or later, such as Ubuntu 24.04, and rsync, pip and libgomp1.
cluster_name: distbench

provider:
  type: local
  head_ip: 192.0.2.10
  worker_ips: [192.0.2.11, 192.0.2.12]

auth:
  ssh_user: ubuntu
  ssh_private_key: ~/.ssh/distbench  # Ray copies it to the head, which sets the workers up

# Paths on the right are relative to where `ray up` is run. docs/cluster.md says how to fill dist/.
file_mounts:
  ~/distbench-dist: ./dist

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

# `ray stop` ends every Ray process of this user on the machine.
# Ray's default autoscaler, v2, never starts the workers of a list of hosts.
head_start_ray_commands:
  - ray stop
  - >-
    RAY_enable_autoscaler_v2=0 ray start --head --port=6379 --disable-usage-stats
    --autoscaling-config ~/ray_bootstrap_config.yaml

# `ray down` stops only the head. A worker exits after 20 s without a connection to the head.
worker_start_ray_commands:
  - ray stop
  - >-
    RAY_gcs_rpc_server_reconnect_timeout_s=20 ray start --address="$RAY_HEAD_IP:6379"
    --include-log-monitor=false --disable-usage-stats
