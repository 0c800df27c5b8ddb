root: /
host: null
interval: 30.0
align: false
scaling:
  min: 1
  max: 100
  max_steps_per_node: 4
steps:
  cgroup_mount: /sys/fs/cgroup
  patterns: []
  keep_ended: 1000
  declared_expire: 2592000.0
schedulers:
  kubernetes:
    enabled: false
controller:
  enabled: false
  scontrol: scontrol
  node_name: null
  calls_per_minute: 60
  timeout: 10.0
topology:
  source: auto
  file: null
  interval: 300.0
  cron: null
  lstopo: null
  timeout: 30.0
  switches: null
  node_name: null
  gpus:
    include: []
    exclude: []
expect:
  sockets: null
  cores: null
  threads: null
  numa_nodes: null
  gpus: null
  gpu_pci_id: []
  min_memory: null
gpus:
  enabled: true
  interval: 5.0
  timeout: 10.0
  nvml_library: null
  order: []
output:
  file: null
  step_samples_every: 1
  job_samples_every: null
  buffer: 16
history:
  file: null
  on_disk: true
  keep: 2592000.0
  max_size: 256
socket:
  path: /run/node-agent/agent.sock
  group: null
metrics:
  listen: null
  steps: true
lsf:
  file: null
  checkpoint: /var/lib/node-agent/lsf.json
  interval: 5.0
  timeout: 30.0
  keep_gaps: 2592000.0
  this_host_only: false
  host: null
  site: null
  machine: null
  scale_host_factor: false
  service_level: null
