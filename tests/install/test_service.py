"""The package under a real systemd, in a container with no network. Needs root, mmdebstrap and systemd-container."""

import json
import shlex
import subprocess
import time
from pathlib import Path

import pytest
from conftest import ROOT, shell

PIPELINE = """
variables: {step: 1}
sources: {logs: {type: file, path: /srv/in.jsonl, follow: true}}
operators: {count: {type: plugin, from: logs, plugin: counter, options: {step: $step}}}
sinks: {out: {type: file, from: count, path: /var/log/headgate/out.jsonl}}
"""


def until(probe):
    deadline = time.monotonic() + 90
    while not (found := probe()):
        assert time.monotonic() < deadline, "not reached in time"
        time.sleep(0.1)
    return found


class Machine:
    def __init__(self, root, init):
        self.root, self.init, self.sent = root, init, 0

    def run(self, line):
        return shell(f"nsenter --all --target {self.init} env -i PATH=/usr/sbin:/usr/bin sh -ec {shlex.quote(line)}")

    def service(self, name):
        return self.run(f"systemctl show --value --property {name} headgate").strip()

    def save(self, path, content):
        (self.root / "srv/unfinished").write_bytes(content if isinstance(content, bytes) else content.encode())
        (self.root / "srv/unfinished").rename(self.root / path)

    def build_plugin(self, version):
        flags = f"-shared -fPIC -Iplugin-api/include -DTALLY_VERSION={version}"
        shell(f"cc {flags} plugins/tally/tally.c -o {self.root}/srv/built.so")
        self.save("usr/lib/headgate/counter.so", (self.root / "srv/built.so").read_bytes())

    def send(self):
        self.sent += 1
        self.run(f"""echo '{{"id":{self.sent}}}' >> /srv/in.jsonl""")

    def answer(self):
        """The count and the version that the last event got."""
        out = self.root / "var/log/headgate/out.jsonl"
        last = until(lambda: out.exists() and out.read_text().partition(f'{{"id":{self.sent},')[2].split("\n")[0])
        return tuple(json.loads("{" + last).values())

    def ask(self):
        self.send()
        return self.answer()


@pytest.fixture
def machine(tmp_path):
    probe = subprocess.run(["unshare", "--mount", "--pid", "--net", "--fork", "true"], capture_output=True, text=True)
    if probe.returncode != 0:
        pytest.skip(f"this host allows no containers: {probe.stderr.strip()}")
    root = tmp_path / "root"
    codename = shell(". /etc/os-release; echo $VERSION_CODENAME").strip()
    shell(f"mmdebstrap --quiet --variant=essential --include=systemd,libstdc++6,tzdata {codename} {root}")
    arguments = ["--boot", "--private-network", "--register=no", "--keep-unit", "--console=pipe", "--link-journal=no"]
    with subprocess.Popen(["systemd-nspawn", "--directory", root, *arguments], stdin=subprocess.DEVNULL) as nspawn:
        try:

            def booted():
                assert nspawn.poll() is None, "the container has ended while it was booting"
                children = subprocess.run(["pgrep", "-xP", str(nspawn.pid), "systemd"], capture_output=True, text=True)
                init = children.stdout.strip()
                return init and Path(f"/proc/{init}/root/run/systemd/private").exists() and init

            machine = Machine(root, until(booted))
            machine.run("systemctl is-system-running --wait || true")
            yield machine
            print(machine.run("journalctl --unit headgate"))
        finally:
            nspawn.terminate()


def test_the_life_of_the_service(package, machine):
    machine.save("srv/first.deb", package.read_bytes())
    machine.run("dpkg --install /srv/first.deb")
    assert machine.run("systemd-analyze verify headgate.service 2>&1") == ""
    assert (machine.service("ActiveState"), machine.service("UnitFileState")) == ("active", "enabled")
    started = machine.service("MainPID")
    assert machine.run(f"stat -c %U /proc/{started}") == "headgate\n"

    machine.build_plugin(1)
    machine.save("etc/headgate/count.yaml", PIPELINE)
    assert machine.ask() == (1, 1)
    machine.run("headgate set step=10")
    machine.build_plugin(2)
    machine.run("systemctl reload headgate")
    assert machine.ask() == (11, 2)

    machine.save("etc/headgate/count.yaml", PIPELINE.replace("file, from", "fiel, from"))
    machine.run("! systemctl reload headgate")
    assert "did you mean `file`" in machine.run("journalctl --unit headgate --priority err")
    assert machine.ask() == (21, 2)
    machine.save("etc/headgate/count.yaml", PIPELINE.replace("counter,", "counter, isolation: process,"))
    machine.run("systemctl reload headgate")
    assert machine.ask() == (31, 2) and machine.service("MainPID") == started

    machine.save("etc/headgate/count.yaml", PIPELINE)
    machine.run("echo '  workers: 1' >> /etc/headgate/daemon.yaml")
    machine.save("srv/second.deb", (ROOT / shell("packaging/deb", REVISION="2").strip()).read_bytes())
    machine.run("dpkg --install /srv/second.deb && grep workers /etc/headgate/daemon.yaml")
    assert machine.ask() == (41, 2) and machine.service("MainPID") != started

    machine.run("mkdir /etc/systemd/system/headgate.service.d")
    machine.save("etc/systemd/system/headgate.service.d/quick.conf", "[Service]\nWatchdogSec=3\n")
    machine.run("systemctl daemon-reload && systemctl restart headgate && sleep 5")
    assert machine.service("NRestarts") == "0"
    machine.run("systemctl kill --signal STOP headgate")
    machine.send()
    until(lambda: "Watchdog timeout" in machine.run("journalctl --unit headgate"))
    assert machine.answer() == (51, 2) and machine.service("NRestarts") != "0"

    machine.run("systemctl stop headgate")
    assert (machine.service("Result"), machine.service("ExecMainStatus")) == ("success", "0")
    machine.run("dpkg --purge headgate && test -s /var/lib/headgate/count.sqlite && test -s /etc/headgate/count.yaml")
