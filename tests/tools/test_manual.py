"""The manual's links, and the tutorial's commands."""

import re
import signal
import subprocess

import pytest
from conftest import BINARY, ROOT, until

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    for target in re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
        if not target.startswith("http"):
            path, _, anchor = target.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_every_link_leads_somewhere(page):
    broken = [
        f"{path}#{anchor}"
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert broken == []


def test_the_contents_name_every_page():
    contents = ROOT / "docs/README.md"
    assert set((ROOT / "docs").rglob("*.md")) - {path for path, _ in links(contents)} == {contents}


def test_the_tutorial_goes_as_it_says(daemon):
    """A `yaml` block is saved, an `sh` block starts the daemon anew, and a `console` block has commands and their output."""
    place = {"cwd": daemon.folder, "env": {**daemon.env, "PATH": f"{BINARY.parent}:{daemon.env['PATH']}"}}

    def run(command):
        return subprocess.run(command, shell=True, capture_output=True, text=True, **place)

    def says(command, said):
        done = run(command)
        return done.returncode == 0 and re.fullmatch(".*".join(map(re.escape, said.split("…"))), done.stdout)

    blocks = re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / "docs/tutorial.md").read_text(), re.M | re.S)
    assert len(blocks) > 10
    for language, text in blocks:
        if language == "yaml":
            (daemon.folder / "alerts.yaml").write_text(text)
        elif language == "sh":
            if daemon.process:
                daemon.process.send_signal(signal.SIGINT)
                assert daemon.process.wait() == 0
            daemon.process = subprocess.Popen(text.split(), **place)
            until(lambda: run("headgate status").returncode == 0)
        else:
            for command, said in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", text, re.M):
                if command.startswith(("cat", "tail", "headgate results")):
                    until(lambda command=command, said=said: says(command, said))
                else:
                    assert says(command, said) if said else run(command).returncode == 0, command
