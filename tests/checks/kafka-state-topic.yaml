sources:
  sales: { type: kafka, brokers: "kafka:9092", topics: [sales], group: g, state_topic: sales-state }
  clock: { type: tick }
operators:
  keyless: { type: sql, query: "SELECT count(*) AS n FROM sales" }
  mixed: { type: script, from: [sales, clock], key: k, state: '{"n": 0}', script: "state.n = state.n + 1" }
sinks:
  elsewhere: { type: kafka, from: mixed, brokers: "other:9092", topic: out, delivery: exactly_once }
  local: { type: file, from: keyless, path: out, delivery: exactly_once }
