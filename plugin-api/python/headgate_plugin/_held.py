"""The events that wait for a batch to fill or for a port to end.

An event is held as a line: its JSON, or `=` and its opaque bytes in base64.
"""

import base64
import itertools
import json
from collections.abc import Iterable, Mapping
from typing import Any

from ._json import read
from ._sending import NO_ROW, REJECT_HELD, Sending

_MAX_SIZE = 256 << 20


def opaque_line(data: bytes) -> bytes:
    return b"=" + base64.b64encode(data)


def event_of(line: bytes) -> Any:
    return base64.b64decode(line[1:]) if line.startswith(b"=") else read(line)


def refusals(lines: Iterable[bytes], why: bytes) -> list[Sending]:
    events = (b'{"raw_base64":"%s"}' % line[1:] if line.startswith(b"=") else line for line in lines)
    return [(REJECT_HELD, 0, NO_ROW, event + b"\n" + why) for event in events]


class Held:
    """Keeps lines in the runs that they came in. A run is stored under `r` and the JSON of its port and number."""

    def __init__(self, ports: Iterable[str]) -> None:
        self.runs: dict[str, list[list[bytes]]] = {port: [] for port in ports}
        self.counts = dict.fromkeys(self.runs, 0)
        self.size = 0
        self.saved: dict[bytes, list[bytes]] = {}

    def fitting(self, lines: list[bytes]) -> int:
        """How many of the first lines there is room for."""
        return sum(self.size + size <= _MAX_SIZE for size in itertools.accumulate(map(len, lines)))

    def add(self, port: str, run: list[bytes]) -> None:
        if run:
            self.runs[port].append(run)
            self.counts[port] += len(run)
            self.size += sum(map(len, run))

    def take(self, port: str) -> list[bytes]:
        lines = list(itertools.chain.from_iterable(self.runs[port]))
        self.runs[port], self.counts[port] = [], 0
        self.size -= sum(map(len, lines))
        return lines

    def save(self, *, whole: bool) -> dict[bytes, bytes | None]:
        runs = {
            b"r" + json.dumps([port, number]).encode(): run
            for port, held in self.runs.items()
            for number, run in enumerate(held)
        }
        changes: dict[bytes, bytes | None] = {} if whole else dict.fromkeys(self.saved.keys() - runs.keys())
        changes |= {key: b"\n".join(run) for key, run in runs.items() if whole or self.saved.get(key) is not run}
        self.saved = runs
        return changes

    def restore(self, entries: Mapping[bytes, bytes], *, can_hold: bool) -> None:
        for (port, _), key in sorted((json.loads(key[1:]), key) for key in entries if key.startswith(b"r")):
            if not can_hold or port not in self.runs:
                raise ValueError(
                    f"the last version still holds events of the port `{port}`, and this one would lose them"
                )
            self.saved[key] = entries[key].split(b"\n")
            self.add(port, self.saved[key])
