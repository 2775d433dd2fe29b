CREATE FUNCTION broken(x) AS 'upcase(y)' LANGUAGE VRL;
CREATE FUNCTION lower(x) AS 'x' LANGUAGE VRL;
CREATE FUNCTION native(x) AS 'closure_1' LANGUAGE RUST;
CREATE FUNCTION counted AS 'tally' LANGUAGE PLUGIN WITH ('options.stepp' = 2);
CREATE TABLE t WITH ('connector' = 'file', 'path' = 'in', 'format' = 'json');
CREATE VIEW a AS SELECT counted(id) FROM t;
CREATE VIEW b AS
  SELECT *
  FROM TABLE(countd(TABLE t));
CREATE VIEW c AS SELECT * FROM TABLE(counted(TABLE t));
