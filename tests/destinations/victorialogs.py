"""VictoriaLogs, which takes Loki's push API and OTLP logs over HTTP."""

import base64
import json
import os
import signal
import subprocess
from urllib.parse import urlencode

from harness import answers, free_port, request
from server import PROGRAMS, Server

PACKAGE = "github.com/VictoriaMetrics/VictoriaLogs/app/victoria-logs@v1.52.2"
PROGRAM = PROGRAMS / "victorialogs/victoria-logs"


class VictoriaLogs(Server):
    user_name, password = "writer", "secret-of-the-logs"

    def set_up(self):
        if not PROGRAM.exists():
            subprocess.run(["go", "install", PACKAGE], env={**os.environ, "GOBIN": str(PROGRAM.parent)}, check=True)
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.login = {
            "Authorization": "Basic " + base64.b64encode(f"{self.user_name}:{self.password}".encode()).decode()
        }

    def command(self):
        login = [f"-httpAuth.username={self.user_name}", f"-httpAuth.password={self.password}"]
        return [PROGRAM, f"-httpListenAddr=127.0.0.1:{self.port}", "-retentionPeriod=100y", *login]

    def is_ready(self):
        return answers(f"{self.url}/health", self.login)

    def kill(self):
        """It confirms entries while they are only in its memory, so a test must let it shut down."""
        super().kill(signal.SIGINT)

    def query(self, logsql):
        request(f"{self.url}/internal/force_flush", b"", self.login)
        text = request(f"{self.url}/select/logsql/query", urlencode({"query": logsql}).encode(), self.login)
        return [json.loads(line) for line in text.splitlines()]
