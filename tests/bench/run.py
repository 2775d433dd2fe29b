#!/usr/bin/env python3
"""Measures the release binary. Each figure is a ratio of runs that alternate, so that a busy machine slows both.

Needs `cargo build --release`, GNU time and `pip install duckdb`. Its files are kept in target/bench.
"""

import argparse
import json
import os
import shutil
import socket
import statistics
import subprocess
import time
import urllib.request
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import duckdb
import events

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "target/release"
SCRATCH = ROOT / "target/bench"
OUT = SCRATCH / "out.jsonl"
COUNT = 1_000_000
COLUMNS = (
    "{id: BIGINT, time: VARCHAR, level: VARCHAR, service: VARCHAR, method: VARCHAR, path: VARCHAR, status: INT,"
    " latency_ms: DOUBLE, user: 'STRUCT(id BIGINT, country VARCHAR, trial BOOLEAN)', client: VARCHAR, note: VARCHAR,"
    " token: VARCHAR}"
)
SLOW = "status >= 500 OR latency_ms > 400"
SCRIPT = """
if .level == "debug" { abort }
.slow = (.latency_ms > 400) ?? false
.region = downcase!(.user.country)
del(.token)
"""

WINDOWS = (
    "SELECT window_start, service, count(*) AS n, sum(status) AS total, max(latency_ms) AS slowest FROM TABLE("
    "TUMBLE(TABLE step0, DESCRIPTOR({}), INTERVAL '1' {})) GROUP BY window_start, window_end, service"
)

Node = dict[str, object]


@dataclass
class Cost:
    wall: float
    cpu: float
    mebibytes: float


def logs() -> Path:
    return events.cached(SCRATCH / "requests.jsonl", lambda: events.requests(COUNT))


def repeated(path: Path, times: int) -> list[str]:
    """Names under which the same file is read again and again."""
    links = [SCRATCH / f"again{turn}of{path.name}" for turn in range(times)]
    for link in links:
        link.unlink(missing_ok=True)
        link.symlink_to(path)
    return [str(link) for link in links]


def command(paths: list[str], steps: list[Node], sink: Node, **daemon: str) -> list[str]:
    """Writes a pipeline in which each step feeds the next, and clears what the last one left."""
    pipeline = {
        "daemon": {"plugin_dir": str(BUILD), "socket": "socket", **daemon},
        "sources": {"step0": {"type": "file", "path": paths}},
        "operators": {f"step{place + 1}": {**step, "from": f"step{place}"} for place, step in enumerate(steps)},
        "sinks": {"out": {**sink, "from": f"step{len(steps)}"}},
    }
    (SCRATCH / "bench.json").write_text(json.dumps(pipeline))
    shutil.rmtree(SCRATCH / "data", ignore_errors=True)
    OUT.unlink(missing_ok=True)
    # Otherwise a run that syncs would pay for what the one before it left unwritten.
    os.sync()
    return [str(BUILD / "headgate"), "run", str(SCRATCH / "bench.json")]


def measure(arguments: list[str]) -> Cost:
    """Through GNU time, since a child of this process would start with this one's peak memory."""
    began = time.perf_counter()
    done = subprocess.run(["time", "-f", "%U %S %M", *arguments], check=True, capture_output=True, text=True)
    user, system, kibibytes = map(float, done.stderr.split()[-3:])
    return Cost(time.perf_counter() - began, user + system, kibibytes / 1024)


def duckdb_cpu(query: str, out: Path) -> float:
    """With one thread and a declared schema, and without its start-up."""
    out.unlink(missing_ok=True)
    with duckdb.connect(config={"threads": 1}) as db:
        db.sql(f"CREATE VIEW logs AS FROM read_ndjson('{logs()}', columns = {COLUMNS})")
        began = time.process_time()
        db.sql(f"COPY ({query}) TO '{out}' (FORMAT json)")
        return time.process_time() - began


def answer(path: Path) -> object:
    """The same for the same events, whatever their order and the order of their keys."""
    with duckdb.connect() as db:
        rows = db.sql(f"FROM read_ndjson('{path}')")
        return rows.aggregate(f"count(*), sum(hash({', '.join(sorted(map(json.dumps, rows.columns)))}))").fetchall()


def spread(values: list[float]) -> str:
    return f"{statistics.median(values):.2f} ({min(values):.2f} to {max(values):.2f})"


def speed(runs: int) -> None:
    enrich: Node = {"set": {"slow": "latency_ms > 400", "region": "lower(user.country)"}, "remove": ["token"]}
    enriched = (
        "SELECT * EXCLUDE (token), latency_ms > 400 AS slow, lower(logs.user.country) AS region"
        " FROM logs WHERE level <> 'debug'"
    )
    workloads: dict[str, tuple[list[Node], str]] = {
        "filter": ([{"type": "filter", "where": SLOW}], f"FROM logs WHERE {SLOW}"),
        "enrich": ([{"type": "filter", "where": "level <> 'debug'"}, {"type": "map", **enrich}], enriched),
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


def checkpoints(runs: int) -> None:
    def few_busy(event: events.Event, number: int) -> events.Event:
        return {**event, "id": number * 7919 % (COUNT // 20)}

    busy = events.cached(SCRATCH / "busy.jsonl", lambda: map(few_busy, events.requests(COUNT), range(COUNT)))
    slow: Node = {"type": "filter", "where": SLOW}
    options = {"value": "latency_ms", "key": "id", "max_keys": COUNT}
    watch: Node = {"type": "plugin", "plugin": "anomaly", "options": options}
    workloads = {
        "no state": (repeated(logs(), 20), [slow], "1s"),
        "a million keys, 50,000 of them busy": ([str(logs()), *repeated(busy, 19)], [watch, slow], "1s"),
        "a million keys, all busy": (repeated(logs(), 20), [watch, slow], "1s"),
        "the same, every 10 seconds": (repeated(logs(), 20), [watch, slow], "10s"),
    }
    for name, (paths, steps, interval) in workloads.items():
        durable = {"data_dir": "data", "checkpoint_interval": interval}
        sink: Node = {"type": "file", "path": str(OUT)}
        pairs = [
            (measure(command(paths, steps, sink)), measure(command(paths, steps, sink, **durable))) for _ in range(runs)
        ]
        print(
            f"{name}: with checkpoints, {spread([plain.wall / kept.wall for plain, kept in pairs])} times the"
            f" throughput, which is {spread([len(paths) / plain.wall for plain, _ in pairs])} million a second without"
        )


def state(runs: int) -> None:
    """Each cost is the difference between a long run and a short one, which leaves out filling the state or the rows."""
    discard: Node = {"type": "discard"}

    def per_event(keys: int) -> float:
        # A stride that visits the keys out of the order in which they lie in memory.
        count: Node = {"type": "script", "key": f"id * 7919 % {keys}", "state": '{"n": 0}', "max_keys": COUNT}
        count["script"] = "state.n = state.n + 1; .n = state.n"
        short, long = (measure(command(repeated(logs(), times), [count], discard)).cpu for times in (1, 4))
        return (long - short) / (3 * COUNT)

    def per_iteration(rows: int) -> float:
        listed = events.cached(SCRATCH / f"rows{rows}.jsonl", lambda: events.requests(rows))
        start: Node = {"type": "loop_start", "init": "i = 0", "output": "get!(rows, [mod!(i * 7919, length(rows))])"}
        ends: list[Node] = [
            {"type": "loop_end", "loop": "step1", "update": "i = i + 1", "while": f"i < {count}"}
            for count in (1, 200_001)
        ]
        short, long = (measure(command([str(listed)], [start, end], discard)).cpu for end in ends)
        return (long - short) / 200_000

    for name, cost, few, many in (("an event", per_event, 1_000, COUNT), ("an iteration", per_iteration, 100, 100_000)):
        pairs = [(cost(few), cost(many)) for _ in range(runs)]
        print(
            f"{name}: with {many:,}, {spread([large / small for small, large in pairs])} times the CPU time that it"
            f" takes with {few:,}, which is {spread([small * 1e6 for small, _ in pairs])} microseconds"
        )


def windows(_runs: int) -> None:
    """Each event's number is its time, and there is a group for each user and second."""
    query = WINDOWS.format("id", "SECOND").replace("service", "user.id")

    def peak(count: int, **lateness: str) -> float:
        listed = events.cached(SCRATCH / f"rows{count}.jsonl", lambda: events.requests(count))
        return measure(
            command([str(listed)], [{"type": "sql", "query": query, **lateness}], {"type": "discard"})
        ).mebibytes

    for name, options in (("lateness: 1s", {"lateness": "1s"}), ("held to the end", {})):
        once, tenfold = (peak(count, **options) for count in (COUNT // 10, COUNT))
        print(f"{name}: {once:.0f} MiB, and {tenfold / once:.2f} times that with ten times the input")


def peak_behind_dead_sink(times: int, when_full: str) -> float:
    """Peak memory in MiB, once the source has stopped moving."""
    with socket.socket() as closed, socket.socket() as spare:
        closed.bind(("127.0.0.1", 0))
        spare.bind(("127.0.0.1", 0))
        listen, url = f"127.0.0.1:{spare.getsockname()[1]}", f"http://127.0.0.1:{closed.getsockname()[1]}"
        spare.close()
        sink: Node = {"type": "http", "url": url, "buffer": {"when_full": when_full}, "max_spill": "100GiB"}
        arguments = command(repeated(logs(), times), [], sink, listen=listen, data_dir="data")
        with subprocess.Popen(arguments, stderr=subprocess.DEVNULL) as daemon:
            try:
                read = ["", "started"]
                while read[-1] != read[-2]:
                    time.sleep(3)
                    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                        f"http://{listen}/metrics"
                    ) as page:
                        read += [line for line in page.read().decode().splitlines() if "bytes_in_total{" in line]
                status = Path(f"/proc/{daemon.pid}/status").read_text()
                return int(status.split("VmHWM:")[1].split()[0]) / 1024
            finally:
                daemon.kill()


def backlog(_runs: int) -> None:
    for when_full in ("block", "drop", "disk"):
        once, tenfold = (peak_behind_dead_sink(times, when_full) for times in (1, 10))
        print(f"{when_full}: {once:.0f} MiB, and {tenfold / once:.2f} times that with ten times the input")
    shutil.rmtree(SCRATCH / "data")


def main() -> None:
    parts: dict[str, Callable[[int], None]] = {
        part.__name__: part for part in (speed, state, windows, checkpoints, backlog)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--runs", type=int, default=7)
    arguments = parser.parse_args()
    parts[arguments.part](arguments.runs)


if __name__ == "__main__":
    main()
