# Prints the requests that are unusually slow for their method.
#
#   headgate run configs/examples/anomalies.yaml --plugin-dir target/release --set sensitivity=2
variables:
  sensitivity: 3

sources:
  logs: { type: file, path: ../quickstart/access.jsonl }

operators:
  watch:
    type: plugin
    from: logs
    plugin: anomaly
    options: { value: latency_ms, key: method, warmup: 10, sensitivity: $sensitivity }

sinks:
  out: { type: stdout, from: watch.alerts }
