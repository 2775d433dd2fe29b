"""Measures the release binary. The runs of a ratio alternate, so that a busy machine slows both sides.

A figure is the median, with the lowest and the highest in brackets. Files are kept in target/bench.
"""

import argparse
from collections.abc import Callable

from costs import backlog, checkpoints, state, windows
from csv_costs import csv_costs
from growth import growth, idle_nodes, workers
from kafka import kafka
from kafka_costs import avro, exactly_once, takeover
from keyed_state import key_churn, key_overflow, key_pauses, key_size
from log_agent import idle_pods, text_logs
from nexmark import join_memory, nexmark
from receiving import receiving
from response import idle, latency, variables
from roles import awaiting, roles
from sending import archive, bulk, concurrency
from speed import duckdb_only, queries, sizes, speed
from support import SCRATCH
from tables import tables
from threads import shipping, threads
from watching import watching

from plugins import pause, plugins, plugins_on_kafka, swaps

Part = Callable[[int], None]

USUAL: list[Part] = [
    speed,
    sizes,
    queries,
    csv_costs,
    shipping,
    threads,
    receiving,
    plugins,
    plugins_on_kafka,
    roles,
    awaiting,
    kafka,
    workers,
    latency,
    variables,
    idle,
    growth,
    idle_nodes,
]
ON_REQUEST: list[Part] = [
    duckdb_only,
    pause,
    swaps,
    watching,
    state,
    key_size,
    key_pauses,
    key_churn,
    key_overflow,
    windows,
    checkpoints,
    backlog,
    bulk,
    concurrency,
    archive,
    tables,
    text_logs,
    idle_pods,
    nexmark,
    join_memory,
    exactly_once,
    avro,
    takeover,
]


def main() -> None:
    parts = {part.__name__: part for part in USUAL + ON_REQUEST}
    parser = argparse.ArgumentParser("tests/bench/run", description=__doc__)
    usual, others = (", ".join(part.__name__ for part in group) for group in (USUAL, ON_REQUEST))
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"by default {usual}; also {others}")
    parser.add_argument("--runs", type=int, default=5)
    arguments = parser.parse_args()
    for name in set(arguments.parts) - set(parts):
        parser.error(f"there is no part {name}")
    SCRATCH.mkdir(parents=True, exist_ok=True)
    for part in [parts[name] for name in arguments.parts] or USUAL:
        print(f"\n== {part.__name__}", flush=True)
        part(arguments.runs)


if __name__ == "__main__":
    main()
