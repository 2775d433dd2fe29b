"""The jobs, each as every system has to be told it."""

from dataclasses import dataclass
from pathlib import Path

import events
from support import COUNT, ENRICH, SCRATCH, SLOW, WINDOWS, Node, logs

SCRIPT = """
if .level == "debug" { abort }
.slow = (.latency_ms > 400) ?? false
.region = downcase!(.user.country)
del(.token)
"""
# The same result, with a function that only the interpreter has.
INTERPRETED = SCRIPT.replace("downcase!(.user.country)", "strip_whitespace(downcase!(.user.country))")
FLAT = ["id", "time", "level", "service", "method", "path", "status", "latency_ms", "client", "note", "token"]
SELECT = f"SELECT {', '.join(FLAT)} FROM logs"
GROUPS = "SELECT logs.user.id % 100000 AS who, count(*) AS n, sum(status) AS total FROM logs GROUP BY 1"
ROUTES = {"errors": "level = 'error'", "refused": "status >= 400"}
ROUTED = ["level = 'error'", "level <> 'error' AND status >= 400", "level <> 'error' AND status < 400"]

# Each field's type for DuckDB.
TYPES = {
    "id": "BIGINT",
    "time": "VARCHAR",
    "level": "VARCHAR",
    "service": "VARCHAR",
    "method": "VARCHAR",
    "path": "VARCHAR",
    "status": "INT",
    "latency_ms": "DOUBLE",
    "user": "STRUCT(id BIGINT, country VARCHAR, trial BOOLEAN)",
    "client": "VARCHAR",
    "note": "VARCHAR",
    "token": "VARCHAR",
}


@dataclass
class Input:
    path: Path
    events: int
    types: dict[str, str]


def ordinary() -> Input:
    return Input(logs(), COUNT, TYPES)


def small() -> Input:
    types = {name: TYPES[name] for name in events.BRIEF} | {"user": "STRUCT(country VARCHAR)"}
    count = 3 * COUNT
    return Input(events.cached(SCRATCH / "small.jsonl", lambda: events.brief(count)), count, types)


def large() -> Input:
    count = COUNT // 32
    path = events.cached(SCRATCH / "large.jsonl", lambda: events.traced(count))
    return Input(path, count, TYPES | {"trace": "VARCHAR", "spans": "JSON"})


@dataclass
class Job:
    # Headgate's ways to do it, by name. Each is a chain of operators.
    ways: dict[str, list[Node]]
    # The ports of the last operator. The peers' queries are in the same order.
    ports: list[str]
    # Of the result.
    columns: dict[str, str]
    duckdb: list[str]
    flink: list[str]
    # jq has one output, so it cannot route.
    jq: str | None


def query_jobs(source: Input) -> dict[str, Job]:
    """These run only beside DuckDB."""

    def job(name: str, query: str, columns: dict[str, str]) -> Job:
        steps: list[Node] = [{"type": "sql", "query": query.replace("logs", "step0")}]
        return Job({name: steps}, ["out"], columns, [query], [], None)

    selected = {name: kind for name, kind in source.types.items() if name in FLAT}
    totals = {"who": "BIGINT", "n": "BIGINT", "total": "BIGINT"}
    return {"select": job("select", SELECT, selected), "groups": job("groups", GROUPS, totals)}


def jobs(source: Input) -> dict[str, Job]:
    key = "service" if "service" in source.types else "level"
    remaining = {name: kind for name, kind in source.types.items() if name != "token"}
    kept = ", ".join(f'"{name}"' for name in remaining)
    enriched = f'SELECT {kept}, latency_ms > 400 AS slow, lower(logs."user".country) AS region FROM logs'
    enriched += " WHERE level <> 'debug'"
    totals = "count(*) AS n, CAST(sum(status) AS BIGINT) AS total, max(latency_ms) AS slowest"
    every = ", ".join(f'"{name}"' for name in source.types)
    filtered, *routed = (f"SELECT {every} FROM logs WHERE {condition}" for condition in (SLOW, *ROUTED))
    return {
        "filter": Job(
            {"filter": [{"type": "filter", "where": SLOW}]},
            ["out"],
            source.types,
            [filtered],
            [filtered],
            "inputs | select(.status >= 500 or .latency_ms > 400)",
        ),
        "enrich": Job(
            {
                "enrich": ENRICH,
                "script": [{"type": "script", "script": SCRIPT}],
                "interpreted script": [{"type": "script", "script": INTERPRETED}],
                "plugin": [{"type": "plugin", "plugin": "enrich"}],
            },
            ["out"],
            remaining | {"slow": "BOOLEAN", "region": "VARCHAR"},
            [enriched],
            [enriched],
            'inputs | select(.level != "debug") | .slow = (.latency_ms > 400)'
            " | .region = (.user.country | ascii_downcase) | del(.token)",
        ),
        "route": Job(
            {"route": [{"type": "route", "routes": ROUTES}]}, [*ROUTES, "out"], source.types, routed, routed, None
        ),
        "window": Job(
            {"window": [{"type": "sql", "query": WINDOWS.format("time", "MINUTE").replace("service", key)}]},
            ["out"],
            {"window_start": "VARCHAR", key: "VARCHAR", "n": "BIGINT", "total": "BIGINT", "slowest": "DOUBLE"},
            [f"SELECT time[:16] || ':00Z' AS window_start, {key}, {totals} FROM logs GROUP BY ALL"],
            [
                f"SELECT DATE_FORMAT(window_start, 'yyyy-MM-dd''T''HH:mm:ss''Z''') AS window_start, {key}, {totals}"
                " FROM TABLE(TUMBLE(TABLE logs, DESCRIPTOR(\"time\"), INTERVAL '1' MINUTE))"
                f" GROUP BY window_start, window_end, {key}"
            ],
            f'reduce inputs as $e ({{}}; .[$e.time[:16] + $e.{key}] |= {{window_start: ($e.time[:16] + ":00Z"),'
            f" {key}: $e.{key}, n: (.n + 1), total: (.total + $e.status),"
            " slowest: ([.slowest, $e.latency_ms] | max)}) | .[]",
        ),
    }
