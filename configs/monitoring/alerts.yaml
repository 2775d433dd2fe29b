# Prometheus rules. The first expects the scrape job to be called `headgate`.
groups:
  - name: headgate
    rules:
      - alert: HeadgateDown
        expr: up{job="headgate"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Prometheus cannot reach {{ $labels.instance }}"
          description: "See `systemctl status headgate`."
      - alert: HeadgateNodeDown
        expr: headgate_node_up == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.pipeline }}/{{ $labels.operator }} is waiting, paused or failing"
          description: "`headgate status` has the reason."
      - alert: HeadgateBackpressure
        expr: rate(headgate_backpressure_seconds_total[1m]) > 0.5 and headgate_buffer_fill_ratio
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The sink {{ $labels.pipeline }}/{{ $labels.operator }} is full most of the time"
          description: "It holds its sources back. Nothing is lost while they can wait."
      - alert: HeadgateCheckpointsStall
        expr: headgate_checkpoint_age_seconds > 30
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "No checkpoint covers what {{ $labels.pipeline }}/{{ $labels.operator }} has read"
          description: "A sink or the store is not keeping up, and a crash would repeat all since."
      - alert: HeadgateEventsDropped
        expr: rate(headgate_events_dropped_total{reason!="abort"}[5m]) > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.pipeline }}/{{ $labels.operator }} gives events up ({{ $labels.reason }})"
          description: "These events are gone."
      - alert: HeadgateBadEvents
        expr: rate(headgate_events_out_total{port="err"}[5m]) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.pipeline }}/{{ $labels.operator }} keeps sending events to err"
          description: "`headgate tap {{ $labels.node }}.err` shows them."
      - alert: HeadgateReloadFailed
        expr: increase(headgate_config_reloads_total{result="failed"}[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has refused its configuration"
          description: "The files are not what runs, and the next start may fail. `headgate reload` says why."
      - alert: HeadgateDiffersFromFiles
        expr: headgate_config_differs_from_files == 1
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} does not run what its files hold"
          description: "A reload was refused, rolled back or never asked for. `headgate status` says which."
      - alert: HeadgatePluginSwapFailed
        expr: increase(headgate_plugin_reloads_total{result="failed"}[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "A new version of {{ $labels.plugin }} was refused"
          description: "The old one runs on. `headgate plugin list` says why."
      - alert: HeadgatePluginCrashes
        expr: increase(headgate_plugin_crashes_total[15m]) > 5
        labels: { severity: warning }
        annotations:
          summary: "The worker of {{ $labels.pipeline }}/{{ $labels.operator }} keeps dying"
          description: "The log says how."
      - alert: HeadgateKafkaLagGrows
        expr: headgate_kafka_lag_records > 10000 and deriv(headgate_kafka_lag_records[10m]) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.pipeline }}/{{ $labels.operator }} falls further behind its topic"
          description: "Look for a full sink or a busy operator, or add a daemon to the group."
