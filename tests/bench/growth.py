"""What more workers give, and what ten times the job takes."""

import json
import shutil
import socket
import time
from collections.abc import Callable
from pathlib import Path

from response import cpu_seconds
from support import (
    COUNT,
    ENRICH,
    SCRATCH,
    Cost,
    Node,
    command,
    free_port,
    logs,
    measure,
    ratios,
    repeated,
    running,
    spread,
)
from workloads import INTERPRETED, SCRIPT

DISCARD: dict[str, Node] = {"out": {"type": "discard"}}
LINES_A_FILE = 200
ROUND_TRIPS = 10_000


def workers(runs: int) -> None:
    """By the clock, and with no file written, which would compete for the cores."""
    for name, script in (("script", SCRIPT), ("interpreted script", INTERPRETED)):
        steps: list[Node] = [{"type": "script", "script": script}]
        pairs = [
            [measure(command(repeated(logs(), 3), steps, DISCARD, workers=count)).wall for count in (1, 2)]
            for _ in range(runs)
        ]
        gain = ratios([one for one, _ in pairs], [two for _, two in pairs])
        print(f"{name}: two workers give {gain} times the throughput of one")


def by_events(millions: int) -> Cost:
    return measure(command(repeated(logs(), millions), ENRICH, DISCARD))


def by_keys(keys: int) -> Cost:
    count: Node = {"type": "script", "key": f"id % {keys}", "state": '{"n": 0}', "max_keys": COUNT}
    return measure(command([str(logs())], [{**count, "script": "state.n = state.n + 1"}], DISCARD))


def by_operators(count: int) -> Cost:
    steps: list[Node] = [{"type": "filter", "where": f"status <> {place}"} for place in range(count)]
    return measure(command([str(logs())], steps, DISCARD))


def by_followed_files(count: int) -> Cost:
    """Until every file has been read, has grown and has been read again."""
    folder = SCRATCH / "followed"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()

    def grow() -> None:
        with logs().open("rb") as lines:
            for number in range(count):
                with (folder / f"{number}.jsonl").open("ab") as file:
                    file.writelines(lines.readline() for _ in range(LINES_A_FILE))

    def wait_for(events: int) -> None:
        while daemon.taken("out") < events:
            time.sleep(0.02)

    grow()
    began = time.perf_counter()
    with running(command({"type": "file", "path": f"{folder}/*.jsonl", "follow": True}, [], DISCARD)) as daemon:
        wait_for(count * LINES_A_FILE)
        grow()
        wait_for(2 * count * LINES_A_FILE)
        return Cost(time.perf_counter() - began, cpu_seconds(daemon.pid), daemon.mebibytes())


def round_trip_cpu(idle_nodes: int) -> float:
    """For one event at a time, beside a chain of operators whose source sends nothing."""
    port = free_port()
    source: Node = {"type": "socket", "listen": f"tcp://127.0.0.1:{port}"}
    arguments = command(source, [], {"out": {"type": "socket", "to": "%peer"}})
    pipeline = json.loads(Path(arguments[-1]).read_text())
    pipeline["sources"]["idle0"] = {"type": "socket", "listen": f"tcp://127.0.0.1:{free_port()}"}
    for place in range(idle_nodes):
        pipeline["operators"][f"idle{place + 1}"] = {"type": "filter", "from": f"idle{place}", "where": "a > 1"}
    pipeline["sinks"]["rest"] = {"type": "discard", "from": f"idle{idle_nodes}"}
    Path(arguments[-1]).write_text(json.dumps(pipeline))
    with running(arguments) as daemon, socket.create_connection(("127.0.0.1", port)) as link:
        before = cpu_seconds(daemon.pid)
        for _ in range(ROUND_TRIPS):
            link.sendall(b'{"a":1}\n')
            link.recv(100)
        return (cpu_seconds(daemon.pid) - before) / ROUND_TRIPS


def idle_nodes(runs: int) -> None:
    few, many = zip(*((round_trip_cpu(1), round_trip_cpu(1000)) for _ in range(runs)), strict=True)
    print(
        f"beside 1,000 idle operators, an event takes {ratios(list(many), list(few))} times the CPU time that it takes"
        f" beside one, which is {spread([spent * 1e6 for spent in few])} µs"
    )


def growth(runs: int) -> None:
    dimensions: list[tuple[str, Callable[[int], Cost], int]] = [
        ("million events", by_events, 1),
        ("keys, over a million events", by_keys, COUNT // 10),
        ("operators", by_operators, 10),
        ("followed files", by_followed_files, 200),
    ]
    for name, cost, size in dimensions:
        once, tenfold = zip(*((cost(size), cost(10 * size)) for _ in range(runs)), strict=True)
        print(
            f"from {size:,} to {10 * size:,} {name}:"
            f" {ratios([run.cpu for run in tenfold], [run.cpu for run in once])} times the CPU time,"
            f" {ratios([run.mebibytes for run in tenfold], [run.mebibytes for run in once])} times the memory",
            flush=True,
        )
