variables: { threshold: 400 }
sources:
  logs: { type: file, path: "logs/*.jsonl", follow: true }
  knobs: { type: stdin }
operators:
  slow: { type: filter, from: logs, control: knobs, where: status >= 500 OR latency_ms > $threshold }
  tag: { type: map, from: slow, set: { note: "'a \"quoted\" word'" } }
  count: { type: plugin, from: tag, plugin: tally, options: { step: 2.0 } }
sinks:
  copy: { type: http, from: tag, url: "https://user:password@collector.invalid/in" }
  rest: { type: discard, from: slow.unmatched, description: thrown away }
  out: { type: stdout, from: count }
  dead: { type: file, from: [logs.err, slow.err], path: dead.jsonl }
