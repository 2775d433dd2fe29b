"""A daemon in a scratch folder and a browser, for the tests that need other programs."""

import json
import os
import shutil
import socket
import subprocess
import time
import urllib.request
from pathlib import Path

import pytest
import yaml
from playwright.sync_api import expect, sync_playwright

ROOT = Path(__file__).resolve().parents[2]
BINARY = ROOT / "target/debug/headgate"
TOKEN = "a token, of the tests"

expect.set_options(timeout=30_000)


class Loader(yaml.SafeLoader):
    """As in YAML 1.2, a time is text."""


Loader.add_constructor("tag:yaml.org,2002:timestamp", Loader.construct_scalar)


def until(probe, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := probe()):
        assert time.monotonic() < deadline, "not reached in time"
        time.sleep(0.05)
    return found


def free_port():
    with socket.socket() as spare:
        spare.bind(("127.0.0.1", 0))
        return spare.getsockname()[1]


def fetch(url):
    """The body, or None while nothing answers."""
    request = urllib.request.Request(url, headers={"Authorization": f"Bearer {TOKEN}"})
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
            return reply.read().decode()
    except OSError:
        return None


class Daemon:
    def __init__(self, folder):
        self.folder, self.address, self.process = folder, f"127.0.0.1:{free_port()}", None
        self.env = {**os.environ, "HEADGATE_SOCKET": str(folder / "s"), "HEADGATE_TOKEN": TOKEN}

    def start(self, config, *other_files, name="p.yaml"):
        (self.folder / name).write_text(config)
        arguments = [BINARY, "run", name, *other_files, "--hold", "--listen", self.address]
        self.process = subprocess.Popen(arguments, cwd=self.folder, env=self.env, stdout=subprocess.DEVNULL)
        until(lambda: self.process.poll() is not None or fetch(f"http://{self.address}/ready"))
        assert self.process.poll() is None

    def stop(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def cli(self, *arguments):
        return subprocess.run([BINARY, *arguments], env=self.env, check=True, capture_output=True, text=True).stdout

    def get(self, route):
        return json.loads(fetch(f"http://{self.address}/v1/{route}"))


@pytest.fixture
def daemon(tmp_path):
    daemon = Daemon(tmp_path)
    yield daemon
    daemon.stop()


@pytest.fixture
def dead_url():
    """A port of our own on which nothing listens."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{closed.getsockname()[1]}"


@pytest.fixture(scope="module")
def browser():
    flags = ["--disable-background-networking", "--disable-component-update", "--no-proxy-server"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)


@pytest.fixture
def page(browser):
    page, faults = browser.new_page(viewport={"width": 1360, "height": 860}), []
    page.on("pageerror", lambda error: faults.append(error))
    yield page
    page.close()
    assert not faults


def visit(page, daemon, config):
    daemon.start(config)
    page.goto(daemon.cli("ui").strip())


def card(page, name):
    return page.locator(".card", has=page.get_by_text(name, exact=True))


def picture(page, name):
    if folder := os.environ.get("SCREENSHOTS"):
        page.wait_for_timeout(4000)
        page.screenshot(path=Path(folder, f"{name}.png"))
