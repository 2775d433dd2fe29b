variables: { least: 0 }
sources:
  a: { type: tick }
  b: { type: tick }
operators:
  minute:
    type: sql
    lateness: 10s
    idle_timeout: 5m
    query: |
      SELECT window_end AS until, count(*) AS n, last(id) AS id
      FROM TABLE(TUMBLE(TABLE a, DESCRIPTOR(ts), INTERVAL '1' MINUTE))
      WHERE id >= $least GROUP BY window_start, window_end
  both:
    type: sql
    query: |
      WITH everything AS (SELECT * FROM a UNION ALL SELECT * FROM b)
      SELECT window_end AS until, count(*) AS n
      FROM TUMBLE(TABLE everything, DESCRIPTOR(ts), INTERVAL '10' SECOND) GROUP BY window_end
  visits:
    type: sql
    lateness: 1m
    max_keys: 2
    query: |
      SELECT epoch_ms(window_start) AS start, epoch_ms(window_end) AS until, count(*) AS n
      FROM TABLE(SESSION(TABLE b PARTITION BY user, DESCRIPTOR(ts), INTERVAL '10' SECOND))
      GROUP BY user, window_start, window_end
tests:
  - name: a window closes once the lateness has passed, and takes nothing after that
    steps:
      - send: { a: [{ id: 1, ts: 5000 }, { id: 2, ts: 69999 }, { id: 3, ts: 59999 }, { id: 4, ts: 70000 }, { id: 5, ts: 0 }] }
    expect:
      minute: [{ until: "1970-01-01T00:01:00Z", n: 2, id: 3 }]
      minute.late: [{ id: 5, ts: 0 }]
  - name: an open window outlasts a new value, and rows that fail WHERE still close it
    steps:
      - send: { a: [{ id: 1, ts: 0 }] }
      - set: { least: 10 }
      - send: { a: [{ id: 2, ts: 1 }, { id: 11, ts: 2 }, { id: 3, ts: 70000 }, { id: 4 }] }
    expect: { minute: [{ until: "1970-01-01T00:01:00Z", n: 2, id: 11 }], minute.err: [] }
  - name: a time that is missing, unreadable or far ahead costs only its event
    steps:
      - send: { a: [{ id: 1 }, { id: 2, ts: soon }, { id: 3, ts: "2026-01-01T01:00:01Z" }, { id: 4, ts: 0 }] }
      - end: true
    expect:
      minute: [{ until: "1970-01-01T00:01:00Z", n: 1, id: 4 }]
      minute.err:
        - { node: minute, event: { id: 1 }, error: "the window's time `ts`: it is missing or null" }
        - node: minute
          event: { id: 2, ts: soon }
          error: "the window's time `ts`: expected a time, found the string \"soon\"; it must be RFC 3339 or epoch milliseconds, and `strptime` reads other spellings"
        - node: minute
          event: { id: 3, ts: "2026-01-01T01:00:01Z" }
          error: "the window's time, 2026-01-01T01:00:01Z, is further ahead of the clock than `max_future`"
  - name: a silent source holds windows open
    steps:
      - send: { a: [{ id: 1, ts: 0 }, { id: 2, ts: 20000 }] }
      - advance: 59s
    expect: { both: [], minute: [] }
  - name: until it is idle
    steps:
      - advance: 1s
      - send: { b: [{ ts: 1 }] }
      - advance: 30s
      - send: { a: [{ id: 1, ts: 0 }, { id: 2, ts: 20000 }] }
      - advance: 30s
    expect: { both: [{ until: "1970-01-01T00:00:10Z", n: 2 }] }
  - name: the clock closes the open windows of an idle input, and makes no later one late
    steps:
      - send: { a: [{ id: 1, ts: 0 }] }
      - advance: 5m
      - send: { a: [{ id: 2, ts: 60000 }, { id: 3, ts: 1 }] }
      - advance: 5m
    expect:
      minute: [{ until: "1970-01-01T00:01:00Z", n: 1, id: 1 }, { until: "1970-01-01T00:02:00Z", n: 1, id: 2 }]
      minute.late: [{ id: 3, ts: 1 }]
  - name: the clock closes no window before its end
    steps:
      - send: { a: [{ id: 1, ts: "2026-01-01T00:30:00Z" }] }
      - advance: 31m
    expect: { minute: [] }
  - name: a row joins two sessions, and a new key waits for room
    steps:
      - send: { b: [{ user: u, ts: 0 }, { user: u, ts: 20000 }, { user: v, ts: 0 }, { user: u, ts: 10000 }, { user: u, ts: 90000 }] }
    expect:
      visits: [{ start: 0, until: 30000, n: 3 }]
      visits.err: [{ node: visits, event: { user: v, ts: 0 }, error: "there are already 2 keys; raise `max_keys`" }]
