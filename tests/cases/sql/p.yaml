variables: { "select": "it's \"$$5\"" }
sources:
  from: { type: file, path: input }
operators:
  odd-names:
    type: sql
    query: |
      -- Values that nobody assigns keep their spelling.
      SELECT * EXCEPT (kind), o."a.b" AS "x ""y""", $select AS note, 'two
      lines; and -- no comment' AS text FROM "from" o WHERE kind <> 'skip';
  firsts:
    type: sql
    query: SELECT id, price FROM "from" QUALIFY ROW_NUMBER() OVER (PARTITION BY kind) = 1
  hops:
    type: sql
    query: SELECT id, window_start FROM HOP(TABLE "odd-names", DESCRIPTOR(ts), INTERVAL '1' HOUR, INTERVAL '2' HOUR)
sinks:
  table: { type: file, from: odd-names, path: out/names.jsonl }
  b: { type: file, from: firsts, path: out/firsts.jsonl }
  c: { type: file, from: hops, path: out/hops.jsonl }
  d: { type: file, from: [odd-names.err, hops.err], path: out/errors.jsonl }
