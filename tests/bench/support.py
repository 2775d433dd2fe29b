"""Runs the release binary and measures it."""

import ctypes
import json
import os
import resource
import shutil
import socket
import statistics
import subprocess
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import duckdb
import events

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "target/release"
SCRATCH = ROOT / "target/bench"
OUT = SCRATCH / "out.jsonl"
COUNT = 1_000_000
SET_CHILD_SUBREAPER = 36
TOKEN = "token-of-the-benchmark"
SLOW = "status >= 500 OR latency_ms > 400"
WINDOWS = (
    "SELECT window_start, service, count(*) AS n, sum(status) AS total, max(latency_ms) AS slowest FROM TABLE("
    "TUMBLE(TABLE step0, DESCRIPTOR({}), INTERVAL '1' {})) GROUP BY window_start, window_end, service"
)

Node = dict[str, object]

ENRICH: list[Node] = [
    {"type": "filter", "where": "level <> 'debug'"},
    {"type": "map", "set": {"slow": "latency_ms > 400", "region": "lower(user.country)"}, "remove": ["token"]},
]


@dataclass
class Cost:
    wall: float
    cpu: float
    mebibytes: float


def logs() -> Path:
    return events.cached(SCRATCH / "requests.jsonl", lambda: events.requests(COUNT))


def repeated(path: Path, times: int) -> list[str]:
    """Copies of a file. Links would not do, since the file source reads a file once however many names it has."""
    copies = [SCRATCH / f"copy{turn}of{path.name}" for turn in range(times)]
    for copy in copies:
        if not copy.exists() or copy.stat().st_size != path.stat().st_size:
            shutil.copyfile(path, copy)
    return [str(copy) for copy in copies]


def command(source: list[str] | Node, steps: list[Node], sinks: dict[str, Node], **daemon: object) -> list[str]:
    """Writes a chain of steps with a sink on each named port of the last, and clears what the last run left."""
    pipeline = {
        "daemon": {"plugin_dir": str(BUILD), "socket": "socket", **daemon},
        "sources": {"step0": source if isinstance(source, dict) else {"type": "file", "path": source}},
        "operators": {f"step{place + 1}": {**step, "from": f"step{place}"} for place, step in enumerate(steps)},
        "sinks": {port: {**sink, "from": f"step{len(steps)}.{port}"} for port, sink in sinks.items()},
    }
    (SCRATCH / "bench.json").write_text(json.dumps(pipeline))
    shutil.rmtree(SCRATCH / "data", ignore_errors=True)
    OUT.unlink(missing_ok=True)
    # Otherwise a run that syncs would pay for what the one before it left unwritten.
    os.sync()
    return [str(BUILD / "headgate"), "run", str(SCRATCH / "bench.json")]


def measure(arguments: list[str], output: Path = Path(os.devnull)) -> Cost:
    """Memory comes from GNU time, since a child of this process would start with this one's peak."""
    # As their reaper, this process is also charged for any worker that outlives its daemon.
    ctypes.CDLL(None).prctl(SET_CHILD_SUBREAPER, 1)
    others, began, spent = children(), time.perf_counter(), cpu_of_children()
    with output.open("w") as file:
        done = subprocess.run(["time", "-f", "%M", *arguments], stdout=file, stderr=subprocess.PIPE, text=True)
    wall = time.perf_counter() - began
    if done.returncode:
        raise SystemExit(done.stderr)
    for adopted in children() - others:
        os.waitpid(adopted, 0)
    return Cost(wall, cpu_of_children() - spent, int(done.stderr.split()[-1]) / 1024)


def children() -> set[int]:
    listed = subprocess.run(["pgrep", "--parent", str(os.getpid())], stdout=subprocess.PIPE, text=True).stdout
    return {int(pid) for pid in listed.split()}


def cpu_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def answer(path: Path) -> object:
    """The same for the same events, whatever their order and the order of their keys."""
    with duckdb.connect() as db:
        rows = db.sql(f"FROM read_ndjson('{path}')")
        return rows.aggregate(f"count(*), sum(hash({', '.join(sorted(map(json.dumps, rows.columns)))}))").fetchall()


def spread(values: list[float]) -> str:
    return f"{statistics.median(values):.2f} ({min(values):.2f} to {max(values):.2f})"


def ratios(above: list[float], below: list[float]) -> str:
    """Of the runs that took the same turn."""
    return spread([one / other for one, other in zip(above, below, strict=False)])


def free_port() -> int:
    with socket.socket() as spare:
        spare.bind(("127.0.0.1", 0))
        return int(spare.getsockname()[1])


@dataclass
class Daemon:
    pid: int
    port: int

    def call(self, method: str, path: str, body: object = None) -> str:
        data = None if body is None else json.dumps(body).encode()
        headers = {"Authorization": f"Bearer {TOKEN}"}
        request = urllib.request.Request(f"http://127.0.0.1:{self.port}{path}", data, headers, method=method)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
            return str(reply.read().decode())

    def taken(self, node: str) -> int:
        operators = json.loads(self.call("GET", "/v1/pipelines/bench"))["operators"]
        return int(next(sum(operator["in"].values()) for operator in operators if operator["node"] == node))

    def mebibytes(self, field: str = "VmHWM") -> float:
        return int(Path(f"/proc/{self.pid}/status").read_text().split(f"{field}:")[1].split()[0]) / 1024


@contextmanager
def running(arguments: list[str]) -> Iterator[Daemon]:
    """A daemon that is ready, until the block ends."""
    port = free_port()
    environment = {**os.environ, "HEADGATE_TOKEN": TOKEN, "HEADGATE_LISTEN": f"127.0.0.1:{port}"}
    with (SCRATCH / "log").open("w") as log, subprocess.Popen(arguments, stderr=log, env=environment) as process:
        daemon = Daemon(process.pid, port)
        try:
            while True:
                try:
                    daemon.call("GET", "/ready")
                    break
                except OSError:
                    if process.poll() is not None:
                        raise SystemExit((SCRATCH / "log").read_text()) from None
                    time.sleep(0.01)
            yield daemon
        finally:
            process.kill()


@contextmanager
def echoing(steps: list[Node], **pipeline: object) -> Iterator[tuple[Daemon, socket.socket]]:
    """A pipeline that answers each line on the connection that it came by."""
    port = free_port()
    source: Node = {"type": "socket", "listen": f"tcp://127.0.0.1:{port}"}
    with (
        running(command(source, steps, {"out": {"type": "socket", "to": "%peer"}}, **pipeline)) as daemon,
        socket.create_connection(("127.0.0.1", port)) as link,
    ):
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        yield daemon, link
