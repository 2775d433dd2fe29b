-- Statements that depend on later ones.
SET 'control' = 'knobs';
CREATE VARIABLE factor DEFAULT 1;
CREATE TABLE knobs (factor AS tens * 10) WITH ('connector' = 'tick');
CREATE VIEW counts AS
  SELECT ALL count(*) * $factor AS n FROM TUMBLE(TABLE priced, DESCRIPTOR(ts), INTERVAL '1' SECOND) GROUP BY window_end;
CREATE VIEW priced WITH ('from' = 'orders') AS SELECT *, price + 1 AS price FROM (SELECT price, ts FROM orders);
CREATE TABLE orders (price AS cents / 100, WATERMARK FOR ts AS ts - INTERVAL '5' SECOND) WITH ('connector' = 'tick');
CREATE TABLE totals (total BIGINT) WITH ('connector' = 'discard');
INSERT INTO totals SELECT * FROM counts;

CREATE TEST 'computed columns, lateness and positions reach every reader' WITH (
  'steps' = ARRAY[
    ('send' = ('knobs' = ARRAY[('tens' = 2)])),
    ('send' = ('orders' = ARRAY[('ts' = 2000, 'cents' = 50), ('ts' = 0, 'cents' = 150), ('ts' = 6000, 'cents' = 50)]))
  ],
  'expect' = (
    'priced' = ARRAY[('price' = 1.5, 'ts' = 2000), ('price' = 2.5, 'ts' = 0), ('price' = 1.5, 'ts' = 6000)],
    'totals-columns' = ARRAY[('total' = 20)]
  )
);
