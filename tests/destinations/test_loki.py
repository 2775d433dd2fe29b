"""The `loki` sink against VictoriaLogs, which takes the same push API."""

import json
import uuid
from types import SimpleNamespace

import pytest
from contract import Contract, follow, numbered
from harness import until
from victorialogs import VictoriaLogs


@pytest.fixture(scope="module")
def server():
    with VictoriaLogs() as server:
        yield server


@pytest.fixture
def destination(server):
    test = uuid.uuid4().hex
    return SimpleNamespace(
        server=server,
        port=server.port,
        password=server.password,
        sink={
            "type": "loki",
            "url": "http://127.0.0.1:${port}/insert?disable_message_parsing=1",
            "auth": {"user": server.user_name, "password": "$password"},
            "labels": {"test": test, "service": "{{ service }}"},
            "retry": {"max_backoff": "500ms"},
        },
        bad_event={"id": -1, "service": "s0", "timestamp": "yesterday"},
        bad_event_reason="timestamp: expected a time",
        wrong_password_reason="401 Unauthorized",
        entries=lambda: server.query(f'{{test="{test}"}} | sort by (_time)'),
        ids=lambda: [json.loads(entry["_msg"])["id"] for entry in server.query(f'{{test="{test}"}}')],
        is_exactly_once=False,
    )


class TestLoki(Contract):
    pass


def test_labels_lines_and_times_arrive_as_they_are(daemon, destination):
    texts = ['say "hi"', 'a"},"values":[]},{"stream":{"b":"c', "back\\slash\nand é", "{{ id }}"]
    events = [{"service": text, "at": f"2026-01-01T00:00:0{n}.123456789Z"} for n, text in enumerate(texts)]
    sink = {**destination.sink, "from": "in", "line": "'from ' || service", "time": "at"}
    variables = {"port": destination.port, "password": destination.password}
    daemon.run({"variables": variables, "sources": {"in": {"type": "stdin"}}, "sinks": {"out": sink}}, events)
    got = [(entry["service"], entry["_msg"], entry["_time"]) for entry in destination.entries()]
    assert got == [(event["service"], "from " + event["service"], event["at"]) for event in events]


def test_a_wrong_path_holds_the_events(daemon, destination):
    destination.sink["url"] = "http://127.0.0.1:${port}"
    follow(daemon, destination)
    daemon.append("in.jsonl", numbered(0, 10))
    until(lambda: "unsupported path" in daemon.error("out"))
    assert daemon.read("dead.jsonl") == []
