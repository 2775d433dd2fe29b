"""The `elasticsearch` sink against OpenSearch."""

import uuid
from types import SimpleNamespace

import pytest
from contract import Contract, follow, holds, numbered
from harness import until
from opensearch import Gateway, OpenSearch


@pytest.fixture(scope="module")
def server():
    with OpenSearch() as server:
        yield server


@pytest.fixture
def index():
    return f"t{uuid.uuid4().hex}"


@pytest.fixture
def destination(server, index):
    server.call("PUT", index, {"mappings": {"properties": {"size": {"type": "long"}}}})
    with Gateway(server.port, "writer", "secret-of-the-index") as gateway:
        yield SimpleNamespace(
            server=server,
            port=gateway.server_port,
            password="secret-of-the-index",
            sink={
                "type": "elasticsearch",
                "url": "http://127.0.0.1:${port}",
                "auth": {"user": "writer", "password": "$password"},
                "index": index,
                "id": "id",
                "retry": {"max_backoff": "500ms"},
            },
            bad_event={"id": -1, "size": "huge"},
            bad_event_reason="failed to parse field [size]",
            wrong_password_reason="401 Unauthorized",
            ids=lambda: [document["id"] for document in server.documents(index).values()],
            is_exactly_once=True,
        )
    server.call("DELETE", index)


class TestElasticsearch(Contract):
    pass


def pipeline(server, query=None, **options):
    sink = {"type": "elasticsearch", "from": "q" if query else "in", "url": server.url, **options}
    return {
        "sources": {"in": {"type": "stdin"}},
        "operators": {"q": {"type": "sql", "query": query}} if query else {},
        "sinks": {"out": sink, "dead": {"type": "stdout", "from": "out.err"}},
    }


def test_text_in_an_id_or_an_index_stays_text(daemon, server, index):
    names = ['"}}\n{"delete":{"_index":"other","_id":"1"}}', "a\\b", "é/../?x#", "x" * 512]
    good = [{"name": name, "part": "a"} for name in names]
    bad = [{"name": "x" * 513, "part": "a"}, {"name": "", "part": "a"}, {"part": "a"}, {"name": "n"}]
    bad += [{"name": "n", "part": part} for part in ['a","_id":"b', "*", "a,b", "UP", "x" * 300]]
    dead = daemon.run(pipeline(server, index=index + "-{{ part }}", id="name"), [*bad[:4], *good, *bad[4:]])
    assert [error["event"] for error in dead] == bad
    assert server.documents(f"{index}-*") == {event["name"]: event for event in good}
    assert "invalid_index_name_exception" in dead[5]["error"]


def test_requests_over_the_server_limit_are_halved(daemon, server, index):
    events = [{"id": n, "text": "x" * (2_000_000 if n == 70 else 20_000)} for n in range(150)]
    [dead] = daemon.run(pipeline(server, index=index, compression="none"), events)
    assert dead["event"]["id"] == 70 and "413" in dead["error"]
    assert sorted(document["id"] for document in server.documents(index).values()) == [*range(70), *range(71, 150)]


def test_create_keeps_the_first_document_and_fills_a_data_stream(daemon, server, index):
    server.call("PUT", f"_index_template/{index}", {"index_patterns": [index], "data_stream": {}})
    events = [{"@timestamp": "2026-01-01T00:00:00Z", "name": f"n{n % 2}", "n": n} for n in range(4)]
    assert daemon.run(pipeline(server, index=index, id="name", action="create"), events) == []
    assert server.documents(index) == {"n0": events[0], "n1": events[1]}


def test_a_changelog_leaves_one_document_for_each_key(daemon, server, index):
    daemon.append("in.jsonl", [{"shop": f"s{n % 50}", "price": 1} for n in range(5_000)])
    config = pipeline(server, "SELECT shop, sum(price) AS total FROM orders GROUP BY shop HAVING sum(price) > 0")
    config["sources"] = {"orders": {"type": "file", "path": "in.jsonl", "follow": True}}
    config["sinks"]["out"] |= {"index": index, "id": "shop"}
    server.call("PUT", index)
    daemon.start(config)
    totals = {f"s{n}": {"shop": f"s{n}", "total": 100} for n in range(50)}
    until(lambda: server.documents(index) == totals)
    daemon.append("in.jsonl", [{"shop": "s1", "price": -100}, {"shop": "s2", "price": 5}])
    del totals["s1"]
    totals["s2"]["total"] = 105
    until(lambda: server.documents(index) == totals)
    assert daemon.metric("headgate_events_out_total", node="out", port="err") == 0


def test_a_pipeline_runs_and_its_failure_costs_one_event(daemon, server, index):
    steps = [{"fail": {"if": "ctx.id == 1", "message": "not this one"}}, {"set": {"field": "seen", "value": True}}]
    server.call("PUT", f"_ingest/pipeline/{index}", {"processors": steps})
    [dead] = daemon.run(pipeline(server, index=index, id="id", pipeline=index), [{"id": 0}, {"id": 1}])
    assert dead["event"] == {"id": 1} and "not this one" in dead["error"]
    assert server.documents(index) == {"0": {"id": 0, "seen": True}}


def test_faults_of_the_set_up_hold_the_events_until_they_are_mended(daemon, destination, server, index):
    destination.sink["pipeline"] = index
    follow(daemon, destination)
    daemon.append("in.jsonl", numbered(0, 10))
    until(lambda: "does not exist" in daemon.error("out"))
    server.call("PUT", f"_ingest/pipeline/{index}", {"processors": []})
    holds(destination, 10)

    server.call("POST", f"{index}/_close")
    daemon.append("in.jsonl", numbered(10, 20))
    until(lambda: "index_closed_exception" in daemon.error("out"))
    server.call("POST", f"{index}/_open")
    holds(destination, 20)

    server.call("PUT", f"{index}/_settings", {"index.blocks.write": True})
    daemon.append("in.jsonl", numbered(20, 30))
    until(lambda: "cluster_block_exception" in daemon.error("out"))
    server.call("PUT", f"{index}/_settings", {"index.blocks.write": False})
    holds(destination, 30)
    assert daemon.read("dead.jsonl") == []


def test_a_data_stream_without_create_is_a_fault_of_the_set_up(daemon, destination, server, index):
    server.call("PUT", f"_index_template/{index}", {"index_patterns": [f"{index}-stream"], "data_stream": {}})
    server.call("PUT", f"_data_stream/{index}-stream")
    destination.sink["index"] = f"{index}-stream"
    follow(daemon, destination)
    daemon.append("in.jsonl", numbered(0, 10))
    until(lambda: "op_type of create" in daemon.error("out"))
    assert daemon.read("dead.jsonl") == []
