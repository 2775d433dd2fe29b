sources:
  a: { type: tick }
  b: { type: tick }
  changes: { type: file, path: in, follow: true, changelog: op }
  upserts: { type: file, path: in, changelog: upsert }
operators:
  unequal: { type: sql, query: "SELECT a.x FROM a JOIN b ON a.x < b.x" }
  crossed: { type: sql, query: "SELECT a.x FROM a CROSS JOIN b" }
  natural: { type: sql, query: "SELECT a.x FROM a NATURAL JOIN b" }
  semi: { type: sql, query: "SELECT a.x FROM a LEFT SEMI JOIN b ON a.x = b.x" }
  unowned: { type: sql, query: "SELECT price FROM a JOIN b ON a.x = b.x" }
  stream: { type: sql, query: "SELECT a.x FROM a JOIN b FOR SYSTEM_TIME AS OF a.ts ON a.x = b.x" }
  metadata: { type: sql, query: "SELECT META('file') FROM a JOIN b ON a.x = b.x" }
  ahead: { type: sql, query: "SELECT LEAD(x) OVER (ORDER BY ts) FROM a" }
  following: { type: sql, query: "SELECT sum(x) OVER (ORDER BY ts ROWS BETWEEN 1 PRECEDING AND 1 FOLLOWING) FROM a" }
  digits: { type: sql, query: "SELECT CAST(x AS DECIMAL(39, 2)) FROM a" }
  zone: { type: sql, query: "SELECT date_trunc('day', ts, 'Europe/Atlantis') FROM a" }
  format: { type: sql, query: "SELECT DATE_FORMAT(ts, 'yyyy-QQ') FROM a" }
sinks:
  out: { type: discard, from: [changes, upserts] }
