# docs/monitoring.md says what to do about each. Every HTTP server reports the same system, hence the `max by`.
groups:
  - name: eddyrec
    rules:
      - alert: EddyrecApiDown
        expr: up{job=~"eddyrec.*"} == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} cannot be scraped."}

      - alert: EddyrecServerDown
        expr: min by (job, server) (eddyrec_server_up) == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.server }} does not answer."}

      - alert: EddyrecStageStalled
        expr: max by (job, stage) (eddyrec_stage_stalled) == 1
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.stage }} has work and makes no progress."}

      - alert: EddyrecHttpErrors
        expr: |
          sum by (job) (rate(eddyrec_http_requests_total{route=~"/v1/.*", status=~"5.."}[5m]))
            / sum by (job) (rate(eddyrec_http_requests_total{route=~"/v1/.*"}[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "More than 1% of requests fail."}

      - alert: EddyrecNoWorker
        expr: max by (job, role) (eddyrec_workers) == 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "No {{ $labels.role }} worker has a heartbeat."}

      - alert: EddyrecLagHigh
        expr: max by (job, stage) (eddyrec_lag_seconds) > 60
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.stage }} is more than a minute behind."}

      - alert: EddyrecListsSlow
        expr: |
          histogram_quantile(0.99, sum by (job, le) (
            max by (job, worker, le) (rate(eddyrec_event_to_list_seconds_bucket[5m])))) > 2.5
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "More than 1% of events take over 2.5 s to reach their list."}

      - alert: EddyrecDeadLetters
        expr: |
          sum by (job) (max by (job, kind) (rate(eddyrec_dead_letters_total[10m])))
            > 0.01 * max by (job) (rate(eddyrec_events_applied_total[10m]))
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "More than one record is refused for every 100 events taken."}

      - alert: EddyrecQualityDropped
        expr: |
          max by (job) (eddyrec_quality_ndcg{model="ranker"})
            < 0.7 * max by (job) (avg_over_time(eddyrec_quality_ndcg{model="ranker"}[1d]))
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "Live NDCG@10 is 30% below its mean of the last day."}

      - alert: EddyrecTrainingFailed
        expr: max by (job, model) (eddyrec_training_failed) == 1
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "The last training of {{ $labels.model }} failed."}

      - alert: EddyrecRedisNearlyFull
        expr: max by (job) (eddyrec_redis_memory_bytes / (eddyrec_redis_memory_limit_bytes > 0)) > 0.85
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Redis uses more than 85% of its maxmemory."}
