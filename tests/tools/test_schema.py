"""`headgate schema` against real files, and the manual's examples against `check`."""

import json
import re
import subprocess

import jsonschema
import pytest
import yaml
from conftest import BINARY, ROOT, Loader

SCHEMA = json.loads(subprocess.run([BINARY, "schema"], check=True, capture_output=True).stdout)
VALIDATOR = jsonschema.Draft7Validator(SCHEMA)
FOLDERS = ["configs/examples", "configs/quickstart", "configs/systemd", "tests/cases", "tests/pipelines", "plugins"]
# The manual shows parts of files. This is what they take for granted.
SURROUNDINGS = """
variables: {threshold: 400, step: 1, least: 0}
sources: {logs: {type: stdin}, orders: {type: tick}}
operators:
  slow: {type: filter, from: logs, where: latency_ms > $threshold}
  balancer: {type: route, from: orders, routes: {config: quota > 0}}
sinks: {rest: {type: discard, from: slow}}
"""


def faults(text):
    return [f"{error.json_path}: {error.message}" for error in VALIDATOR.iter_errors(yaml.load(text, Loader))]


def test_every_file_that_runs_fits_the_schema():
    VALIDATOR.check_schema(SCHEMA)
    files = [path for folder in FOLDERS for path in (ROOT / folder).rglob("*.yaml")]
    pipelines = [path for path in files if re.search(r"^(sources|daemon):", path.read_text(), re.MULTILINE)]
    assert len(pipelines) > 30
    assert {path: found for path in pipelines if (found := faults(path.read_text()))} == {}


@pytest.mark.parametrize(
    "text",
    [
        "source: {}",
        "daemon: {workers: 0}",
        "sources: {a: {type: fiel}}",
        "sources: {a: {type: file}}",
        "sources: {a: {type: file, path: x, folow: true}}",
        "sources: {a: {type: file, path: x, follow: often}}",
        "sources: {a: {type: stdin, from: b}}",
        "sources: {a: {type: stdin, codec: parquet}}",
        "operators: {a: {type: filter, from: b, where: x, outputs: {out: {kind: chart}}}}",
        "sinks: {a: {type: stdout, from: b, buffer: {when_full: wait}}}",
        "tables: {a: {key: id}}",
        "tables: {a: {from: b}}",
        "tables: {a: {from: b, key: id, delimiter: x}}",
        "tests: [{steps: [{wait: 1s}], expect: {a: []}}]",
    ],
)
def test_the_schema_and_check_refuse_the_same_mistakes(text, tmp_path):
    (tmp_path / "p.yaml").write_text(text)
    assert faults(text) and subprocess.run([BINARY, "check", tmp_path / "p.yaml"]).returncode == 2


def test_every_option_has_a_description():
    def undescribed(schema):
        parts = list(schema) if isinstance(schema, list) else []
        if isinstance(schema, dict):
            options = schema.get("properties", {})
            yield from (name for name, option in options.items() if "description" not in option)
            parts = [*options.values(), *(part for word, part in schema.items() if word not in ("if", "properties"))]
        for part in parts:
            yield from undescribed(part)

    assert list(undescribed(SCHEMA)) == []


def examples():
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]:
        for language, text in re.findall(r"^```(yaml|sql)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL):
            part = (
                yaml.load(text, Loader) if language == "yaml" else {"operators": {"q": {"type": "sql", "query": text}}}
            )
            yield pytest.param(part, id=page.stem)


@pytest.mark.parametrize("part", list(examples()))
def test_the_examples_of_the_manual_pass_check(part, tmp_path):
    whole = yaml.load(SURROUNDINGS, Loader)
    for section, content in part.items():
        whole[section] = whole[section] | content if section in whole else content
    (tmp_path / "p.json").write_text(json.dumps({"$schema": "schema.json", **whole}))
    (tmp_path / "kafka-password").write_text("password")
    tally = ["cc", "-shared", "-fPIC", "-Iplugin-api/include", "plugins/tally/tally.c", "-o", tmp_path / "tally.so"]
    subprocess.run(tally, cwd=ROOT, check=True)
    command = "test" if "tests" in part else "check"
    subprocess.run([BINARY, command, tmp_path / "p.json", "--plugin-dir", tmp_path], check=True)
    assert faults(json.dumps(whole)) == []
