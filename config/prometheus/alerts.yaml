# For Prometheus's rule_files. The scrape job is assumed to be named node-agent.
groups:
  - name: node-agent
    rules:
      - alert: NodeLostGPU
        expr: node_agent_gpus < max_over_time(node_agent_gpus[1d])
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is down to {{ $value }} GPUs"

      # Uses the node-wide counter, since an OOM-killed job is often gone before the next scrape.
      - alert: StepOOMKilled
        expr: increase(node_agent_oom_kills_total[10m]) > 0
        labels: {severity: info}
        annotations:
          summary: "A job on {{ $labels.instance }} ran out of memory; see node-agent jobs --ended"

      # A job's CPU time includes that of steps too short to be scraped. Work on a GPU is work too.
      - alert: IdleAllocation
        expr: >
          sum by (instance, job_id, user) (
            rate(node_agent_job_cpu_seconds_total[15m]) / node_agent_job_cpus
            unless max_over_time(node_agent_job_suspended[15m]) == 1
            unless avg_over_time(node_agent_job_gpu_busy_ratio[15m]) >= 0.05
          ) < 0.05
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Job {{ $labels.job_id }} of {{ $labels.user }} leaves its CPUs on {{ $labels.instance }} idle"

      - alert: IdleGPU
        expr: min_over_time(node_agent_job_gpus_idle[5m]) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Job {{ $labels.job_id }} of {{ $labels.user }} leaves {{ $value }} of its GPUs on {{ $labels.instance }} idle"

      - alert: GPUFailed
        expr: node_agent_gpu_healthy{gpu_instance=""} == 0
        labels: {severity: critical}
        annotations:
          summary: "GPU {{ $labels.address }} on {{ $labels.instance }} has failed; see node-agent gpus"

      - alert: NodeUnhealthy
        expr: node_agent_healthy == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is unhealthy; see node-agent health"

      - alert: NodeAgentSourceFailing
        expr: node_agent_source_failing == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "node-agent on {{ $labels.instance }} cannot read {{ $labels.source }}; see node-agent status"

      - alert: NodeAgentStale
        expr: >
          node_agent_sample_age_seconds > 2 * node_agent_interval_seconds + 5
          or up{job="node-agent"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "node-agent on {{ $labels.instance }} is not sampling"
