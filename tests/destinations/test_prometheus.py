"""The `prometheus` sink, scraped by Prometheus and linted by promtool."""

import json
import subprocess

import pytest
from harness import request, until
from prometheus import Prometheus

REQUESTS = {"type": "counter", "labels": {"path": "{{ path }}"}, "help": 'Requests, by "path"\nand C:\\new'}
LATENCY = {"type": "histogram", "value": "ms / 1000", "buckets": [0.1, 1]}


def pipeline(**metrics):
    return {
        "sources": {"in": {"type": "file", "path": "in.jsonl", "follow": True}},
        "sinks": {
            "out": {"type": "prometheus", "from": "in", "metrics": metrics},
            "dead": {"type": "file", "from": "out.err", "path": "dead.jsonl"},
        },
    }


@pytest.fixture
def server(daemon):
    daemon.append("in.jsonl", [])
    daemon.start(pipeline(requests_total=REQUESTS, latency_seconds=LATENCY, last={"type": "gauge", "value": "ms"}))
    with Prometheus(daemon.address) as server:
        yield server


def lint(daemon):
    page = request(f"http://{daemon.address}/metrics").encode()
    done = subprocess.run(["promtool", "check", "metrics"], input=page, capture_output=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_any_text_stays_a_labels_value(daemon, server):
    paths = ['"} 1\ninjected 1\n', "back\\", "\\\\n", "\\n", "a\r\tb", "a\0b", "é😀\u2028", "{{ ms }}", "# HELP", " "]
    daemon.append("in.jsonl", [{"path": path, "ms": 1e300} for path in paths])
    until(lambda: server.query("requests_total", "path") == dict.fromkeys(paths, 1))
    assert server.query("last") == {None: 1e300}
    assert server.query("injected") == {}
    lint(daemon)


def test_neither_a_bad_event_nor_a_restart_of_the_server_costs_a_good_one(daemon, server):
    bad = {"path": "/", "ms": "slow"}
    daemon.append("in.jsonl", [{"path": "/", "ms": 100}, bad, {"path": "/", "ms": 500}])
    until(lambda: server.query("requests_total") == {None: 2})
    server.kill()
    daemon.append("in.jsonl", [{"path": "/", "ms": 2_000}])
    server.start()
    until(lambda: server.query("requests_total") == {None: 3})
    assert server.query("latency_seconds_bucket", "le") == {"0.1": 1, "1": 2, "+Inf": 3}
    assert server.query("latency_seconds_sum") == {None: pytest.approx(2.6)}
    assert [dead["event"] for dead in daemon.read("dead.jsonl")] == [bad]


def test_a_reload_keeps_series_unless_their_type_or_buckets_change(daemon, server):
    daemon.append("in.jsonl", [{"path": "/", "ms": 100}] * 2)
    until(lambda: server.query("latency_seconds_count") == {None: 2})
    changed = pipeline(
        requests_total=REQUESTS | {"help": "New"}, latency_seconds=LATENCY | {"buckets": [5]}, last=LATENCY
    )
    (daemon.folder / "p.json").write_text(json.dumps(changed))
    assert daemon.call("reload").returncode == 0
    daemon.append("in.jsonl", [{"path": "/", "ms": 100}])
    until(lambda: server.query("requests_total") == {None: 3})
    assert server.query("latency_seconds_bucket", "le") == {"5": 1, "+Inf": 1}
    assert server.query("last_count") == {None: 1}
    assert server.query("last") == {}
    lint(daemon)
