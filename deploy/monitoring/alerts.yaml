# Prometheus alert rules. They expect the scrape job to be named whisper-live, or the pods' label of that name.
groups:
  - name: whisper-live
    rules:
      - alert: WhisperLiveDown
        expr: up{job="whisper-live"} == 0 or up{app_kubernetes_io_name="whisper-live"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer /metrics, or refuses Prometheus's API key"
      - alert: WhisperLiveSessionsFailing
        # The second line finds a failure from before the first scrape, which is no increase.
        expr: >-
          sum by (instance, type) (increase(whisperlive_errors_total{type!="audio"}[10m])) > 0
          or sum by (instance, type) (whisperlive_errors_total{type!="audio"} unless whisperlive_errors_total offset 10m) > 0
        labels: {severity: critical}
        annotations:
          summary: "Sessions on {{ $labels.instance }} end with {{ $labels.type }} errors; its log has the cause"
      - alert: WhisperLivePassesFailing
        expr: sum by (instance) (increase(whisperlive_passes_total{outcome="failed"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Passes of the model fail on {{ $labels.instance }}; its log has the cause"
      - alert: WhisperLiveRefusingClients
        expr: >-
          sum by (instance, reason)
          (rate(whisperlive_connections_rejected_total{reason=~"overloaded|full|memory|pending|frozen"}[5m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} tells clients to wait ({{ $labels.reason }}); add a replica"
      - alert: WhisperLiveNearlyFull
        expr: avg_over_time(whisperlive_capacity_used[5m]) > 0.85
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} uses {{ $value | humanizePercentage }} of its capacity"
      - alert: WhisperLiveTextIsLate
        expr: >-
          histogram_quantile(0.95, sum by (instance, le) (rate(whisperlive_lag_seconds_bucket{priority="final"}[5m])))
          > 2
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "On {{ $labels.instance }}, one final in twenty takes over {{ $value | humanizeDuration }}"
      - alert: WhisperLiveAccuracyReduced
        expr: min_over_time(whisperlive_load_level[10m]) >= 2
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has been giving up accuracy to keep up with its load"
      - alert: WhisperLiveFrontEndsBusy
        expr: avg_over_time(whisperlive_event_loop_delay_seconds[5m]) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A front end of {{ $labels.instance }} is short of CPU; raise --workers or add cores"
