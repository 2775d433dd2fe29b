"""Runs a plugin in a unit test, with no daemon. Options get their defaults, but no schema is applied."""

import hashlib
import json
import os
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from . import Rejected
from ._connectors import RECORD, RunningCodec, RunningSink, RunningSource
from ._held import event_of, opaque_line
from ._instance import Instance
from ._json import write
from ._plugin import Plugin, settled
from ._sending import EMIT, EMIT_BYTES, REJECT_HELD, SET_METADATA, SET_ROW_KIND, Sending

__all__ = ["CodecHarness", "Harness", "SinkHarness", "SourceHarness"]

_File = str | os.PathLike[str]


def _load(file: _File, role: str, options: Mapping[str, Any] | None) -> tuple[Plugin, dict[str, Any]]:
    source = Path(file).read_bytes()
    plugin = Plugin(str(file), source, hashlib.sha256(source).hexdigest())
    if plugin.role != role:
        raise ValueError(f"this harness is for the role `{role}`, and the plugin has the role `{plugin.role}`")
    return plugin, _checked(plugin, options or {})


def _checked(plugin: Plugin, options: Mapping[str, Any]) -> dict[str, Any]:
    properties = plugin.schema()["properties"].items()
    whole = {name: option["default"] for name, option in properties if "default" in option} | dict(options)
    plugin.check(whole)
    return whole


def _line(event: Any) -> bytes:
    return opaque_line(event) if isinstance(event, bytes) else write(event)


class Harness:
    """An operator's file, on a clock that starts at zero."""

    def __init__(self, file: _File, options: Mapping[str, Any] | None = None) -> None:
        self._options, self._now = dict(options or {}), 0
        self._sent: dict[str, list[tuple[Any, dict[str, Any]]]] = defaultdict(list)
        self._plugin, whole = _load(file, "operator", options)
        self._instance = Instance(self._plugin, whole)
        settled(self._instance.operator.open())
        self.advance(0)

    @property
    def state(self) -> dict[Any, Any]:
        state: dict[Any, Any] = self._instance.operator.state
        return state

    @property
    def retry(self) -> str | None:
        """Why the operator has asked for a retry in its last call. The harness repeats no event by itself."""
        return self._instance.retry["why"] if self._instance.retry else None

    def configure(self, options: Mapping[str, Any]) -> None:
        """Changes the options, as a control message does."""
        self._instance.operator.options, self._options = _checked(self._plugin, options), dict(options)

    def send(self, event: Any, port: str | None = None, meta: Mapping[str, Any] | None = None) -> None:
        """To the first input port, unless another is named."""
        place = self._instance.inputs.index(port) if port else 0
        self._run(lambda: self._instance.process(place, [_line(event)], lambda _: write(meta or {})), event)

    def advance(self, seconds: float) -> None:
        """Moves the clock on, and fires each timer that comes due."""
        until = self._now + round(seconds * 1e6)
        while (due := self._instance.next_timer()) is not None and due <= until:
            self._now = max(self._now, due)
            self._run(self._instance.timer)
            if self.retry is not None:
                break
        self._now = until

    def set_watermark(self, time: float) -> None:
        """Moves the watermark on, and fires the timers by event time that it reaches."""
        self._instance.begin(self._now, round(time * 1e6))
        self.advance(0)

    def end(self) -> None:
        """Ends every input port."""
        instance = self._instance
        for place in range(len(instance.inputs)):
            instance.has_more = True
            while instance.has_more and self.retry is None:
                self._run(lambda: instance.end(place, is_last=place + 1 == len(instance.inputs)))  # noqa: B023

    def swap(self, file: _File) -> None:
        """Saves the state and restores it into another version, or into the same one. Raises if that refuses it."""
        plugin, options = _load(file, "operator", self._options)
        instance = Instance(plugin, options)
        entries = {key: value for key, value in self._instance.save(whole=True).items() if value is not None}
        instance.restore(self._instance.operator.state_version, entries)
        settled(instance.operator.open())
        self._plugin, self._instance = plugin, instance
        self.advance(0)

    def take(self, port: str = "out") -> list[Any]:
        """What has left by a port since the last call. On `err`, that is `{"error", "event"}`."""
        return [event for event, _ in self.take_with_meta(port)]

    def take_with_meta(self, port: str = "out") -> list[tuple[Any, dict[str, Any]]]:
        """Like `take`, with what the operator has changed in each event's metadata."""
        return self._sent.pop(port, [])

    def _run(self, call: Callable[[], list[Sending]], cause: Any = None) -> None:
        names = {place: name for name, place in self._instance.ports.items()}
        self._instance.begin(self._now, self._instance.watermark)
        for operation, port, _, data in call():
            if operation in (EMIT, EMIT_BYTES):
                self._sent[names[port]].append((json.loads(data) if operation == EMIT else data, {}))
            elif operation in (SET_METADATA, SET_ROW_KIND):
                changes = json.loads(data) if operation == SET_METADATA else {"op": data.decode()}
                self._sent[names[port]][-1][1].update(changes)
            else:
                held, _, why = data.partition(b"\n") if operation == REJECT_HELD else (b"", b"", data)
                self._sent["err"].append(({"error": why.decode(), "event": json.loads(held) if held else cause}, {}))


class SourceHarness:
    """A source's file, which begins with no state. An exception in a hook reaches the test."""

    def __init__(self, file: _File, options: Mapping[str, Any] | None = None) -> None:
        self._options, self._map = options, dict[bytes, bytes]()
        self._running = RunningSource(*_load(file, "source", options), self._map)

    @property
    def state(self) -> dict[Any, Any]:
        state: dict[Any, Any] = self._running.plugin.state
        return state

    @property
    def has_ended(self) -> bool:
        return bool(self._running.plugin._headgate.has_ended)

    def poll(self) -> list[bytes]:
        """Polls once, and returns the records. A dict comes as its JSON."""
        log, changes = self._running.poll()
        self._map = {key: value for key, value in (self._map | changes).items() if value is not None}
        return [data for kind, data in log if kind == RECORD]

    def commit(self) -> None:
        """Tells the source that all it has given is safe."""
        self._running.committed(self._map)

    def swap(self, file: _File) -> None:
        """Closes the source, and opens another version, or the same one, with its state."""
        settled(self._running.plugin.close())
        self._running = RunningSource(*_load(file, "source", self._options), self._map)


class SinkHarness:
    """A sink's file. An exception in a hook reaches the test."""

    def __init__(self, file: _File, options: Mapping[str, Any] | None = None) -> None:
        self._running = RunningSink(*_load(file, "sink", options))

    def send(
        self, events: Sequence[Any], meta: Sequence[Mapping[str, Any]] = (), key: str = "", marker: str | None = None
    ) -> list[Rejected]:
        """Sends one request."""
        metadata = list(map(write, meta)) or [b""] * len(events)
        return self._running.send([event_of(_line(event)) for event in events], metadata, key, marker)

    def recover(self, sink_id: str) -> str | None:
        marker: str | None = settled(self._running.plugin.recover(sink_id))
        return marker

    def close(self) -> None:
        settled(self._running.plugin.close())


class CodecHarness:
    """A codec's file. Records go in and come out without their framing, and an exception reaches the test."""

    def __init__(self, file: _File, options: Mapping[str, Any] | None = None) -> None:
        self._running = RunningCodec(*_load(file, "codec", options))

    def decode(self, record: bytes) -> list[Any]:
        return [
            json.loads(data) if operation == EMIT else data for operation, _, _, data in self._running.decode(record)
        ]

    def encode(self, event: Any) -> bytes:
        return self._running.encode(event_of(_line(event)))
