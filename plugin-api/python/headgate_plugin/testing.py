"""Runs a plugin in a unit test, with no daemon."""

import hashlib
import json
import os
from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from . import Event
from ._instance import EMIT, REJECT_HELD, Instance, Plugin, Sending
from ._json import write

__all__ = ["Harness"]


class Harness:
    """A plugin's file, on a clock that starts at zero. Options get their defaults, but no schema is applied."""

    def __init__(self, file: str | os.PathLike[str], options: Mapping[str, Any] | None = None) -> None:
        self._options, self._now = dict(options or {}), 0.0
        self._sent: dict[str, list[Event]] = defaultdict(list)
        self._plugin, self._instance = self._load(file)
        self._instance.operator.open()
        self.advance(0)

    def _load(self, file: str | os.PathLike[str]) -> tuple[Plugin, Instance]:
        source = Path(file).read_bytes()
        plugin = Plugin(str(file), source, hashlib.sha256(source).hexdigest())
        return plugin, Instance(plugin, _checked(plugin, self._options))

    @property
    def state(self) -> dict[Any, Any]:
        return self._instance.operator.state

    def configure(self, options: Mapping[str, Any]) -> None:
        """Changes the options, as a control message does."""
        self._instance.operator.options, self._options = _checked(self._plugin, options), dict(options)

    def send(self, event: Event, port: str | None = None) -> None:
        """To the first input port, unless another is named."""
        place = self._instance.inputs.index(port) if port else 0
        self._run(lambda: self._instance.process(place, [write(event)]), event)

    def advance(self, seconds: float) -> None:
        """Moves the clock on, and fires the timer each time that it comes due."""
        until = self._now + seconds
        while (due := self._instance.operator._timer) is not None and due <= until:
            self._now = max(self._now, due)
            self._run(self._instance.timer)
        self._now = until

    def end(self) -> None:
        """Ends every input port."""
        for place in range(len(self._instance.inputs)):
            self._run(lambda: self._instance.end(place, is_last=place + 1 == len(self._instance.inputs)))  # noqa: B023

    def swap(self, file: str | os.PathLike[str]) -> None:
        """Saves the state and restores it into another version, or into the same one. Raises if that refuses it."""
        plugin, instance = self._load(file)
        entries = {key: value for key, value in self._instance.save(whole=True).items() if value is not None}
        instance.restore(self._instance.operator.state_version, entries)
        instance.operator.open()
        self._plugin, self._instance = plugin, instance
        self.advance(0)

    def take(self, port: str = "out") -> list[Event]:
        """What has left by a port since the last call. On `err`, that is `{"error", "event"}`."""
        return self._sent.pop(port, [])

    def _run(self, call: Callable[[], list[Sending]], cause: Event | None = None) -> None:
        names = {place: name for name, place in self._instance.ports.items()}
        self._instance.operator.now = self._now
        for operation, port, _, data in call():
            if operation == EMIT:
                self._sent[names[port]].append(json.loads(data))
                continue
            held, _, why = data.partition(b"\n") if operation == REJECT_HELD else (b"", b"", data)
            self._sent["err"].append({"error": why.decode(), "event": json.loads(held) if held else cause})


def _checked(plugin: Plugin, options: Mapping[str, Any]) -> dict[str, Any]:
    properties = plugin.schema()["properties"].items()
    whole = {name: option["default"] for name, option in properties if "default" in option} | dict(options)
    plugin.kind.check(whole)
    return whole
