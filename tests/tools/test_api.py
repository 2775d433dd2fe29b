"""The API against its own description, and its WebSocket."""

import json

from conftest import TOKEN, until
from openapi_schema_validator import OAS31Validator
from openapi_spec_validator import validate
from websockets.sync.client import connect

CONFIG = """
variables: {least: 0}
sources: {logs: {type: file, path: in, follow: true}}
operators:
  some: {type: filter, from: logs, where: id >= $least, view: true, outputs: {unmatched: {kind: visualization}}}
"""


def test_every_answer_fits_the_openapi_document(daemon):
    (daemon.folder / "in").write_text('{"id": 1}\n')
    daemon.start(CONFIG)
    until(lambda: daemon.cli("results", "some"))
    document, checked = daemon.get("openapi.json"), 0
    validate(document)
    for path, methods in document["paths"].items():
        content = methods.get("get", {}).get("responses", {}).get("200", {}).get("content", {})
        if "application/json" in content:
            schema = {**content["application/json"]["schema"], "components": document["components"]}
            OAS31Validator(schema).validate(daemon.get(path.removeprefix("/v1/").format(pipeline="p", node="some")))
            checked += 1
    assert checked == 9


def test_the_websocket_sends_every_port_and_then_what_changes(daemon):
    daemon.start(CONFIG)
    headers = {"Authorization": f"Bearer {TOKEN}"}
    with connect(f"ws://{daemon.address}/v1/pipelines/p/live", additional_headers=headers, proxy=None) as live:
        first = json.loads(live.recv(60))
        assert {node: list(ports) for node, ports in first.items()} == {
            "logs": ["out", "err"],
            "some": ["out", "err", "unmatched"],
        }
        (daemon.folder / "in").write_text('{"id": -1, "html-content": ""}\n')
        wanted = {"unmatched": {"kind": "visualization", "count": 1, "last": 1}}
        until(lambda: json.loads(live.recv(60)).get("some") == wanted)
