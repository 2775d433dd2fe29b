"""Nexmark from file to file, beside Flink. DuckDB checks the answers of both."""

import re
import statistics
from pathlib import Path

import auctions
import duckdb
from nexmark_queries import JOINS, QUERIES, Query
from peers import FLINK_JSON, Flink, emptied, flink
from support import BUILD, COUNT, SCRATCH, Cost, measure, ratios, spread

Files = dict[str, Path]

OUT = SCRATCH / "out"
TEN_SECONDS = "INTERVAL '10' SECOND"
WINDOWS = {
    **{f"{name}_tens": f"TABLE(TUMBLE(TABLE {name}, DESCRIPTOR(ts), {TEN_SECONDS}))" for name in auctions.COLUMNS},
    "bid_hops": f"TABLE(HOP(TABLE bid, DESCRIPTOR(ts), INTERVAL '2' SECOND, {TEN_SECONDS}))",
    "bid_sessions": f"TABLE(SESSION(TABLE bid PARTITION BY bidder, DESCRIPTOR(ts), {TEN_SECONDS}))",
    "bid_arrivals": f"TABLE(TUMBLE(TABLE arrivals, DESCRIPTOR(arrived), {TEN_SECONDS}))",
}
ARRIVALS = "CREATE VIEW arrivals AS SELECT bidder, PROCTIME() AS arrived FROM bid"
BOUNDS = f"window_start + {TEN_SECONDS} AS window_end, window_end - INTERVAL 1 MILLISECOND AS window_time"
DUCKDB_VIEWS = {
    **{
        f"{name}_tens": f"SELECT *, time_bucket({TEN_SECONDS}, ts) AS window_start, {BOUNDS} FROM {name}"
        for name in auctions.COLUMNS
    },
    "bid_hops": "SELECT auction, time_bucket(INTERVAL 2 SECOND, ts) - to_seconds(back) AS window_start, "
    f"{BOUNDS} FROM bid, range(0, 10, 2) slides(back)",
    "bid_sessions": "SELECT bidder, min(ts) OVER session AS window_start, "
    f"max(ts) OVER session + {TEN_SECONDS} AS window_end FROM "
    "(SELECT bidder, ts, count_if(is_first) OVER (PARTITION BY bidder ORDER BY ts) AS number FROM (SELECT bidder, ts, "
    f"coalesce(ts > lag(ts) OVER (PARTITION BY bidder ORDER BY ts) + {TEN_SECONDS}, true) AS is_first FROM bid)) "
    "WINDOW session AS (PARTITION BY bidder, number)",
    "bid_arrivals": "SELECT bidder, 0 AS window_start, 0 AS window_end FROM bid",
}
DUCKDB_MACROS = [
    "DATE_FORMAT(t, format) AS if(format = 'HH:mm', strftime(t, '%H:%M'), strftime(t, '%Y-%m-%d'))",
    "SPLIT_INDEX(text, separator, place) AS split_part(text, separator, place + 1)",
]
FLINK_TYPES = {"VARCHAR": "STRING", "HUGEINT": "BIGINT", "TIMESTAMP": "TIMESTAMP_LTZ(3)"}


def tables_of(sql: str, files: Files) -> Files:
    """A pipeline reads every source that it has, so each query gets only its own."""
    named = re.findall(r"(?:FROM |JOIN |\{)(person|auction|bid|labels)(?:\b|_)", sql)
    return {name: files[name] for name in named}


def streams(tables: Files, time: str, options: str) -> list[str]:
    return [
        f"CREATE TABLE {name} ({columns.replace('TIME', time)}, WATERMARK FOR ts AS ts - INTERVAL '4' SECOND) "
        f"WITH ({options}, 'path' = '{tables[name]}')"
        for name, columns in auctions.COLUMNS.items()
        if name in tables
    ]


def on_headgate(sql: str, files: Files) -> Cost:
    tables, [folder] = tables_of(sql, files), emptied(OUT, 1)
    statements = streams(tables, "TIMESTAMP", "'connector' = 'file'")
    if "labels" in tables:
        statements.append(f"CREATE LOOKUP TABLE labels WITH ('path' = '{tables['labels']}', 'key' = 'id')")
    arrivals = ARRIVALS.replace("CREATE VIEW", "WITH").replace("AS SELECT", "AS (SELECT") + ") "
    query = sql.format(**WINDOWS, labels="labels FOR SYSTEM_TIME AS OF PROCTIME()")
    statements += [
        f"CREATE TABLE answer WITH ('connector' = 'file', 'path' = '{folder}/part')",
        f"INSERT INTO answer {arrivals if 'arrivals' in sql else ''}{query}",
    ]
    (SCRATCH / "nexmark.sql").write_text("".join(f"{statement};\n" for statement in statements))
    return measure([str(BUILD / "headgate"), "run", str(SCRATCH / "nexmark.sql")])


def on_flink(warm: Flink, query: Query, files: Files, types: dict[str, str]) -> float:
    tables, [folder] = tables_of(query.sql, files), emptied(OUT, 1)
    options = f"'connector' = 'filesystem', {FLINK_JSON}"
    # Flink cannot look rows up in a file, so it joins the labels in batch mode, as a table in memory.
    mode = "batch" if query.has_updates or "labels" in tables else "streaming"
    columns = ", ".join(f'"{name}" {FLINK_TYPES.get(kind, kind)}' for name, kind in types.items())
    return warm.execute(
        [
            f"SET 'execution.runtime-mode' = '{mode}'",
            "SET 'taskmanager.memory.managed.size' = '1g'",
            *streams(tables, "TIMESTAMP_LTZ(3)", options),
            f"CREATE TABLE labels (id BIGINT, label STRING) WITH ({options}, 'path' = '{files['labels']}')",
            *([ARRIVALS] if "arrivals" in query.sql else []),
            f"CREATE TABLE answer ({columns}) WITH ({options}, 'path' = '{folder}')",
            f"INSERT INTO answer {query.sql.format(**WINDOWS, labels='labels')}",
        ]
    )


class Oracle:
    """DuckDB's answer to one query at a time."""

    def __init__(self, files: Files) -> None:
        self.db, self.types = duckdb.connect(), dict[str, str]()
        self.db.sql(f"CREATE TABLE labels AS FROM read_ndjson('{files['labels']}')")
        for name, columns in auctions.COLUMNS.items():
            self.db.sql(f"CREATE TABLE {name} ({columns.replace('TIME', 'TIMESTAMP')})")
            self.db.sql(f"COPY {name} FROM '{files[name]}' (FORMAT json)")
        for name, view in DUCKDB_VIEWS.items():
            self.db.sql(f"CREATE VIEW {name} AS {view}")
        for macro in DUCKDB_MACROS:
            self.db.sql(f"CREATE MACRO {macro}")

    def ask(self, query: Query) -> None:
        sql = query.sql.format(**{name: name for name in DUCKDB_VIEWS}, labels="labels")
        self.db.sql(f"CREATE OR REPLACE TABLE expected AS {sql}")
        self.types = {name: kind for name, kind, *_ in self.db.sql("DESCRIBE expected").fetchall()}

    def check(self, system: str, query: Query) -> None:
        """Stops the benchmark unless the last run has written the same rows, in any order."""
        # The last digits of a mean depend on the order of the rows.
        columns = ", ".join(f"{name}::FLOAT" if kind == "DOUBLE" else name for name, kind in self.types.items())
        digest = f"SELECT count(*), sum(hash(own)) FROM ({query.invariant or f'SELECT {columns} FROM answer'}) own"
        # A decimal is read as text, since DuckDB would otherwise read it by way of a float.
        written = {name: "VARCHAR" if "DECIMAL" in kind else kind for name, kind in self.types.items()}
        typed = ", ".join(f"{name}::{kind} AS {name}" for name, kind in self.types.items())
        sources = ["FROM expected", f"SELECT {typed} FROM read_ndjson('{OUT}/0/part*', columns = {written})"]
        expected, given = (self.db.sql(f"WITH answer AS ({rows}) {digest}").fetchall() for rows in sources)
        if given != expected or expected[0][0] == 0:
            raise SystemExit(f"{query.title}: {system} gives {given}, and DuckDB gives {expected}")


def nexmark(runs: int) -> None:
    files = auctions.files(SCRATCH, COUNT)
    oracle, medians = Oracle(files), []
    with flink() as warm:
        for query in (QUERIES[0], QUERIES[4], QUERIES[7], QUERIES[0]):
            oracle.ask(query)
            on_flink(warm, query, files, oracle.types)
        for number, query in enumerate(QUERIES):
            oracle.ask(query)
            ours, theirs = [], []
            for _ in range(runs):
                ours.append(on_headgate(query.sql, files).cpu)
                oracle.check("Headgate", query)
                theirs.append(on_flink(warm, query, files, oracle.types))
                # Flink drops the window of the clock that is open when its input ends.
                if not query.invariant:
                    oracle.check("Flink", query)
            medians.append(statistics.median(other / own for own, other in zip(ours, theirs, strict=True)))
            print(f"q{number} {query.title}: {ratios(theirs, ours)} times Flink; {spread(ours)} CPU s", flush=True)
    print(f"lowest {min(medians):.1f}, geometric mean {statistics.geometric_mean(medians):.1f}")


def join_memory(runs: int) -> None:
    counts = [COUNT // 2, 5 * COUNT]
    inputs = [auctions.files(SCRATCH, count) for count in counts]
    for name, sql in JOINS.items():
        small, large = ([on_headgate(sql, files).mebibytes for _ in range(runs)] for files in inputs)
        print(
            f"{name}: {spread(small)} MiB at {counts[0]:,} events, and {ratios(large, small)} times that at ten times"
        )
