"""What keyed state costs: memory for each key, pauses, checkpoints, and more keys than fit in memory."""

import json
import shutil
import socket
import subprocess
import threading
import time
from collections.abc import Callable
from pathlib import Path

import duckdb
import events
from support import BUILD, COUNT, OUT, SCRATCH, Node, command, free_port, logs, measure, repeated, running, spread

MANY = 20 * COUNT
DISCARD: dict[str, Node] = {"out": {"type": "discard"}}
SUMS = "SELECT {0} AS k, count(*) AS n, sum(status) AS total FROM step0 GROUP BY {0}"


def grouping(key: str = "id") -> Node:
    return {"type": "sql", "query": SUMS.format(key), "max_keys": MANY}


def counting(key: str = "id") -> Node:
    return {"type": "script", "key": key, "state": '{"n": 0}', "script": "state.n = state.n + 1", "max_keys": MANY}


KINDS: dict[str, Callable[[str], Node]] = {"count and sum": grouping, "a script's counter": counting}


def key_size(runs: int) -> None:
    """The peak memory with a million keys, less that with one, over the same events."""
    for name, kind in KINDS.items():
        sizes = []
        for _ in range(runs):
            many, one = (
                measure(command([str(logs())], [kind(key)], DISCARD, data_dir="data")).mebibytes
                for key in ("id", "id * 0")
            )
            sizes.append((many - one) * 2**20 / COUNT)
        print(f"{name}: {spread(sizes)} bytes for each key")


def key_churn(runs: int) -> None:
    """Ten passes over a million keys, by the clock."""
    paths = repeated(logs(), 10)
    for name, kind in KINDS.items():
        pairs = [
            (
                measure(command(paths, [kind("id")], DISCARD)).wall,
                measure(command(paths, [kind("id")], DISCARD, data_dir="data")).wall,
            )
            for _ in range(runs)
        ]
        print(
            f"{name}: with checkpoints, {spread([plain / kept for plain, kept in pairs])} times the throughput,"
            f" which is {spread([len(paths) / plain for plain, _ in pairs])} million a second without"
        )


def longest_trip(link: socket.socket, is_over: Callable[[], bool]) -> float:
    """In milliseconds."""
    longest = 0.0
    while not is_over():
        began = time.perf_counter()
        link.sendall(b'{"id":-1,"status":0}\n')
        link.recv(100)
        longest = max(longest, time.perf_counter() - began)
        time.sleep(0.001)
    return longest * 1e3


def pauses_of(versions: list[Node]) -> list[float]:
    """The longest round trip in the checkpoint that follows a million new keys, and then in each edit."""
    port, path, interval = free_port(), SCRATCH / "bench.json", 8

    def configure(node: Node) -> None:
        pipeline = {
            "daemon": {"socket": "socket", "data_dir": "data", "checkpoint_interval": f"{interval}s"},
            "sources": {"step0": {"type": "socket", "listen": f"tcp://127.0.0.1:{port}"}},
            "operators": {
                "state": {**node, "from": "step0"},
                "probe": {"type": "filter", "from": "step0", "where": "id < 0"},
            },
            "sinks": {
                "out": {"type": "discard", "from": "state"},
                "reply": {"type": "socket", "from": "probe", "to": "%peer"},
            },
        }
        path.write_text(json.dumps(pipeline))

    shutil.rmtree(SCRATCH / "data", ignore_errors=True)
    configure(versions[0])
    keys = b"".join(b'{"id":%d,"status":200}\n' % number for number in range(COUNT))
    with (
        running([str(BUILD / "headgate"), "run", str(path)]) as daemon,
        socket.create_connection(("127.0.0.1", port)) as link,
    ):
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        end = time.monotonic() + interval + 2
        link.sendall(keys + b'{"id":-1,"status":0}\n')
        link.recv(100)
        if (SCRATCH / "data/bench.sqlite-wal").stat().st_size > 2**20:
            raise SystemExit("the checkpoint came before the last key")
        pauses = [longest_trip(link, lambda: time.monotonic() > end)]
        is_reloaded = threading.Event()

        def edit(node: Node) -> None:
            try:
                configure(node)
                daemon.call("POST", "/v1/reload")
                edited.append(node)
            finally:
                is_reloaded.set()

        edited: list[Node] = []
        for node in versions[1:]:
            is_reloaded.clear()
            threading.Thread(target=edit, args=[node]).start()
            pauses.append(longest_trip(link, is_reloaded.is_set))
        # The edited query sends every row anew, and a shadow run in the middle of that would differ.
        sent = -1
        while sent != (sent := daemon.taken("out")):
            time.sleep(0.5)
        (SCRATCH / "draft.json").write_text(path.read_text())
        flags = ["--for", "1s", "--json", "--socket", str(SCRATCH / "socket")]
        arguments = [str(BUILD / "headgate"), "shadow", str(SCRATCH / "draft.json"), *flags]
        with subprocess.Popen(arguments, stdout=subprocess.PIPE) as shadow:
            pauses.append(longest_trip(link, lambda: shadow.poll() is not None))
            report = shadow.communicate()[0]
        if shadow.returncode != 0:
            raise SystemExit(f"the shadow run has not found the same: {report!r}")
    if edited != versions[1:]:
        raise SystemExit("an edit was refused")
    return pauses


def key_pauses(runs: int) -> None:
    script, query = counting(), grouping()
    commented = {**script, "script": f"# Counts.\n{script['script']}"}
    edits: dict[str, dict[str, Node]] = {
        "a script": {
            "a checkpoint": script,
            "a new comment": commented,
            "a new field in its state": {**commented, "state": '{"n": 0, "m": 0}'},
        },
        "a query": {
            "a checkpoint": query,
            "a new aggregate": {**query, "query": SUMS.format("id").replace(" FROM", ", max(status) AS top FROM")},
        },
    }
    for name, versions in edits.items():
        pauses = [pauses_of(list(versions.values())) for _ in range(runs)]
        for place, cause in enumerate([*versions, "a shadow run"]):
            print(f"{name}, {cause}: the longest round trip is {spread([run[place] for run in pauses])} ms")


def restart_seconds(path: Path) -> float:
    """From a start with a stored group for each event of `path`, until a new event has its result."""
    followed = SCRATCH / "followed.jsonl"
    shutil.copyfile(path, followed)
    source: Node = {"type": "file", "path": str(followed), "follow": True}
    steps: list[Node] = [grouping(), {"type": "filter", "where": "n > 1"}]
    sink: Node = {"type": "file", "path": str(OUT)}
    arguments = command(source, steps, {"out": sink}, data_dir="data", state_memory="256MiB")

    def repeat(key: int) -> None:
        with followed.open("a") as file:
            file.write(f'{{"id":{key},"status":0}}\n')
        while not OUT.exists() or f'"k":{key},"n":2' not in OUT.read_text():
            time.sleep(0.005)

    with running(arguments):
        repeat(1)
        # The block ends with a kill, so this leaves time for a checkpoint.
        time.sleep(3)
    began = time.perf_counter()
    with running(arguments):
        repeat(2)
        seconds = time.perf_counter() - began
    followed.unlink()
    return seconds


def key_overflow(_runs: int) -> None:
    """20 million groups in a scattered order, of which one in ten gets a second event."""

    def row(number: int) -> events.Event:
        return {"id": number * 7919 % MANY, "status": number % 500}

    def write(name: str, count: int) -> Path:
        return events.cached(SCRATCH / name, lambda: map(row, range(count)))

    paths = [write("groups.jsonl", MANY), write("some-groups.jsonl", MANY // 10)]
    sink: dict[str, Node] = {"out": {"type": "file", "path": str(OUT)}}
    cost = measure(command(list(map(str, paths)), [grouping()], sink, data_dir="data", state_memory="256MiB"))
    with duckdb.connect() as db:
        db.read_json(list(map(str, paths))).create_view("step0")
        digest = "count(*), sum(hash(k::BIGINT, n::BIGINT, total::BIGINT))"
        found, wanted = (db.sql(rows).aggregate(digest).fetchall() for rows in (f"FROM '{OUT}'", SUMS.format("id")))
    if found != wanted:
        raise SystemExit(f"the groups differ from DuckDB's: {found} and {wanted}")
    print(f"exact answers in {cost.mebibytes:.0f} MiB and {cost.cpu:.0f} CPU seconds")
    print(f"after a kill, the first event has its result {restart_seconds(paths[0]):.2f} seconds after the start")
    shutil.rmtree(SCRATCH / "data")
