"""What reading and writing CSV costs."""

import time
from pathlib import Path

import duckdb
import events
from support import COUNT, OUT, SCRATCH, Node, answer, command, logs, measure, ratios
from workloads import FLAT

KEEP = "level <> 'debug'"


def table() -> Node:
    """The source of the benchmark's events as CSV. Half the rows have a quoted cell."""
    path = SCRATCH / "requests.csv"
    if not path.exists():
        events.write_csv(path.with_suffix(".part"), events.requests(COUNT), FLAT).rename(path)
    return {"type": "file", "path": str(path), "codec": "csv"}


def read_with_duckdb(out: Path) -> float:
    out.unlink(missing_ok=True)
    with duckdb.connect(config={"threads": 1}) as db:
        rows, began = f"read_csv('{table()['path']}', all_varchar = true)", time.process_time()
        db.sql(f"COPY (FROM {rows} WHERE {KEEP}) TO '{out}' (FORMAT json)")
        return time.process_time() - began


def csv_costs(runs: int) -> None:
    def run(source: Node, steps: list[Node], codec: str) -> float:
        return measure(command(source, steps, {"out": {"type": "file", "path": str(OUT), "codec": codec}})).cpu

    ours, theirs, other = [], [], SCRATCH / "duckdb.jsonl"
    for _ in range(runs):
        ours.append(run(table(), [{"type": "filter", "where": KEEP}], "json"))
        theirs.append(read_with_duckdb(other))
    if answer(OUT) != answer(other):
        raise SystemExit("the answers differ")
    print(f"reading CSV: {ratios(theirs, ours)} times DuckDB")
    source: Node = {"type": "file", "path": str(logs())}
    as_csv, as_json = zip(*((run(source, [], "csv"), run(source, [], "json")) for _ in range(runs)), strict=True)
    print(f"passing every event on as CSV: {ratios(list(as_csv), list(as_json))} times the CPU time of JSON")
