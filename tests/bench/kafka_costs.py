"""What exactly-once output, Avro and a partition's takeover cost, on a real broker."""

import json
import shutil
import time
import uuid
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from confluent_kafka import Consumer, Producer
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic
from kafka import broker
from support import COUNT, OUT, SCRATCH, Cost, Node, answer, command, logs, measure, ratios, repeated, running, spread

DISCARD: dict[str, Node] = {"out": {"type": "discard"}}
PROBE_INTERVAL = 0.02


def record(name: str, **fields: object) -> dict[str, object]:
    return {"type": "record", "name": name, "fields": [{"name": key, "type": kind} for key, kind in fields.items()]}


REQUEST = record(
    "Request",
    id="long",
    **dict.fromkeys(["time", "level", "service", "method", "path"], "string"),
    status="int",
    latency_ms="double",
    user=record("User", id="long", country="string", trial="boolean"),
    **dict.fromkeys(["client", "note", "token"], "string"),
)


class Cluster:
    def __init__(self, brokers: str) -> None:
        self.node: Node = {"type": "kafka", "brokers": brokers}
        self.settings = {"bootstrap.servers": brokers, "log_level": "0"}
        self.admin = AdminClient(dict(self.settings))

    @contextmanager
    def topic(self, partitions: int = 1) -> Iterator[str]:
        name = uuid.uuid4().hex
        self.admin.create_topics([NewTopic(name, partitions, 1)])[name].result(60)
        yield name
        self.admin.delete_topics([name])[name].result(60)

    def whole(self, topic: str, **options: object) -> Node:
        return {**self.node, "topics": [topic], "until": "end", **options}

    def answer_in(self, topic: str, **options: object) -> object:
        measure(command(self.whole(topic, **options), [], {"out": {"type": "file", "path": str(OUT)}}))
        return answer(OUT)


def exactly_once(runs: int) -> None:
    """Goes by the clock, since a transaction's cost is mostly waiting. Both sides have a store."""
    costs: dict[str, list[Cost]] = defaultdict(list)
    with broker() as brokers, (cluster := Cluster(brokers)).topic() as source:
        measure(command(repeated(logs(), 3), [], {"out": {**cluster.node, "topic": source}}))
        expected = cluster.answer_in(source)
        for turn in range(runs):
            for delivery in "at_least_once", "exactly_once":
                with cluster.topic() as target:
                    sink: Node = {**cluster.node, "topic": target, "delivery": delivery}
                    costs[delivery].append(measure(command(cluster.whole(source), [], {"out": sink}, data_dir="data")))
                    if turn == 0 and cluster.answer_in(target) != expected:
                        raise SystemExit(f"the events of {delivery} differ")
    plain, exact = costs["at_least_once"], costs["exactly_once"]
    print(
        f"{ratios([cost.wall for cost in plain], [cost.wall for cost in exact])} of the throughput remains;"
        f" {ratios([cost.cpu for cost in exact], [cost.cpu for cost in plain])} times the CPU time;"
        f" {spread([cost.wall for cost in plain])} seconds at least once"
    )


def avro(runs: int) -> None:
    (SCRATCH / "request.avsc").write_text(json.dumps(REQUEST))
    codec: Node = {"codec": "avro", "schema_file": "request.avsc"}
    with broker() as brokers, (cluster := Cluster(brokers)).topic() as text, cluster.topic() as binary:
        measure(command([str(logs())], [], {"out": {**cluster.node, "topic": text}}))
        measure(command([str(logs())], [], {"out": {**cluster.node, "topic": binary, **codec}}))
        if cluster.answer_in(text) != cluster.answer_in(binary, **codec):
            raise SystemExit("the events differ")
        sources = cluster.whole(binary, **codec), cluster.whole(text)
        seconds = [[measure(command(source, [], DISCARD)).cpu for source in sources] for _ in range(runs)]
    print(f"Avro takes {spread([one / other for one, other in seconds])} times the CPU time of JSON")


class Probes:
    """Sends an event to each of two partitions every 20 ms, and notes how long each takes to be committed."""

    def __init__(self, cluster: Cluster, source: str, target: str) -> None:
        self.source, self.producer = source, Producer(dict(cluster.settings))
        own = {"group.id": target, "auto.offset.reset": "earliest", "fetch.wait.max.ms": "20"}
        self.consumer = Consumer({**cluster.settings, **own})
        self.consumer.subscribe([target])

    def fill(self) -> None:
        for partition in 0, 1:
            for key in range(COUNT):
                self.producer.produce(self.source, f'{{"k":"{partition}-{key}"}}'.encode(), partition=partition)
                if key % 50_000 == 0:
                    self.producer.flush()

    def longest_waits(self, seconds: float) -> list[float]:
        """For each partition. Every probe counts up one of the million keys, so a lost state would show."""
        waits, unanswered, end = [0.0, 0.0], 0, time.time() + seconds
        while time.time() < end or unanswered:
            if time.time() > end + 120:
                raise SystemExit((SCRATCH / "log").read_text())
            for partition in (0, 1) if time.time() < end else ():
                probe = {"k": f"{partition}-{COUNT // 2}", "partition": partition, "sent": time.time()}
                self.producer.produce(self.source, json.dumps(probe).encode(), partition=partition)
                unanswered += 1
            time.sleep(PROBE_INTERVAL)
            for message in self.consumer.consume(10_000, 0):
                row = json.loads(message.value() or b"")
                if row["n"] < 2:
                    raise SystemExit("the state was lost")
                waits[row["partition"]] = max(waits[row["partition"]], time.time() - row["sent"])
                unanswered -= 1
        return waits


def takeover(runs: int) -> None:
    """A second daemon with no store joins a group whose two partitions have a million keys each."""
    script = "state.n = state.n + 1\nif !exists(.sent) { abort }\n.n = state.n"
    counting: Node = {"type": "script", "key": "k", "state": '{"n": 0}', "script": script, "max_keys": 2 * COUNT}
    waits = []
    with broker() as brokers, (cluster := Cluster(brokers)).topic(2) as topic, cluster.topic() as target:
        source: Node = {**cluster.node, "topics": [topic], "group": topic, "state_topic": f"{topic}-state"}
        sink: Node = {**cluster.node, "topic": target, "delivery": "exactly_once"}
        first, probes = command(source, [counting], {"out": sink}), Probes(cluster, topic, target)
        (SCRATCH / "second").mkdir(exist_ok=True)
        second = [*first[:2], str(shutil.copy(first[2], SCRATCH / "second"))]
        probes.fill()
        with running(first):
            for _ in range(runs):
                probes.longest_waits(1)
                with running(second):
                    waits.append(sorted(probes.longest_waits(12)))
        probes.consumer.close()
    stays, moves = ([pair[place] for pair in waits] for place in (0, 1))
    print(f"an event waits up to {spread(moves)} seconds in the partition that moves, and {spread(stays)} in the other")
