"""Counts the instructions that the main jobs take for each event, and fails if one has risen by over a tenth.

Unlike times, these counts do not vary with the machine's load. A count is the difference between a run of 1,000 events
and a longer one, so the start-up is not in it. The recorded counts are for x86-64, and for each build profile.
"""

import argparse
import json
import platform
import re
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import events
from log_agent import access_line
from support import ENRICH, ROOT, SLOW, WINDOWS, Node
from workloads import FLAT, GROUPS, INTERPRETED, SCRIPT, SELECT

RECORDED = Path(__file__).with_suffix(".json")
FEW, MANY = 1_000, 6_000
MOST_GROWTH = 1.1

# Each job's codec for reading, its operators, and its codec for writing.
JOBS: dict[str, tuple[str, list[Node], str]] = {
    "filter": ("json", [{"type": "filter", "where": SLOW}], "json"),
    "enrich": ("json", ENRICH, "json"),
    "script": ("json", [{"type": "script", "script": SCRIPT}], "json"),
    "interpreted script": ("json", [{"type": "script", "script": INTERPRETED}], "json"),
    "window": ("json", [{"type": "sql", "query": WINDOWS.format("time", "MINUTE")}], "json"),
    "select": ("json", [{"type": "sql", "query": SELECT.replace("logs", "step0")}], "json"),
    "groups": ("json", [{"type": "sql", "query": GROUPS.replace("logs", "step0")}], "json"),
    "reading CSV": ("csv", [], "json"),
    "writing CSV": ("json", [], "csv"),
    "nginx": ("text", [{"type": "script", "script": '. = parse_nginx_log!(.message, "combined")'}], "json"),
}


def instructions(binary: Path, job: str, count: int) -> int:
    reading, steps, writing = JOBS[job]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if reading == "csv":
            events.write_csv(folder / "in", events.requests(count), FLAT)
        elif reading == "text":
            (folder / "in").write_text("".join(access_line(event) + "\n" for event in events.requests(count)))
        else:
            events.cached(folder / "in", lambda: events.requests(count))
        pipeline = {
            "daemon": {"workers": 1, "socket": "socket"},
            "sources": {"step0": {"type": "file", "path": "in", "codec": reading}},
            "operators": {f"step{place + 1}": {**step, "from": f"step{place}"} for place, step in enumerate(steps)},
            "sinks": {"out": {"type": "file", "from": f"step{len(steps)}", "path": "out", "codec": writing}},
        }
        (folder / "job.json").write_text(json.dumps(pipeline))
        counter = ["valgrind", "--tool=cachegrind", "--cache-sim=no", "--cachegrind-out-file=/dev/null"]
        done = subprocess.run([*counter, binary, "run", "job.json"], cwd=folder, capture_output=True, text=True)
    total = re.search(r"I +refs: +([\d,]+)", done.stderr)
    if done.returncode or not total:
        raise SystemExit(f"{job}: {done.stderr}")
    return int(total[1].replace(",", ""))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("profile", choices=["debug", "release"], help="the build in target/ to count")
    parser.add_argument("--record", action="store_true", help="record the counts in place of comparing them")
    arguments = parser.parse_args()
    if platform.machine() != "x86_64":
        raise SystemExit("the recorded counts are for x86-64")
    binary = ROOT / "target" / arguments.profile / "headgate"

    def for_each_event(job: str) -> int:
        return (instructions(binary, job, MANY) - instructions(binary, job, FEW)) // (MANY - FEW)

    with ThreadPoolExecutor(2) as pool:
        counts = dict(zip(JOBS, pool.map(for_each_event, JOBS), strict=True))
    recorded = json.loads(RECORDED.read_text())
    if arguments.record:
        recorded[arguments.profile] = counts
        RECORDED.write_text(json.dumps(recorded, indent=2) + "\n")
    growths = {job: count / recorded[arguments.profile][job] for job, count in counts.items()}
    for job, count in counts.items():
        print(f"{job}: {count:,} instructions an event, {growths[job]:.2f} times the recorded count")
    if risen := [job for job, growth in growths.items() if growth > MOST_GROWTH]:
        raise SystemExit(f"these have risen by over a tenth: {', '.join(risen)}. If that is meant, run with --record.")


if __name__ == "__main__":
    main()
