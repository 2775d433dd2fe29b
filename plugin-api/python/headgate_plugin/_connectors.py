"""Drives a source, a sink or a codec through its hooks, for a worker and for the test harness alike."""

import json
from collections.abc import Mapping
from typing import Any

from . import _METADATA, Record, Rejected
from ._held import event_of
from ._json import events_in, write
from ._plugin import Plugin, as_text, explain, settled
from ._sending import BYTES, EMIT_BYTES, REJECT, Collector, Sending, as_yielded
from ._state import Saved, State, migrated, read_entries

# As in the daemon's `record_log.rs`.
RECORD, METADATA, PARTITION, PARTITIONS = range(4)
_MAX_POLLED = 256 << 20
_VERSION = b"v"


class RunningSource:
    """The daemon's map holds the entries of `state`, and its version."""

    def __init__(self, plugin: Plugin, options: dict[str, Any], entries: Mapping[bytes, bytes]) -> None:
        self.plugin = plugin.create(options, state=State())
        self.saved, self.version = Saved(self.plugin), entries.get(_VERSION)
        self.saved.restore(int(self.version or self.plugin.state_version), entries)
        settled(self.plugin.open())
        # What `open` and `migrate` have done must outlast a poll that is taken back.
        self.unsent = self.saved.save(whole=False)

    def poll(self) -> tuple[list[tuple[int, bytes]], dict[bytes, bytes | None]]:
        """Returns the entries of a record log, and the changes to the map."""
        link = self.plugin._headgate
        link.has_ended = link.is_behind = False
        try:
            log = self._records()
            changes = self.unsent | self.saved.save(whole=False)
        except Exception:
            self.saved.roll_back()
            raise
        if changes and self.version != (version := b"%d" % self.plugin.state_version):
            changes[_VERSION] = self.version = version
        if link.partitions is not None:
            log.append((PARTITIONS, json.dumps(link.partitions).encode()))
        self.unsent, link.partitions = {}, None
        return log, changes

    def _records(self) -> list[tuple[int, bytes]]:
        log, partition, size, results = list[tuple[int, bytes]](), "", 0, settled(self.plugin.poll())
        for result in [results] if isinstance(results, Record) else as_yielded(results):
            record = result if isinstance(result, Record) else Record(result)
            if record.partition != partition:
                partition = record.partition
                log.append((PARTITION, str(partition).encode()))
            if record.meta and "op" in record.meta:
                raise ValueError("a source cannot set the metadata `op`; use the node's `changelog` option")
            for event in events_in(record.data):
                log.append((RECORD, bytes(event) if isinstance(event, BYTES) else write(event)))
                size += len(log[-1][1]) + 100
                if record.meta:
                    log.append((METADATA, write(record.meta)))
                if size > _MAX_POLLED:
                    raise ValueError("one poll yielded more than 256 MiB; `poll` must return from time to time")
        return log

    def committed(self, entries: Mapping[bytes, bytes]) -> None:
        version = int(entries.get(_VERSION, self.plugin.state_version))
        settled(self.plugin.committed(migrated(self.plugin, version, read_entries(entries))))


class RunningSink:
    def __init__(self, plugin: Plugin, options: dict[str, Any]) -> None:
        self.plugin = plugin.create(options, key="", marker=None)
        settled(self.plugin.open())

    def send(self, events: list[Any], metadata: list[bytes], key: str, marker: str | None) -> list[Rejected]:
        self.plugin.key, self.plugin.marker, parsed = key, marker, list[Any]()

        def read_metadata() -> list[Any]:
            if not parsed:
                parsed.extend(json.loads(text or b"{}") for text in metadata)
            return parsed

        token = _METADATA.set(read_metadata)
        try:
            results = settled(self.plugin.send(events))
            rejected = [results] if isinstance(results, Rejected) else list(results or ())
        finally:
            _METADATA.reset(token)
        for one in rejected:
            if not isinstance(one, Rejected) or one.position not in range(len(metadata)):
                raise ValueError(f"`send` may yield only a `Rejected` for one of its events, and yielded {one!r:.80}")
        return [Rejected(int(one.position), as_text(one.reason), bool(one.retry)) for one in rejected]


class RunningCodec:
    def __init__(self, plugin: Plugin, options: dict[str, Any]) -> None:
        self.plugin = plugin.create(options)
        settled(self.plugin.open())

    def decode(self, record: bytes, row: int = 0) -> list[Sending]:
        return Collector({"out": 0}, row).add_all(settled(self.plugin.decode(record)))

    def encode(self, event: Any) -> bytes:
        record = settled(self.plugin.encode(event))
        if not isinstance(record, BYTES):
            raise TypeError(f"`encode` must return bytes, not {type(record).__name__}")
        return bytes(record)

    def convert(self, rows: list[bytes], *, is_decoding: bool) -> list[Sending]:
        """The rows are records, or else events as `_held.py` spells them."""
        sent: list[Sending] = []
        for row, data in enumerate(rows):
            try:
                sent += self.decode(data, row) if is_decoding else [(EMIT_BYTES, 0, row, self.encode(event_of(data)))]
            except Exception as error:
                sent.append((REJECT, 0, row, explain(error).encode()))
        return sent
