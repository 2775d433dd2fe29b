"""Upgrades a running service from the first release's package. It builds that release too, so run it by its path."""

import json

from conftest import ROOT, shell
from test_service import PIPELINE, machine, until  # noqa: F401

FIRST_RELEASE = "fd48f66ae4ab45432c6bab126625e39c790e32d5"
TOTALS = """
sources: {logs: {type: file, path: /srv/in.jsonl, follow: true}}
operators:
  seen: {type: script, from: logs, state: "0", script: "state = state + 1; .seen = state"}
  sums: {type: sql, query: "SELECT max(seen) AS seen, sum(id) AS total FROM seen"}
sinks: {out: {type: file, from: sums, path: /var/log/headgate/totals.jsonl}}
"""


def test_an_upgrade_keeps_the_state_the_variables_and_the_old_plugin(package, machine):  # noqa: F811
    old = ROOT / "target/first-release"
    shell(f"mkdir -p {old} && git archive {FIRST_RELEASE} | tar -x -C {old}")
    machine.save("srv/old.deb", (old / shell("packaging/deb", old, PROFILE="dev").strip()).read_bytes())
    machine.run("dpkg --install /srv/old.deb && cp /usr/lib/headgate/tally.so /usr/lib/headgate/counter.so")
    machine.save("etc/headgate/count.yaml", PIPELINE)
    machine.save("etc/headgate/totals.yaml", TOTALS)
    totals = machine.root / "var/log/headgate/totals.jsonl"

    def rows():
        lines = totals.read_text().split("\n")[:-1] if totals.exists() else []
        return [(row["@op"], row["seen"], row["total"]) for row in map(json.loads, lines) if row["seen"]]

    assert machine.ask() == (1, 1)
    machine.run("headgate set step=10")
    assert machine.ask() == (11, 1)
    until(lambda: ("+U", 2, 3) in rows() or ("+I", 2, 3) in rows())
    started, sent = machine.service("MainPID"), len(rows())

    machine.save("srv/new.deb", package.read_bytes())
    assert "0.1.0" in machine.run("headgate --version")
    machine.run("dpkg --compare-versions $(dpkg-deb --field /srv/new.deb Version) gt 0.1.0-1")
    machine.run("dpkg --install /srv/new.deb")
    assert machine.ask() == (21, 1) and machine.service("MainPID") != started
    until(lambda: len(rows()) >= sent + 2)
    assert rows()[sent:] == [("-U", 2, 3), ("+U", 3, 6)]
    assert len((machine.root / "var/log/headgate/out.jsonl").read_text().splitlines()) == 3
    machine.run("test -s /var/lib/headgate/count.sqlite.format-1")
