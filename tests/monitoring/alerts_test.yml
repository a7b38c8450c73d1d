# For `promtool test rules`. Each alert fires for its fault, once however many servers report it, and not for a near miss.
rule_files: [../../deploy/prometheus/alerts.yml]
evaluation_interval: 1m

tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="eddyrec", instance="a"}', values: "1 0x40"}
      - {series: 'up{job="eddyrec", instance="b"}', values: "1x40"}
      - {series: 'up{job="other", instance="c"}', values: "0x40"}
      - {series: 'eddyrec_server_up{job="eddyrec", instance="a", server="kafka"}', values: "0x40"}
      - {series: 'eddyrec_server_up{job="eddyrec", instance="b", server="kafka"}', values: "0x40"}
      - {series: 'eddyrec_server_up{job="eddyrec", instance="a", server="redis"}', values: "1x40"}
      - {series: 'eddyrec_stage_stalled{job="eddyrec", instance="a", stage="learn"}', values: "1x40"}
      - {series: 'eddyrec_stage_stalled{job="eddyrec", instance="b", stage="learn"}', values: "1x40"}
      - {series: 'eddyrec_stage_stalled{job="eddyrec", instance="a", stage="rank"}', values: "0x34 1 0x5"}
      - {series: 'eddyrec_workers{job="eddyrec", role="train"}', values: "0x40"}
      - {series: 'eddyrec_workers{job="eddyrec", role="rank"}', values: "2x40"}
      - {series: 'eddyrec_lag_seconds{job="eddyrec", stage="learn"}', values: "0+60x40"}
      - {series: 'eddyrec_lag_seconds{job="eddyrec", stage="route"}', values: "0x30 300x10"}
      - {series: 'eddyrec_training_failed{job="eddyrec", model="sequence"}', values: "1x40"}
      - {series: 'eddyrec_training_failed{job="eddyrec", model="incremental_svd"}', values: "0x40"}
    alert_rule_test:
      - {alertname: EddyrecApiDown, eval_time: 2m, exp_alerts: []}
      - alertname: EddyrecApiDown
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: critical, job: eddyrec, instance: a}
            exp_annotations: {summary: "a cannot be scraped."}
      - alertname: EddyrecServerDown
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: critical, job: eddyrec, server: kafka}
            exp_annotations: {summary: "kafka does not answer."}
      - alertname: EddyrecStageStalled
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: critical, job: eddyrec, stage: learn}
            exp_annotations: {summary: "learn has work and makes no progress."}
      - alertname: EddyrecNoWorker
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, job: eddyrec, role: train}
            exp_annotations: {summary: "No train worker has a heartbeat."}
      - alertname: EddyrecLagHigh
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, job: eddyrec, stage: learn}
            exp_annotations: {summary: "learn is more than a minute behind."}
      - alertname: EddyrecTrainingFailed
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, job: eddyrec, model: sequence}
            exp_annotations: {summary: "The last training of sequence failed."}

  # The job "bad" is just past each threshold, and "fine" is just short of it.
  - interval: 1m
    input_series:
      - {series: 'eddyrec_http_requests_total{job="bad", route="/v1/lists", status="200"}', values: "0+980x200"}
      - {series: 'eddyrec_http_requests_total{job="bad", route="/v1/lists", status="503"}', values: "0+20x200"}
      - {series: 'eddyrec_http_requests_total{job="fine", route="/v1/lists", status="200"}', values: "0+995x200"}
      - {series: 'eddyrec_http_requests_total{job="fine", route="/v1/lists", status="503"}', values: "0+5x200"}
      - {series: 'eddyrec_http_requests_total{job="fine", route="/healthz", status="503"}', values: "0+60x200"}
      - {series: 'eddyrec_event_to_list_seconds_bucket{job="bad", worker="w", le="2.5"}', values: "0+980x200"}
      - {series: 'eddyrec_event_to_list_seconds_bucket{job="bad", worker="w", le="5.0"}', values: "0+1000x200"}
      - {series: 'eddyrec_event_to_list_seconds_bucket{job="bad", worker="w", le="+Inf"}', values: "0+1000x200"}
      - {series: 'eddyrec_event_to_list_seconds_bucket{job="fine", worker="w", le="2.5"}', values: "0+995x200"}
      - {series: 'eddyrec_event_to_list_seconds_bucket{job="fine", worker="w", le="5.0"}', values: "0+1000x200"}
      - {series: 'eddyrec_event_to_list_seconds_bucket{job="fine", worker="w", le="+Inf"}', values: "0+1000x200"}
      - {series: 'eddyrec_events_applied_total{job="bad"}', values: "0+1000x200"}
      - {series: 'eddyrec_dead_letters_total{job="bad", kind="event"}', values: "0+12x200"}
      - {series: 'eddyrec_events_applied_total{job="fine"}', values: "0+1000x200"}
      - {series: 'eddyrec_dead_letters_total{job="fine", instance="a", kind="event"}', values: "0+8x200"}
      - {series: 'eddyrec_dead_letters_total{job="fine", instance="b", kind="event"}', values: "0+8x200"}
      - {series: 'eddyrec_quality_ndcg{job="bad", model="ranker"}', values: "0.2x160 0.11x40"}
      - {series: 'eddyrec_quality_ndcg{job="fine", model="ranker"}', values: "0.2x160 0.15x40"}
      - {series: 'eddyrec_redis_memory_bytes{job="bad"}', values: "90x200"}
      - {series: 'eddyrec_redis_memory_limit_bytes{job="bad"}', values: "100x200"}
      - {series: 'eddyrec_redis_memory_bytes{job="fine"}', values: "90x200"}
      - {series: 'eddyrec_redis_memory_limit_bytes{job="fine"}', values: "0x200"}
    alert_rule_test:
      - alertname: EddyrecHttpErrors
        eval_time: 200m
        exp_alerts:
          - exp_labels: {severity: critical, job: bad}
            exp_annotations: {summary: "More than 1% of requests fail."}
      - alertname: EddyrecListsSlow
        eval_time: 200m
        exp_alerts:
          - exp_labels: {severity: warning, job: bad}
            exp_annotations: {summary: "More than 1% of events take over 2.5 s to reach their list."}
      - alertname: EddyrecDeadLetters
        eval_time: 200m
        exp_alerts:
          - exp_labels: {severity: warning, job: bad}
            exp_annotations: {summary: "More than one record is refused for every 100 events taken."}
      - alertname: EddyrecQualityDropped
        eval_time: 200m
        exp_alerts:
          - exp_labels: {severity: warning, job: bad}
            exp_annotations: {summary: "Live NDCG@10 is 30% below its mean of the last day."}
      - alertname: EddyrecRedisNearlyFull
        eval_time: 200m
        exp_alerts:
          - exp_labels: {severity: warning, job: bad}
            exp_annotations: {summary: "Redis uses more than 85% of its maxmemory."}
