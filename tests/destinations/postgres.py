"""PostgreSQL from Debian's package, with SCRAM and TLS."""

import json
import shutil
import signal
import subprocess
from pathlib import Path

from harness import ENVIRONMENT, free_port
from server import Server

PASSWORD = "right-password"
# Each user may log in in one way only.
ACCESS = """
host all postgres 127.0.0.1/32 trust
host all writer 127.0.0.1/32 scram-sha-256
local all writer scram-sha-256
hostssl all encrypted 127.0.0.1/32 scram-sha-256
hostnossl all plain 127.0.0.1/32 scram-sha-256
hostssl all certified 127.0.0.1/32 cert
"""


class Postgres(Server):
    """Its certificate names `localhost`, and comes from `ca.pem` in its folder."""

    user = "nobody"

    def set_up(self):
        initdb = max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None) or shutil.which("initdb")
        assert initdb, "PostgreSQL is not installed"
        self.programs, self.port = Path(initdb).resolve().parent, free_port()
        self.run(initdb, "-D", "data", "-U", "postgres", "-E", "UTF8", "--no-locale", "--no-sync")
        (self.folder / "data/pg_hba.conf").write_text(ACCESS)
        self.certify("ca")
        self.certify("other-ca")
        for name in "localhost", "certified":
            self.certify(name, "-CA", "ca.pem", "-CAkey", "ca.key", "-addext", f"subjectAltName=DNS:{name}")

    def run(self, *command):
        assert self.spawn(command).wait() == 0, (self.folder / "log").read_text()

    def certify(self, name, *options):
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", f"{name}.key"]
        self.run("openssl", "req", "-x509", *key, "-subj", f"/CN={name}", "-out", f"{name}.pem", *options)

    def command(self):
        settings = {
            "listen_addresses": "127.0.0.1",
            "port": self.port,
            "unix_socket_directories": self.folder,
            "fsync": "off",
            # A zone other than UTC shows whether times depend on it.
            "timezone": "Asia/Tokyo",
            "ssl": "on",
            "ssl_cert_file": self.folder / "localhost.pem",
            "ssl_key_file": self.folder / "localhost.key",
            "ssl_ca_file": self.folder / "ca.pem",
        }
        return [self.programs / "postgres", "-D", "data", *(f"--{name}={value}" for name, value in settings.items())]

    def kill(self):
        """Stops the server as a crash does. Its processes each have a group of their own, so SIGKILL would miss some."""
        super().kill(signal.SIGQUIT)

    def psql(self):
        url = f"postgres://postgres@127.0.0.1:{self.port}/postgres?sslmode=disable"
        return [self.programs / "psql", "-XqAt", "-v", "ON_ERROR_STOP=1", url]

    def is_ready(self):
        return subprocess.run([*self.psql(), "-c", ""], capture_output=True, env=ENVIRONMENT).returncode == 0

    def sql(self, text):
        environment = ENVIRONMENT | {"PGTZ": "UTC", "PGCLIENTENCODING": "UTF8"}
        return subprocess.check_output([*self.psql(), "-c", text], text=True, env=environment)

    def rows(self, query):
        """The result as a list of dicts."""
        return json.loads(self.sql(f"SELECT coalesce(json_agg(found), '[]') FROM ({query}) found"))
