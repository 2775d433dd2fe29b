sources:
  schemaless: { type: kafka, brokers: "kafka:9092", topics: [a], codec: avro }
  missing: { type: kafka, brokers: "kafka:9092", topics: [a], codec: protobuf, schema_file: missing.proto }
  unused: { type: kafka, brokers: "kafka:9092", topics: [a], registry: { url: "http://registry" } }
  both: { type: kafka, brokers: "kafka:9092", topics: [a], topic_pattern: "logs-.*" }
  timeless: { type: kafka, brokers: "kafka:9092", topics: [a], start: yesterday }
  groupless: { type: kafka, brokers: "kafka:9092", topics: [a], state_topic: a-state }
  several: { type: kafka, brokers: "kafka:9092", topics: [a, b], group: g, state_topic: b-state }
sinks:
  dropping: { type: file, from: several, path: out, delivery: exactly_once, buffer: { when_full: drop } }
