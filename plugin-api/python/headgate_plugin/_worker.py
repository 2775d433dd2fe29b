"""The worker's side of the protocol that the daemon's `protocol.rs` describes."""

import contextlib
import json
import logging
import os
import signal
import struct
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

from . import Retry, Split
from ._connectors import RunningCodec, RunningSink, RunningSource
from ._held import opaque_line
from ._instance import Instance
from ._json import read
from ._plugin import Plugin, as_retry, as_text, explain, settled
from ._sending import Sending

_LENGTHS, _SENDING, _ROW, _LENGTH = map(struct.Struct, ("<III", "<BIII", "<BIIII", "<I"))
_ITEM, _RECORD = map(struct.Struct, ("<BII", "<BI"))
_OPAQUE, _DELETED, _DECODE = 1, 0xFFFFFFFF, 0
_MOST_LOGS = 100
_SET_PARENT_DEATH_SIGNAL = 1


class _Logs(logging.Handler):
    """Passes the `logging` module's records to the daemon's log, with their levels."""

    def __init__(self) -> None:
        super().__init__()
        self.lines: list[tuple[int, str]] = []

    def emit(self, record: logging.LogRecord) -> None:
        if len(self.lines) < _MOST_LOGS:
            self.lines.append(
                (max(1, min(4, 5 - record.levelno // 10)), self.format(record)[:4000].encode(errors="replace").decode())
            )


def _rows(table: bytes, text: bytes, opaque: Callable[[bytes], bytes]) -> list[bytes]:
    """The table starts with two counts."""
    return [
        opaque(text[start : start + length]) if code & 15 == _OPAQUE else text[start : start + length]
        for code, start, length, _, _ in _ROW.iter_unpack(table[8:])
    ]


def _items(items: bytes) -> Iterator[tuple[Any, bytes]]:
    """Each event of a sink's request, with its metadata."""
    end = 0
    while end < len(items):
        is_opaque, metadata, length = _ITEM.unpack_from(items, end)
        start = end + _ITEM.size + metadata
        end = start + length
        yield items[start:end] if is_opaque else read(items[start:end]), items[start - metadata : start]


def _read_state(log: bytes) -> dict[bytes, bytes]:
    entries, at = dict[bytes, bytes](), 0
    while at < len(log):
        (length,) = _LENGTH.unpack_from(log, at)
        key, at = log[at + 4 : at + 4 + length], at + 4 + length
        (length,) = _LENGTH.unpack_from(log, at)
        if length == _DELETED:
            entries.pop(key, None)
            at += 4
        else:
            entries[key], at = log[at + 4 : at + 4 + length], at + 4 + length
    return entries


def _write_state(changes: dict[bytes, bytes | None]) -> bytes:
    def part(data: bytes | None) -> bytes:
        return _LENGTH.pack(_DELETED) if data is None else _LENGTH.pack(len(data)) + data

    return b"".join(part(key) + part(value) for key, value in changes.items())


def _write_sent(sent: list[Sending]) -> bytes:
    return b"".join(_SENDING.pack(operation, port, row, len(data)) + data for operation, port, row, data in sent)


class _Worker:
    plugin: Plugin
    running: Instance | RunningSource | RunningSink | RunningCodec | None = None

    def __init__(self, link: BinaryIO) -> None:
        self.link, self.out = link, os.fdopen(os.dup(link.fileno()), "wb")
        self.metadata: list[bytes] | None = None

    def receive(self) -> tuple[dict[str, Any], bytes, bytes] | None:
        if not (lengths := self.link.read(_LENGTHS.size)):
            return None
        head, first, second = map(self.link.read, _LENGTHS.unpack(lengths))
        return json.loads(head), first, second

    def send(self, reply: dict[str, Any], first: bytes = b"", second: bytes = b"") -> None:
        head = json.dumps(reply).encode()
        self.out.writelines((_LENGTHS.pack(len(head), len(first), len(second)), head, first, second))
        self.out.flush()

    def fetch_metadata(self, row: int) -> bytes:
        if self.metadata is None:
            self.send({"wants_metadata": ""})
            if (frame := self.receive()) is None:
                os._exit(1)
            self.metadata = frame[1].split(b"\n")
        return self.metadata[row]

    def own(self) -> Any:
        """The plugin's own object, if there is one yet."""
        return self.running.operator if isinstance(self.running, Instance) else self.running and self.running.plugin

    def answer(self, request: dict[str, Any], first: bytes, second: bytes, reply: dict[str, Any]) -> tuple[bytes, ...]:
        if self.running and "now" in request:
            self.own().now = request["now"] / 1e6
        options = json.loads(request.get("options", "{}"))
        match request["op"], self.running:
            case "load", _:
                self.plugin = Plugin(request["file"], first, request["digest"])
            case "describe", _:
                return (json.dumps(self.plugin.manifest()).encode(),)
            case "check", _:
                self.plugin.check(options, request["needs"])
            case "create", _ if self.plugin.role == "codec":
                self.running = RunningCodec(self.plugin, options)
            case "create", _:
                self.running = Instance(self.plugin, options)
                if not request["has_state"]:
                    settled(self.running.operator.open())
            case "open", _ if self.plugin.role == "source":
                self.running = RunningSource(self.plugin, options, _read_state(first))
                reply["acknowledges"] = self.plugin.defines("committed")
            case "open", _:
                self.running = RunningSink(self.plugin, options)
            case "process", RunningCodec() as codec:
                is_decoding = request["port"] == _DECODE
                rows = _rows(first, second, bytes if is_decoding else opaque_line)
                return (_write_sent(codec.convert(rows, is_decoding=is_decoding)),)
            case _, Instance() as instance:
                return (self.call_operator(instance, request, first, second, reply),)
            case _:
                try:
                    return self.call_connector(request, first, reply)
                except Retry as retry:
                    reply["retry"] = as_retry(retry)
        return ()

    def call_operator(
        self, instance: Instance, request: dict[str, Any], first: bytes, second: bytes, reply: dict[str, Any]
    ) -> bytes:
        sent: list[Sending] = []
        instance.begin(request.get("now", instance.now), request.get("watermark", instance.watermark))
        match request["op"]:
            case "restore":
                try:
                    instance.restore(request["version"], _read_state(first))
                except Exception as error:
                    reply["error"] = f"the plugin refuses its state: {explain(error)}"
                else:
                    settled(instance.operator.open())
            case "configure":
                instance.operator.options = json.loads(request["options"])
            case "save":
                reply.update(version=instance.operator.state_version, whole=request["whole"])
                return _write_state(instance.save(whole=request["whole"]))
            case "process":
                self.metadata = None
                sent = instance.process(request["port"], _rows(first, second, opaque_line), self.fetch_metadata)
            case "disown":
                sent = instance.disown(request["port"], request["why"])
            case "timer":
                sent = instance.timer()
            case "end":
                sent = instance.end(request["port"], is_last=request["last"])
        reply.update(retry=instance.retry, more=instance.has_more)
        return _write_sent(sent)

    def call_connector(self, request: dict[str, Any], first: bytes, reply: dict[str, Any]) -> tuple[bytes, ...]:
        match request["op"], self.running:
            case "poll", RunningSource() as source:
                log, changes = source.poll()
                link = source.plugin._headgate
                reply.update(more=link.is_behind and not link.has_ended, has_ended=link.has_ended)
                return b"".join(_RECORD.pack(kind, len(data)) + data for kind, data in log), _write_state(changes)
            case "committed", RunningSource() as source:
                source.committed(_read_state(first))
            case "send", RunningSink() as sink:
                items = list(_items(first))
                events, metadata = [event for event, _ in items], [metadata for _, metadata in items]
                try:
                    rejected = sink.send(events, metadata, request["key"], request["marker"] or None)
                    reply["sent"] = {"failures": {one.position: (one.retry, one.reason) for one in rejected}}
                except Split as split:
                    reply["sent"] = {"split": (bool(split.too_large), as_text(split))}
            case "recover", RunningSink() as sink:
                try:
                    reply["sent"] = {"marker": settled(sink.plugin.recover(request["sink_id"]))}
                except Retry as retry:
                    reply["error"] = as_text(retry)
        return ()

    def report(self, reply: dict[str, Any], logs: _Logs) -> None:
        reply["reports"], logs.lines = {"logs": logs.lines}, []
        if isinstance(self.running, Instance):
            reply.update(timer=self.running.next_timer(), event_timer=self.running.event_timer())
        if self.running:
            link = self.own()._headgate
            reply["reports"] |= {"counts": link.counts, "gauges": link.gauges}
            link.counts, link.gauges = {}, {}


def serve(link: BinaryIO) -> None:
    # A plugin that reads its standard input must not take the daemon's messages.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    with contextlib.suppress(ImportError, OSError):
        import ctypes

        ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
    worker, logs = _Worker(link), _Logs()
    logging.basicConfig(level=logging.INFO, handlers=[logs], format="%(message)s")
    while frame := worker.receive():
        reply: dict[str, Any] = {}
        try:
            parts = worker.answer(*frame, reply)
        except MemoryError:
            os.write(2, b"it ran out of memory; see `max_memory`\n")
            os._exit(1)
        except Exception as error:
            parts, reply["error"] = (), explain(error)
        worker.report(reply, logs)
        worker.send(reply, *parts)
    if isinstance(worker.running, RunningSource | RunningSink):
        settled(worker.running.plugin.close())
