-- The tables that format 3 has added to those of schema.sql. They hold the keyed state of the built-in operators.

-- The manifest also names the shard's files in the folder NAME.state.
CREATE TABLE shards (
    node INTEGER PRIMARY KEY REFERENCES nodes ON DELETE CASCADE,
    crc INTEGER NOT NULL,
    manifest BLOB NOT NULL
);

-- `crc` is the CRC-32 of the bytes, exclusive-or the low 32 bits of the number.
CREATE TABLE shard_pages (
    node INTEGER NOT NULL REFERENCES nodes ON DELETE CASCADE,
    number INTEGER NOT NULL,
    crc INTEGER NOT NULL,
    bytes BLOB NOT NULL,
    UNIQUE (node, number)
);
