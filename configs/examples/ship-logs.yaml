# Follows rotating logs, masks personal data, and posts them. An outage of the collector fills a buffer on disk.
#
#   headgate run configs/examples/ship-logs.yaml --data-dir data --plugin-dir target/release
sources:
  app: { type: file, path: "/var/log/app/*.log*", follow: true }

operators:
  masked: { type: plugin, from: app, plugin: redact, options: { fields: [password, authorization] } }

sinks:
  collector:
    type: http
    from: masked
    url: ${env:COLLECTOR_URL:-http://127.0.0.1:8080/ingest}
    buffer: { when_full: disk }
    max_spill: 10GiB
