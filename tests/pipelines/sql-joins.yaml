variables: { reach: 10, most: 2, least: 0 }
sources:
  o: { type: tick }
  p: { type: tick }
  c: { type: tick }
tables:
  people: { from: c, key: id }
operators:
  outer: { type: sql, ttl: 1h, query: "SELECT o.id, p.paid FROM o LEFT JOIN p ON o.id = p.id AND p.paid >= $least" }
  both: { type: sql, query: "SELECT * FROM o JOIN p USING (id)" }
  few: { type: sql, max_keys: 2, query: "SELECT o.id, p.paid FROM o, p WHERE o.id = p.id" }
  timely:
    type: sql
    idle_timeout: never
    query: |
      SELECT o.id, p.paid FROM o LEFT JOIN p
      ON o.id = p.id AND p.ts BETWEEN o.ts AND o.ts + $reach * INTERVAL '1' MILLISECOND
  named:
    type: sql
    query: SELECT o.id, w.name FROM o LEFT JOIN people FOR SYSTEM_TIME AS OF PROCTIME() AS w ON o.who = w.id
  items: { type: sql, query: "SELECT o.id, item, n FROM o LEFT JOIN UNNEST(o.items) WITH ORDINALITY u (item, n) ON TRUE" }
  best: { type: sql, query: "SELECT id, RANK() OVER (ORDER BY paid DESC) AS r FROM p QUALIFY r <= $most" }
  running: { type: sql, query: "SELECT id, sum(paid) OVER (ORDER BY ts ROWS 1 PRECEDING) AS two FROM p" }
  kinds: { type: sql, query: "SELECT DISTINCT paid FROM p" }
tests:
  - name: an outer join takes its lone row back when the partner comes
    steps:
      - send: { o: [{ id: 1 }] }
      - send: { p: [{ id: "1", paid: 5 }, { id: null, paid: 6 }] }
    expect:
      outer: [{ id: 1, paid: null, "@op": +I }, { id: 1, paid: null, "@op": -D }, { id: 1, paid: 5, "@op": +I }]
  - name: a new value applies to the rows that follow
    steps:
      - set: { least: 9 }
      - send: { p: [{ id: 1, paid: 5 }, { id: 1, paid: 9 }] }
      - send: { o: [{ id: 1 }] }
    expect: { outer: [{ id: 1, paid: 9, "@op": +I }] }
  - name: a key is forgotten after its time to live
    steps:
      - send: { p: [{ id: 1, paid: 5 }] }
      - advance: 61m
      - send: { o: [{ id: 1 }] }
    expect: { outer: [{ id: 1, paid: null, "@op": +I }], few: [{ id: 1, paid: 5 }] }
  - name: the left side's field wins a clash
    steps:
      - send: { o: [{ id: 1, a: left }] }
      - send: { p: [{ id: 1, a: right, b: 2 }] }
    expect: { both: [{ id: 1, a: left, b: 2 }] }
  - name: a row past the limit of its key costs only that row
    steps:
      - send: { p: [{ id: 1, paid: 1 }, { id: 1, paid: 2 }, { id: 1, paid: 3 }] }
      - send: { o: [{ id: 1 }] }
    expect: { few: [{ id: 1, paid: 1 }, { id: 1, paid: 2 }] }
  - name: an interval join sends a lone row once the other side has passed it, and never by the clock
    steps:
      - send: { o: [{ id: 1, ts: 100 }, { id: 2, ts: 100 }, { id: 3, ts: 200 }] }
      - send: { p: [{ id: 1, paid: 5, ts: 110 }, { id: 2, paid: 6, ts: 111 }] }
      - send: { p: [{ id: 2, paid: 7, ts: 105 }] }
      - advance: 1h
    expect:
      timely: [{ id: 1, paid: 5 }, { id: 2, paid: null }]
      timely.late: [{ id: 2, paid: 7, ts: 105 }]
  - name: a bound follows its variable
    steps:
      - send: { o: [{ id: 1, ts: 100 }] }
      - set: { reach: 50 }
      - send: { p: [{ id: 1, paid: 5, ts: 140 }] }
    expect: { timely: [{ id: 1, paid: 5 }] }
  - name: a lookup join sees the table as it is now
    steps:
      - send: { o: [{ id: 1, who: 7 }] }
      - send: { c: [{ id: 7, name: Ann }] }
      - send: { o: [{ id: 2, who: 7 }] }
    expect: { named: [{ id: 1, name: null }, { id: 2, name: Ann }] }
  - name: each item of a list gives a row
    steps:
      - send: { o: [{ id: 1, items: [a, { b: 2 }] }, { id: 2, items: [] }] }
    expect:
      items: [{ id: 1, item: a, n: 1 }, { id: 1, item: { b: 2 }, n: 2 }, { id: 2, item: null, n: null }]
  - name: a rank follows its limit at once, in both directions
    steps:
      - send: { p: [{ id: 1, paid: 9 }, { id: 2, paid: 8 }, { id: 3, paid: 7 }] }
      - set: { most: 3 }
      - set: { most: 2 }
    expect:
      best:
        - { id: 1, r: 1, "@op": +I }
        - { id: 2, r: 2, "@op": +I }
        - { id: 3, r: 3, "@op": +I }
        - { id: 3, r: 3, "@op": -D }
  - name: a frame goes by time, and a row behind the watermark is late
    steps:
      - send: { p: [{ id: 1, paid: 1, ts: 10 }, { id: 2, paid: 2, ts: 20 }, { id: 3, paid: 4, ts: 30 }] }
      - send: { p: [{ id: 4, paid: 8, ts: 15 }] }
      - end: true
    expect:
      running: [{ id: 1, two: 1 }, { id: 2, two: 3 }, { id: 3, two: 6 }]
      running.late: [{ id: 4, paid: 8, ts: 15 }]
  - name: a distinct row passes when it first comes
    steps:
      - send: { p: [{ paid: 1 }, { paid: 1.0 }, { paid: null }] }
      - send: { p: [{}, { paid: 2 }] }
    expect: { kinds: [{ paid: 1 }, { paid: null }, { paid: 2 }] }
