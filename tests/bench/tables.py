"""What it costs to load a lookup table, and to look a row up in one."""

import json
from pathlib import Path

import events
from support import BUILD, COUNT, SCRATCH, Cost, Node, logs, measure, repeated, spread

SMALL = 1_000
REPEATS = 5


def customer(number: int) -> events.Event:
    tier = ("free", "silver", "gold")[number % 3]
    return {"id": number, "email": f"customer{number}@example.com", "tier": tier, "zone": f"eu-west-{number % 7}"}


def as_json(rows: int) -> Path:
    return events.cached(SCRATCH / f"customers{rows}.jsonl", lambda: map(customer, range(rows)))


def as_csv(rows: int) -> Path:
    return events.write_csv(SCRATCH / f"customers{rows}.csv", map(customer, range(rows)), list(customer(0)))


def run(table: Path, source: Node, value: str) -> Cost:
    pipeline = {
        "daemon": {"socket": "socket", "workers": 1},
        "tables": {"customers": {"path": str(table), "key": "id"}},
        "sources": {"logs": source},
        "operators": {"tag": {"type": "map", "from": "logs", "set": {"tier": value}}},
        "sinks": {"out": {"type": "discard", "from": "tag"}},
    }
    (SCRATCH / "bench.json").write_text(json.dumps(pipeline))
    return measure([str(BUILD / "headgate"), "run", str(SCRATCH / "bench.json")])


def tables(runs: int) -> None:
    """Loading counts the whole process. A lookup is what a map costs over one that sets the key itself."""
    one: Node = {"type": "inline", "events": [{"id": 1}]}
    for path in (as_csv(COUNT), as_json(COUNT)):
        costs = [run(path, one, "lookup('customers', id, 'tier')") for _ in range(runs)]
        size = path.stat().st_size / 2**20
        print(
            f"a million rows, {size:.0f} MiB of {path.suffix}: {spread([cost.cpu for cost in costs])} CPU seconds,"
            f" and a peak of {spread([cost.mebibytes / size for cost in costs])} times the file's size"
        )
    many: Node = {"type": "file", "path": repeated(logs(), REPEATS)}
    for rows in (SMALL, COUNT):
        path, key = as_csv(rows), f"id * 7919 % {rows}"
        for name, arguments in (("a field", f"{key}, 'tier'"), ("a whole row", key)):
            value = f"lookup('customers', {arguments})"
            added = [run(path, many, value).cpu - run(path, many, key).cpu for _ in range(runs)]
            print(f"{name} from {rows:,} rows adds {spread([cpu / (REPEATS * COUNT) * 1e9 for cpu in added])} ns")
