-- Format 4, with shards.sql and changes.sql. A change to these tables, or to the bytes in them, needs a new version and a migration.

-- The key is never reused, and `sqlite_sequence` remembers the highest.
CREATE TABLE nodes (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    role TEXT NOT NULL,
    name TEXT NOT NULL,
    -- Whose state it is, and the operator's own number for its layout.
    state_owner TEXT,
    state_version INTEGER NOT NULL DEFAULT 0,
    -- The spooled batches that the last checkpoint covers, and the events of the first that are done.
    held_first INTEGER NOT NULL DEFAULT 0,
    held_end INTEGER NOT NULL DEFAULT 0,
    held_done INTEGER NOT NULL DEFAULT 0,
    -- A control input has caught up at least once.
    has_caught_up INTEGER NOT NULL DEFAULT 0,
    -- An operator has sent its final rows, and has had no input since.
    has_finished INTEGER NOT NULL DEFAULT 0
);

CREATE TABLE positions (
    node INTEGER NOT NULL REFERENCES nodes ON DELETE CASCADE,
    key TEXT NOT NULL,
    value TEXT NOT NULL,
    crc INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (node, key)
) WITHOUT ROWID;

-- Joined in the order of `part`, a plugin's segments are its log of keyed entries.
CREATE TABLE state (
    part INTEGER PRIMARY KEY,
    node INTEGER NOT NULL REFERENCES nodes ON DELETE CASCADE,
    crc INTEGER NOT NULL,
    bytes BLOB NOT NULL
);
CREATE INDEX state_by_node ON state (node);

CREATE TABLE spool (
    node INTEGER NOT NULL REFERENCES nodes ON DELETE CASCADE,
    number INTEGER NOT NULL,
    port TEXT NOT NULL,
    events INTEGER NOT NULL,
    weight INTEGER NOT NULL,
    crc INTEGER NOT NULL,
    bytes BLOB NOT NULL,
    UNIQUE (node, number)
);

-- Node 0 is the pipeline. With a port, the row is what that output port wrote. A null value is an unset.
CREATE TABLE variables (
    node INTEGER NOT NULL,
    port TEXT NOT NULL,
    name TEXT NOT NULL,
    time INTEGER NOT NULL,
    origin TEXT NOT NULL,
    sequence INTEGER NOT NULL,
    hidden_default INTEGER,
    value TEXT,
    crc INTEGER NOT NULL DEFAULT 0,
    UNIQUE (node, port, name)
);

-- Events of unlinked `err` ports, as JSON lines. Both ends count from the first that the node ever kept.
CREATE TABLE errors (
    node INTEGER NOT NULL REFERENCES nodes ON DELETE CASCADE,
    events_end INTEGER NOT NULL,
    bytes_end INTEGER NOT NULL,
    events INTEGER NOT NULL,
    lines BLOB NOT NULL,
    UNIQUE (node, events_end)
);

-- The ports of nodes with `view`, and their newest events as JSON lines. `events_end` counts from the first ever.
CREATE TABLE views (
    node INTEGER NOT NULL REFERENCES nodes ON DELETE CASCADE,
    port TEXT NOT NULL,
    is_visualization INTEGER NOT NULL,
    events_dropped INTEGER NOT NULL,
    PRIMARY KEY (node, port)
) WITHOUT ROWID;

CREATE TABLE results (
    node INTEGER NOT NULL,
    port TEXT NOT NULL,
    events_end INTEGER NOT NULL,
    events INTEGER NOT NULL,
    lines BLOB NOT NULL,
    UNIQUE (node, port, events_end),
    FOREIGN KEY (node, port) REFERENCES views ON DELETE CASCADE
);
