CREATE TABLE t WITH ('connector' = 'stdin');
CREATE TABLE o (a INT, b INT NOT NULL) WITH ('connector' = 'stdout');
INSERT INTO o (a) SELECT x FROM t;
