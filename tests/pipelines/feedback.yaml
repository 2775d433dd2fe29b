variables: { rate: 1 }
sources:
  in: { type: tick }
  other: { type: tick }
operators:
  limit: { type: throttle, from: in, control: raise, rate: $rate, per: 1h }
  spilt: { type: filter, from: limit.metrics, where: '"out".overflow > 0' }
  raise: { type: map, from: spilt, set: { rate: '"in"."in"' } }
  merge: { type: map, from: [other, last.metrics], remove: [operator, in, out] }
  last: { type: filter, from: merge, where: "true" }
tests:
  - name: a throttle's own counts can set its rate
    steps:
      - send: { in: [{ n: 1 }, { n: 2 }, { n: 3 }] }
      - advance: 1s
      - send: { in: [{ n: 4 }, { n: 5 }, { n: 6 }] }
    expect: { limit: [{ n: 1 }, { n: 4 }, { n: 5 }] }
  - name: reports may go back upstream, and the run still ends
    steps:
      - send: { other: [{ n: 1 }] }
      - advance: 1s
      - end: true
      - advance: 1m
    expect: { last: [{ n: 1 }, { node: last, interval_ms: 1000 }] }
