sources:
  orders: { type: kafka, brokers: "kafka.invalid:9092", topics: [orders], group: shop }
  unused: { type: tick }
  logs: { type: file, path: "logs/*.jsonl" }
operators:
  home: { type: map, from: logs, set: { home: "'${env:HOME}'" } }
  sort: { type: route, from: orders, routes: { big: total > 100, small: total < 5 } }
  count: { type: plugin, from: sort.big, plugin: tally }
sinks:
  copy: { type: file, from: home, path: ./logs/copy.jsonl }
  out: { type: stdout, from: count }
