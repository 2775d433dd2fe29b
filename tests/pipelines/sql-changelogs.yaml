variables: { least: 2 }
sources:
  t: { type: tick }
operators:
  counts: { type: sql, ttl: 1h, query: "SELECT k, count(*) AS n FROM t GROUP BY k" }
  busy: { type: sql, query: "SELECT k FROM t GROUP BY k HAVING count(*) >= $least" }
  loud: { type: map, from: counts, set: { k: upper(k) } }
  fewest: { type: sql, query: "SELECT min(n) AS n FROM counts" }
  once: { type: sql, query: "SELECT * FROM t QUALIFY ROW_NUMBER() OVER (PARTITION BY k ORDER BY PROCTIME()) = 1" }
  newest: { type: sql, query: "SELECT v FROM t QUALIFY ROW_NUMBER() OVER (PARTITION BY k ORDER BY v DESC) = 1" }
  total: { type: sql, query: "SELECT sum(v) AS top, 10 / sum(v) AS share FROM t" }
  few: { type: sql, max_keys: 1, when_full: evict, query: "SELECT k, count(DISTINCT v) AS n FROM t GROUP BY k" }
  under: { type: filter, from: t, control: total, variables: { top: 0 }, where: v < $top }
tests:
  - name: row kinds pass other operators, and aggregates take rows back
    steps:
      - send: { t: [{ k: a }] }
      - send: { t: [{ k: a }] }
    expect:
      loud: [{ k: A, n: 1, "@op": +I }, { k: A, n: 1, "@op": -U }, { k: A, n: 2, "@op": +U }]
      fewest: [{ n: 1, "@op": +I }, { n: 1, "@op": -U }, { n: 2, "@op": +U }]
  - name: a new value in HAVING changes the result without an event
    steps:
      - send: { t: [{ k: a }, { k: b }, { k: b }] }
      - set: { least: 1 }
      - set: { least: 3 }
    expect:
      busy: [{ k: b, "@op": +I }, { k: a, "@op": +I }, { k: a, "@op": -D }, { k: b, "@op": -D }]
  - name: the first row to arrive is final, and any other order is a changelog
    steps:
      - send: { t: [{ k: a, v: 2 }, { k: a, v: 1 }, { k: a, v: 3 }] }
    expect:
      once: [{ k: a, v: 2 }]
      newest: [{ v: 2, "@op": +I }, { v: 2, "@op": -U }, { v: 3, "@op": +U }]
  - name: a control port takes only the rows that stand
    steps:
      - send: { t: [{ v: 5 }] }
      - send: { t: [{ v: -5 }] }
      - send: { t: [{ k: last, v: 1 }] }
    expect:
      under: [{ v: -5 }, { k: last, v: 1 }]
      total: [{ top: 5, share: 2, "@op": +I }, { top: 5, share: 2, "@op": -D }, { top: 1, share: 10, "@op": +I }]
      total.err: [{ node: total, event: null, error: "the group []: column share: division by zero" }]
  - name: a key is forgotten after its time to live
    steps:
      - send: { t: [{ k: a }] }
      - advance: 61m
      - send: { t: [{ k: a }] }
    expect: { counts: [{ k: a, n: 1, "@op": +I }, { k: a, n: 1, "@op": +I }] }
  - name: limits cost only the event that passes them
    steps:
      - send: { t: [{ k: a, v: 1 }, { k: a, v: 1.0 }, { k: a, v: 2 }, { k: b, v: x }] }
    expect:
      few: [{ k: a, n: 1, "@op": +I }, { k: b, n: 1, "@op": +I }]
      few.err:
        - { node: few, event: { k: a, v: 2 }, error: "count(DISTINCT v): the group already has 1 values; raise `max_keys`" }
      total.err: [{ node: total, event: { k: b, v: x }, error: "sum(v): expected a number, found the string \"x\"" }]
