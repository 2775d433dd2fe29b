-- The share of failed requests for each section of a site and minute, where it is above a threshold.

CREATE VARIABLE threshold DEFAULT 0.25;

CREATE FUNCTION section(path) AS 'split!(path, "/")[1]' LANGUAGE VRL;

CREATE TABLE requests (
  ts TIMESTAMP NOT NULL,
  status INT NOT NULL,
  failed AS status >= 500,
  WATERMARK FOR ts AS ts - INTERVAL '5' SECOND
) WITH ('connector' = 'file', 'path' = '/var/log/site/*.jsonl', 'follow' = TRUE);

CREATE VIEW rates AS
SELECT window_start, section(path) AS section, count(*) FILTER (WHERE failed) / count(*) AS rate
FROM TABLE(TUMBLE(TABLE requests, DESCRIPTOR(ts), INTERVAL '1' MINUTE))
GROUP BY window_start, window_end, section
HAVING rate > $threshold;

CREATE TABLE alerts WITH ('connector' = 'stdout');
INSERT INTO alerts SELECT * FROM rates;

CREATE TABLE stragglers WITH ('connector' = 'file', 'path' = 'late.jsonl');
INSERT INTO stragglers SELECT * FROM rates.late;

CREATE TEST 'a minute is reported once the next is five seconds old' WITH (
  'steps' = ARRAY[('send' = ('requests' = ARRAY[
    (ts = '2026-01-01T00:00:10Z', path = '/shop/cart', status = 200),
    (ts = '2026-01-01T00:00:20Z', path = '/shop/pay', status = 503),
    (ts = '2026-01-01T00:00:30Z', path = '/help', status = 200),
    (ts = '2026-01-01T00:01:05Z', path = '/help', status = 500)
  ]))],
  'expect' = ('alerts' = ARRAY[(window_start = '2026-01-01T00:00:00Z', section = 'shop', rate = 0.5)])
);
