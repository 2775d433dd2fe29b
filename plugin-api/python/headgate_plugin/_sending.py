"""Turns what a hook yields into the entries of the daemon's `output_log.rs`."""

import json
import types
from collections.abc import Callable, Mapping
from typing import Any

from . import PortOutput
from ._json import events_in, write

EMIT, EMIT_BYTES, REJECT, REJECT_HELD, SET_METADATA, SET_ROW_KIND = range(2, 8)
NO_ROW = 0xFFFFFFFF
BYTES = (bytes, bytearray, memoryview)
Sending = tuple[int, int, int, bytes]
"""An operation, a port, a row and bytes."""

_MAX_SENT = 512 << 20


def as_yielded(results: Any) -> Any:
    """A hook may also return one result, or nothing."""
    is_one = isinstance(results, (Mapping, PortOutput, *BYTES)) or hasattr(results, "itertuples")
    return [results] if is_one else results or ()


class Collector:
    """What is sent for one event, or by one call of a hook that has none."""

    __slots__ = ("fetch", "meta", "ports", "row", "sends_changelog", "sent", "size")

    def __init__(
        self,
        ports: Mapping[str, int],
        row: int,
        fetch: Callable[[int], bytes] = lambda _: b"{}",
        *,
        sends_changelog: bool = False,
    ) -> None:
        self.ports, self.row, self.fetch, self.sends_changelog = ports, row, fetch, sends_changelog
        self.sent: list[Sending] = []
        self.size = 0
        self.meta: dict[str, Any] | None = None

    def metadata(self) -> dict[str, Any]:
        if self.meta is None:
            self.meta = json.loads(self.fetch(self.row))
        return self.meta

    def add_all(self, results: Any) -> list[Sending]:
        for result in as_yielded(results):
            self.add(result, results)
        return self.sent

    def add(self, result: Any, results: Any = None) -> None:
        data, port = (result.data, result.port) if isinstance(result, PortOutput) else (result, "out")
        if port not in self.ports:
            why = "raise an exception to send an event there" if port == "err" else "add it to `outputs`"
            error = ValueError(f"the plugin does not declare the port `{port}`; {why}")
            # Thrown at the `yield`, the traceback names that line.
            if isinstance(results, types.GeneratorType):
                results.throw(error)
            raise error
        place, changes = self.ports[port], () if self.meta is None else self._changes(self.meta)
        for event in events_in(data):
            operation, text = (EMIT_BYTES, bytes(event)) if isinstance(event, BYTES) else (EMIT, write(event))
            self.sent.append((operation, place, self.row, text))
            for operation, change in changes:
                self.sent.append((operation, place, self.row, change))
            self.size += len(text) + 100
            if self.size > _MAX_SENT:
                raise ValueError("one call yielded more than 512 MiB")

    def _changes(self, meta: dict[str, Any]) -> list[tuple[int, bytes]]:
        before = json.loads(self.fetch(self.row))
        changed = {name: meta.get(name) for name in (*before, *meta) if meta.get(name) != before.get(name)}
        entries = []
        if "op" in changed:
            if not self.sends_changelog or changed["op"] not in ("+I", "-U", "+U", "-D"):
                raise ValueError(
                    '`self.meta["op"]` is +I, -U, +U or -D, and changing it needs `sends_changelog = True`'
                )
            entries.append((SET_ROW_KIND, str(changed.pop("op")).encode()))
        return [*entries, (SET_METADATA, write(changed))] if changed else entries
