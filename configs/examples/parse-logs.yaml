# Parses syslog messages and nginx access logs. What is neither leaves by the port `rejects`, with the reason.
sources:
  # Each datagram is one message, even if it has several lines.
  syslog: { type: socket, listen: "udp://127.0.0.1:5514", framing: message, codec: text }
  nginx: { type: file, path: /var/log/nginx/access.log, follow: true, codec: text }

operators:
  parse:
    type: script
    from: { syslog: syslog, nginx: nginx }
    outputs:
      rejects: { label: Lines that did not parse, schema: { message: string, format: string, reason: string } }
    script: |
      parsed, problem = {
        if port() == "syslog" { parse_syslog(.message) } else { parse_nginx_log(.message, "combined") }
      }
      if problem != null {
        emit({ "message": .message, "format": port(), "reason": split!(problem, ": ", limit: 2)[1] }, port: "rejects")
        abort
      }
      . = parsed
      .format = port()

sinks:
  out: { type: stdout, from: parse }
  rejects: { type: file, from: parse.rejects, path: rejects.jsonl }

tests:
  - name: both formats become fields, and other lines are set aside
    steps:
      - send: { syslog: [{ message: "<38>1 2026-03-01T10:00:00Z gate sshd 812 - - Accepted publickey" }] }
      - send:
          nginx:
            - message: 192.0.2.7 - - [01/Mar/2026:11:00:05 +0100] "GET /cart HTTP/1.1" 404 153 "-" "curl/8.5"
            - message: worker process exited
    expect:
      out:
        - { format: syslog, timestamp: "2026-03-01T10:00:00Z", hostname: gate, appname: sshd, procid: 812,
            facility: auth, severity: info, version: 1, message: Accepted publickey }
        - { format: nginx, timestamp: "2026-03-01T10:00:05Z", client: 192.0.2.7, request: GET /cart HTTP/1.1,
            status: 404, size: 153, referer: "-", agent: curl/8.5 }
      rejects: [{ message: worker process exited, format: nginx, reason: failed parsing log line }]
