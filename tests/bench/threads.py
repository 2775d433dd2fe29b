"""Which threads do a job's work. What is not on a worker limits how much more cores can help."""

import json
import time
from collections import Counter
from pathlib import Path

from csv_costs import KEEP, table
from log_agent import access_line, lines, text_of
from support import BUILD, COUNT, ENRICH, OUT, SCRATCH, SLOW, Daemon, Node, command, logs, running, spread
from workloads import INTERPRETED, SCRIPT, SELECT

PARALLEL = ("worker", "compress")


def time_by_thread(pid: int) -> Counter[str]:
    """In nanoseconds, by the threads' name. Those that have ended are under `compress`, since no others do."""
    spent: Counter[str] = Counter()
    for task in Path(f"/proc/{pid}/task").iterdir():
        spent[(task / "comm").read_text().strip()] += int((task / "schedstat").read_text().split()[0])
    # This is the id of the clock of a whole process, as `clock_getcpuclockid` gives it.
    spent["compress"] = max(0, time.clock_gettime_ns((~pid << 3) | 2) - spent.total())
    return spent


def wait_until_still(daemon: Daemon, node: str, events: int) -> None:
    while daemon.taken(node) < events:
        time.sleep(0.25)
    time.sleep(0.25)


def report(name: str, samples: list[Counter[str]]) -> None:
    def share(*threads: str) -> str:
        return spread([100 * sum(spent[thread] for thread in threads) / spent.total() for spent in samples])

    serial = {thread for spent in samples for thread in spent} - set(PARALLEL)
    cost = spread([spent.total() / COUNT / 1000 for spent in samples])
    print(
        f"{name}: {share(*serial)}% on serial threads; source {share('source')}, engine {share('engine')},"
        f" sink {share('sink')}; {cost} µs an event",
        flush=True,
    )


def shares(source: Node, steps: list[Node], links: Node | None = None) -> Counter[str]:
    """`links` is merged into the configuration. The source follows its file, so that the threads stay to be read."""
    arguments = command(source | {"follow": True}, steps, {"out": {"type": "file", "path": str(OUT)}})
    if links:
        pipeline = json.loads(Path(arguments[-1]).read_text())
        pipeline["sources"] |= links
        pipeline["operators"]["step1"]["from"] = ["step0", *links]
        Path(arguments[-1]).write_text(json.dumps(pipeline))
    with running(arguments) as daemon:
        wait_until_still(daemon, "step1", COUNT)
        return time_by_thread(daemon.pid)


def threads(runs: int) -> None:
    source: Node = {"type": "file", "path": str(logs())}
    interpreted: Node = {"type": "script", "script": INTERPRETED}
    jobs: dict[str, tuple[Node, list[Node], Node | None]] = {
        "filter": (source, [{"type": "filter", "where": SLOW}], None),
        "enrich": (source, ENRICH, None),
        "script": (source, [{"type": "script", "script": SCRIPT}], None),
        "select": (source, [{"type": "sql", "query": SELECT.replace("logs", "step0")}], None),
        "CSV": (table(), [{"type": "filter", "where": KEEP}], None),
        "interpreted script": (source, [interpreted], None),
        "the same behind two sources": (source, [interpreted], {"other": {"type": "inline", "events": []}}),
        "the same behind a throttle": (source, [{"type": "throttle", "rate": 10**9}, interpreted], None),
    }
    for name, job in jobs.items():
        report(name, [shares(*job) for _ in range(runs)])


def shipping(runs: int) -> None:
    """Follows an access log, parses it, looks each status up, masks personal data, counts, and writes gzip."""
    (SCRATCH / "statuses.csv").write_text("status,meaning\n200,ok\n304,cached\n404,missing\n500,broken\n503,busy\n")
    counts = (
        'SELECT window_start, meaning, count(*) AS n FROM TABLE(TUMBLE(TABLE masked, DESCRIPTOR("timestamp"),'
        " INTERVAL '1' MINUTE)) GROUP BY window_start, window_end, meaning"
    )
    pipeline = {
        "daemon": {"plugin_dir": str(BUILD), "socket": "socket", "data_dir": "data"},
        "tables": {"statuses": {"path": "statuses.csv", "key": "status"}},
        "sources": {"log": text_of(lines("access.log", access_line)) | {"follow": True}},
        "operators": {
            "parsed": {"type": "script", "from": "log", "script": '. = parse_nginx_log!(.message, "combined")'},
            "named": {"type": "map", "from": "parsed", "set": {"meaning": "lookup('statuses', status, 'meaning')"}},
            "masked": {"type": "plugin", "from": "named", "plugin": "redact"},
            "counts": {"type": "sql", "query": counts},
        },
        "sinks": {
            "out": {"type": "file", "from": "masked", "path": str(OUT), "compression": "gzip"},
            "totals": {"type": "discard", "from": "counts"},
        },
    }
    samples = []
    for _ in range(runs):
        arguments = command([], [], {})
        Path(arguments[-1]).write_text(json.dumps(pipeline))
        with running(arguments) as daemon:
            wait_until_still(daemon, "out", COUNT)
            samples.append(time_by_thread(daemon.pid))
    report("shipping an access log", samples)
