-- What format 4 has added to schema.sql and shards.sql.

-- As `variables`, for the writes that end. A name may have one for each time.
CREATE TABLE ending_variables (
    node INTEGER NOT NULL,
    port TEXT NOT NULL,
    name TEXT NOT NULL,
    time INTEGER NOT NULL,
    origin TEXT NOT NULL,
    sequence INTEGER NOT NULL,
    hidden_default INTEGER,
    value TEXT,
    until INTEGER NOT NULL,
    crc INTEGER NOT NULL,
    UNIQUE (node, port, name, until)
);

-- What a replay needs besides the lines, as JSON. A row without events only keeps the count, after a replay.
ALTER TABLE errors ADD context TEXT;
