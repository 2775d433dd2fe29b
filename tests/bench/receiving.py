"""What the network sources cost, beside the file source. A second daemon sends, and its time is not counted."""

import json
import subprocess
import time

from response import cpu_seconds
from support import BUILD, COUNT, SCRATCH, Node, command, free_port, logs, ratios, running, spread


def receive(source: Node, sink: Node | None) -> float:
    with running(command(source, [], {"out": {"type": "discard"}})) as daemon:
        if sink:
            sender = {
                "daemon": {"socket": "sender-socket"},
                "sources": {"logs": {"type": "file", "path": str(logs())}},
                "sinks": {"out": {**sink, "from": "logs"}},
            }
            path = SCRATCH / "sender.json"
            path.write_text(json.dumps(sender))
            subprocess.run([BUILD / "headgate", "run", path], check=True, stderr=subprocess.DEVNULL)
        while daemon.taken("out") < COUNT:
            time.sleep(0.25)
        return cpu_seconds(daemon.pid)


def receiving(runs: int) -> None:
    address = f"127.0.0.1:{free_port()}"
    url = f"http://{address}"
    pairs: dict[str, tuple[Node, Node]] = {
        "socket": ({"type": "socket", "listen": f"tcp://{address}"}, {"type": "socket", "to": f"tcp://{address}"}),
        "http": ({"type": "http", "listen": address}, {"type": "http", "url": url}),
        "otlp": ({"type": "otlp", "listen": address}, {"type": "otlp", "url": url, "compression": "none"}),
    }
    for name, (source, sink) in pairs.items():
        received, read = [], []
        for _ in range(runs):
            received.append(receive(source, sink))
            read.append(receive({"type": "file", "path": str(logs()), "follow": True}, None))
        cost = spread([spent / COUNT * 1e6 for spent in received])
        print(f"{name}: {ratios(received, read)} times the CPU time of a file; {cost} µs an event", flush=True)
