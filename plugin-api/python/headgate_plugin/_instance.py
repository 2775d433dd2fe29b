"""Drives an operator through its hooks, for a worker and for the test harness alike."""

import inspect
import json
import math
from collections.abc import AsyncIterable, Callable, Iterable, Iterator
from typing import Any

from . import _METADATA, BatchOperator, Retry, TableOperator, _Link
from ._held import Held, event_of, refusals
from ._plugin import Plugin, as_retry, explain, settled
from ._sending import NO_ROW, REJECT, Collector, Sending
from ._state import Saved, State, is_entry
from ._timers import EVENT_TIME, NEVER, WALL_CLOCK, KeyTimers, micros

_TIMERS_AT_ONCE = 1024
# The keys of the state's entries for the watermark, and for the events that were done ahead of a retry.
_WATERMARK, _AHEAD = b"m", b"a"


class Instance:
    """After a call, `retry` says whether the operator wants to wait, and `has_more` whether the end comes again."""

    def __init__(self, plugin: Plugin, options: dict[str, Any]) -> None:
        manifest = plugin.manifest()
        self.inputs: list[str] = list(dict.fromkeys(manifest["inputs"])) or ["in"]
        self.ports = {"out": 0} | {
            port: place for place, port in enumerate((port for port in manifest["outputs"] if port != "out"), 2)
        }
        self.hook, self.sends_changelog = plugin.hook, manifest["sends_changelog"]
        self.link = _Link(timer=0.0 if plugin.defines("timer") else None, set_key_timer=self._set_key_timer)
        self.timers, self.held = KeyTimers(), Held(self.inputs)
        self.now, self.watermark = 0, -NEVER - 1
        self.operator = plugin.create(options, state=State(), _headgate=self.link)
        self.saved = Saved(self.operator)
        process = self.operator.process
        self.is_async = inspect.iscoroutinefunction(process) or inspect.isasyncgenfunction(process)
        # When each port's oldest held event came.
        self.held_since: dict[str, int] = {}
        # By their places in the next batch: the events that were done while an earlier one asked for a retry.
        self.ahead: dict[int, tuple[bytes, list[Sending]]] = {}
        self.has_saved_ahead = False
        self.retry: dict[str, Any] | None = None
        self.has_more = False

    def begin(self, now: int, watermark: int) -> None:
        """Comes before each call."""
        self.now, self.watermark, self.retry, self.has_more = now, max(self.watermark, watermark), None, False
        self.operator.now = now / 1e6
        self.link.watermark = self.watermark / 1e6 if self.watermark > -NEVER else None

    def _set_key_timer(self, key: Any, time: float | None, by_event_time: bool) -> None:
        if by_event_time and time is not None and self.link.watermark == math.inf:
            raise ValueError("all input has ended, so no further timer by event time can be set")
        self.timers.put(EVENT_TIME if by_event_time else WALL_CLOCK, key, micros(time))

    def process(self, place: int, lines: list[bytes], fetch: Callable[[int], bytes]) -> list[Sending]:
        """`fetch` gives the metadata of a row."""
        port = self.inputs[place]
        if self.hook != "process":
            return self._hold(port, lines)
        known = self.ahead.items()
        done = {row: sent for row, (line, sent) in known if row < len(lines) and lines[row] == line}
        retries: dict[int, Retry] = {}
        todo = (
            (Collector(self.ports, row, fetch, sends_changelog=self.sends_changelog), line)
            for row, line in enumerate(lines)
            if row not in done and not retries
        )
        if self.is_async:
            settled(self._process_together(todo, port, done, retries))
        else:
            self._process_in_turn(todo, port, done, retries)
        count = min(retries, default=len(lines))
        if retries:
            self.retry = as_retry(retries[count], count)
        later = {row: (lines[row], sent) for row, sent in done.items() if row > count} if retries else {}
        self.ahead = {row - count: it for row, it in (self.ahead | later).items() if row >= count}
        return [(operation, out, row, data) for row in range(count) for operation, out, _, data in done[row]]

    def _process_in_turn(
        self,
        todo: Iterator[tuple[Collector, bytes]],
        port: str,
        done: dict[int, list[Sending]],
        retries: dict[int, Retry],
    ) -> None:
        for collector, line in todo:
            token = _METADATA.set(collector.metadata)
            try:
                done[collector.row] = collector.add_all(self.operator.process(event_of(line), port))
            except Retry as retry:
                retries[collector.row] = retry
            except Exception as error:
                done[collector.row] = [(REJECT, 0, collector.row, explain(error).encode())]
            _METADATA.reset(token)

    async def _process_together(
        self,
        todo: Iterator[tuple[Collector, bytes]],
        port: str,
        done: dict[int, list[Sending]],
        retries: dict[int, Retry],
    ) -> None:
        import asyncio

        async def work() -> None:
            for collector, line in todo:
                _METADATA.set(collector.metadata)
                try:
                    results = self.operator.process(event_of(line), port)
                    if isinstance(results, AsyncIterable):
                        async for result in results:
                            collector.add(result)
                    else:
                        collector.add_all(await results)
                    done[collector.row] = collector.sent
                except Retry as retry:
                    retries[collector.row] = retry
                except (Exception, asyncio.CancelledError) as error:
                    done[collector.row] = [(REJECT, 0, collector.row, explain(error).encode())]

        await asyncio.gather(*(work() for _ in range(min(max(int(self.operator.concurrency), 1), 10_000))))

    def _hold(self, port: str, lines: list[bytes]) -> list[Sending]:
        # A batch that has asked for a retry goes first, and no event is taken until it has passed.
        sent = self._batches(port)
        if self.retry:
            return sent
        count = self.held.fitting(lines)
        why = b"ValueError: the plugin already holds 256 MiB of events"
        sent += [(REJECT, 0, row, why) for row in range(count, len(lines))]
        self.held.add(port, lines[:count])
        if count:
            self.held_since.setdefault(port, self.now)
        sent += self._batches(port)
        # The events are held, so they need not come again.
        self.retry = self.retry and self.retry | {"row": len(lines)}
        return sent

    def _batch_due(self, port: str) -> int | None:
        """When the events that a port holds must go as a batch."""
        if not isinstance(self.operator, BatchOperator) or not self.held.counts[port]:
            return None
        linger = self.operator.batch_linger_seconds
        if self.held.counts[port] >= self.operator.options.get("batch_size", 1):
            return 0
        if not isinstance(linger, int | float) or (wait := micros(linger)) is None:
            return None
        return self.held_since[port] + wait if port in self.held_since else 0

    def _batches(self, port: str, *, is_over: bool = False) -> list[Sending]:
        operator, sent, due = self.operator, list[Sending](), self._batch_due(port)
        if not isinstance(operator, BatchOperator) or not (is_over or (due is not None and due <= self.now)):
            return sent
        size, lines = operator.options.get("batch_size", 1), self.held.take(port)
        takes_rest = is_over or (len(lines) < size and port in self.held_since)
        start, end = 0, len(lines) if takes_rest else len(lines) - len(lines) % size
        while start < end and not self.retry:
            batch = lines[start : start + size]
            sent += self._attempt(lambda: operator.process_batch(list(map(event_of, batch)), port), batch)  # noqa: B023
            start += 0 if self.retry else len(batch)
        self.held.add(port, lines[start:])
        if start:
            self.held_since.pop(port, None)
        if lines[start:]:
            self.held_since.setdefault(port, self.now)
        return sent

    def _attempt(self, run: Callable[[], Any], lines: Iterable[bytes] = ()) -> list[Sending]:
        """A hook runs to its end in one call, since a generator's place in it could not be saved."""
        try:
            return Collector(self.ports, NO_ROW).add_all(settled(run()))
        except Retry as retry:
            self.retry = as_retry(retry)
            return []
        except Exception as error:
            why = explain(error).encode()
            return refusals(lines, why) or [(REJECT, 0, NO_ROW, why)]

    def disown(self, place: int, why: str) -> list[Sending]:
        if not isinstance(self.operator, BatchOperator):
            return []
        self.held_since.pop(self.inputs[place], None)
        return refusals(self.held.take(self.inputs[place]), why.encode())

    def end(self, place: int, *, is_last: bool) -> list[Sending]:
        operator, port = self.operator, self.inputs[place]
        sent = self._batches(port, is_over=True)
        if is_last:
            self.link.watermark = math.inf
            sent += self._key_timers(EVENT_TIME, NEVER)
            self.has_more = self.timers.first(EVENT_TIME) is not None
        if isinstance(operator, TableOperator) and not self.retry and not self.has_more:
            lines = self.held.take(port)
            sent += self._attempt(lambda: operator.process_table(list(map(event_of, lines)), port), lines)
            self.held.add(port, lines if self.retry else [])
        return sent + (self._attempt(operator.finish) if is_last and not self.retry and not self.has_more else [])

    def timer(self) -> list[Sending]:
        """Fires all timers that are due."""
        sent = [sending for port in self.inputs if not self.retry for sending in self._batches(port)]
        if (due := micros(self.link.timer)) is not None and due <= self.now and not self.retry:
            self.link.timer = None
            sent += self._attempt(self.operator.timer)
            self.link.timer = 0.0 if self.retry else self.link.timer
        return sent + self._key_timers(WALL_CLOCK, self.now) + self._key_timers(EVENT_TIME, self.watermark)

    def _key_timers(self, clock: int, until: int) -> list[Sending]:
        sent: list[Sending] = []
        for _ in range(_TIMERS_AT_ONCE):
            if self.retry or (first := self.timers.first(clock)) is None or first[0] > until:
                break
            time, key = first
            self.timers.put(clock, key, None)
            sent += self._attempt(lambda: self.operator.key_timer(key))  # noqa: B023
            if self.retry:
                self.timers.put(clock, key, time)
        return sent

    def event_timer(self) -> int | None:
        first = self.timers.first(EVENT_TIME)
        return first[0] if first else None

    def next_timer(self) -> int | None:
        """When `timer` must be called, by the clock."""
        keyed, by_event_time = self.timers.first(WALL_CLOCK), self.event_timer()
        times = [micros(self.link.timer), keyed[0] if keyed else None, *map(self._batch_due, self.inputs)]
        times.append(0 if by_event_time is not None and by_event_time <= self.watermark else None)
        return min((max(time, 0) for time in times if time is not None), default=None)

    def save(self, *, whole: bool) -> dict[bytes, bytes | None]:
        changes = self.saved.save(whole=whole) | self.held.save(whole=whole) | self.timers.save(whole=whole)
        if self.watermark > -NEVER:
            changes[_WATERMARK] = b"%d" % self.watermark
        if self.ahead or self.has_saved_ahead:
            changes[_AHEAD] = self._write_ahead() if self.ahead else None
        self.has_saved_ahead = bool(self.ahead)
        return changes

    def _write_ahead(self) -> bytes:
        """Ports go by name, since the next version may number them differently. Latin-1 keeps any bytes."""
        names = {place: name for name, place in self.ports.items()}
        return json.dumps(
            [
                [
                    row,
                    line.decode(),
                    [[operation, names[port], data.decode("latin-1")] for operation, port, _, data in sent],
                ]
                for row, (line, sent) in self.ahead.items()
            ]
        ).encode()

    def restore(self, version: int, entries: dict[bytes, bytes]) -> None:
        if version <= self.operator.state_version and not all(
            is_entry(key) or key[:2] in (b"r[", b"t[") or key in (_WATERMARK, _AHEAD) for key in entries
        ):
            raise ValueError("the state is not that of a Python plugin")
        self.saved.restore(version, entries)
        self.held.restore(entries, can_hold=self.hook != "process")
        self.timers.restore(entries)
        self.watermark, self.has_saved_ahead = int(entries.get(_WATERMARK, self.watermark)), _AHEAD in entries
        for row, line, sent in json.loads(entries.get(_AHEAD, b"[]")):
            if self.hook != "process" or any(port not in self.ports for _, port, _ in sent):
                raise ValueError("the last version holds output that waits for a retry, and this one would lose it")
            self.ahead[row] = (
                line.encode(),
                [(it, self.ports[port], 0, data.encode("latin-1")) for it, port, data in sent],
            )
