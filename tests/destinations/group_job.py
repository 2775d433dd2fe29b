"""A job with a state topic: totals, windows and a plugin's counts, and what DuckDB says that they should be."""

import json
import random
import uuid

import duckdb
import pandas as pd
from harness import until

PARTITIONS = 6
TOTALS = "SELECT k, count(*) AS n, sum(v) AS total, count(DISTINCT v % 7) AS kinds FROM sales GROUP BY k"
WINDOWS = (
    "SELECT k, epoch_ms(window_start) AS began, sum(v) AS total"
    " FROM TUMBLE(TABLE sales, DESCRIPTOR(ts), INTERVAL '1' SECOND) GROUP BY k, window_start, window_end"
)


def as_bag(rows):
    return sorted(json.dumps(row, sort_keys=True) for row in rows)


class Job:
    def __init__(self, kafka):
        self.kafka, self.rng, self.sent, self.counts = kafka, random.Random(1), [], [0] * PARTITIONS
        self.source, self.state = kafka.topic(PARTITIONS), uuid.uuid4().hex
        self.targets = {name: kafka.topic(2) for name in ("totals", "windows", "counted")}

    def pipeline(self, has_store=True, totals=TOTALS, **plugin):
        session = {"session.timeout.ms": 2_000, "heartbeat.interval.ms": 200, "max.poll.interval.ms": 8_000}
        source = self.kafka.node(topics=[self.source], group=self.source, state_topic=self.state, properties=session)
        sinks = {
            f"{name}_out": self.kafka.node(topic=topic, key="k", delivery="exactly_once", **{"from": name})
            for name, topic in self.targets.items()
        }
        return {
            "daemon": {
                "checkpoint_interval": "100ms",
                "plugin_dir": "plugins",
                **({"data_dir": "data"} if has_store else {}),
            },
            "sources": {"sales": source},
            "operators": {
                "totals": {"type": "sql", "query": totals},
                "windows": {"type": "sql", "query": WINDOWS, "idle_timeout": "never"},
                "counted": {"type": "plugin", "from": "sales", "plugin": "tally", **plugin},
            },
            "sinks": sinks,
        }

    def send(self, rounds=1):
        """One event for each partition in each round. Each partition's time goes at a pace of its own."""
        for partition in list(range(PARTITIONS)) * rounds:
            self.counts[partition] += 1
            number = self.counts[partition]
            event = {"k": f"{partition}-{self.rng.randrange(20)}", "v": self.rng.randrange(1_000), "p": partition}
            self.sent.append(event | {"number": number, "ts": 1_700_000_000_000 + number * (20 + 7 * partition)})
            self.kafka.producer.produce(self.source, json.dumps(self.sent[-1]), event["k"], partition=partition)
        self.kafka.producer.poll(0)

    def totals(self):
        """Fails if a row is taken back that is not the key's last, as after a repeat or a gap."""
        rows = {}
        for row in self.kafka.events(self.targets["totals"]):
            if row.pop("@op") in ("-U", "-D"):
                assert rows.pop(row["k"]) == row
            else:
                assert rows.setdefault(row["k"], row) is row
        return list(rows.values())

    def wait(self):
        """Until each event that was sent has been committed."""
        assert self.kafka.producer.flush(120) == 0
        until(lambda: len(self.kafka.records(self.targets["counted"])) >= len(self.sent), 180)

    def check(self):
        self.wait()
        counted, db = self.kafka.events(self.targets["counted"]), duckdb.connect()
        assert sorted((row["p"], row["number"], row["n"]) for row in counted) == sorted(
            (row["p"], row["number"], row["number"]) for row in self.sent
        )
        db.register("sales", pd.DataFrame(self.sent))

        def expected(query):
            rows = db.sql(query)
            return as_bag(dict(zip(rows.columns, row, strict=True)) for row in rows.fetchall())

        assert as_bag(self.totals()) == expected(TOTALS)
        closed = (
            "(SELECT *, ts // 1000 * 1000 AS began FROM sales QUALIFY began + 1000 <= max(ts) OVER (PARTITION BY p))"
        )
        windows = expected(f"SELECT k, began, sum(v) AS total FROM {closed} GROUP BY ALL")
        until(lambda: len(self.kafka.records(self.targets["windows"])) >= len(windows))
        assert as_bag(self.kafka.events(self.targets["windows"])) == windows
