"""What the commands show on a terminal, in tmux."""

import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest
from conftest import BINARY, until


@pytest.fixture
def terminal(daemon):
    def tmux(*arguments):
        command = ["tmux", "-u", "-S", daemon.folder / "tmux", *arguments]
        return subprocess.run(command, env=daemon.env, check=True, capture_output=True, text=True).stdout

    class Terminal:
        def run(self, arguments):
            tmux("send-keys", f"clear; {shlex.quote(str(BINARY))} {arguments}; echo status $?", "Enter")

        def press(self, *keys):
            tmux("send-keys", *keys)

        def shows(self, pattern):
            return until(lambda: re.search(pattern, tmux("capture-pane", "-p")))

        def title(self):
            return tmux("display-message", "-p", "#{pane_title}")

        def save(self, name):
            if folder := os.environ.get("SCREENSHOTS"):
                Path(folder, name).write_text(tmux("capture-pane", "-p", "-e"))

    tmux("new-session", "-d", "-x", "110", "-y", "22", "-c", str(daemon.folder), "sh")
    yield Terminal()
    tmux("kill-server")


def test_top_shows_rates_and_what_holds_them_up(daemon, terminal, dead_url):
    daemon.start(f"""
variables: {{every: 1}}
sources: {{t: {{type: tick, every: 2ms}}}}
operators: {{some: {{type: map, from: t, set: {{x: 1 / $every}}, description: "\\e]2;taken\\a"}}}}
sinks: {{out: {{type: discard, from: some}}, far: {{type: http, from: t, url: '{dead_url}', buffer: {{when_full: drop}}}}}}
""")
    terminal.run("top")
    terminal.shows(r"Map\[2\] +some +running +\d\d+ +\d\d+ +0 ")
    terminal.shows("the sink `far` is failing")
    daemon.cli("set", "every=0")
    terminal.shows(r"Map\[2\] +some +running +\d\d+ +0 +[1-9]")
    terminal.press("Down")
    terminal.shows(r"\\u\{1b\}\]2;taken")
    terminal.save("top.txt")
    terminal.press("s", "s", "s")
    terminal.shows(r"BUFFER *\np +Map\[2\]")
    daemon.stop()
    terminal.shows("no daemon answers")
    terminal.press("q")
    terminal.shows("status 0")
    assert "taken" not in terminal.title()


def test_events_cannot_steer_the_terminal(daemon, terminal):
    event = r'{text: "\e]2;taken\a\x9b31m"}'
    daemon.start(f"sources: {{t: {{type: inline, events: [{event}], view: true}}}}")
    until(lambda: daemon.cli("results", "t"))
    for arguments in ("", "--format csv", "--json"):
        terminal.run(f"results t {arguments}; echo after{len(arguments)}")
        terminal.shows(rf"(?s)taken.*\\u\{{9b\}}31m.*\nafter{len(arguments)}")
    assert "taken" not in terminal.title()


def test_a_finite_run_shows_progress_and_ends_with_a_summary(daemon, terminal):
    config = "sources: {t: {type: tick, every: 100ms, count: 25}}\nsinks: {out: {type: discard, from: t}}"
    (daemon.folder / "p.yaml").write_text(config)
    terminal.run("run p.yaml")
    terminal.shows(r"(?m)^1?\d events read in")
    terminal.shows(r"(?s)out\[2\] +out +ended +25 +25 +0.*25 events read in.*status 0")
