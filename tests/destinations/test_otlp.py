"""The `otlp` source and sink against OpenTelemetry's Python libraries, and the sink against VictoriaLogs."""

import importlib
import json
import random
import subprocess
import uuid
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import grpc
import pytest
from contract import Contract, follow, numbered
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status
from grpc import StatusCode
from harness import free_port, request, until
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.logs import SeverityNumber
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import SimpleLogRecordProcessor
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.trace import SpanKind
from opentelemetry.trace import StatusCode as SpanStatus
from otlp_receiver import SERVICES, Receiver, Refusal
from otlp_requests import as_json, fill, records
from victorialogs import VictoriaLogs

PROTOCOLS = ["http", "grpc"]
Logs = SERVICES["logs"].request
RETRY = {"max_backoff": "200ms"}


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("no_grpc_proxy", "127.0.0.1")


def listen(daemon, sink=None, operators=None, settings=None, **options):
    """Starts a source, and returns its address. The sink takes from the last operator, and is a file by default."""
    address = f"127.0.0.1:{free_port()}"
    sink = sink or {"type": "file", "path": "out.jsonl"}
    daemon.start(
        {
            "daemon": settings or {},
            "sources": {"apps": {"type": "otlp", "listen": address, **options}},
            "operators": operators or {},
            "sinks": {"out": {"from": ["apps", *(operators or {})][-1], **sink}},
        }
    )
    return address


def sink_to(receiver, **options):
    url = f"http://127.0.0.1:{receiver.port}"
    return {"type": "otlp", "protocol": receiver.protocol, "url": url, "retry": RETRY, **options}


def send(daemon, sink, events):
    """Runs the sink until it has sent the events, and returns what went to `err`."""
    sinks = {"out": {"from": "in", **sink}, "dead": {"type": "stdout", "from": "out.err"}}
    return daemon.run({"sources": {"in": {"type": "stdin"}}, "sinks": sinks}, events)


def export(address, signal, message, **options):
    with grpc.insecure_channel(address) as channel:
        return SERVICES[signal].stub(channel).Export(message, timeout=60, **options)


def logs(*bodies):
    records = [{"body": {"string_value": body}} for body in bodies]
    return Logs(resource_logs=[{"scope_logs": [{"log_records": records}]}])


def attribute(record, key):
    return next((pair.value for pair in record.attributes if pair.key == key), None)


def ids_in(receiver):
    return [attribute(record, "id").int_value for record in receiver.log_records()]


def exporter(protocol, signal, address, **options):
    module, name = {
        "logs": ("log_exporter", "OTLPLogExporter"),
        "traces": ("trace_exporter", "OTLPSpanExporter"),
        "metrics": ("metric_exporter", "OTLPMetricExporter"),
    }[signal]
    kind = getattr(importlib.import_module(f"opentelemetry.exporter.otlp.proto.{protocol}.{module}"), name)
    base = address if "://" in address else f"http://{address}"
    return kind(endpoint=base + (f"/v1/{signal}" if protocol == "http" else ""), timeout=60, **options)


def log_with_sdk(exporter, **record):
    provider = LoggerProvider(Resource({"service.name": "shop"}), shutdown_on_exit=False)
    provider.add_log_record_processor(SimpleLogRecordProcessor(exporter))
    provider.get_logger("tests", "1.0").emit(**record)
    provider.shutdown()


@pytest.mark.parametrize("compression", ["NoCompression", "Gzip", "Deflate"])
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_the_sdk_sends_all_three_signals(daemon, protocol, compression, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "authorization=Bearer%20open")
    address = listen(daemon, token="open")
    compression = {"grpc": grpc.Compression, "http": Compression}[protocol][compression]
    to = {signal: exporter(protocol, signal, address, compression=compression) for signal in SERVICES}
    body = "paid " * 100
    log_with_sdk(to["logs"], timestamp=1_500_000_000_000_000_007, severity_number=SeverityNumber.WARN, body=body)
    tracers = TracerProvider(shutdown_on_exit=False)
    tracers.add_span_processor(SimpleSpanProcessor(to["traces"]))
    with tracers.get_tracer("tests").start_as_current_span("pay", kind=SpanKind.CLIENT) as sent:
        sent.add_event("retry", {"try": 2}, timestamp=10**18)
        sent.set_status(SpanStatus.ERROR, "declined")
    tracers.shutdown()
    meters = MeterProvider([PeriodicExportingMetricReader(to["metrics"])], shutdown_on_exit=False)
    latency = meters.get_meter("tests").create_histogram("latency", "s", explicit_bucket_boundaries_advisory=[1, 2])
    for value in 0.5, 1.5, 1.75:
        latency.record(value, {"route": "/pay"})
    meters.shutdown()

    log, span, point = daemon.read("out.jsonl")
    assert (log["timestamp"], log["severity_number"], log["body"]) == ("2017-07-14T02:40:00.000000007Z", 13, body)
    assert (log["resource"], log["scope"]) == ({"service.name": "shop"}, {"name": "tests", "version": "1.0"})
    assert (span["kind"], span["status"]) == ("client", {"code": "error", "message": "declined"})
    assert span["trace_id"] == f"{sent.get_span_context().trace_id:032x}"
    assert span["events"] == [{"timestamp": "2001-09-09T01:46:40Z", "name": "retry", "attributes": {"try": 2}}]
    expected = {"type": "histogram", "temporality": "cumulative", "count": 3, "sum": 3.75, "min": 0.5, "max": 1.75}
    expected |= {"explicit_bounds": [1, 2], "bucket_counts": [1, 2, 0], "attributes": {"route": "/pay"}}
    assert {name: point[name] for name in expected} == expected


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_the_sdk_tries_again_only_when_the_source_is_unavailable(daemon, protocol):
    def count(result):
        return daemon.metric("headgate_http_source_requests_total", result=result)

    with Receiver("http") as receiver:
        receiver.kill()
        address = listen(daemon, sink_to(receiver), token="open", ack_timeout="500ms")
        log_with_sdk(exporter(protocol, "logs", address), body="a stranger")
        assert count("unauthorized") == 1
        with ThreadPoolExecutor() as pool:
            sender = exporter(protocol, "logs", address, headers={"authorization": "Bearer open"})
            sending = pool.submit(log_with_sdk, sender, body="patient")
            until(lambda: count("unavailable"))
            receiver.start()
            sending.result()
        assert count("ok") == 1
        assert {record.body.string_value for record in receiver.log_records()} == {"patient"}


def test_a_grpc_client_gets_the_codes_of_the_specification(daemon):
    address = listen(daemon, token="open", max_body_size="4KiB")

    def code(body, path="/opentelemetry.proto.collector.logs.v1.LogsService/Export", token="open", **options):
        with grpc.insecure_channel(address) as channel, pytest.raises(grpc.RpcError) as failure:
            channel.unary_unary(path)(body, metadata=[("authorization", f"Bearer {token}")], timeout=60, **options)
        return failure.value.code()

    assert code(b"", token="wrong") == StatusCode.UNAUTHENTICATED
    assert code(b"", path="/opentelemetry.proto.collector.profiles.v1.Other/Export") == StatusCode.UNIMPLEMENTED
    assert code(b"\x0a\x7f") == StatusCode.INVALID_ARGUMENT
    large = logs("x" * 2_000_000).SerializeToString()
    assert code(large) == code(large, compression=grpc.Compression.Gzip) == StatusCode.RESOURCE_EXHAUSTED
    mixed = logs("good", "bad")
    mixed.resource_logs[0].scope_logs[0].log_records[1].span_id = b"short"
    partial = export(address, "logs", mixed, metadata=[("authorization", "Bearer open")]).partial_success
    assert (partial.rejected_log_records, partial.error_message) == (1, "span_id: expected 8 bytes, found 5")
    assert [event["body"] for event in daemon.read("out.jsonl")] == ["good"]


def test_calls_on_one_connection_go_on_across_a_change_of_the_source(daemon):
    address = listen(daemon, ack_timeout="30s")

    def deliver(number):
        while True:
            try:
                return stub.Export(logs(str(number)), timeout=60, wait_for_ready=True)
            except grpc.RpcError as error:
                assert error.code() in (StatusCode.UNAVAILABLE, StatusCode.CANCELLED)

    with grpc.insecure_channel(address) as channel, ThreadPoolExecutor(16) as pool:
        stub = SERVICES["logs"].stub(channel)
        calls = pool.map(deliver, range(1_500))
        until(lambda: daemon.read("out.jsonl"))
        config = daemon.folder / "p.json"
        config.write_text(config.read_text().replace("30s", "40s"))
        assert daemon.call("reload").returncode == 0
        list(calls)
        daemon.stop()
    assert {int(event["body"]) for event in daemon.read("out.jsonl")} == set(range(1_500))


@pytest.fixture
def certificate(tmp_path):
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-keyout", "key.pem", "-out", "cert.pem"], cwd=tmp_path, check=True)
    return SimpleNamespace(pem=(tmp_path / "cert.pem").read_bytes(), key=(tmp_path / "key.pem").read_bytes())


def test_tls_works_at_both_ends(daemon, certificate, monkeypatch):
    # The SDK's HTTP client would prefer these to its own `certificate_file`.
    for name in "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE":
        monkeypatch.delenv(name, raising=False)
    with Receiver("grpc", credentials=grpc.ssl_server_credentials([(certificate.key, certificate.pem)])) as receiver:
        sink = sink_to(receiver, url=f"https://127.0.0.1:{receiver.port}", tls={"ca": "cert.pem"})
        address = "https://" + listen(daemon, sink, tls={"cert": "cert.pem", "key": "key.pem"})
        credentials = grpc.ssl_channel_credentials(certificate.pem)
        log_with_sdk(exporter("grpc", "logs", address, credentials=credentials), body="grpc")
        log_with_sdk(exporter("http", "logs", address, certificate_file=str(daemon.folder / "cert.pem")), body="http")
        assert [record.body.string_value for record in receiver.log_records()] == ["grpc", "http"]


def random_requests(count):
    for seed in range(count):
        signal = list(SERVICES)[seed % 3]
        yield signal, fill(random.Random(seed), SERVICES[signal].request())


def all_records(requests):
    return sorted(record for message in requests for record in records(message))


@pytest.mark.parametrize("way_in, protocol", [("grpc", "http"), ("protobuf", "grpc"), ("json", "grpc")])
def test_random_requests_pass_through_with_every_field_and_type(daemon, way_in, protocol):
    with Receiver(protocol) as receiver:
        address, rng = listen(daemon, sink_to(receiver)), random.Random(0)
        for signal, message in random_requests(60):
            url = f"http://{address}/v1/{signal}"
            if way_in == "grpc":
                assert export(address, signal, message).ByteSize() == 0
            elif way_in == "json":
                assert request(url, as_json(message, rng), {"Content-Type": "application/json"}) == "{}"
            else:
                assert request(url, message.SerializeToString(), {"Content-Type": "application/x-protobuf"}) == ""
            assert all_records(receiver.requests) == all_records([message]) != []
            receiver.requests.clear()


def test_they_also_outlast_operators_a_disk_buffer_and_a_kill(daemon):
    operators = {
        "mark": {"type": "map", "from": "apps", "set": {"attributes.mark": "1", "resource.mark": "2", "mark": "3"}},
        "keep": {"type": "filter", "from": "mark", "where": "mark = 3"},
        "unmark": {
            "type": "script",
            "from": "keep",
            "script": "%size = length(encode_json(.)); del(.mark); del(.attributes.mark); del(.resource.mark)",
        },
    }
    sent = list(random_requests(30))
    with Receiver("grpc") as receiver:
        receiver.kill()
        address = listen(daemon, sink_to(receiver, buffer={"when_full": "disk"}), operators, {"data_dir": "data"})
        for signal, message in sent:
            export(address, signal, message)
        daemon.kill()
        receiver.start()
        daemon.start()
        expected = all_records(message for _, message in sent)
        until(lambda: len(all_records(receiver.requests)) >= len(expected))
        assert all_records(receiver.requests) == expected


def test_an_edited_value_is_sent_as_what_it_has_become(daemon):
    values = {"raw": {"bytes_value": b"hi"}, "kept": {"bytes_value": b"hi"}, "nan": {"double_value": float("nan")}}
    message = logs("a")
    for key, value in values.items():
        message.resource_logs[0].scope_logs[0].log_records[0].attributes.add(key=key, value=value)
    changes = {"attributes.raw": "'AAAA'", "attributes.nan": "7", "attributes.text": "'aGk='", "severity_number": "9"}
    with Receiver("http") as receiver:
        address = listen(daemon, sink_to(receiver), {"edit": {"type": "map", "from": "apps", "set": changes}})
        export(address, "logs", message)
        [record] = receiver.log_records()
    found = {pair.key: pair.value.ListFields()[0][1] for pair in record.attributes}
    assert (found, record.severity_number) == ({"raw": "AAAA", "kept": b"hi", "nan": 7, "text": "aGk="}, 9)


def test_the_sink_regroups_by_resource_scope_and_metric(daemon):
    def point(n):
        shared = {"resource": {"host": n % 2}, "scope": {"name": f"s{n % 3}"}, "name": f"m{n % 5}"}
        return {"signal": "metric", "type": "gauge", "value": n, **shared}

    with Receiver("grpc") as receiver:
        assert send(daemon, sink_to(receiver, concurrency=1, batch={"timeout": "1h"}), map(point, range(120))) == []
    [message] = receiver.requests
    scopes = [scope for resource in message.resource_metrics for scope in resource.scope_metrics]
    values = [[point.as_int for point in metric.gauge.data_points] for scope in scopes for metric in scope.metrics]
    assert (len(message.resource_metrics), len(scopes)) == (2, 6)
    assert sorted(values) == [list(range(first, 120, 30)) for first in range(30)]


def test_requests_stay_under_the_limit_of_grpc_and_only_a_larger_event_fails(daemon):
    events = [{"id": n, "message": "x" * (5_000_000 if n == 70 else 100_000)} for n in range(100)]
    sizes = []
    with Receiver("grpc", check=lambda message: sizes.append(message.ByteSize())) as receiver:
        [dead] = send(daemon, sink_to(receiver), events)
    assert dead["event"]["id"] == 70 and "RESOURCE_EXHAUSTED" in dead["error"]
    assert sorted(ids_in(receiver)) == [n for n in range(100) if n != 70] and max(sizes) < 1.01 * 2**20


def test_the_sink_tries_again_after_the_right_grpc_codes(daemon):
    status = Status(code=8)
    status.details.add().Pack(RetryInfo(retry_delay={"nanos": 10**7}))
    retried = "CANCELLED DEADLINE_EXCEEDED ABORTED OUT_OF_RANGE UNAVAILABLE DATA_LOSS"
    retried += " UNAUTHENTICATED PERMISSION_DENIED NOT_FOUND UNIMPLEMENTED"
    final = ["UNKNOWN", "INVALID_ARGUMENT", "ALREADY_EXISTS", "RESOURCE_EXHAUSTED", "FAILED_PRECONDITION", "INTERNAL"]
    details = [("grpc-status-details-bin", status.SerializeToString())]
    refusals = [Refusal(0, StatusCode.RESOURCE_EXHAUSTED, "slow down", details)]
    refusals += [Refusal(0, StatusCode[name], "100% é") for name in retried.split() + final]

    def check(_):
        if refusals:
            raise refusals.pop(0)

    with Receiver("grpc", check=check) as receiver:
        dead = send(daemon, sink_to(receiver, concurrency=1, batch={"max_events": 1}), numbered(0, 7))
    assert [event["error"].partition(" answered ")[2] for event in dead] == [f"{name}: 100% é" for name in final]
    assert ids_in(receiver) == [6]


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_partial_success_counts_as_dropped(daemon, protocol):
    with Receiver(protocol, check=lambda _: {"rejected_log_records": 2, "error_message": "old " * 200}) as receiver:
        export(listen(daemon, sink_to(receiver)), "logs", logs("a", "b", "c"))
        assert daemon.metric("headgate_events_dropped_total", node="out", reason="rejected") == 2
        assert len(receiver.requests) == 1


class TestReceiver(Contract):
    @pytest.fixture(params=PROTOCOLS)
    def destination(self, request):
        def check(message):
            if b"poison" in message.SerializeToString():
                raise Refusal(400, StatusCode.INVALID_ARGUMENT, "a record is poisoned")

        with Receiver(request.param, "the-token", check) as receiver:
            yield SimpleNamespace(
                server=receiver,
                port=receiver.port,
                password=receiver.token,
                sink=sink_to(receiver, url="http://127.0.0.1:${port}", auth={"token": "$password"}),
                bad_event={"id": -1, "message": "poison"},
                bad_event_reason="a record is poisoned",
                wrong_password_reason="wrong token",
                ids=lambda: ids_in(receiver),
                is_exactly_once=False,
            )


@pytest.fixture(scope="module")
def victorialogs():
    with VictoriaLogs() as server:
        yield server


class TestVictoriaLogs(Contract):
    @pytest.fixture
    def destination(self, victorialogs):
        test = uuid.uuid4().hex
        return SimpleNamespace(
            server=victorialogs,
            port=victorialogs.port,
            password=victorialogs.password,
            sink={
                "type": "otlp",
                "url": "http://127.0.0.1:${port}/insert/opentelemetry/v1/logs?extra_fields=test=" + test,
                "auth": {"user": victorialogs.user_name, "password": "$password"},
                "retry": RETRY,
            },
            bad_event={"signal": "log", "trace_id": "none"},
            bad_event_reason="trace_id: expected 32 hex digits",
            wrong_password_reason="401 Unauthorized",
            entries=lambda: victorialogs.query(f'test:="{test}"'),
            ids=lambda: [int(entry["id"]) for entry in victorialogs.query(f'test:="{test}"')],
            is_exactly_once=False,
        )

    def test_a_log_record_arrives_with_its_time_and_resource(self, daemon, destination):
        event = {"signal": "log", "timestamp": "2026-01-01T00:00:00.123456789Z", "body": 'say "é"', "team": "blue"}
        sink = json.dumps(destination.sink).replace("${port}", str(destination.port))
        sink = json.loads(sink.replace("$password", destination.password))
        assert send(daemon, sink, [{**event, "resource": {"service.name": "shop"}}]) == []
        [entry] = until(destination.entries)
        found = [entry[name] for name in ("_time", "_msg", "team", "service.name")]
        assert found == [event["timestamp"], event["body"], "blue", "shop"]

    def test_a_wrong_path_holds_the_events_and_shows_in_status(self, daemon, destination):
        destination.sink["url"] = "http://127.0.0.1:${port}"
        follow(daemon, destination)
        daemon.append("in.jsonl", numbered(0, 10))
        until(lambda: daemon.error("out") or daemon.read("dead.jsonl"))
        assert daemon.read("dead.jsonl") == []
        assert "unsupported path" in daemon.error("out")
