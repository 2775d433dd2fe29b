sources:
  in: { type: tick }
operators:
  big: { type: filter, from: in, where: n > 1, metrics_every: 10s }
sinks:
  out: { type: discard, from: big, metrics_every: 1h }
tests:
  - name: each interval has its own counts, zeros included, and the end has the rest
    steps:
      - send: { in: [{ n: 1 }, { n: 2 }, { n: x }] }
      - advance: 25s
      - send: { in: [{ n: 3 }] }
      - end: true
      - advance: 1m
    expect:
      big.metrics:
        - { node: big, operator: "Filter[2]", interval_ms: 10000, in: { in: 3 }, out: { out: 1, err: 1, unmatched: 1 } }
        - { node: big, operator: "Filter[2]", interval_ms: 10000, in: { in: 0 }, out: { out: 0, err: 0, unmatched: 0 } }
        - { node: big, operator: "Filter[2]", interval_ms: 5000, in: { in: 1 }, out: { out: 1, err: 0, unmatched: 0 } }
      out.metrics:
        - { node: out, operator: "out[3]", interval_ms: 25000, in: { in: 2 }, out: { out: 2, err: 0 } }
  - name: a source reports every second
    steps:
      - send: { in: [{ n: 1 }] }
      - advance: 1s
    expect:
      in.metrics: [{ node: in, operator: "in[1]", interval_ms: 1000, in: {}, out: { out: 1, err: 0 } }]
