"""Runs a job on DuckDB, Flink or jq. Each returns its CPU seconds, and leaves port N's events in `out/N`."""

import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb
from support import ROOT, SCRATCH, measure
from workloads import Input, Job

FLINK_TYPES = {
    "VARCHAR": "STRING",
    "STRUCT(id BIGINT, country VARCHAR, trial BOOLEAN)": "ROW<id BIGINT, country STRING, trial BOOLEAN>",
}
# One task needs no shuffle, and so costs the least for each event.
FLINK_SETTINGS = {"parallelism.default": "1", "pipeline.object-reuse": "true", "table.local-time-zone": "UTC"}
FLINK_JSON = "'format' = 'json', 'json.timestamp-format.standard' = 'ISO-8601'"


def emptied(out: Path, ports: int) -> list[Path]:
    shutil.rmtree(out, ignore_errors=True)
    folders = [out / str(port) for port in range(ports)]
    for folder in folders:
        folder.mkdir(parents=True)
    return folders


def on_duckdb(source: Input, job: Job, out: Path) -> float:
    """With one thread and a declared schema, and without its start-up. A route reads its input once."""
    folders = emptied(out, len(job.ports))
    with duckdb.connect(config={"threads": 1}) as db:
        began = time.process_time()
        kind = "TABLE" if len(folders) > 1 else "VIEW"
        db.sql(f"CREATE {kind} logs AS FROM read_ndjson('{source.path}', columns = {source.types})")
        for query, folder in zip(job.duckdb, folders, strict=True):
            db.sql(f"COPY ({query}) TO '{folder}/part' (FORMAT json)")
        return time.process_time() - began


def on_jq(source: Input, program: str, out: Path) -> float:
    [folder] = emptied(out, 1)
    return measure(["jq", "--null-input", "--compact-output", program, str(source.path)], folder / "part").cpu


def flink_columns(types: dict[str, str]) -> str:
    return ", ".join(f'"{name}" {FLINK_TYPES.get(kind, kind)}' for name, kind in types.items())


class Flink:
    """One JVM for all jobs, so that they can be measured warm."""

    def __init__(self, process: "subprocess.Popen[str]") -> None:
        self.process = process

    def execute(self, statements: list[str]) -> float:
        settings = [f"SET '{name}' = '{value}'" for name, value in FLINK_SETTINGS.items()]
        script = SCRATCH / "flink.sql"
        script.write_text("".join(f"{statement};\n\n" for statement in settings + statements).replace('"', "`"))
        assert self.process.stdin and self.process.stdout
        print(script, file=self.process.stdin, flush=True)
        spent = self.process.stdout.readline()
        if not spent:
            raise SystemExit(f"Flink failed; see {SCRATCH / 'flink.log'}")
        return float(spent)

    def run(self, source: Input, job: Job, out: Path) -> float:
        columns = flink_columns(source.types)
        if "TUMBLE" in job.flink[0]:
            columns = columns.replace('"time" STRING', '"time" TIMESTAMP_LTZ(3)') + ', WATERMARK FOR "time" AS "time"'
        files = f"'connector' = 'filesystem', {FLINK_JSON}, 'path' = "
        statements, inserts = [f"CREATE TABLE logs ({columns}) WITH ({files}'{source.path}')"], ""
        for port, (query, folder) in enumerate(zip(job.flink, emptied(out, len(job.ports)), strict=True)):
            statements.append(f"CREATE TABLE out{port} ({flink_columns(job.columns)}) WITH ({files}'{folder}')")
            inserts += f"INSERT INTO out{port} {query};\n"
        return self.execute([*statements, f"EXECUTE STATEMENT SET BEGIN\n{inserts}END"])


@contextmanager
def flink() -> Iterator[Flink]:
    pipe = subprocess.PIPE
    with (
        (SCRATCH / "flink.log").open("w") as log,
        subprocess.Popen([ROOT / "tests/flink/run"], stdin=pipe, stdout=pipe, stderr=log, text=True) as process,
    ):
        yield Flink(process)
