# Takes syslog over UDP and TCP, and writes one file for each host and day. To serve other machines, listen on 0.0.0.0.
#
#   headgate run configs/examples/syslog-server.yaml
#   logger --server 127.0.0.1 --port 1514 hello
sources:
  # Each datagram is one message, even if it has several lines.
  udp: { type: socket, listen: "udp://127.0.0.1:1514", framing: message, codec: text }
  # This framing takes messages that start with their length, and plain lines too.
  tcp: { type: socket, listen: "tcp://127.0.0.1:1514", framing: octet_count, codec: text }

operators:
  messages:
    type: script
    from: [udp, tcp]
    script: |
      # What is not syslog is kept as it is.
      . = parse_syslog(.message) ?? .
      .timestamp = .timestamp || now()
      if .hostname == null {
        # The sender's address, without its port.
        .hostname = parse_regex(%peer, r'^\[?(?P<address>.*?)\]?:\d+$').address ?? "unknown"
      }

sinks:
  hosts:
    type: file
    from: messages
    # A sender chooses its host name, but cannot make the path leave this folder.
    path: hosts/{{ hostname }}/{{ strftime(timestamp, '%Y-%m-%d') }}.jsonl
  dead_letters: { type: file, from: "*.err", path: syslog-errors.jsonl }

tests:
  - name: a message is filed under the host that it names
    steps:
      - send: { tcp: [{ message: "<38>1 2026-03-01T10:00:00Z gate sshd 812 - - Accepted publickey" }] }
    expect:
      hosts:
        - { timestamp: "2026-03-01T10:00:00Z", hostname: gate, appname: sshd, procid: 812, facility: auth,
            severity: info, version: 1, message: Accepted publickey }
  - name: anything else is filed under its sender
    steps:
      - send: { udp: [{ message: link down }] }
        metadata: { peer: "192.0.2.7:40112" }
    expect:
      hosts: [{ timestamp: "2026-01-01T00:00:00Z", hostname: 192.0.2.7, message: link down }]
