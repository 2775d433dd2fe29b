variables: { most: 3 }
sources:
  a: { type: tick }
  b: { type: tick }
tables:
  names: { from: b, key: id }
operators:
  regular: { type: sql, query: "SELECT DISTINCT a.x, b.y FROM a LEFT JOIN b ON a.id = b.id AND a.x < b.y" }
  interval:
    type: sql
    query: |
      SELECT a.x, sum(b.y) OVER (PARTITION BY a.x ORDER BY b.ts ROWS 9 PRECEDING) AS total
      FROM a JOIN b ON a.id = b.id AND b.ts BETWEEN a.ts AND a.ts + INTERVAL '1' HOUR
  windowed:
    type: sql
    query: |
      SELECT l.x, r.y
      FROM TABLE(TUMBLE(TABLE a, DESCRIPTOR(ts), INTERVAL '1' MINUTE)) l
      JOIN TABLE(TUMBLE(TABLE b, DESCRIPTOR(ts), INTERVAL '1' MINUTE)) r
      ON l.id = r.id AND l.window_start = r.window_start AND l.window_end = r.window_end
  ranked:
    type: sql
    query: |
      SELECT n.name, tag, RANK() OVER (PARTITION BY tag ORDER BY a.x DESC) AS place
      FROM a JOIN names FOR SYSTEM_TIME AS OF PROCTIME() AS n ON a.id = n.id CROSS JOIN UNNEST(a.tags) AS u (tag)
      QUALIFY place <= $most
sinks:
  out: { type: discard, from: [regular, interval, windowed, ranked] }
