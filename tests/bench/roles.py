"""What a source, a sink or a codec costs as a plugin, and how fast an operator that awaits calls is."""

import hashlib
import json
import subprocess
import time

from support import OUT, ROOT, SCRATCH, SLOW, Node, command, logs, measure, ratios, running, spread

AWAITING = """
import asyncio
from headgate_plugin import Operator

class Fetch(Operator):
    concurrency = 64

    async def process(self, event, port):
        await asyncio.sleep(0.1)
        yield event
"""


def built(role: str) -> str:
    library = SCRATCH / f"{role}.so"
    compiler = ["cc", "-O2", "-shared", "-fPIC", f"-D{role.upper()}", "-Iplugin-api/include", "tests/bench/roles.c"]
    subprocess.run([*compiler, "-o", str(library)], cwd=ROOT, check=True)
    return str(library)


def roles(runs: int) -> None:
    """Each job runs with a built-in node and with a plugin in C that does the same."""
    read: Node = {"type": "file", "path": str(logs())}
    write: Node = {"type": "file", "path": str(OUT)}
    source: Node = {"type": "plugin", "plugin": built("source"), "options": {"path": str(logs())}}
    sink: Node = {"type": "plugin", "plugin": built("sink"), "options": {"path": str(OUT)}}
    slow: list[Node] = [{"type": "filter", "where": SLOW}]
    codecs = ["text", {"plugin": built("codec")}]
    jobs: dict[str, list[tuple[Node, list[Node], Node]]] = {
        "source": [(read, slow, write), (source, slow, write)],
        "sink": [(read, [], write), (read, [], sink)],
        "codec": [({**read, "codec": codec}, [], {**write, "codec": codec}) for codec in codecs],
    }
    for role, ways in jobs.items():
        costs: list[list[float]] = [[], []]
        digests = set()
        for _ in range(runs):
            for own, (first, steps, last) in zip(costs, ways, strict=True):
                own.append(measure(command(first, steps, {"out": last})).cpu)
                with OUT.open("rb") as file:
                    digests.add(hashlib.file_digest(file, "sha1").digest())
        if len(digests) > 1:
            raise SystemExit(f"the answers of the {role} differ")
        print(f"{role}: {ratios(costs[1], costs[0])} times the CPU time of the built-in one")


def awaiting(runs: int) -> None:
    """A Python operator waits 100 ms for each event, 64 at a time. So 640 events a second is the most it could do."""
    (SCRATCH / "fetch.py").write_text(AWAITING)
    events = SCRATCH / "few.jsonl"
    events.write_text("".join(json.dumps({"id": number}) + "\n" for number in range(5_000)))
    fetch: Node = {"type": "plugin", "plugin": str(SCRATCH / "fetch.py")}
    source: Node = {"type": "file", "path": str(events), "follow": True}
    rates = []
    for _ in range(runs):
        with running(command(source, [fetch], {"out": {"type": "discard"}})) as daemon:
            began = time.perf_counter()
            while daemon.taken("out") < 5_000:
                time.sleep(0.02)
            rates.append(5_000 / (time.perf_counter() - began))
    print(f"{spread(rates)} events a second")
