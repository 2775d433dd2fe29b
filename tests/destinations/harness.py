"""A daemon in a scratch folder, and the ways to wait for it."""

import json
import os
import signal
import socket
import subprocess
import time
import urllib.request
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("HEADGATE_BINARY", ROOT / "target/debug/headgate"))
TOKEN = "token-of-the-tests"
# The tests reach nothing but loopback, whatever proxy the machine names.
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
HTTP = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def until(probe, seconds=90):
    deadline = time.monotonic() + seconds
    while not (found := probe()):
        assert time.monotonic() < deadline, "not reached in time"
        time.sleep(0.05)
    return found


def free_port():
    with socket.socket() as spare:
        spare.bind(("127.0.0.1", 0))
        return spare.getsockname()[1]


def request(url, body=None, headers=None, method=None):
    """The answer's text. Any status but 2xx raises an error."""
    with HTTP.open(urllib.request.Request(url, body, headers or {}, method=method), timeout=60) as answer:
        return answer.read().decode()


def answers(url, headers=None):
    try:
        request(url, headers=headers)
    except OSError:
        return False
    return True


def lines(events):
    return "".join(json.dumps(event) + "\n" for event in events)


class Daemon:
    """Its pipeline is a dict, which is written to `p.json`."""

    def __init__(self, folder):
        self.folder, self.address, self.process = folder, f"127.0.0.1:{free_port()}", None
        self.env = {**ENVIRONMENT, "HEADGATE_SOCKET": str(folder / "s"), "HEADGATE_TOKEN": TOKEN}

    def run(self, pipeline, events=(), status=0):
        """Runs a finite pipeline with these events on standard input, and gives those on standard output."""
        (self.folder / "p.json").write_text(json.dumps(pipeline))
        done = self.call("run", "p.json", input=lines(events))
        assert done.returncode == status, done.stderr
        return [json.loads(line) for line in done.stdout.splitlines()]

    def start(self, pipeline=None):
        if pipeline:
            (self.folder / "p.json").write_text(json.dumps(pipeline))
        self.launch()
        until(lambda: self.process.poll() is not None or answers(f"http://{self.address}/ready"))
        assert self.process.poll() is None

    def launch(self):
        arguments = [BINARY, "run", "p.json", "--listen", self.address]
        self.process = subprocess.Popen(arguments, cwd=self.folder, env=self.env)

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        assert self.process.wait(90) == 0

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def call(self, *arguments, **options):
        command = [BINARY, *arguments]
        return subprocess.run(
            command, cwd=self.folder, env=self.env, capture_output=True, text=True, timeout=90, **options
        )

    def set(self, **variables):
        done = self.call("set", *(f"{name}={value}" for name, value in variables.items()))
        assert done.returncode == 0, done.stderr

    def append(self, name, events):
        with (self.folder / name).open("a") as file:
            file.write(lines(events))

    def read(self, name):
        path = self.folder / name
        return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []

    def error(self, node):
        """What `status` says is wrong with a node, or an empty text."""
        text = request(f"http://{self.address}/v1/pipelines/p", headers={"Authorization": f"Bearer {TOKEN}"})
        return next(found for found in json.loads(text)["operators"] if found["node"] == node).get("error") or ""

    def metric(self, name, **labels):
        """The sum of the series that have these labels."""
        series = [
            line for line in request(f"http://{self.address}/metrics").splitlines() if line.startswith(name + "{")
        ]
        wanted = [line for line in series if all(f'{label}="{value}"' in line for label, value in labels.items())]
        return sum(float(line.rsplit(" ", 1)[1]) for line in wanted)

    def build_tally(self, version=1):
        (self.folder / "plugins").mkdir(exist_ok=True)
        compiler = [
            "cc",
            "-shared",
            "-fPIC",
            "-Iplugin-api/include",
            f"-DTALLY_VERSION={version}",
            "plugins/tally/tally.c",
        ]
        subprocess.run([*compiler, "-o", self.folder / "tally.new"], cwd=ROOT, check=True)
        (self.folder / "tally.new").rename(self.folder / "plugins/tally.so")
