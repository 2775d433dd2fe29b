"""Python plugins that need pandas, and the SDK as a package."""

import json
import shutil
import subprocess
import sys

from conftest import BINARY, ROOT


def run(folder, plugin, source, ports, stdin=""):
    sinks = {f"to_{port}": {"type": "file", "from": f"py.{port}", "path": f"{port}.jsonl"} for port in ports}
    node = {"type": "plugin", "from": "in", "plugin": str(plugin), "python": sys.executable}
    pipeline = {"daemon": {"socket": "s"}, "sources": {"in": source}, "operators": {"py": node}, "sinks": sinks}
    (folder / "p.json").write_text(json.dumps(pipeline))
    subprocess.run([BINARY, "run", "p.json"], cwd=folder, input=stdin, text=True, check=True, timeout=60)
    files = [folder / f"{port}.jsonl" for port in ports]
    return [list(map(json.loads, file.read_text().splitlines())) if file.exists() else [] for file in files]


def test_the_report_example_fills_three_ports(tmp_path):
    source = {"type": "file", "path": str(ROOT / "plugins/report/requests.csv"), "codec": "csv"}
    cleaned, rejects, [chart] = run(tmp_path, ROOT / "plugins/report/report.py", source, ["out", "rejects", "chart"])
    assert len(cleaned) == 120
    assert {row["service"] for row in cleaned} == {"billing", "catalog", "checkout", "identity", "search"}
    assert {(type(row["status"]), type(row["latency_ms"])) for row in cleaned} == {(int, float)}
    assert [(row["id"], row["reason"].split()[0]) for row in rejects] == [
        ("17", "service"),
        ("58", "status"),
        ("99", "latency_ms"),
    ]
    assert chart["html-content"].count("<rect") == 5


def test_the_report_example_takes_no_rows_and_escapes_its_labels(tmp_path):
    plugin, ports = ROOT / "plugins/report/report.py", ["out", "chart"]
    cleaned, [chart] = run(tmp_path, plugin, {"type": "stdin"}, ports)
    assert cleaned == [] and "<rect" not in chart["html-content"]
    event = {"service": "<script>", "status": 200, "latency_ms": 1}
    _, [_, chart] = run(tmp_path, plugin, {"type": "stdin"}, ports, json.dumps(event))
    assert "&lt;script&gt;" in chart["html-content"]


def test_a_data_frame_becomes_json(tmp_path):
    (tmp_path / "frame.py").write_text("""
import numpy as np, pandas as pd
from headgate_plugin import TableOperator
class Frame(TableOperator):
    def process_table(self, rows, port):
        yield pd.DataFrame({
            "key": ["a", "b"],
            "float": [np.float32(0.5), np.nan],
            "int": pd.array([2**62 + 1, None], dtype="Int64"),
            "time": pd.to_datetime(["2026-01-01T02:00:00.25+02:00", None]),
            "took": pd.to_timedelta(["1.5s", None]),
            "list": [np.arange(2), None],
        }).set_index("key")
""")
    [rows] = run(tmp_path, tmp_path / "frame.py", {"type": "stdin"}, ["out"])
    first = {"float": 0.5, "int": 2**62 + 1, "time": "2026-01-01T00:00:00.250000Z", "took": 1500, "list": [0, 1]}
    assert rows == [{"key": "a", **first}, {"key": "b", **dict.fromkeys(first)}]


def test_the_sdk_installs_with_its_types(tmp_path):
    copy = shutil.copytree(ROOT / "plugin-api/python", tmp_path / "sdk")
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--target", tmp_path / "site", copy], check=True)
    assert (tmp_path / "site/headgate_plugin/py.typed").exists()
    subprocess.run([sys.executable, "-c", "import headgate_plugin.testing"], cwd=tmp_path / "site", check=True)


def test_no_column_of_a_data_frame_is_lost(tmp_path):
    (tmp_path / "frame.py").write_text("""
import pandas as pd
from headgate_plugin import Operator
class Frame(Operator):
    def process(self, event, port):
        groups = pd.DataFrame({"k": ["a", "a"], "i": [1, 2]}).groupby("k")
        yield groups.agg(k=("i", "sum")) if event else groups.agg({"i": ["sum", "max"]})
""")
    rows, [dead] = run(tmp_path, tmp_path / "frame.py", {"type": "stdin"}, ["out", "err"], '{}\n{"clash": 1}')
    assert rows == [{"k": "a", "i_sum": 3, "i_max": 2}]
    assert "are called `k`" in dead["error"]
