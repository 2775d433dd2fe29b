"""OpenSearch, behind a gateway that asks for a password, since its build on conda-forge has no logins."""

import base64
import http.client
import json
import shutil
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from harness import answers, free_port, request
from server import Server, conda

JVM_OPTIONS = ["-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-javaagent:agent/opensearch-agent.jar"]
JVM_OPTIONS += ["--add-modules=jdk.incubator.vector", "-Djava.io.tmpdir=${OPENSEARCH_TMPDIR}"]


class OpenSearch(Server):
    user = "nobody"

    def set_up(self):
        # The server's user may have no access to the folder that the package is installed in.
        shutil.copytree(conda("opensearch=3.5"), self.folder / "program", symlinks=True)
        self.home = self.folder / "program/libexec/opensearch"
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        (self.home / "config/jvm.options").write_text("\n".join(JVM_OPTIONS))
        settings = {
            "discovery.type": "single-node",
            "network.host": "127.0.0.1",
            "http.port": self.port,
            "transport.port": free_port(),
            "http.max_content_length": "1mb",
            "path.data": str(self.folder / "data"),
            "path.logs": str(self.folder),
            "cluster.routing.allocation.disk.threshold_enabled": False,
            "indices.breaker.total.use_real_memory": False,
        }
        (self.home / "config/opensearch.yml").write_text(json.dumps(settings))
        if self.user:
            subprocess.run(["chown", "-R", self.user, self.home], check=True)
        self.env = {"OPENSEARCH_JAVA_HOME": str(self.folder / "program/lib/jvm")}

    def command(self):
        return [self.home / "bin/opensearch"]

    def is_ready(self):
        return answers(f"{self.url}/_cluster/health?wait_for_status=yellow&timeout=1s")

    def call(self, method, path, body=None):
        data = None if body is None else json.dumps(body).encode()
        return json.loads(request(f"{self.url}/{path}", data, {"Content-Type": "application/json"}, method))

    def documents(self, index):
        """The sources by their ids."""
        self.call("POST", f"{index}/_refresh")
        return {hit["_id"]: hit["_source"] for hit in self.call("GET", f"{index}/_search?size=10000")["hits"]["hits"]}


class Gateway(ThreadingHTTPServer):
    """Passes on the requests that have the right password. Use it in a `with` statement."""

    def __init__(self, target_port, user, password):
        super().__init__(("127.0.0.1", 0), Forwarder)
        self.target_port = target_port
        self.login = "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """A server that is down closes the client's connection, as it would without the gateway."""


class Forwarder(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        status, reply = 401, b"Unauthorized"
        if self.headers["Authorization"] == self.server.login:
            link = http.client.HTTPConnection("127.0.0.1", self.server.target_port)
            link.request("POST", self.path, body, dict(self.headers))
            answer = link.getresponse()
            status, reply = answer.status, answer.read()
        self.send_response(status)
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    def log_message(self, *_):
        pass
