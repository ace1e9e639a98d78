# For `promtool test rules`. Each alert fires for the instance `sick`, and not for `well`.
rule_files: [../../dashboards/samples/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{instance="sick", job="cordon"}', values: 0x40}
      - {series: 'up{instance="well", job="cordon"}', values: 1x38 0 0}
      - {series: 'cordon_limit_unenforced_bytes_per_second{instance="sick", cgroup="/a"}', values: 9x40}
      - {series: 'cordon_limit_unenforced_bytes_per_second{instance="well", cgroup="/a"}', values: 0x40}
      - {series: 'cordon_limit_enforcement{instance="blind", cgroup="/b", level="unenforced"}', values: 1x40}
      - {series: 'cordon_limit_enforcement{instance="sick", cgroup="/released", level="unenforced"}', values: 1x40}
      - {series: 'cordon_limit_enforcement{instance="well", cgroup="/b", level="idle"}', values: 1x40}
      - {series: 'cordon_pause_unenforced{instance="sick", cgroup="/c"}', values: 1x40}
      - {series: 'cordon_pause_unenforced{instance="well", cgroup="/c"}', values: 0x40}
      - {series: 'cordon_policy_refused{instance="sick"}', values: 1x40}
      - {series: 'cordon_policy_refused{instance="well"}', values: 1x30 0x10}
      - {series: 'cordon_policy_released{instance="sick"}', values: 1x40}
      - {series: 'cordon_policy_released{instance="well"}', values: 0x20 1x20}
      - {series: 'cordon_paused{instance="sick", cgroup="/a"}', values: 1x40}
      - {series: 'cordon_paused{instance="well", cgroup="/a"}', values: _x20 1x20}
      - {series: 'cordon_rdma_port_sent_bytes_total{instance="sick", device="mlx5_0"}', values: 0+5700x40}
      - {series: 'cordon_rdma_port_sent_bytes_total{instance="well", device="mlx5_0"}', values: 0+5100x40}
      - {series: 'cordon_rdma_port_link_bytes_per_second{instance="sick", device="mlx5_0"}', values: 100x40}
      - {series: 'cordon_rdma_port_link_bytes_per_second{instance="well", device="mlx5_0"}', values: 100x40}
      - {series: 'cordon_rdma_port_troubles_total{instance="sick", device="mlx5_0", counter="symbol_error"}', values: 0+1x40}
      - {series: 'cordon_rdma_port_troubles_total{instance="well", device="mlx5_0", counter="symbol_error"}', values: 7x40}
      - {series: 'cordon_rdma_port_troubles_total{instance="well", device="mlx5_0", counter="req_cqe_flush_error"}', values: 0+1x40}
      - {series: 'cordon_probe_up{instance="sick", probe="syscalls"}', values: 0x40}
      - {series: 'cordon_probe_up{instance="well", probe="syscalls"}', values: 1x40}
      - {series: 'cordon_lost_events_total{instance="sick"}', values: 0+5x40}
      - {series: 'cordon_lost_events_total{instance="well"}', values: 5x40}
      - {series: 'cordon_violations{instance="sick", kind="lock-order", confidence="confirmed"}', values: 0x38 1 1}
      - {series: 'cordon_violations{instance="well", kind="lock-order", confidence="confirmed"}', values: 0x40}
    alert_rule_test:
      - alertname: CordonDown
        eval_time: 40m
        exp_alerts:
          - exp_labels: {instance: sick, job: cordon, severity: critical}
            exp_annotations: {summary: "cordon on sick does not answer; its jobs keep their last shares"}
      - alertname: CordonLimitUnenforced
        eval_time: 40m
        exp_alerts:
          - exp_labels: {instance: sick, cgroup: /a, severity: warning}
            exp_annotations: {summary: "traffic escapes the limit on /a; `cordon policy show` says why"}
          - exp_labels: {instance: blind, cgroup: /b, severity: warning}
            exp_annotations: {summary: "traffic escapes the limit on /b; `cordon policy show` says why"}
          - exp_labels: {instance: sick, cgroup: /c, severity: warning}
            exp_annotations: {summary: "traffic escapes the limit on /c; `cordon policy show` says why"}
      - alertname: CordonPolicyRefused
        eval_time: 40m
        exp_alerts:
          - exp_labels: {instance: sick, severity: warning}
            exp_annotations: {summary: "sick runs an earlier policy, and would not start with the present files"}
      - alertname: CordonLimitsReleased
        eval_time: 40m
        exp_alerts:
          - exp_labels: {instance: sick, severity: warning}
            exp_annotations: {summary: "every limit on sick is lifted, until `cordon policy reload`"}
      - alertname: CordonCgroupPaused
        eval_time: 40m
        exp_alerts:
          - exp_labels: {instance: sick, cgroup: /a, severity: warning}
            exp_annotations: {summary: "/a has been paused for half an hour"}
      - alertname: CordonPortSaturated
        eval_time: 40m
        exp_alerts:
          - exp_labels: {instance: sick, device: mlx5_0, severity: info}
            exp_annotations: {summary: "mlx5_0 sends at over 90% of its link; `cordon top` shows who"}
      - alertname: CordonPortErrors
        eval_time: 40m
        exp_alerts:
          - exp_labels: {instance: sick, device: mlx5_0, counter: symbol_error, severity: warning}
            exp_annotations: {summary: "symbol_error keeps rising on mlx5_0"}
      - alertname: CordonProbeFailed
        eval_time: 40m
        exp_alerts:
          - exp_labels: {instance: sick, probe: syscalls, severity: warning}
            exp_annotations: {summary: "the probe syscalls does not work; `cordon doctor` says why"}
      - alertname: CordonLosesEvents
        eval_time: 40m
        exp_alerts:
          - exp_labels: {instance: sick, severity: warning}
            exp_annotations: {summary: "the figures of sick are too low; a larger --buffer may help"}
      - alertname: CordonViolation
        eval_time: 40m
        exp_alerts:
          - exp_labels: {instance: sick, kind: lock-order, confidence: confirmed, severity: warning}
            exp_annotations: {summary: "a confirmed lock-order violation; `cordon top` has its stacks"}
  - name: jobs, victims and guarantees
    interval: 1m
    input_series:
      - {series: 'cordon_limit_guarantee_missed{instance="sick", cgroup="/steady"}', values: 0x45 1x14}
      - {series: 'cordon_limit_guarantee_missed{instance="sick", cgroup="/flapping"}', values: 0x44 1 1 1 1 0 1 1 1 1 0 1 1 1 1 0 1}
      - {series: 'cordon_limit_guarantee_missed{instance="well", cgroup="/blip"}', values: 0x57 1 0 1}
      - {series: 'cordon_rdma_job_throttled_seconds_total{instance="sick", workload="job 1"}', values: 0+50x60}
      - {series: 'cordon_rdma_job_throttled_seconds_total{instance="well", workload="job 2"}', values: 0+10x60}
      - {series: 'cordon_rdma_job_throttled_seconds_total{instance="well", workload="job 3"}', values: 0x45 0+50x14}
      - {series: 'cordon_rdma_job_latency_p99_seconds{instance="sick", workload="job 1"}', values: 0.00001x45 0.0002x14}
      - {series: 'cordon_rdma_job_latency_p99_seconds{instance="well", workload="always slow"}', values: 0.01x60}
      - {series: 'cordon_rdma_job_latency_p99_seconds{instance="well", workload="next bucket"}', values: 0.00001x45 0.00002x14}
      - {series: 'cordon_rdma_job_latency_p99_seconds{instance="well", workload="one spike"}', values: 0.00001x54 0.5 0.00001x4}
      - {series: 'cordon_rdma_job_latency_p99_seconds{instance="well", workload="few samples"}', values: 0.00001x45 0.0002x14}
      - {series: 'cordon_rdma_job_latency_samples{instance="sick", workload="job 1"}', values: 200x60}
      - {series: 'cordon_rdma_job_latency_samples{instance="well", workload="always slow"}', values: 200x60}
      - {series: 'cordon_rdma_job_latency_samples{instance="well", workload="next bucket"}', values: 200x60}
      - {series: 'cordon_rdma_job_latency_samples{instance="well", workload="one spike"}', values: 200x60}
      - {series: 'cordon_rdma_job_latency_samples{instance="well", workload="few samples"}', values: 2x60}
      - {series: 'cordon_rdma_job_failed_completions_total{instance="sick", workload="job 1"}', values: 0x55 1x4}
      - {series: 'cordon_rdma_job_failed_completions_total{instance="sick", workload="brief"}', values: _x53 1 stale}
      - {series: 'cordon_rdma_job_failed_completions_total{instance="well", workload="long ago"}', values: 0x9 3x50}
      - {series: 'cordon_rdma_job_failed_completions_total{instance="well", workload="unscraped"}', values: 3x39 _x15 3x5}
      - {series: 'cordon_rdma_job_failed_completions_total{instance="well", workload="job 2"}', values: 0x60}
    alert_rule_test:
      - alertname: CordonGuaranteeMissed
        eval_time: 60m
        exp_alerts:
          - exp_labels: {instance: sick, cgroup: /steady, severity: warning}
            exp_annotations: {summary: "/steady gets less than its min_rate; `cordon policy show` has the limits above it"}
          - exp_labels: {instance: sick, cgroup: /flapping, severity: warning}
            exp_annotations: {summary: "/flapping gets less than its min_rate; `cordon policy show` has the limits above it"}
      - alertname: CordonJobThrottled
        eval_time: 60m
        exp_alerts:
          - exp_labels: {instance: sick, workload: job 1, severity: info}
            exp_annotations: {summary: "job 1 has been waiting for a limit for half an hour; `cordon top` shows which"}
      - alertname: CordonJobLatencyRose
        eval_time: 60m
        exp_alerts:
          - exp_labels: {instance: sick, workload: job 1, severity: warning}
            exp_annotations: {summary: "the p99 latency of job 1 is over four times what it was; `cordon top` shows who else sends"}
      - alertname: CordonJobCompletionsFail
        eval_time: 60m
        exp_alerts:
          - exp_labels: {instance: sick, workload: job 1, severity: warning}
            exp_annotations: {summary: "completions of job 1 have failed; `cordon top` has their statuses and its peers"}
          - exp_labels: {instance: sick, workload: brief, severity: warning}
            exp_annotations: {summary: "completions of brief have failed; `cordon top` has their statuses and its peers"}
