sources:
  t: { type: tick }
operators:
  q:
    type: sql
    variables: { least: 1 }
    query: |
      WITH latest AS (
        SELECT * FROM t WHERE tick > 1.50 QUALIFY ROW_NUMBER() OVER (PARTITION BY k ORDER BY time DESC) = 1
      )
      SELECT g, count(*) AS n FROM latest GROUP BY g HAVING n > $least
      UNION ALL
      SELECT g, sum(tick) FROM TABLE(HOP(TABLE t, DESCRIPTOR(time), INTERVAL '1' MINUTE, INTERVAL '1' HOUR))
      GROUP BY g, window_start, window_end
sinks:
  out: { type: stdout, from: q }
