# Sends the logs of a node's pods to Loki, and keeps all of them in S3. Debug lines go only to S3.
# packaging/kubernetes.yaml runs a pipeline such as this on every node.
#
#   headgate run configs/examples/pods-to-loki.yaml --data-dir data
#   headgate set debug_in=shop          sends the debug lines of one namespace to Loki too
variables: { debug_in: "" }

sources:
  pods:
    type: kubernetes
    # A line that starts with white space, as in a stack trace, belongs to the line before it.
    multiline: { start: '^\S' }

operators:
  tagged:
    type: script
    from: pods
    script: |
      fields = parse_json(.message) ?? null
      .level = downcase(fields.level) ?? "unknown"
      .app = .kubernetes.labels."app.kubernetes.io/name" || .kubernetes.labels.app || .kubernetes.container
  wanted:
    type: filter
    from: tagged
    where: level <> 'debug' OR kubernetes.namespace = $debug_in

sinks:
  loki:
    type: loki
    from: wanted
    url: ${env:LOKI_URL:-http://127.0.0.1:3100}
    labels: { namespace: "{{ kubernetes.namespace }}", app: "{{ app }}", stream: "{{ stream }}" }
    line: message
    # Kubelet deletes old logs, so an outage of Loki must not stop the reading.
    buffer: { when_full: disk }
  archive:
    type: archive
    from: tagged
    to: ${env:ARCHIVE_URL:-s3://acme-logs/pods}
    partition: day={{ strftime(timestamp, '%Y-%m-%d') }}/namespace={{ kubernetes.namespace }}
    s3: { region: eu-west-1 }
  dead_letters: { type: file, from: "*.err", path: pod-errors.jsonl }

tests:
  - name: debug lines reach Loki only from the namespace that is asked for
    steps:
      - send:
          pods:
            - { message: '{"level":"DEBUG"}', kubernetes: { namespace: shop, container: web, labels: { app: cart } } }
            - { message: listening, kubernetes: { namespace: shop, container: proxy } }
      - set: { debug_in: shop }
      - send:
          pods:
            - { message: '{"level":"debug"}', kubernetes: { namespace: shop, container: web } }
    expect:
      loki:
        - &plain { message: listening, level: unknown, app: proxy, kubernetes: { namespace: shop, container: proxy } }
        - &asked { message: '{"level":"debug"}', level: debug, app: web, kubernetes: { namespace: shop, container: web } }
      archive:
        - { message: '{"level":"DEBUG"}', level: debug, app: cart,
            kubernetes: { namespace: shop, container: web, labels: { app: cart } } }
        - *plain
        - *asked
