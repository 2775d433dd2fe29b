"""Prometheus from Debian's package."""

import json
import urllib.parse

from harness import answers, free_port, request
from server import Server


class Prometheus(Server):
    """It scrapes one address five times a second."""

    def __init__(self, target):
        self.target, self.address = target, f"127.0.0.1:{free_port()}"

    def set_up(self):
        job = {"job_name": "headgate", "static_configs": [{"targets": [self.target]}]}
        config = {"global": {"scrape_interval": "200ms", "scrape_timeout": "200ms"}, "scrape_configs": [job]}
        (self.folder / "prometheus.yml").write_text(json.dumps(config))

    def command(self):
        files = ["--config.file=prometheus.yml", "--storage.tsdb.path=data"]
        return ["prometheus", *files, f"--web.listen-address={self.address}"]

    def is_ready(self):
        return answers(f"http://{self.address}/-/ready")

    def query(self, expression, label=None):
        """The value of each series, by the value of one label."""
        text = request(f"http://{self.address}/api/v1/query?{urllib.parse.urlencode({'query': expression})}")
        return {found["metric"].get(label): float(found["value"][1]) for found in json.loads(text)["data"]["result"]}
