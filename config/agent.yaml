# node-agent's settings, each at its default. The agent reads /etc/node-agent/agent.yaml if it is
# there, or the file given to --config. Flags override the file.
#
#   node-agent config check FILE    says what is wrong with a file
#   systemctl reload node-agent     applies it; a bad file changes nothing
#
# Durations are 0.5, 30s, 5m, 2h, 7d or 4w. Sizes are as in Slurm: 512 is MiB, or 8G.

root: /                  # where sys/ and proc/ are read; needs a restart
host: null               # the name on every line; null is the kernel's host name under the root
cluster: null            # the name on the lines of jobs and steps; null is the scheduler's own
interval: 30s            # between samples
align: false             # sample at wall-clock multiples of the interval, on all nodes at once

scaling:
  min: 1                 # a lower percentage is raised to this, and flagged as clamped
  max: 100               # a higher one is lowered to this, and flagged as clamped
  max_steps_per_node: 4  # a step with no memory limit gets max divided by this

steps:
  cgroup_mount: /sys/fs/cgroup  # under the root; needs a restart
  patterns: []           # more cgroups to treat as steps: ["system.slice/run-{job}.scope"]
  keep_ended: 1000       # how many of the history's steps `node-agent steps --ended` lists
  declared_expire: 30d   # a declared job or step that was never removed ends after this

schedulers:              # the others need no setting
  kubernetes:
    enabled: false       # report each pod as a job

controller:              # ask slurmctld what a job asked for, and how it ended
  enabled: auto          # at most two calls a job, and none under a minute; true also asks for what
                         # Slurm does not constrain with cgroups; false never asks
  scontrol: scontrol     # the program, by name or path
  node_name: null        # Slurm's name for this node; null is from the cgroup path, else the short host name
  calls_per_minute: 60   # the limit on scontrol calls from this node
  timeout: 10s           # for one call

topology:
  source: auto           # hwloc, sysfs, or auto: hwloc where lstopo is installed and the root is /
  file: null             # a topology file, such as hwloc XML, to report instead of probing
  interval: 5m           # between reports; the first is at start
  cron: null             # replaces the interval, in local time: "*/15 * * * *"
  lstopo: null           # the program; null is lstopo-no-graphics or lstopo, from PATH
  timeout: 30s           # for one probe
  switches: null         # Slurm's topology.conf or topology.yaml, for this node's SLURM_TOPOLOGY_ADDR
  node_name: null        # its name in that file; null is controller.node_name, else the short host name
  gpus:
    include: []          # PCI ids to count as GPUs, as vendor:device or vendor: ["1af4:1050"]
    exclude: []          # PCI ids never to count, such as an integrated GPU's

expect:                  # the node is unhealthy if it differs; `health --learn` prints this block
  sockets: null
  cores: null
  threads: null
  numa_nodes: null       # those with CPUs; changes with BIOS settings such as sub-NUMA clustering
  gpus: null             # each must also have a driver bound
  gpu_pci_id: []         # the PCI id that every GPU must have, or a list of allowed ids: "10de:2330"
  min_memory: null       # the minimum MemTotal

gpus:                    # their use by each job, and their health
  enabled: true
  interval: 5s           # between readings while a GPU job runs; NVIDIA's samples reach back 12 s
  timeout: 10s           # a GPU that takes longer over one reading has hung
  nvml_library: null     # a path; null is the system's libnvidia-ml.so.1 if the root is /
  order: []              # of the scheduler's GPU indexes: pci, minor, or a list of the GPUs

processes:               # each job's programs and threads, by name; never a command line
  enabled: true
  interval: null         # between readings of a job, shorter at a step's start; null is the top-level one
  max_cpu_percent: 0.5   # of one CPU; past this, the largest jobs are read less often

energy:
  carbon_grams_per_kwh: null  # of CO2e, for the site's power; jobs then get carbon_grams

output:
  file: null             # append the lines here, reopened after rotation; null is standard output
  step_samples_every: 1  # write step_sample lines on every Nth tick; 0 is never
  job_samples_every: null  # likewise for job_sample lines; null follows step_samples_every
  journal_lines: 8000    # in ten minutes; beyond that, the journal gets fewer samples; 0 is no limit
  buffer: 16M            # lines kept while the reader stalls; samples may fill half of it

history:                 # ended jobs and steps, and what a restart must know of the running ones
  file: null             # null is /var/lib/node-agent/history.db if the root is /; needs a restart
  on_disk: true          # false keeps only a little, in memory; needs a restart
  keep: 30d              # older ends are removed; it needs its unit
  max_size: 256M         # old steps, and then old jobs, are removed to stay within this

hub:                     # `node-agent hub join` writes the first four into agent.d/50-hub.yaml
  url: []                # "https://head:9818", or a list of hubs that serve one database
  certificate: null      # the file of the hub's own; null trusts the system's authorities
  secret_file: /etc/node-agent/hub.secret  # the unit reads this one as root, at each start
  login: false           # pass users' questions about jobs to the hub; it needs a login secret
  interval: 3m           # between uploads of the running jobs; starts and ends go at once

socket:
  path: /run/node-agent/agent.sock  # needs a restart
  group: null            # a group, by name or number, whose members see every step, as root does

metrics:
  listen: null           # also serve /metrics on TCP, to anyone who can reach it: "127.0.0.1:9817"
  steps: true            # false leaves out the metrics of steps, and keeps those of jobs

lsf:                     # a job_finished line for each job in LSF's accounting; usually on one node
  file: null             # $LSB_SHAREDIR/CLUSTER/logdir/lsb.acct
  checkpoint: /var/lib/node-agent/lsf.json  # stores the position reached in lsb.acct
  interval: 5s           # between polls of the file
  timeout: 30s           # a longer read, or wait for the log's reader, is a source_failed
  keep_gaps: 30d         # how long `status` shows that jobs may be missing
  this_host_only: false  # only jobs that ran here, with their share of this node; set on every node
  host: null             # LSF's name for this node; null is the top-level host
  site: null             # copied into each line
  machine: null
  scale_host_factor: false  # multiply wall and CPU times by the first host's CPU factor
  service_level: null    # the site's benchmark, for `lsf parse` to give APEL: hepscore23=12.5

advice:                  # the rules of `report`; docs/findings.md explains each and its thresholds
  out_of_memory: {enabled: true}
  no_cpu_use: {enabled: true, min_idle: 1m}
  stopped_working: {enabled: true, min_idle: 1m, min_idle_percent: 25, long_idle: 30m}
  time_limit_reached: {enabled: true}
  gpu_error: {enabled: true}
  node_fault: {enabled: true}
  busy_node: {enabled: true, min_lost_percent: 15}
  memory_growing: {enabled: true, min_growth: 100M, min_used_percent: 80}
  over_allocation: {enabled: true, min_cpus_percent: 110, min_memory_percent: 105}
  idle_nodes: {enabled: true, max_busy_percent: 2}
  fewer_gpus: {enabled: true}
  gpu_idle: {enabled: true, min_idle: 1m, min_idle_percent: 25, long_idle: 30m}
  bad_binding: {enabled: true, min_wait_percent: 25, min_time_percent: 25}
  gpu_starved: {enabled: true, max_busy_percent: 30}
  too_many_threads: {enabled: true, min_wait_percent: 25, min_time_percent: 25}
  waited_for_cpus: {enabled: true, min_wait_percent: 25}
  waited_for_memory: {enabled: true, min_wait_percent: 10}
  slow_storage: {enabled: true, min_wait_percent: 20}
  gpu_too_large: {enabled: true, max_busy_percent: 15, max_memory: 10G, max_sm_percent: 25}
  fewer_cpus: {enabled: true, max_slowdown_percent: 15, min_saving_percent: 30}
  idle_ranks: {enabled: true, min_time_percent: 80, max_cores_percent: 70}
  serial_program: {enabled: true, min_time_percent: 80, max_cores_percent: 70}
  too_few_threads: {enabled: true, min_time_percent: 80, max_cores_percent: 70}
  memory_nearly_full: {enabled: true, min_used_percent: 90, margin_percent: 25}
  less_memory:
    enabled: true
    margin_percent: 20
    sampled_margin_percent: 100
    min_saving_percent: 30
    min_saving: 400M
  time_limit_too_long:
    enabled: true
    max_used_percent: 25
    margin_percent: 100
    min_margin: 15m
    min_saving: 30m
