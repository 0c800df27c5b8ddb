root: /srv/node
host: gpu017
interval: 10.0
align: true
scaling:
  min: 2
  max: 90
  max_steps_per_node: 3
steps:
  cgroup_mount: /cgroup
  patterns:
  - system.slice/run-{job}.scope
  keep_ended: 50
  declared_expire: 604800.0
controller:
  enabled: true
  scontrol: /opt/slurm/bin/scontrol
  node_name: g17
  calls_per_minute: 20
  timeout: 5.0
topology:
  source: hwloc
  file: null
  interval: 300.0
  cron: '*/15 6-22 * * mon-fri'
  lstopo: /usr/bin/lstopo
  timeout: 60.0
  switches: /etc/slurm/topology.conf
  node_name: g17
  gpus:
    include:
    - 1af4:1050
    exclude:
    - '8086'
expect:
  sockets: 2
  cores: 16
  threads: 32
  gpus: 4
  gpu_pci_id:
  - 10de:2330
  min_memory: 256000
output:
  file: /var/log/node-agent/agent.jsonl
  step_samples_every: 6
  buffer: 32
socket:
  path: /run/agent.sock
  group: operators
metrics:
  listen: 127.0.0.1:9817
lsf:
  file: /lsf/lsb.acct
  checkpoint: /var/lib/lsf.json
  interval: 2.0
  timeout: 10.0
  this_host_only: true
  host: g17
  site: SITE
  machine: cluster
  scale_host_factor: true
