sources:
  a: { type: tick }
  changes: { type: file, path: in, follow: true, changelog: op }
operators:
  sorted: { type: sql, query: "SELECT x FROM a ORDER BY x" }
  limited: { type: sql, query: "SELECT x FROM a LIMIT 3" }
  unlimited: { type: sql, query: "SELECT RANK() OVER (ORDER BY x) AS r FROM a" }
  framed: { type: sql, query: "SELECT sum(x) OVER (ORDER BY ts) FROM changes" }
  timed:
    type: sql
    query: SELECT a.x FROM a JOIN changes c ON a.x = c.x AND c.ts BETWEEN a.ts AND a.ts + INTERVAL '1' HOUR
sinks:
  out: { type: discard, from: [sorted, limited, unlimited, framed, timed] }
