"""What checkpoints, state, open windows and a dead sink cost."""

import shutil
import socket
import time

import events
from support import COUNT, OUT, SCRATCH, SLOW, WINDOWS, Node, command, logs, measure, repeated, running, spread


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
        sink: dict[str, Node] = {"out": {"type": "file", "path": str(OUT)}}
        pairs = [
            (measure(command(paths, steps, sink)), measure(command(paths, steps, sink, **durable))) for _ in range(runs)
        ]
        print(
            f"{name}: with checkpoints, {spread([plain.wall / kept.wall for plain, kept in pairs])} times the"
            f" throughput, which is {spread([len(paths) / plain.wall for plain, _ in pairs])} million a second without"
        )


def state(runs: int) -> None:
    """Each cost is the difference between a long run and a short one, which leaves out the filling."""
    discard: dict[str, Node] = {"out": {"type": "discard"}}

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
            command([str(listed)], [{"type": "sql", "query": query, **lateness}], {"out": {"type": "discard"}})
        ).mebibytes

    for name, options in (("lateness: 1s", {"lateness": "1s"}), ("held to the end", {})):
        once, tenfold = (peak(count, **options) for count in (COUNT // 10, COUNT))
        print(f"{name}: {once:.0f} MiB, and {tenfold / once:.2f} times that with ten times the input")


def peak_behind_dead_sink(times: int, when_full: str) -> float:
    """Peak memory in MiB, once the source has stopped moving."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        sink: Node = {"type": "http", "url": url, "buffer": {"when_full": when_full}, "max_spill": "100GiB"}
        with running(command(repeated(logs(), times), [], {"out": sink}, data_dir="data")) as daemon:
            read = ["", "started"]
            while read[-1] != read[-2]:
                time.sleep(3)
                read += [line for line in daemon.call("GET", "/metrics").splitlines() if "bytes_in_total{" in line]
            return daemon.mebibytes()


def backlog(_runs: int) -> None:
    for when_full in ("block", "drop", "disk"):
        once, tenfold = (peak_behind_dead_sink(times, when_full) for times in (1, 10))
        print(f"{when_full}: {once:.0f} MiB, and {tenfold / once:.2f} times that with ten times the input")
    shutil.rmtree(SCRATCH / "data")
