"""What it costs to parse text logs, and to follow the logs of many idle pods."""

import json
import os
import shutil
import time
from collections.abc import Callable
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

import duckdb
from support import BUILD, OUT, SCRATCH, Node, answer, command, logs, measure, ratios, running, spread

Request = dict[str, Any]

PODS = 2_000
IDLE_SECONDS = 60
ACCESS = r'^(?P<client>\S+) - \S+ \[(?P<time>[^]]+)\] "(?P<request>[^"]*)" (?P<status>\d+) (?P<size>\d+) "(?P<referer>[^"]*)" "(?P<agent>[^"]*)"$'  # noqa: E501
CRI = r"^(?P<time>\S+) (?P<stream>stdout|stderr) F (?P<log>.*)$"
# The native path has no `length`, so a script that starts with it is interpreted.
INTERPRETED = 'unused = length("")\n'


def access_line(request: Request) -> str:
    at = datetime.fromisoformat(request["time"][:19]).strftime("%d/%b/%Y:%H:%M:%S +0000")
    asked = f"{request['method']} {request['path']} HTTP/1.1"
    client = f"10.0.{request['id'] % 251}.{request['id'] % 241}"
    return f'{client} - - [{at}] "{asked}" {request["status"]} {request["id"] % 30_011} "-" "{request["client"]}"'


def syslog_line(request: Request) -> str:
    """Every other line has the old format."""
    host, process = f"edge-{request['id'] % 17}", request["id"] % 32_003
    text = f"{request['method']} {request['path']} gave {request['status']} in {request['latency_ms']} ms"
    if request["id"] % 2:
        return f"<30>1 {request['time']} {host} {request['service']} {process} - - {text}"
    at = datetime.fromisoformat(request["time"][:19]).strftime("%b %e %H:%M:%S")
    return f"<30>{at} {host} {request['service']}[{process}]: {text}"


def logfmt_line(request: Request) -> str:
    names = ["time", "level", "service", "method", "path", "status", "latency_ms"]
    return " ".join(f"{name}={request[name]}" for name in names) + f' agent="{request["client"]}"'


def cri_line(request: Request) -> str:
    return f"{request['time'][:19]}.{request['id']:09}Z stdout F {json.dumps(request, separators=(',', ':'))}"


def lines(name: str, line: Callable[[Request], str]) -> Path:
    path = SCRATCH / name
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with logs().open() as requests, path.with_suffix(".part").open("w") as file:
            file.writelines(line(json.loads(request)) + "\n" for request in requests)
        path.with_suffix(".part").rename(path)
    return path


def cpu(source: Node, script: str, sink: Node | None = None) -> float:
    steps: list[Node] = [{"type": "script", "script": script}]
    return measure(command(source, steps, {"out": sink or {"type": "file", "path": str(OUT)}})).cpu


def text_of(path: Path) -> Node:
    return {"type": "file", "path": str(path), "codec": "text"}


def duckdb_cpu(path: Path) -> float:
    names = ["client", "time", "request", "status", "size", "referer", "agent"]
    rows = f"read_csv('{path}', columns = {{line: 'VARCHAR'}}, delim = '\t', quote = '', auto_detect = false)"
    query = f"""
        SELECT f.client, f.request, f.status::BIGINT AS status, f.size::BIGINT AS size, f.referer, f.agent,
            strftime(strptime(f.time, '%d/%b/%Y:%H:%M:%S +0000'), '%Y-%m-%dT%H:%M:%SZ') AS timestamp
        FROM (SELECT regexp_extract(line, '{ACCESS}', {names}) AS f FROM {rows})"""
    OUT.unlink(missing_ok=True)
    with duckdb.connect(config={"threads": 1}) as db:
        began = time.process_time()
        db.sql(f"COPY ({query}) TO '{OUT}' (FORMAT json)")
        return time.process_time() - began


def compare(name: str, ours: Callable[[], float], theirs: Callable[[], float], runs: int) -> None:
    """Both write their events to the same file, and must agree on them."""
    costs: tuple[list[float], list[float]] = ([], [])
    answers = set()
    for turn in range(runs):
        for side, run in zip(costs, (ours, theirs), strict=True):
            side.append(run())
            if turn == 0:
                answers.add(str(answer(OUT)))
    if len(answers) > 1:
        raise SystemExit(f"{name}: the two results differ")
    print(f"{name}: {spread(costs[0])} CPU seconds, and {ratios(costs[1], costs[0])} times as fast", flush=True)


def text_logs(runs: int) -> None:
    """A million lines of each kind, from file to file."""
    access = lines("access.log", access_line)
    pod_log = lines("pods/shop_cart_7/app/0.log", cri_line)
    nginx = '. = parse_nginx_log!(.message, "combined")'
    compare("nginx beside DuckDB", lambda: cpu(text_of(access), nginx), lambda: duckdb_cpu(access), runs)
    unwrap = f"line = parse_regex!(.message, r'{CRI}')\n. = object!(parse_json!(line.log))\n.stream = line.stream"
    jobs = {
        "nginx": (text_of(access), nginx),
        "syslog": (text_of(lines("syslog.log", syslog_line)), ". = parse_syslog!(.message)"),
        "logfmt": (text_of(lines("logfmt.log", logfmt_line)), ". = parse_logfmt!(.message)"),
        "JSON in CRI lines, unwrapped by a script": (text_of(pod_log), unwrap),
    }
    for name, (source, script) in jobs.items():
        native, interpreted = (partial(cpu, source, start + script) for start in ("", INTERPRETED))
        compare(f"{name} beside the interpreter", native, interpreted, runs)
    pods: Node = {"type": "kubernetes", "path": str(pod_log), "follow": False}
    merge = "stream = .stream\n. = object!(parse_json!(.message))\n.stream = stream"
    by_source, by_script = partial(cpu, pods, merge), partial(cpu, text_of(pod_log), INTERPRETED + unwrap)
    compare("JSON from the kubernetes source beside that interpreted script", by_source, by_script, runs)
    whole, bare = [], []
    for _ in range(runs):
        whole.append(cpu(text_of(access), f". = parse_regex!(.message, r'{ACCESS}')", {"type": "discard"}))
        bare.append(measure([str(BUILD / "regex-captures"), ACCESS, str(access)]).cpu)
    print(f"parse_regex: {spread(whole)} CPU seconds, and {ratios(whole, bare)} times those of the bare library")


def cpu_of_process(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def idle_pods(runs: int) -> None:
    """Each pod has a folder and a log of its own, which has been read to its end."""
    folder = SCRATCH / "idle-pods"
    shutil.rmtree(folder, ignore_errors=True)
    for pod in range(PODS):
        log = folder / f"shop_cart-{pod}_0c9d6e52-7a41-4f0b-9b1e-{pod:012}/app/0.log"
        log.parent.mkdir(parents=True)
        log.write_text("".join(f"2026-01-01T00:00:00.{pod:09}Z stdout F request {line} served\n" for line in range(50)))
    source: Node = {"type": "kubernetes", "path": f"{folder}/*/*/*.log"}
    shares, sizes = [], []
    for _ in range(runs):
        with running(command(source, [], {"out": {"type": "discard"}}, data_dir="data")) as daemon:
            while daemon.taken("out") < PODS * 50:
                time.sleep(0.5)
            time.sleep(5)
            before = cpu_of_process(daemon.pid)
            time.sleep(IDLE_SECONDS)
            shares.append((cpu_of_process(daemon.pid) - before) / IDLE_SECONDS * 100)
            sizes.append(daemon.mebibytes())
    print(f"{PODS:,} idle pods: {spread(shares)}% of a core, and a peak of {spread(sizes)} MiB")
