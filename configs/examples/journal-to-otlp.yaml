# Sends the systemd journal to an OpenTelemetry collector. The daemon's user must be in the group systemd-journal.
#
#   headgate run configs/examples/journal-to-otlp.yaml --data-dir data
#   headgate set max_priority=7          sends debug entries too
variables: { max_priority: 6 }

sources:
  journal: { type: journald, start: end }

operators:
  wanted:
    type: filter
    from: journal
    # Priorities go from 0, an emergency, to 7, debug.
    where: coalesce(priority, 6) <= $max_priority
  records:
    type: script
    from: wanted
    script: |
      priority = int(.priority) ?? 6
      . = {
        "signal": "log",
        "timestamp": .timestamp,
        "body": .message,
        "severity": to_syslog_level(priority) ?? "info",
        # OpenTelemetry's numbers for the eight priorities.
        "severity_number": get([21, 19, 18, 17, 13, 10, 9, 5], [priority]) ?? 9,
        "resource": { "service.name": .unit || .fields.SYSLOG_IDENTIFIER || "unknown", "host.name": .host },
        "attributes": compact({ "process.pid": .pid })
      }

sinks:
  collector: { type: otlp, from: records, url: "${env:OTLP_URL:-http://127.0.0.1:4318}" }
  dead_letters: { type: file, from: "*.err", path: journal-errors.jsonl }

tests:
  - name: an entry becomes a log record, and debug entries are left out
    steps:
      - send:
          journal:
            - { timestamp: "2026-03-01T10:00:00Z", message: no route, unit: web.service, priority: 3, host: edge-1, pid: 412 }
            - { timestamp: "2026-03-01T10:00:01Z", message: polling, unit: web.service, priority: 7, host: edge-1 }
            - { timestamp: "2026-03-01T10:00:02Z", message: link up, host: edge-1, fields: { SYSLOG_IDENTIFIER: kernel } }
    expect:
      collector:
        - { signal: log, timestamp: "2026-03-01T10:00:00Z", body: no route, severity: err, severity_number: 17,
            resource: { service.name: web.service, host.name: edge-1 }, attributes: { process.pid: 412 } }
        - { signal: log, timestamp: "2026-03-01T10:00:02Z", body: link up, severity: info, severity_number: 9,
            resource: { service.name: kernel, host.name: edge-1 }, attributes: {} }
