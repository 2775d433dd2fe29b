"""What a plugin costs, and what swapping one does."""

import json
import statistics
import threading
import time

from kafka import broker
from support import BUILD, ENRICH, OUT, SCRATCH, Node, answer, command, echoing, logs, measure, ratios, spread

SWAPS = 2_000
PUPPET: Node = {"type": "plugin", "plugin": str(SCRATCH / "plugins/puppet.so")}


def plugins(runs: int) -> None:
    compare(runs, [str(logs())])


def plugins_on_kafka(runs: int) -> None:
    with broker() as brokers:
        measure(command([str(logs())], [], {"out": {"type": "kafka", "brokers": brokers, "topic": "logs"}}))
        compare(runs, {"type": "kafka", "brokers": brokers, "topics": ["logs"], "until": "end"})


def compare(runs: int, source: list[str] | Node) -> None:
    """The enrich workload. A worker's CPU time counts too."""
    plugin: Node = {"type": "plugin", "plugin": "enrich"}
    ways: dict[str, list[Node]] = {
        "built in": ENRICH,
        "in process": [plugin],
        "isolated": [{**plugin, "isolation": "process"}],
    }
    costs: dict[str, list[float]] = {name: [] for name in ways}
    answers = []
    for turn in range(runs):
        for name, steps in ways.items():
            costs[name].append(measure(command(source, steps, {"out": {"type": "file", "path": str(OUT)}})).cpu)
            answers += [answer(OUT)] if turn == 0 else []
    if any(other != answers[0] for other in answers):
        raise SystemExit("the answers differ")
    for name in list(ways)[1:]:
        print(f"{name}: {ratios(costs[name], costs['built in'])} times the CPU time of the built-in operators")


def install(edition: int) -> None:
    """A copy of the Rust puppet that differs in its bytes."""
    unfinished = SCRATCH / "plugins/unfinished"
    unfinished.parent.mkdir(parents=True, exist_ok=True)
    unfinished.write_bytes((BUILD / "libpuppet.so").read_bytes().replace(b"edition-0001", b"edition-%04d" % edition))
    unfinished.rename(SCRATCH / "plugins/puppet.so")


def pause(_runs: int) -> None:
    """One event at a time goes round through a socket. A pause is the longest round trip while a file is swapped in."""
    install(1)
    with echoing([PUPPET]) as (_, link), link.makefile("rb") as replies:

        def trip() -> tuple[float, int]:
            began = time.perf_counter()
            link.sendall(b"{}\n")
            reply = replies.readline()
            return (time.perf_counter() - began) * 1e3, json.loads(reply)["edition"]

        swapping, quiet = [], []
        for edition in range(2, 102):
            install(edition)
            trips = [trip()]
            while trips[-1][1] != edition:
                trips.append(trip())
            swapping.append(max(trips)[0])
            quiet.append(max(trip() for _ in trips)[0])
    print(f"longest round trip in ms: {spread(swapping)} in a swap, {spread(quiet)} in as many trips without one")
    print(f"95 swaps of 100 pause for under {statistics.quantiles(swapping, n=20)[-1]:.2f} ms")


def swaps(_runs: int) -> None:
    """Under load, with every event's place and count checked."""
    install(1)
    is_over, memory = threading.Event(), []
    with echoing([PUPPET]) as (daemon, link), link.makefile("rb") as replies:

        def swap() -> None:
            try:
                for edition in range(2, SWAPS + 2):
                    install(edition)
                    daemon.call("POST", "/v1/reload")
                    memory.append(daemon.mebibytes("VmRSS"))
            finally:
                is_over.set()

        threading.Thread(target=swap).start()
        sent, editions = 0, [1]
        while not is_over.is_set():
            link.sendall(b"".join(b'{"id":%d}\n' % number for number in range(sent, sent + 100)))
            for number in range(sent, sent + 100):
                event = json.loads(replies.readline())
                if (event["id"], event["n"]) != (number, number + 1) or event["edition"] < editions[-1]:
                    raise SystemExit(f"expected the event {number}, and got {event}")
                editions += [event["edition"]] if event["edition"] > editions[-1] else []
            sent += 100
    if len(memory) < SWAPS:
        raise SystemExit("a swap failed")
    size = (BUILD / "libpuppet.so").stat().st_size / 2**20
    print(f"{SWAPS:,} swaps of a {size:.1f} MiB library; {sent:,} events in order, through {len(editions):,} versions")
    print(", ".join(f"{memory[count - 1]:.0f} MiB after {count:,}" for count in (1, 256, 1_000, SWAPS)))
