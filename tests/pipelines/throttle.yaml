variables: { rate: 2, when_full: refuse }
sources:
  in: { type: tick }
  keyed: { type: tick }
operators:
  limit: { type: throttle, from: in, rate: "CASE WHEN free THEN NULL ELSE coalesce(own, $rate) END", per: 1m }
  each: { type: throttle, from: keyed, rate: 1, per: 1h, key: k, max_keys: 2, ttl: 1m, when_full: $when_full }
  why: { type: map, from: [limit.err, each.err], set: { error: "left(error, 24)" }, remove: [node, event] }
tests:
  - name: it starts full, refills evenly, and saves up no more than its rate
    steps:
      - send: { in: [{ n: 1 }, { n: 2 }, { n: 3 }] }
      - advance: 29s
      - send: { in: [{ n: 4 }] }
      - advance: 1s
      - send: { in: [{ n: 5 }, { n: 6 }] }
      - advance: 1h
      - send: { in: [{ n: 7 }, { n: 8 }, { n: 9 }] }
    expect: { limit.overflow: [{ n: 3 }, { n: 4 }, { n: 6 }, { n: 9 }] }
  - name: a fraction passes one in so many periods, and zero none
    steps:
      - set: { rate: 0.5 }
      - send: { in: [{ n: 1 }] }
      - advance: 1m
      - send: { in: [{ n: 2 }] }
      - advance: 1m
      - send: { in: [{ n: 3 }] }
      - set: { rate: 0 }
      - advance: 1h
      - send: { in: [{ n: 4 }] }
    expect: { limit: [{ n: 1 }, { n: 3 }] }
  - name: a new rate applies at once, up and down
    steps:
      - send: { in: [{ n: 1 }, { n: 2 }] }
      - set: { rate: 3 }
      - send: { in: [{ n: 3 }, { n: 4 }] }
      - set: { rate: 1 }
      - send: { in: [{ n: 5 }] }
      - advance: 1m
      - send: { in: [{ n: 6 }, { n: 7 }] }
    expect: { limit.overflow: [{ n: 4 }, { n: 5 }, { n: 7 }] }
  - name: NULL is no limit, and a bad rate costs only its event
    steps:
      - send: { in: [{ own: -1 }, { own: many }, { free: true }, { free: true }, { free: true }, { n: 1 }] }
    expect:
      limit: [{ free: true }, { free: true }, { free: true }, { n: 1 }]
      why: [{ error: "rate: expected a finite " }, { error: "rate: expected a number," }]
  - name: at max_keys a new key is refused, until an old one expires
    steps:
      - send: { keyed: [{ k: 1 }, { k: "1" }, { k: 1 }, { k: 3 }] }
      - advance: 1m
      - send: { keyed: [{ k: 3 }, { k: 1 }] }
    expect:
      each: [{ k: 1 }, { k: "1" }, { k: 3 }, { k: 1 }]
      why: [{ error: "there are already 2 keys" }]
  - name: eviction forgets the key that was used longest ago
    steps:
      - set: { when_full: evict }
      - send: { keyed: [{ k: a }, { k: b }, { k: a }, { k: c }, { k: a }, { k: b }] }
    expect: { each: [{ k: a }, { k: b }, { k: c }, { k: b }], why: [] }
