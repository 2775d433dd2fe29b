"""Headgate beside DuckDB."""

import time
from pathlib import Path

import duckdb
from support import COUNT, ENRICH, OUT, SCRATCH, SLOW, WINDOWS, Node, answer, command, logs, measure, spread

COLUMNS = (
    "{id: BIGINT, time: VARCHAR, level: VARCHAR, service: VARCHAR, method: VARCHAR, path: VARCHAR, status: INT,"
    " latency_ms: DOUBLE, user: 'STRUCT(id BIGINT, country VARCHAR, trial BOOLEAN)', client: VARCHAR, note: VARCHAR,"
    " token: VARCHAR}"
)
SCRIPT = """
if .level == "debug" { abort }
.slow = (.latency_ms > 400) ?? false
.region = downcase!(.user.country)
del(.token)
"""


def duckdb_cpu(query: str, out: Path) -> float:
    """With one thread and a declared schema, and without its start-up."""
    out.unlink(missing_ok=True)
    with duckdb.connect(config={"threads": 1}) as db:
        db.sql(f"CREATE VIEW logs AS FROM read_ndjson('{logs()}', columns = {COLUMNS})")
        began = time.process_time()
        db.sql(f"COPY ({query}) TO '{out}' (FORMAT json)")
        return time.process_time() - began


def speed(runs: int) -> None:
    enriched = (
        "SELECT * EXCLUDE (token), latency_ms > 400 AS slow, lower(logs.user.country) AS region"
        " FROM logs WHERE level <> 'debug'"
    )
    workloads: dict[str, tuple[list[Node], str]] = {
        "filter": ([{"type": "filter", "where": SLOW}], f"FROM logs WHERE {SLOW}"),
        "enrich": (ENRICH, enriched),
        "script": ([{"type": "script", "script": SCRIPT}], enriched),
        "window": (
            [{"type": "sql", "query": WINDOWS.format("time", "MINUTE")}],
            "SELECT time[:16] || ':00Z' AS window_start, service, count(*) AS n, sum(status)::BIGINT AS total,"
            " max(latency_ms) AS slowest FROM logs GROUP BY ALL",
        ),
    }
    for name, (steps, query) in workloads.items():
        theirs, sink = SCRATCH / "duckdb.jsonl", {"type": "file", "path": str(OUT)}
        pairs = [(measure(command([str(logs())], steps, {**sink})), duckdb_cpu(query, theirs)) for _ in range(runs)]
        if answer(OUT) != answer(theirs):
            raise SystemExit(f"{name}: the answers differ")
        print(
            f"{name}: {spread([other / own.cpu for own, other in pairs])} times DuckDB's events per CPU second;"
            f" {spread([COUNT / own.cpu / 1e6 for own, _ in pairs])} million per CPU second;"
            f" peak {max(own.mebibytes for own, _ in pairs):.0f} MiB"
        )
