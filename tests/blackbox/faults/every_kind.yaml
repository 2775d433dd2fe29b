# The stateful operators of the run in every_kind.rs. Each row names its operator in `q`, and its newest event in `id`.
counts: {type: script, from: rows, key: k, state: "0", script: 'state = state + 1; . = {"q": "script", "id": .id, "n": state}'}
limit: {type: throttle, from: rows, key: run, rate: 5, per: 10000h}
limited: {type: sql, query: "SELECT 'throttle' AS q, id FROM \"limit\""}
tally: {type: plugin, from: rows, plugin: tally}
tallied: {type: sql, query: "SELECT 'plugin' AS q, id, n FROM tally"}
worker: {type: plugin, from: rows, plugin: tally, isolation: process}
worked: {type: sql, query: "SELECT 'worker' AS q, id, n FROM worker"}
totals:
  type: sql
  query: SELECT 'group' AS q, k, count(*) AS n, sum(id) AS total, count(DISTINCT run) AS runs FROM "rows" GROUP BY k
tumbling:
  type: sql
  query: >
    SELECT 'tumble' AS q, max(id) AS id, count(*) AS n FROM TABLE(TUMBLE(TABLE "rows", DESCRIPTOR(ts), INTERVAL '3' SECOND))
    GROUP BY window_start, window_end
hopping:
  type: sql
  query: >
    SELECT 'hop' AS q, max(id) AS id, sum(v) AS total
    FROM TABLE(HOP(TABLE "rows", DESCRIPTOR(ts), INTERVAL '2' SECOND, INTERVAL '6' SECOND)) GROUP BY window_start, window_end
sessions:
  type: sql
  query: >
    SELECT 'session' AS q, max(id) AS id, count(*) AS n
    FROM TABLE(SESSION(TABLE "rows" PARTITION BY run, DESCRIPTOR(ts), INTERVAL '1' SECOND)) GROUP BY run, window_start, window_end
ranks:
  type: sql
  query: SELECT 'rank' AS q, id FROM "rows" QUALIFY ROW_NUMBER() OVER (PARTITION BY run ORDER BY v DESC, id) <= 2
firsts:
  type: sql
  query: SELECT 'first' AS q, id FROM "rows" QUALIFY ROW_NUMBER() OVER (PARTITION BY run, k ORDER BY PROCTIME()) = 1
latest:
  type: sql
  query: SELECT 'latest' AS q, id FROM "rows" QUALIFY ROW_NUMBER() OVER (PARTITION BY run ORDER BY id DESC) = 1
frames:
  type: sql
  query: SELECT 'over' AS q, id, sum(v) OVER (PARTITION BY k ORDER BY ts ROWS 2 PRECEDING) AS total FROM "rows"
pairs:
  type: sql
  query: >
    SELECT 'join' AS q, b.id, length(a.pad) + length(b.pad) AS size FROM "rows" a JOIN "rows" b ON a.pair = b.pair AND a.id < b.id
near:
  type: sql
  query: >
    SELECT 'interval' AS q, b.id, a.id AS earlier FROM "rows" a JOIN "rows" b
    ON a.k = b.k AND b.ts BETWEEN a.ts + INTERVAL '0.1' SECOND AND a.ts + INTERVAL '1' SECOND
together:
  type: sql
  query: >
    SELECT 'window join' AS q, b.id, a.id AS earlier
    FROM TABLE(TUMBLE(TABLE "rows", DESCRIPTOR(ts), INTERVAL '1' SECOND)) a
    JOIN TABLE(TUMBLE(TABLE "rows", DESCRIPTOR(ts), INTERVAL '1' SECOND)) b
    ON a.k = b.k AND a.window_start = b.window_start AND a.window_end = b.window_end AND a.id < b.id
