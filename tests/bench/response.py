"""How soon the daemon answers, and what it takes when it has nothing to do."""

import http.client
import json
import select
import socket
import statistics
import subprocess
import time
from pathlib import Path

from support import SLOW, TOKEN, Node, command, echoing, free_port, logs, repeated, running, spread

RATE = 10_000
SECONDS = 3


def percentiles(samples: list[list[float]]) -> str:
    cuts = [statistics.quantiles(run, n=100) for run in samples]
    return f"median {spread([cut[49] * 1e3 for cut in cuts])} ms, p99 {spread([cut[98] * 1e3 for cut in cuts])} ms"


def delays(inlet: socket.socket, outlet: socket.socket, lines: list[bytes]) -> list[float]:
    """Each counts from when its event was due, so that a stall is charged to every event that it holds up."""
    began, sent = time.perf_counter(), 0
    found: list[float] = []
    while len(found) < len(lines):
        due = min(len(lines), int((time.perf_counter() - began) * RATE) + 1)
        inlet.sendall(b"".join(lines[sent:due]))
        sent = due
        if select.select([outlet], [], [], max(0, began + sent / RATE - time.perf_counter()))[0]:
            answered, now = outlet.recv(1 << 16).count(b"\n"), time.perf_counter() - began
            found += [now - number / RATE for number in range(len(found), len(found) + answered)]
    return found


def latency(runs: int) -> None:
    """From one TCP connection through a map to another. `cat` shows what the machine and this script add."""
    with logs().open("rb") as file:
        lines = [file.readline() for _ in range(RATE * SECONDS)]
    (near, far), port = socket.socketpair(), free_port()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        source: Node = {"type": "socket", "listen": f"tcp://127.0.0.1:{port}"}
        sink: Node = {"type": "socket", "to": f"tcp://127.0.0.1:{listener.getsockname()[1]}"}
        with (
            running(command(source, [{"type": "map", "set": {"slow": "latency_ms > 400"}}], {"out": sink})),
            socket.create_connection(("127.0.0.1", port)) as inlet,
            subprocess.Popen(["cat"], stdin=far.fileno(), stdout=far.fileno()),
            near,
            far,
        ):
            inlet.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            inlet.sendall(lines[0])
            with listener.accept()[0] as outlet:
                outlet.recv(1 << 16)
                pairs = [(delays(inlet, outlet, lines), delays(near, near, lines)) for _ in range(runs)]
    print(f"at {RATE:,} events a second: {percentiles([own for own, _ in pairs])}")
    print(f"the same through cat: {percentiles([bare for _, bare in pairs])}")


def variables(runs: int) -> None:
    """The reply comes once every later batch is certain to see the value, so the round trip is an upper bound."""
    steps: list[Node] = [{"type": "filter", "where": SLOW.replace("400", "$limit"), "variables": {"limit": 400}}]
    samples = []
    for _ in range(runs):
        with running(command(repeated(logs(), 200), steps, {"out": {"type": "discard"}})) as daemon:
            link, trips = http.client.HTTPConnection("127.0.0.1", daemon.port), []
            for limit in range(1_000):
                body, began = json.dumps({"limit": limit}).encode(), time.perf_counter()
                link.request("PATCH", "/v1/pipelines/bench/variables", body, {"Authorization": f"Bearer {TOKEN}"})
                reply = link.getresponse()
                text = reply.read()
                trips.append(time.perf_counter() - began)
                if reply.status != http.client.NO_CONTENT:
                    raise SystemExit(text.decode())
                time.sleep(0.002)
        samples.append(trips)
    print(f"a PATCH at full load: {percentiles(samples)}")


def cpu_seconds(pid: int) -> float:
    return sum(int(task.read_text().split()[0]) for task in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9


def idle(runs: int) -> None:
    steps: list[Node] = [{"type": "filter", "where": SLOW}]
    with echoing(steps) as (daemon, _):
        time.sleep(1)
        before = cpu_seconds(daemon.pid)
        time.sleep(10)
        share = (cpu_seconds(daemon.pid) - before) / 10
        print(f"listening: {daemon.mebibytes('VmRSS'):.1f} MiB resident, and {share:.3%} of a core")
    starts = []
    for _ in range(runs):
        arguments = command({"type": "inline", "events": [{"status": 500}]}, steps, {"out": {"type": "stdout"}})
        began = time.perf_counter()
        with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
            if not process.stdout or process.stdout.readline() != b'{"status":500}\n':
                raise SystemExit("the first event did not come")
            starts.append((time.perf_counter() - began) * 1e3)
    print(f"from the start to the first event: {spread(starts)} ms")
