"""From file to file, beside DuckDB, Flink and jq."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

from peers import Flink, emptied, flink, on_duckdb, on_jq
from plot import plot
from support import SCRATCH, Node, answer, command, measure, ratios, spread
from workloads import Input, Job, jobs, large, ordinary, query_jobs, small

# Flink and jq take a quarter of a minute for what the others do in a second or two.
MOST_SLOW_RUNS = 3
SLOW_PEERS = ("Flink", "jq")

Seconds = dict[str, list[float]]


def on_headgate(source: Input, job: Job, steps: list[Node], peaks: list[float], out: Path) -> float:
    folders = emptied(out, len(job.ports))
    sinks: dict[str, Node] = {
        port: {"type": "file", "path": str(folder / "part")} for port, folder in zip(job.ports, folders, strict=True)
    }
    cost = measure(command([str(source.path)], steps, sinks))
    peaks.append(cost.mebibytes)
    return cost.cpu


def race(source: Input, job: Job, runs: int, warm: Flink | None) -> Seconds:
    """The first turn checks the answers and warms up, and is not counted."""
    peaks: dict[str, list[float]] = {way: [] for way in job.ways}
    systems: dict[str, Callable[[Path], float]] = {
        way: partial(on_headgate, source, job, steps, peaks[way]) for way, steps in job.ways.items()
    }
    systems["DuckDB"] = partial(on_duckdb, source, job)
    if warm:
        systems["Flink"] = partial(warm.run, source, job)
    if warm and job.jq:
        systems["jq"] = partial(on_jq, source, job.jq)
    out, answers = SCRATCH / "out", []
    for name, run in systems.items():
        run(out)
        answers.append([answer(out / f"{port}/part*") for port in range(len(job.ports))])
        if answers[-1] != answers[0]:
            raise SystemExit(f"{name} gives {answers[-1]}, and {next(iter(systems))} gives {answers[0]}")
    seconds: Seconds = defaultdict(list)
    for turn in range(runs):
        for name, run in systems.items():
            if turn < MOST_SLOW_RUNS or name not in SLOW_PEERS:
                seconds[name].append(run(out))
    for way in job.ways:
        beside = [f"{ratios(seconds[peer], seconds[way])} times {peer}" for peer in systems if peer not in job.ways]
        rate = spread([spent / source.events * 1e6 for spent in seconds[way]])
        print(f"{way}: {'; '.join(beside)}; {rate} µs an event; {max(peaks[way]):.0f} MiB", flush=True)
    return seconds


def describe(source: Input) -> None:
    print(f"{source.events:,} events of {source.path.stat().st_size / source.events:,.0f} bytes", flush=True)


def speed(runs: int) -> None:
    source = ordinary()
    describe(source)
    with flink() as warm:
        seconds = {name: race(source, job, runs, warm) for name, job in jobs(source).items()}
    plot(seconds, SCRATCH / "speed.png")


def queries(runs: int) -> None:
    source = ordinary()
    for job in query_jobs(source).values():
        race(source, job, runs, None)


def duckdb_only(runs: int) -> None:
    """The jobs of `speed`, beside DuckDB alone."""
    source = ordinary()
    for job in jobs(source).values():
        race(source, job, runs, None)


def sizes(runs: int) -> None:
    for source in (small(), large()):
        describe(source)
        for job in jobs(source).values():
            race(source, job, runs, None)
