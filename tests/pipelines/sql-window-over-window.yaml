sources:
  a: { type: tick }
operators:
  inner:
    type: sql
    lateness: 30s
    query: |
      SELECT window_time AS ts, count(*) AS n
      FROM TUMBLE(TABLE a, DESCRIPTOR(ts), INTERVAL '5' MINUTE) GROUP BY window_time
  outer:
    type: sql
    query: SELECT sum(n) AS n FROM TUMBLE(TABLE "inner", DESCRIPTOR(ts), INTERVAL '10' MINUTE) GROUP BY window_end
sinks:
  out: { type: discard, from: [outer, outer.late, inner.late] }
tests:
  - name: the outer window waits for what the inner one still holds
    steps:
      - send: { a: [{ ts: "2026-01-01T00:00:00Z" }] }
      - advance: 9m
      - send: { a: [{ ts: "2026-01-01T00:09:00Z" }] }
      - advance: 1h
    expect: { outer: [{ n: 2 }], outer.late: [] }
