"""The manual's incident, and a shadow run of each example beside itself."""

import contextlib
import itertools
import json
import re
import subprocess
import threading

import pytest
import yaml
from conftest import BINARY, ROOT, Loader, until


@contextlib.contextmanager
def appending(lines_by_path):
    """Keeps adding the next line to each file."""
    is_over = threading.Event()

    def append():
        while not is_over.wait(0.005):
            for path, lines in lines_by_path.items():
                with path.open("a") as file:
                    file.write(json.dumps(next(lines)) + "\n")

    writer = threading.Thread(target=append)
    writer.start()
    try:
        yield
    finally:
        is_over.set()
        writer.join()


def events(path):
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]]


def test_the_incident_goes_as_the_manual_says(daemon):
    blocks = re.findall(r"^```(yaml|sh)\n(.*?)^```", (ROOT / "docs/how-to/incident.md").read_text(), re.M | re.S)
    orders, books = daemon.folder / "orders.jsonl", daemon.folder / "books.jsonl"
    orders.write_text("")
    daemon.start(blocks[0][1], name="shop.yaml")
    env = {**daemon.env, "PATH": f"{BINARY.parent}:{daemon.env['PATH']}"}
    amounts = itertools.cycle([5.0, 19.99, "7.50"])
    with appending({orders: ({"id": number, "amount": amount} for number, amount in enumerate(amounts))}):
        until(lambda: books.exists() and books.read_text())
        for line in "".join(text for _, text in blocks[1:]).splitlines():
            command, _, said = line.partition(" # ")
            done = subprocess.run(command, shell=True, cwd=daemon.folder, env=env, capture_output=True, text=True)
            assert done.returncode == 0, done.stderr
            assert re.search(".*".join(map(re.escape, said.split(" … "))), done.stdout), done.stdout
    until(lambda: len(events(books)) == len(events(orders)))
    booked = events(books)
    assert sorted(order["id"] for order in booked) == list(range(len(booked)))
    assert booked[-1]["total"] == sum(order["cents"] for order in booked)


def requests():
    for number in itertools.count():
        status, latency = 200 + number % 4 * 100, number * number % 1000
        yield {"ts": number * 1000, "path": "/shop/a", "method": "GET", "status": status, "latency_ms": latency}


def endless(config, folder):
    """Makes the sources files that repeat the events of the tests, and returns the lines for each file."""
    sent, lines = {}, {}
    for step in (step for test in config.pop("tests", []) for step in test["steps"]):
        for source, given in step.get("send", {}).items():
            sent.setdefault(source, []).extend(given)
    for name, source in config["sources"].items():
        config["sources"][name] = {"type": "file", "path": f"{name}.jsonl", "follow": "control" not in source}
        if "control" in source:
            config["sources"][name]["control"] = source["control"]
            (folder / f"{name}.jsonl").write_text("".join(json.dumps(event) + "\n" for event in sent[name]))
        else:
            lines[folder / f"{name}.jsonl"] = itertools.cycle(sent[name]) if name in sent else requests()
    for operator in config.get("operators", {}).values():
        operator.update({"per": "event"} if operator["type"] == "loop_start" else {})
    config["sinks"] = {name: {"type": "discard", "from": sink["from"]} for name, sink in config["sinks"].items()}
    return lines


@pytest.mark.parametrize("path", sorted((ROOT / "configs/examples").iterdir()), ids=lambda path: path.stem)
def test_an_example_beside_itself_is_the_same(path, daemon):
    tally = ["cc", "-shared", "-fPIC", "-Iplugin-api/include", "plugins/tally/tally.c"]
    (daemon.folder / "plugins").mkdir()
    subprocess.run([*tally, "-o", daemon.folder / "plugins/tally.so"], cwd=ROOT, check=True)
    for library in ("libanomaly.so", "libredact.so"):
        (daemon.folder / "plugins" / library).symlink_to(BINARY.parent / "deps" / library)
    if path.suffix == ".sql":
        text, lines = path.read_text().replace("/var/log/site/*", "in"), {daemon.folder / "in.jsonl": requests()}
    else:
        config = yaml.load(path.read_text(), Loader) | {"daemon": {}}
        lines = endless(config, daemon.folder)
        text = json.dumps(config)
    daemon.start(text, name=path.name)
    with appending(lines):
        report = json.loads(daemon.cli("shadow", daemon.folder / path.name, "--events", "200", "--json"))
    has_operators = any(
        operator["role"] == "operator" and "Loop" not in operator["name"]
        for operator in daemon.get("pipelines")["pipelines"][0]["operators"]
    )
    assert (report["verdict"], any(port["same"] for port in report["ports"])) == ("same", has_operators)
