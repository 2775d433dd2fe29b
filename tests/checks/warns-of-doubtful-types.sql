CREATE TABLE orders (id BIGINT, price DECIMAL) WITH ('connector' = 'tick');
CREATE VIEW misspelt AS SELECT prise, CAST(id AS DECIMAL) AS inexact FROM orders;
CREATE OPERATOR marked WITH ('type' = 'script', 'from' = 'misspelt', 'script' = '%op = "-D"');
CREATE TABLE out WITH ('connector' = 'discard');
INSERT INTO out SELECT * FROM marked;
