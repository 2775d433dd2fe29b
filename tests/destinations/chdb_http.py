"""As much of ClickHouse's HTTP interface as the tests need, in front of the engine that chDB embeds.

The arguments are a port, and the value that `Authorization` must have.
"""

import gzip
import re
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlsplit

from chdb.session import Session

session = Session("data")


def execute(parameters, body):
    insert = parameters.pop("query", None)
    if not insert:
        return session.query(body).bytes()
    settings = ", ".join(f"{name} = '{value}'" for name, value in parameters.items())
    table, _, data_format = insert.rpartition(" FORMAT ")
    session.query(f"{table} SETTINGS {settings} FORMAT {data_format}\n{body}")
    return b""


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer(200, b"Ok.\n")

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        body = gzip.decompress(body) if self.headers["Content-Encoding"] == "gzip" else body
        if self.headers["Authorization"] != sys.argv[2]:
            self.answer(403, b"Code: 516. DB::Exception: Authentication failed: password is incorrect")
            return
        try:
            self.answer(200, execute(dict(parse_qsl(urlsplit(self.path).query)), body.decode()))
        except RuntimeError as error:
            self.answer(500, str(error).encode())

    def answer(self, status, body):
        self.send_response(status)
        if code := status != 200 and re.search(rb"Code: (\d+)", body):
            self.send_header("X-ClickHouse-Exception-Code", code[1].decode())
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
