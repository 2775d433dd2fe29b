"""From Kafka to Kafka on a real broker, beside Flink and a bare copy loop. The broker's own time is not counted."""

import shlex
import subprocess
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from peers import FLINK_JSON, flink, flink_columns
from support import BUILD, OUT, ROOT, SLOW, Node, answer, command, measure, ratios, spread
from workloads import jobs, ordinary


@contextmanager
def broker() -> Iterator[str]:
    script = ROOT / "tests/kafka/broker"
    try:
        exports = subprocess.run([script, "start"], check=True, stdout=subprocess.PIPE, text=True).stdout
        yield dict(word.split("=", 1) for word in shlex.split(exports) if "=" in word)["KAFKA_BROKERS"]
    finally:
        subprocess.run([script, "stop"], check=True)


def kafka(runs: int) -> None:
    source = ordinary()
    with broker() as brokers, flink() as warm:

        def reading(topic: str) -> Node:
            return {"type": "kafka", "brokers": brokers, "topics": [topic], "until": "end"}

        def writing(topic: str) -> Node:
            return {"type": "kafka", "brokers": brokers, "topic": topic}

        def on_headgate(steps: list[Node]) -> Callable[[str], float]:
            return lambda topic: measure(command(reading("logs"), steps, {"out": writing(topic)})).cpu

        def on_flink(topic: str) -> float:
            common = f"'connector' = 'kafka', 'properties.bootstrap.servers' = '{brokers}', {FLINK_JSON}"
            whole = "'scan.startup.mode' = 'earliest-offset', 'scan.bounded.mode' = 'latest-offset'"
            return warm.execute(
                [
                    f"CREATE TABLE logs ({flink_columns(source.types)}) WITH ({common}, 'topic' = 'logs', {whole})",
                    f"CREATE TABLE slow ({flink_columns(source.types)}) WITH ({common}, 'topic' = '{topic}')",
                    f"INSERT INTO slow {jobs(source)['filter'].flink[0]}",
                ]
            )

        def answer_in(topic: str) -> object:
            measure(command(reading(topic), [], {"out": {"type": "file", "path": str(OUT)}}))
            return answer(OUT)

        measure(command([str(source.path)], [], {"out": writing("logs")}))
        systems: dict[str, Callable[[str], float]] = {
            "filter": on_headgate([{"type": "filter", "where": SLOW}]),
            "flink": on_flink,
            "copy": on_headgate([]),
            "loop": lambda topic: measure([str(BUILD / "kafka-copy"), brokers, "logs", topic]).cpu,
        }
        answers = {}
        for name, run in systems.items():
            run(f"checked-{name}")
            answers[name] = answer_in(f"checked-{name}")
        if answers["filter"] != answers["flink"] or not answers["copy"] == answers["loop"] == answer(source.path):
            raise SystemExit(f"the answers differ: {answers}")
        seconds: dict[str, list[float]] = defaultdict(list)
        for _ in range(runs):
            for name, run in systems.items():
                seconds[name].append(run(name))
    print(
        f"filter: {ratios(seconds['flink'], seconds['filter'])} times Flink;"
        f" {ratios(seconds['loop'], seconds['filter'])} times the copy loop;"
        f" {spread([spent / source.events * 1e6 for spent in seconds['filter']])} µs an event"
    )
    print(f"every event passed on: {ratios(seconds['loop'], seconds['copy'])} times the copy loop")
