daemon: { data_dir: data }
sources:
  logs: { type: file, path: in.jsonl, follow: true }
operators:
  keyed:
    type: script
    from: logs
    key: key * 1.0
    ttl: 800000h
    state: |
      { "n": 0, "half": 0.0, "at": t'1999-01-01T00:00:00.123456789Z', "seen": [], "bytes": decode_base16!("ff00") }
    script: |
      state.n = state.n + 1
      state.half = state.half + 0.5
      state.seen = push(state.seen, .value)
      . = { "state": state, "year": format_timestamp!(state.at, "%Y %f"), "bytes": encode_base16(state.bytes) }
  whole:
    type: script
    from: logs
    state: '{ "ids": "" }'
    script: |
      state.ids = state.ids + to_string!(.id)
      . = { "length": strlen(state.ids) }
  allowed: { type: throttle, from: logs, key: key, rate: 1, per: 800000h, ttl: 800000h }
  totals:
    type: sql
    query: >
      SELECT key, count(*) AS n, sum(v) AS total, avg(id * 0.1) AS mean, min(value) AS least, max(value) AS most,
        first(value) AS oldest, last(value) AS newest, count(DISTINCT value) AS kinds
      FROM logs GROUP BY key
  retracting:
    type: sql
    query: >
      SELECT key % 7 AS part, min(newest) AS least, max(total) AS most, count(DISTINCT newest) AS kinds, sum(total) AS sum
      FROM totals GROUP BY key % 7
  best: { type: sql, query: "SELECT * FROM logs QUALIFY ROW_NUMBER() OVER (PARTITION BY key ORDER BY v DESC, value) = 1" }
  hopping:
    type: sql
    lateness: 5s
    idle_timeout: 1h
    query: >
      SELECT window_start, v, count(*) AS n, count(DISTINCT key) AS keys
      FROM HOP(TABLE logs, DESCRIPTOR(at), INTERVAL '10' SECOND, INTERVAL '30' SECOND) GROUP BY window_start, window_end, v
  gaps:
    type: sql
    lateness: 5s
    idle_timeout: 1h
    query: >
      SELECT window_start, window_end, key, count(*) AS n, count(DISTINCT v) AS kinds
      FROM SESSION(TABLE logs PARTITION BY key, DESCRIPTOR(at), INTERVAL '19' SECOND) GROUP BY window_start, window_end, key
sinks:
  a: { type: file, from: keyed, path: script }
  b: { type: file, from: whole, path: large }
  c: { type: file, from: allowed.overflow, path: limit }
  d: { type: file, from: totals, path: groups }
  e: { type: file, from: retracting, path: extremes }
  f: { type: file, from: best, path: latest }
  g: { type: file, from: hopping, path: hops }
  h: { type: file, from: gaps, path: sessions }
  late: { type: discard, from: [hopping.late, gaps.late] }
