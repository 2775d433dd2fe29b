"""Two versions of ClickHouse: Debian's server, which is old, and today's engine behind `chdb_http.py`."""

import base64
import json
import shutil
import sys
from pathlib import Path

from harness import answers, free_port, request
from server import Server

CONFIG = """<yandex>
  <listen_host>127.0.0.1</listen_host> <http_port>{port}</http_port> <path>./data/</path> <tmp_path>./tmp/</tmp_path>
  <users_config>users.xml</users_config> <mark_cache_size>10000000</mark_cache_size> <timezone>UTC</timezone>
  <logger><console>1</console><level>warning</level></logger>
</yandex>"""
USERS = """<yandex>
  <profiles><default/></profiles> <quotas><default/></quotas>
  <users><writer>
    <password>{password}</password> <profile>default</profile> <quota>default</quota>
    <networks><ip>127.0.0.1</ip></networks>
  </writer></users>
</yandex>"""


class ClickHouse(Server):
    user_name, password = "writer", "secret-of-the-table"

    def set_up(self):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.login = {
            "Authorization": "Basic " + base64.b64encode(f"{self.user_name}:{self.password}".encode()).decode()
        }

    def is_ready(self):
        return answers(f"{self.url}/ping")

    def sql(self, text):
        return request(self.url, text.encode(), self.login)

    def rows(self, query):
        return [json.loads(line) for line in self.sql(f"{query} FORMAT JSONEachRow").splitlines()]


class DebianServer(ClickHouse):
    def set_up(self):
        super().set_up()
        (self.folder / "config.xml").write_text(CONFIG.format(port=self.port))
        (self.folder / "users.xml").write_text(USERS.format(password=self.password))

    def command(self):
        return [shutil.which("clickhouse-server", path="/usr/sbin:/usr/bin"), "--config-file=config.xml"]


class PresentEngine(ClickHouse):
    def command(self):
        return [sys.executable, Path(__file__).with_name("chdb_http.py"), str(self.port), self.login["Authorization"]]
