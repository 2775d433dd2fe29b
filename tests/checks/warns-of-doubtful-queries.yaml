variables: { least: 1 }
sources:
  t: { type: tick }
operators:
  alias: { type: sql, query: "SELECT tick * 2 AS double, time AS tick2 FROM t WHERE double > 4 AND t.tick2 > 0" }
  counts: { type: sql, query: "SELECT count(*) AS n FROM alias" }
  many: { type: filter, from: counts, where: n > $least }
sinks:
  out: { type: stdout, from: many }
