# The quickstart's shape between two topics. A record such as {"threshold": 250} on `knobs` changes the filter in
# every daemon of the group.
#
#   headgate run configs/examples/kafka.yaml --data-dir data --plugin-dir target/plugins
variables:
  threshold: 400
  brokers: localhost:9092
  logs: logs
  knobs: knobs
  alerts: alerts

sources:
  logs: { type: kafka, brokers: $brokers, topics: [$logs], group: "headgate-${logs}" }
  knobs: { type: kafka, brokers: $brokers, topics: [$knobs] }

operators:
  slow:
    type: filter
    from: logs
    control: knobs
    where: status >= 500 OR latency_ms > $threshold
  count: { type: plugin, from: slow, plugin: tally }

sinks:
  alerts: { type: kafka, from: count, brokers: $brokers, topic: $alerts }
