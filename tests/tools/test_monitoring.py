"""The dashboard and the alert rules, on a Prometheus that scrapes a live daemon."""

import json
import re
import subprocess
import urllib.parse

from conftest import ROOT, fetch, free_port, until

FOLDER = ROOT / "configs/monitoring"


def test_every_query_has_data_and_the_alerts_see_the_faults(daemon, dead_url):
    (daemon.folder / "in").write_text("bad\n" + '{"id": 1}\n' * 500_000)
    plugin = "import os\nfrom headgate_plugin import Operator\nclass A(Operator):\n  def process(s, e, p): os.abort()"
    (daemon.folder / "own.py").write_text(plugin)
    daemon.start(f"""
daemon: {{data_dir: data}}
variables: {{least: 0}}
sources:
  logs: {{type: file, path: in, follow: true}}
  t: {{type: tick, every: 10ms}}
  slow: {{type: tick, every: 2s}}
operators:
  q: {{type: sql, query: "SELECT count(*) FROM TUMBLE(TABLE t, DESCRIPTOR(time), INTERVAL '1' SECOND) WHERE tick > $least GROUP BY window_end"}}
  own: {{type: plugin, from: slow, plugin: ./own.py}}
sinks:
  full: {{type: http, from: logs, url: '{dead_url}', buffer: {{max_size: 64KiB}}}}
  lossy: {{type: http, from: t, url: '{dead_url}', buffer: {{max_size: 1KiB, when_full: drop}}}}
  out: {{type: discard, from: [q, q.late, own]}}
""")
    targets = [{"targets": [daemon.address, dead_url.removeprefix("http://")]}]
    config = {
        "global": {"scrape_interval": "500ms", "evaluation_interval": "1s"},
        "rule_files": [str(FOLDER / "alerts.yaml")],
        "scrape_configs": [{"job_name": "headgate", "static_configs": targets}],
    }
    (daemon.folder / "prometheus.json").write_text(json.dumps(config))
    address = f"127.0.0.1:{free_port()}"
    flags = ["--config.file=prometheus.json", "--storage.tsdb.path=tsdb", f"--web.listen-address={address}"]

    def series(query):
        answer = fetch(f"http://{address}/api/v1/query?" + urllib.parse.urlencode({"query": query}))
        return answer and json.loads(answer)["data"]["result"]

    with subprocess.Popen(["prometheus", *flags], cwd=daemon.folder, stderr=subprocess.DEVNULL) as prometheus:
        try:
            until(lambda: series("headgate_config_reloads_total"))
            for broken in ("p.yaml", "own.py"):
                with (daemon.folder / broken).open("a") as file:
                    file.write("\n(")
            panels = json.loads((FOLDER / "dashboard.json").read_text())["panels"]
            for target in (target for panel in panels for target in panel.get("targets", [])):
                query = re.sub(r"\$(pipeline|instance)", ".*", target["expr"]).replace("$__rate_interval", "1m")
                print(query)
                # There is no broker here, so that one need only be understood.
                assert series(query) == [] if "kafka" in query else until(lambda query=query: series(query))
            wanted = set(re.findall(r"alert: (\w+)", (FOLDER / "alerts.yaml").read_text())) - {"HeadgateKafkaLagGrows"}
            until(lambda: {alert["metric"]["alertname"] for alert in series("ALERTS")} == wanted, 120)
        finally:
            prometheus.kill()
