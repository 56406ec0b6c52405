# Ray's cluster launcher on AWS. Fill in AMI, SECURITY_GROUP and PROFILE, and from a checkout's root:
#   pip wheel --no-deps --wheel-dir dist . && ray up deploy/cluster.yaml
#   ray dashboard deploy/cluster.yaml    # an SSH tunnel, for `ray job submit` in another terminal
#   ray job submit -- python -m raydqn train drop7 --device cuda --actors 4 --cluster.wait --out s3://BUCKET/drop7
cluster_name: raydqn
auth_mode: token
max_workers: 4
idle_timeout_minutes: 5
provider: { type: aws, region: us-west-2, cache_stopped_nodes: false }
auth: { ssh_user: ubuntu }

head_node_type: head
available_node_types:
  head:
    resources: { CPU: 0 } # it runs only the driver
    node_config:
      <<: &machine
        ImageId: AMI # Ubuntu 24.04, with an NVIDIA driver for CUDA 13
        SecurityGroupIds: [SECURITY_GROUP] # admits its own members, and SSH from your address
        IamInstanceProfile: { Name: PROFILE } # may start nodes and write to BUCKET
        MetadataOptions: { HttpTokens: required }
        BlockDeviceMappings: [{ DeviceName: /dev/sda1, Ebs: { VolumeSize: 128, Encrypted: true } }]
      InstanceType: m6i.xlarge
  gpu:
    min_workers: 0
    max_workers: 4
    resources: {}
    node_config:
      <<: *machine
      InstanceType: g6.2xlarge

file_mounts:
  ~/dist: dist
setup_commands:
  - sudo apt-get update && sudo apt-get install --yes gcc python3-dev python3-venv
  - python3 -m venv ~/venv && ~/venv/bin/pip install "$(ls ~/dist/raydqn-*.whl)[cuda13]" boto3 s3fs
  - echo 'export PATH=~/venv/bin:$PATH RAY_JOB_STOP_WAIT_TIME_S=120' >> ~/.bashrc
head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; ray start --head --port=6379 --dashboard-host=127.0.0.1
    --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379
