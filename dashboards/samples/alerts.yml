# Prometheus alert rules for cordon. The first expects the scrape job to be called `cordon`.
groups:
  - name: cordon
    rules:
      - alert: CordonDown
        expr: up{job="cordon"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "cordon on {{ $labels.instance }} does not answer; its jobs keep their last shares"
      - alert: CordonLimitUnenforced
        expr: >-
          cordon_limit_unenforced_bytes_per_second > 0
          or (max without (level) (cordon_limit_enforcement{level="unenforced"}) unless on (instance) cordon_policy_released == 1)
          or cordon_pause_unenforced == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "traffic escapes the limit on {{ $labels.cgroup }}; `cordon policy show` says why"
      - alert: CordonPolicyRefused
        expr: cordon_policy_refused == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} runs an earlier policy, and would not start with the present files"
      - alert: CordonLimitsReleased
        expr: cordon_policy_released == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "every limit on {{ $labels.instance }} is lifted, until `cordon policy reload`"
      - alert: CordonCgroupPaused
        expr: cordon_paused == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.cgroup }} has been paused for half an hour"
      - alert: CordonGuaranteeMissed
        expr: avg_over_time(cordon_limit_guarantee_missed[5m]) > 0.5 and cordon_limit_guarantee_missed
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.cgroup }} gets less than its min_rate; `cordon policy show` has the limits above it"
      - alert: CordonJobThrottled
        # The time is summed over the job's threads.
        expr: rate(cordon_rdma_job_throttled_seconds_total[5m]) > 0.5
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.workload }} has been waiting for a limit for half an hour; `cordon top` shows which"
      - alert: CordonJobLatencyRose
        # A bucket of the histogram spans a factor of 2, so 4 is no matter of rounding. The past
        # ends half an hour ago, so that a lasting rise is slow to become the norm.
        expr: >-
          quantile_over_time(0.5, cordon_rdma_job_latency_p99_seconds[5m])
          > 4 * quantile_over_time(0.5, cordon_rdma_job_latency_p99_seconds[3h] offset 30m)
          and avg_over_time(cordon_rdma_job_latency_samples[5m]) >= 20
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "the p99 latency of {{ $labels.workload }} is over four times what it was; `cordon top` shows who else sends"
      - alert: CordonJobCompletionsFail
        # The second line is for a job that had failed by its first scrape, and has no increase to show.
        expr: >-
          increase(cordon_rdma_job_failed_completions_total[10m]) > 0
          or (last_over_time(cordon_rdma_job_failed_completions_total[10m]) > 0
          unless last_over_time(cordon_rdma_job_failed_completions_total[1h] offset 10m))
        labels: {severity: warning}
        annotations:
          summary: "completions of {{ $labels.workload }} have failed; `cordon top` has their statuses and its peers"
      - alert: CordonPortSaturated
        expr: rate(cordon_rdma_port_sent_bytes_total[5m]) / cordon_rdma_port_link_bytes_per_second > 0.9
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.device }} sends at over 90% of its link; `cordon top` shows who"
      - alert: CordonPortErrors
        # Flush errors rise whenever a connection is torn down, and the totals of failed completions include them.
        expr: >-
          rate(cordon_rdma_port_troubles_total{counter=~".*(err|discard|drop|link_downed).*",
          counter!~"(req|resp)_cqe_(flush_)?error"}[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.counter }} keeps rising on {{ $labels.device }}"
      - alert: CordonProbeFailed
        expr: cordon_probe_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "the probe {{ $labels.probe }} does not work; `cordon doctor` says why"
      - alert: CordonLosesEvents
        expr: rate(cordon_lost_events_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "the figures of {{ $labels.instance }} are too low; a larger --buffer may help"
      - alert: CordonViolation
        expr: cordon_violations{confidence="confirmed"} > 0
        labels: {severity: warning}
        annotations:
          summary: "a confirmed {{ $labels.kind }} violation; `cordon top` has its stacks"
