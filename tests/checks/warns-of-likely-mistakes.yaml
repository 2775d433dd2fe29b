sources:
  orders: { type: kafka, brokers: "kafka.invalid:9092", topics: [orders], group: shop }
  unused: { type: tick }
operators:
  sort: { type: route, from: orders, routes: { big: total > 100, small: total < 5 } }
  count: { type: plugin, from: sort.big, plugin: tally }
sinks:
  out: { type: stdout, from: count }
