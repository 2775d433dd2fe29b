variables: { v: 1 }
sources:
  t: { type: tick }
operators:
  q0: { type: sql, query: "SELECT * FROM t a ASOF JOIN t b ON a.id = b.id" }
  q1: { type: sql, query: "SELECT * FROM t, t" }
  q2: { type: sql, query: "SELECT DISTINCT ON (k) k FROM t" }
  q3: { type: sql, query: "SELECT k FROM t ORDER BY k" }
  q4: { type: sql, query: "SELECT k FROM t LIMIT 1" }
  q5: { type: sql, query: "SELECT k FROM t INTERSECT SELECT k FROM t" }
  q6: { type: sql, query: "SELECT k, count(*) FROM t GROUP BY ROLLUP (k)" }
  q7: { type: sql, query: "SELECT count(*) FROM t GROUP BY $v" }
  q8: { type: sql, query: "SELECT * FROM $v" }
  q9: { type: sql, query: "SELECT k, id FROM t GROUP BY k" }
  q10: { type: sql, query: "SELECT sum(x) OVER () FROM t" }
  q11: { type: sql, query: "SELECT k FROM t WHERE count(*) > 1" }
  q12: { type: sql, query: "SELECT *, ROW_NUMBER() OVER (ORDER BY id) AS r FROM t" }
  q13: { type: sql, query: "SELECT id FROM (SELECT *, ROW_NUMBER() OVER (ORDER BY id) AS r FROM t) WHERE r > 3" }
  q14: { type: sql, query: "SELECT kk FROM (SELECT k FROM t)" }
  q15: { type: sql, query: "SELECT k, u.k FROM t" }
  q16: { type: sql, query: "SELECT k FROM t WHERE id IN (SELECT id FROM t)" }
  q17: { type: sql, query: "SELECT stddev(DISTINCT x) FROM t" }
  q18: { type: sql, query: "SELECT k FROM t WHERE (id > 1" }
  q19: { type: sql, query: "SELECT FROM t" }
  q20: { type: sql, query: "SELECT k FROM tt" }
  q21: { type: sql, query: "SELECT k, id FROM t UNION ALL SELECT k FROM t" }
  q22: { type: sql, query: "SELECT count(*) FROM CUMULATE(TABLE t, DESCRIPTOR(ts), INTERVAL '1' DAY)" }
  q23: { type: sql, query: "SELECT 1 FROM HOP(TABLE t, DESCRIPTOR(ts), INTERVAL '2' DAY, INTERVAL '3' DAY)" }
  q24: { type: sql, query: "SELECT 1 FROM SESSION(TABLE t, DESCRIPTOR(ts), INTERVAL '1' DAY) GROUP BY k, window_end" }
  q25: { type: sql, query: "SELECT k FROM t END" }
  counts: { type: sql, lateness: 1s, from: other, query: "SELECT k, count(*) AS n FROM t GROUP BY k" }
  latest: { type: sql, query: "SELECT last(n) FROM counts" }
sinks:
  out: { type: stdout, from: [latest, counts.late] }
