# Sends nginx's access log to Elasticsearch, and counts its requests for Prometheus at /metrics.
#
#   ELASTICSEARCH_URL=https://search.example.com:9200 ELASTICSEARCH_PASSWORD=… \
#     headgate run configs/examples/nginx-to-elasticsearch.yaml --data-dir data --listen 127.0.0.1:9640
sources:
  # Rotated files are found by themselves, so the path names only the current one.
  access_log: { type: file, path: /var/log/nginx/access.log, follow: true, codec: text }

operators:
  requests:
    type: script
    from: access_log
    script: |
      . = parse_nginx_log!(.message, "combined")
      # A scanner's request may be no HTTP at all, and then has none of these three.
      . |= parse_regex(.request, r'^(?P<method>[A-Z]+) (?P<path>\S+) (?P<protocol>\S+)$') ?? {}
      ."@timestamp" = del(.timestamp)

sinks:
  search:
    type: elasticsearch
    from: requests
    url: ${env:ELASTICSEARCH_URL:-http://127.0.0.1:9200}
    auth: { user: headgate, password: "${env:ELASTICSEARCH_PASSWORD:-change-me}" }
    index: nginx-{{ strftime("@timestamp", '%Y.%m.%d') }}
    # While Elasticsearch is down, events wait on disk and the metrics go on.
    buffer: { when_full: disk }
  traffic:
    type: prometheus
    from: requests
    metrics:
      nginx_requests_total: { type: counter, labels: { status: "{{ status }}" }, help: Requests served }
      nginx_response_bytes: { type: histogram, value: size, buckets: [1000, 10000, 100000, 1000000] }
  # Lines that do not parse, and documents that Elasticsearch refuses.
  dead_letters: { type: file, from: "*.err", path: nginx-errors.jsonl }

tests:
  - name: a request becomes a document
    steps:
      - send:
          access_log:
            - message: 192.0.2.7 - ann [01/Mar/2026:11:00:05 +0100] "GET /cart HTTP/1.1" 200 153 "-" "curl/8.5"
            - message: 192.0.2.9 - - [01/Mar/2026:11:00:06 +0100] "" 400 0 "-" "-"
    expect:
      search:
        - { "@timestamp": "2026-03-01T10:00:05Z", client: 192.0.2.7, user: ann, request: GET /cart HTTP/1.1,
            method: GET, path: /cart, protocol: HTTP/1.1, status: 200, size: 153, referer: "-", agent: curl/8.5 }
        - { "@timestamp": "2026-03-01T10:00:06Z", client: 192.0.2.9, request: "", status: 400, size: 0,
            referer: "-", agent: "-" }
      dead_letters: []
  - name: any other line is kept with the reason
    steps:
      - send: { access_log: [{ message: worker process exited }] }
    expect:
      search: []
      dead_letters:
        - node: requests
          error: "script, line 1: parse_nginx_log: failed parsing log line"
          event: { message: worker process exited }
