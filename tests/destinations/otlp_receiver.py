"""An OTLP receiver, made from OpenTelemetry's own gRPC stubs and Protobuf classes."""

import gzip
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import grpc
from google.rpc.status_pb2 import Status
from harness import free_port
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2 as logs
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2_grpc as logs_grpc
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2 as metrics
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2_grpc as metrics_grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as traces
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc as traces_grpc


def service(messages, stubs, name):
    return SimpleNamespace(
        request=getattr(messages, f"Export{name}ServiceRequest"),
        response=getattr(messages, f"Export{name}ServiceResponse"),
        stub=getattr(stubs, f"{name}ServiceStub"),
        add=getattr(stubs, f"add_{name}ServiceServicer_to_server"),
    )


SERVICES = {
    "logs": service(logs, logs_grpc, "Logs"),
    "traces": service(traces, traces_grpc, "Trace"),
    "metrics": service(metrics, metrics_grpc, "Metrics"),
}


class Refusal(Exception):
    def __init__(self, status, code, message, trailers=()):
        self.status, self.code, self.message, self.trailers = status, code, message, trailers


class Receiver:
    """Keeps the requests that it takes in `requests`. Use it in a `with` statement.

    `check(request)` may raise a `Refusal`, or return a partial success. gRPC keeps its usual limit of 4 MB.
    """

    def __init__(self, protocol, token=None, check=lambda request: None, credentials=None):
        self.protocol, self.token, self.check, self.credentials = protocol, token, check, credentials
        self.port, self.requests = free_port(), []

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def take(self, service, request, authorization):
        if self.token and authorization != f"Bearer {self.token}":
            raise Refusal(401, grpc.StatusCode.UNAUTHENTICATED, "wrong token")
        partial_success = self.check(request)
        self.requests.append(request)
        return service.response(partial_success=partial_success)

    def start(self):
        if self.protocol == "grpc":
            self.start_grpc()
        else:
            self.start_http()

    def kill(self):
        if self.protocol == "grpc":
            self.server.stop(None).wait()
        else:
            self.server.shutdown()
            self.server.server_close()

    def start_grpc(self):
        def servicer(service):
            def export(request, context):
                try:
                    return self.take(service, request, dict(context.invocation_metadata()).get("authorization"))
                except Refusal as refusal:
                    context.set_trailing_metadata(refusal.trailers)
                    context.abort(refusal.code, refusal.message)

            return SimpleNamespace(Export=export)

        self.server = grpc.server(ThreadPoolExecutor(4), compression=grpc.Compression.Gzip)
        for service in SERVICES.values():
            service.add(servicer(service), self.server)
        if self.credentials:
            self.server.add_secure_port(f"127.0.0.1:{self.port}", self.credentials)
        else:
            self.server.add_insecure_port(f"127.0.0.1:{self.port}")
        self.server.start()

    def start_http(self):
        take = self.take

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                service = SERVICES[self.path.removeprefix("/v1/")]
                body = self.rfile.read(int(self.headers["Content-Length"]))
                body = gzip.decompress(body) if self.headers["Content-Encoding"] == "gzip" else body
                try:
                    status, answer = 200, take(service, service.request.FromString(body), self.headers["Authorization"])
                except Refusal as refusal:
                    status, answer = refusal.status, Status(message=refusal.message)
                self.send_response(status)
                self.send_header("Content-Type", "application/x-protobuf")
                self.send_header("Content-Length", str(answer.ByteSize()))
                self.end_headers()
                self.wfile.write(answer.SerializeToString())

            def log_message(self, *_):
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", self.port), Handler)
        threading.Thread(target=self.server.serve_forever, daemon=True).start()

    def log_records(self):
        scopes = [scope for request in self.requests for group in request.resource_logs for scope in group.scope_logs]
        return [record for scope in scopes for record in scope.log_records]
