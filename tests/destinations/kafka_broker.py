"""Apache Kafka on loopback, with Confluent's clients as the other end."""

import json
import os
import shlex
import subprocess
import uuid
from contextlib import contextmanager

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic
from harness import ROOT, until

SCRIPT = ROOT / "tests/kafka/broker"


class Broker:
    def __init__(self, address):
        self.address, self.settings = address, {"bootstrap.servers": address, "log_level": 0}
        self.producer = Producer({**self.settings, "enable.idempotence": True, "message.timeout.ms": 0})
        self.admin = AdminClient(self.settings)

    def node(self, **options):
        return {"type": "kafka", "brokers": self.address, **options}

    def topic(self, partitions=1, name=None, config=None):
        name = name or uuid.uuid4().hex
        self.admin.create_topics([NewTopic(name, partitions, 1, config=config or {})])[name].result(60)
        until(lambda: len(self.admin.list_topics(name, timeout=30).topics[name].partitions) == partitions)
        return name

    def send(self, topic, values, **options):
        for value in values:
            self.producer.produce(topic, json.dumps(value) if isinstance(value, dict) else value, **options)
        assert self.producer.flush(60) == 0

    def records(self, topic):
        """All that a `read_committed` reader can see now."""
        own = {"group.id": "reader", "enable.partition.eof": True, "enable.auto.commit": False, "fetch.wait.max.ms": 20}
        consumer, records = Consumer({**self.settings, **own, "isolation.level": "read_committed"}), []
        unread = set(consumer.list_topics(topic, timeout=60).topics[topic].partitions)
        consumer.assign([TopicPartition(topic, partition, OFFSET_BEGINNING) for partition in unread])
        while unread:
            for record in consumer.consume(10_000, 0.05):
                if not record.error():
                    records.append(record)
                elif record.error().code() == KafkaError._PARTITION_EOF:
                    unread.discard(record.partition())
        consumer.close()
        return records

    def events(self, topic):
        return [json.loads(record.value()) for record in self.records(topic)]

    def restart(self):
        subprocess.run([SCRIPT, "restart"], check=True)


@contextmanager
def running_broker():
    """The one in `KAFKA_BROKERS`, or else a fresh one."""
    if address := os.environ.get("KAFKA_BROKERS"):
        yield Broker(address)
        return
    try:
        exports = subprocess.run([SCRIPT, "start"], check=True, stdout=subprocess.PIPE, text=True).stdout
        yield Broker(dict(word.split("=", 1) for word in shlex.split(exports) if "=" in word)["KAFKA_BROKERS"])
    finally:
        subprocess.run([SCRIPT, "stop"], check=True)
