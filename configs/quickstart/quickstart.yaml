daemon:
  listen: 127.0.0.1:9640
  plugin_dir: ../../target/plugins

variables:
  threshold: 400

sources:
  logs: { type: stdin }

operators:
  slow:
    type: filter
    from: logs
    where: status >= 500 OR latency_ms > $threshold
  count:
    type: plugin
    from: slow
    plugin: tally

sinks:
  out: { type: stdout, from: count }
