"""An operator's timers by key. Times are in microseconds."""

import heapq
import itertools
import json
import math
from collections.abc import Mapping
from typing import Any

from ._state import hashable

WALL_CLOCK, EVENT_TIME = 0, 1
NEVER = 2**63 - 1


def micros(seconds: float | None) -> int | None:
    """None for a time that never comes."""
    if seconds is None or math.isnan(seconds) or seconds >= 9e12:
        return None
    return round(max(seconds, -9e12) * 1e6)


class KeyTimers:
    """A timer is stored under `t` and the JSON of its clock and its key."""

    def __init__(self) -> None:
        self.times: dict[tuple[int, Any], int] = {}
        # A heap keeps replaced timers until they come to its top, or outnumber the others.
        self.heaps: tuple[list[tuple[int, int, Any]], ...] = ([], [])
        self.order = itertools.count()
        self.changed: set[tuple[int, Any]] = set()

    def put(self, clock: int, key: Any, time: int | None) -> None:
        json.dumps(key)
        self.changed.add((clock, key))
        if time is None:
            self.times.pop((clock, key), None)
        elif self.times.get((clock, key)) != time:
            self.times[clock, key], heap = time, self.heaps[clock]
            heapq.heappush(heap, (time, next(self.order), key))
            if len(heap) > 2 * len(self.times) + 64:
                heap[:] = sorted({it[2]: it for it in heap if self.times.get((clock, it[2])) == it[0]}.values())

    def first(self, clock: int) -> tuple[int, Any] | None:
        heap = self.heaps[clock]
        while heap and self.times.get((clock, heap[0][2])) != heap[0][0]:
            heapq.heappop(heap)
        return (heap[0][0], heap[0][2]) if heap else None

    def save(self, *, whole: bool) -> dict[bytes, bytes | None]:
        timers, self.changed = self.times if whole else self.changed, set()
        return {
            b"t" + json.dumps(timer).encode(): b"%d" % self.times[timer] if timer in self.times else None
            for timer in timers
        }

    def restore(self, entries: Mapping[bytes, bytes]) -> None:
        for key, time in entries.items():
            if key.startswith(b"t"):
                clock, own = json.loads(key[1:])
                self.put(clock, hashable(own), int(time))
        self.changed.clear()
