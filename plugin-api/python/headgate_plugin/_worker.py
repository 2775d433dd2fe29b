"""The worker's side of the protocol that the daemon's `protocol.rs` describes."""

import contextlib
import json
import logging
import os
import signal
import struct
from collections.abc import Iterator
from typing import Any, BinaryIO

from ._instance import Instance, Plugin, Sending, explain

_LENGTHS, _SENDING, _ROW, _LENGTH = map(struct.Struct, ("<III", "<BIII", "<BII", "<I"))
_OPAQUE, _DELETED = 1, 0xFFFFFFFF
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


def _lines(table: bytes, text: bytes) -> Iterator[bytes | None]:
    start = 0
    for code, _, length in _ROW.iter_unpack(table):
        yield None if code & 15 == _OPAQUE else text[start : start + length]
        start += length + 1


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


class _Worker:
    plugin: Plugin
    instance: Instance | None = None

    def answer(self, request: dict[str, Any], first: bytes, second: bytes, reply: dict[str, Any]) -> bytes:
        instance, sent = self.instance, list[Sending]()
        if instance and "now" in request:
            instance.operator.now = request["now"] / 1e6
        match request["op"], instance:
            case "load", _:
                self.plugin = Plugin(request["file"], first, request["digest"])
            case "describe", _:
                return json.dumps(self.plugin.manifest()).encode()
            case "check", _:
                self.plugin.kind.check(json.loads(request["options"]))
            case "create", _:
                self.instance = Instance(self.plugin, json.loads(request["options"]))
                if not request["has_state"]:
                    self.instance.operator.open()
            case "restore", Instance() as instance:
                try:
                    instance.restore(request["version"], _read_state(first))
                except Exception as error:
                    reply["error"] = f"the plugin refuses its state: {explain(error)}"
                else:
                    instance.operator.open()
            case "configure", Instance() as instance:
                instance.operator.options = json.loads(request["options"])
            case "save", Instance() as instance:
                reply.update(version=instance.operator.state_version, whole=request["whole"])
                return _write_state(instance.save(whole=request["whole"]))
            case "process", Instance() as instance:
                sent = instance.process(request["port"], _lines(first, second))
            case "disown", Instance() as instance:
                sent = instance.disown(request["port"], request["why"])
            case "timer", Instance() as instance:
                sent = instance.timer()
            case "end", Instance() as instance:
                sent = instance.end(request["port"], is_last=request["last"])
        return b"".join(_SENDING.pack(operation, port, row, len(data)) + data for operation, port, row, data in sent)

    def report(self, reply: dict[str, Any], logs: _Logs) -> None:
        reply["reports"], logs.lines = {"logs": logs.lines}, []
        if self.instance:
            operator = self.instance.operator
            reply["timer"] = (
                round(max(operator._timer, 0) * 1e6) if operator._timer is not None and operator._timer < 9e12 else None
            )
            reply["reports"]["counts"] = list(operator._counts.items())
            operator._counts = dict.fromkeys(operator._counts, 0)


def serve(link: BinaryIO) -> None:
    # A plugin that reads its standard input must not take the daemon's messages.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    with contextlib.suppress(ImportError, OSError):
        import ctypes

        ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
    worker, logs, out = _Worker(), _Logs(), os.fdopen(os.dup(link.fileno()), "wb")
    logging.basicConfig(level=logging.INFO, handlers=[logs], format="%(message)s")
    while lengths := link.read(_LENGTHS.size):
        head, first, second = map(link.read, _LENGTHS.unpack(lengths))
        reply: dict[str, Any] = {}
        try:
            body = worker.answer(json.loads(head), first, second, reply)
        except MemoryError:
            os.write(2, b"it ran out of memory; see `max_memory`\n")
            os._exit(1)
        except Exception as error:
            body, reply["error"] = b"", explain(error)
        worker.report(reply, logs)
        head = json.dumps(reply).encode()
        out.writelines((_LENGTHS.pack(len(head), len(body), 0), head, body))
        out.flush()
