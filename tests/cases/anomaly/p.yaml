sources:
  in: { type: file, path: input }
operators:
  watch: { type: plugin, from: in, plugin: anomaly, options: { value: ms, key: host, warmup: 6 } }
sinks:
  alerts: { type: file, from: watch.alerts, path: out/alerts.jsonl }
  dead: { type: file, from: watch.err, path: out/errors.jsonl }
