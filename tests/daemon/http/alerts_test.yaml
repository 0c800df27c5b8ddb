rule_files: [../../../config/prometheus/alerts.yaml]
evaluation_interval: 1m

tests:
  - interval: 1m
    input_series:
      - {series: 'node_agent_gpus{instance="a"}', values: 4x10 3x10}
      - {series: 'node_agent_gpus{instance="b"}', values: 3x10 4x10}
      - {series: 'node_agent_oom_kills_total{instance="a"}', values: 0x5 1x30}
      - {series: 'node_agent_oom_kills_total{instance="restarted"}', values: 2x5 0x30}
    alert_rule_test:
      - {eval_time: 5m, alertname: NodeLostGPU, exp_alerts: []}
      - eval_time: 15m
        alertname: NodeLostGPU
        exp_alerts:
          - exp_labels: {instance: a, severity: critical}
            exp_annotations: {summary: a is down to 3 GPUs}
      - eval_time: 8m
        alertname: StepOOMKilled
        exp_alerts:
          - exp_labels: {instance: a, severity: info}
            exp_annotations: {summary: A job on a ran out of memory; see node-agent jobs --ended}
      - {eval_time: 30m, alertname: StepOOMKilled, exp_alerts: []}

  - interval: 1m
    input_series:
      # Job 7 works in steps too short to be scraped, job 8 idles, job 9 is suspended, and job 6
      # works on a GPU.
      - {series: 'node_agent_job_cpus{instance="a",job_id="6",user="di"}', values: 8x90}
      - {series: 'node_agent_job_cpu_seconds_total{instance="a",job_id="6",user="di"}', values: 0+6x90}
      - {series: 'node_agent_job_gpu_busy_ratio{instance="a",job_id="6",user="di"}', values: 0.9x90}
      - {series: 'node_agent_step_cpus{instance="a",job_id="7",user="al",step="batch"}', values: 8x90}
      - series: 'node_agent_step_cpu_seconds_total{instance="a",job_id="7",user="al",step="batch"}'
        values: 1x90
      - {series: 'node_agent_job_cpus{instance="a",job_id="7",user="al"}', values: 8x90}
      - {series: 'node_agent_job_cpus{instance="a",job_id="8",user="bo"}', values: 8x90}
      - {series: 'node_agent_job_cpus{instance="a",job_id="9",user="cy"}', values: 8x90}
      - {series: 'node_agent_job_cpu_seconds_total{instance="a",job_id="7",user="al"}', values: 0+200x90}
      - {series: 'node_agent_job_cpu_seconds_total{instance="a",job_id="8",user="bo"}', values: 0+6x90}
      - {series: 'node_agent_job_cpu_seconds_total{instance="a",job_id="9",user="cy"}', values: 9x90}
      - {series: 'node_agent_job_suspended{instance="a",job_id="8",user="bo"}', values: 0x90}
      - {series: 'node_agent_job_suspended{instance="a",job_id="9",user="cy"}', values: 1x90}
    alert_rule_test:
      - {eval_time: 30m, alertname: IdleAllocation, exp_alerts: []}
      - eval_time: 80m
        alertname: IdleAllocation
        exp_alerts:
          - exp_labels: {instance: a, job_id: "8", user: bo, severity: warning}
            exp_annotations: {summary: Job 8 of bo leaves its CPUs on a idle}

  - interval: 1m
    input_series:
      - {series: 'node_agent_interval_seconds{instance="well"}', values: 30x20}
      - {series: 'node_agent_sample_age_seconds{instance="well"}', values: 29x20}
      - {series: 'node_agent_interval_seconds{instance="stuck"}', values: 30x20}
      - {series: 'node_agent_sample_age_seconds{instance="stuck"}', values: 0+60x20}
      - {series: 'up{instance="dead",job="node-agent"}', values: 1 0x20}
    alert_rule_test:
      - {eval_time: 3m, alertname: NodeAgentStale, exp_alerts: []}
      - eval_time: 10m
        alertname: NodeAgentStale
        exp_alerts:
          - exp_labels: {instance: stuck, severity: warning}
            exp_annotations: {summary: node-agent on stuck is not sampling}
          - exp_labels: {instance: dead, job: node-agent, severity: warning}
            exp_annotations: {summary: node-agent on dead is not sampling}

  - interval: 1m
    input_series:
      # Job 7 leaves a GPU idle throughout, and job 8 only while it writes a checkpoint.
      - {series: 'node_agent_job_gpus_idle{instance="a",job_id="7",user="al"}', values: 1x90}
      - {series: 'node_agent_job_gpus_idle{instance="a",job_id="8",user="bo"}', values: 2x40 0 2x50}
      - {series: 'node_agent_gpu_healthy{instance="a",address="0000:17:00.0"}', values: 1x90}
      - {series: 'node_agent_gpu_healthy{instance="a",address="0000:65:00.0"}', values: 1x40 0x50}
      - series: 'node_agent_gpu_healthy{instance="a",address="0000:65:00.0",gpu_instance="3"}'
        values: 1x40 0x50
    alert_rule_test:
      - {eval_time: 30m, alertname: IdleGPU, exp_alerts: []}
      - {eval_time: 30m, alertname: GPUFailed, exp_alerts: []}
      - eval_time: 80m
        alertname: IdleGPU
        exp_alerts:
          - exp_labels: {instance: a, job_id: "7", user: al, severity: warning}
            exp_annotations: {summary: Job 7 of al leaves 1 of its GPUs on a idle}
      - eval_time: 80m
        alertname: GPUFailed
        exp_alerts:
          - exp_labels: {instance: a, address: "0000:65:00.0", severity: critical}
            exp_annotations: {summary: "GPU 0000:65:00.0 on a has failed; see node-agent gpus"}

  - interval: 1m
    input_series:
      - {series: 'node_agent_healthy{instance="a"}', values: 1x5 0x30}
      - {series: 'node_agent_healthy{instance="for a moment"}', values: 1x18 0 0 0 1x15}
      - {series: 'node_agent_source_failing{instance="a",source="controller"}', values: 1x35}
      - {series: 'node_agent_source_failing{instance="b",source="inotify"}', values: _x18 1 1 1 stale}
    alert_rule_test:
      - eval_time: 20m
        alertname: NodeUnhealthy
        exp_alerts:
          - exp_labels: {instance: a, severity: critical}
            exp_annotations: {summary: a is unhealthy; see node-agent health}
      - eval_time: 20m
        alertname: NodeAgentSourceFailing
        exp_alerts:
          - exp_labels: {instance: a, source: controller, severity: warning}
            exp_annotations: {summary: node-agent on a cannot read controller; see node-agent status}
