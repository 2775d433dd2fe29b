"""Write Headgate plugins in Python.

A plugin is a file with one subclass of `Operator`, `BatchOperator`, `TableOperator`, `Source`, `Sink` or `Codec`. The
daemon supplies this module to the process that runs it, so installing it is only for editors and tests.
"""

import math
import re
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, TypeVar

__all__ = [
    "BatchOperator",
    "Codec",
    "Event",
    "Operator",
    "PortOutput",
    "Record",
    "Rejected",
    "Results",
    "Retry",
    "Sink",
    "Source",
    "Split",
    "TableOperator",
]

Event = dict[str, Any]

Results = Iterable[Any]
"""What a hook yields: dicts, lists of dicts, bytes, pandas DataFrames, or any of those in a `PortOutput`."""

_Value = TypeVar("_Value")
_MaybeAsync = Iterable[_Value] | AsyncIterable[_Value] | Awaitable[Any] | None
_TAKEN_LABELS = ("pipeline", "operator", "node", "counter", "gauge", "le", "quantile")


@dataclass(frozen=True)
class PortOutput:
    """A dict, a list of dicts or a DataFrame for one port. What is yielded bare goes to `out`."""

    data: Any
    port: str = "out"


@dataclass(frozen=True)
class Record:
    """What a source yields to give a dict or bytes a partition, which has an order of its own, or metadata."""

    data: Any
    partition: str = ""
    meta: Mapping[str, Any] | None = None


@dataclass(frozen=True)
class Rejected:
    """What a sink yields for an event that is not stored. It goes to `err`, or with `retry` it comes again."""

    position: int
    reason: str
    retry: bool = False


class Retry(Exception):
    """Asks to be called again with the same input, after at least `after` seconds. The default is a growing wait."""

    def __init__(self, reason: object = "", after: float | None = None) -> None:
        super().__init__(reason)
        self.after = after


class Split(Exception):
    """A sink has stored nothing, and wants the events again in halves. One that fails alone goes to `err`."""

    def __init__(self, reason: object = "", *, too_large: bool = False) -> None:
        super().__init__(reason)
        self.too_large = too_large


@dataclass
class _Link:
    """What a plugin has asked of the daemon. It takes only one attribute, so that names hardly clash."""

    timer: float | None = None
    watermark: float | None = None
    set_key_timer: Callable[[Any, float | None, bool], None] = lambda *_: None
    counts: dict[str, int] = field(default_factory=dict)
    gauges: dict[str, float] = field(default_factory=dict)
    series: dict[str, set[str]] = field(default_factory=lambda: {"counter": set(), "gauge": set()})
    has_ended: bool = False
    is_behind: bool = False
    partitions: list[str] | None = None

    def series_key(self, kind: str, name: str, labels: Mapping[str, Any] | None) -> str:
        """As in the daemon's `series.rs`."""
        parts = [name, *(str(part) for label in labels.items() for part in label)] if labels else [name]
        key, known = "\0".join(parts), self.series[kind]
        if key not in known:
            is_name = 0 < len(name.encode()) <= 128 and all(letter.isalnum() or letter in "_-" for letter in name)
            if not is_name or len({other.partition("\0")[0] for other in known} | {name}) > 64:
                raise ValueError(f"a node has up to 64 {kind}s, which are named with letters, digits, _ and -")
            if len(parts) > 17 or any(len(part.encode()) > 256 or "\0" in part for part in parts):
                raise ValueError("a series has at most 8 labels, each of up to 256 bytes")
            if any(label in _TAKEN_LABELS or not re.fullmatch("[a-zA-Z][a-zA-Z0-9_]*", label) for label in parts[1::2]):
                raise ValueError(f"a label is named with letters, digits and _, and is none of {_TAKEN_LABELS}")
            if sum(map(len, self.series.values())) >= 1000:
                raise ValueError("a node has at most 1,000 series of counters and gauges")
            known.add(key)
        return key


_METADATA: ContextVar[Callable[[], Any]] = ContextVar("metadata")


class _Given(Generic[_Value]):
    """A value from the daemon. Unlike a property, it is hidden by a plugin's own attribute of the same name."""

    def __init__(self, read: Callable[[Any], _Value]) -> None:
        self.read = read

    def __get__(self, plugin: object, _: type | None = None) -> _Value:
        if plugin is None:
            raise AttributeError("only an instance has this attribute")
        return self.read(plugin)


def _metadata(_: object) -> Any:
    read = _METADATA.get(None)
    if read is None:
        raise AttributeError("`self.meta` exists only in `process`, and in the `send` of a sink")
    return read()


class _Plugin:
    name: ClassVar[str | None] = None
    """Default: the file's name. State passes only between plugins of the same name."""

    version: ClassVar[str | None] = None
    """Shown in metrics and logs. Default: the start of the file's digest."""

    options_schema: ClassVar[Mapping[str, Any] | None] = None
    """A JSON Schema, by which options are checked, converted and given defaults. Without one, any are taken."""

    options: dict[str, Any]
    """The node's options as they are now. A dict that the class has under this name gives defaults."""

    now: float
    """The daemon's time, in seconds since 1970 UTC."""

    _headgate: _Link

    @classmethod
    def check(cls, options: Mapping[str, Any]) -> None:
        """Raise to refuse options, whether a file or a control message brings them."""

    def open(self) -> Awaitable[None] | None:
        """Runs once in each process, with `options` set and any `state` restored. Connect, or load models, here."""

    def count(self, name: str, amount: int = 1, labels: Mapping[str, Any] | None = None) -> None:
        """Adds to one of up to 64 counters on the metrics page."""
        if not 0 <= amount < 2**53:
            raise ValueError("a counter only goes up")
        key = self._headgate.series_key("counter", name, labels)
        self._headgate.counts[key] = self._headgate.counts.get(key, 0) + int(amount)

    def gauge(self, name: str, value: float, labels: Mapping[str, Any] | None = None) -> None:
        """Sets one of up to 64 gauges on the metrics page."""
        if not math.isfinite(value):
            raise ValueError("a gauge must be a finite number")
        self._headgate.gauges[self._headgate.series_key("gauge", name, labels)] = float(value)


class _Stateful(_Plugin):
    state_version: ClassVar[int] = 1
    """Raise it when `state` changes its shape, and write `migrate`. Newer state is refused."""

    state: dict[Any, Any]
    """JSON values that outlast swaps, crashes and restarts. No other attribute does."""

    def migrate(self, version: int, state: dict[Any, Any]) -> dict[Any, Any]:
        """Converts the state of an earlier `state_version`. Raise to refuse the swap."""
        raise ValueError(f"this version cannot convert state of version {version} to {self.state_version}")


class Operator(_Stateful):
    """Handles one event at a time. An exception sends the event to `err`, and discards what was yielded for it."""

    inputs: ClassVar[Sequence[str]] = ("in",)

    outputs: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    """Ports besides `out` and `err`, or `out` itself. Each may have a `label`, a `kind` and a `schema`."""

    concurrency: ClassVar[int] = 1
    """How many calls of an `async def process` may be under way at once. The output keeps its order."""

    sends_changelog: ClassVar[bool] = False
    """Set it to change `self.meta["op"]`."""

    needs_watermark: ClassVar[bool] = False
    """Set it if the plugin goes by event time. A node that lacks the option `watermark` is then refused."""

    meta: _Given[dict[str, Any]] = _Given(_metadata)
    """In `process`: the event's metadata. What is yielded gets it as it is then. A row's kind is `"op"`."""

    watermark: _Given[float | None] = _Given(lambda plugin: plugin._headgate.watermark)
    """The event time that all input has reached, by the node's `watermark` option. Infinite after the end."""

    def process(self, event: Any, port: str) -> _MaybeAsync[Any]:
        """Gets a dict, or bytes from the `bytes` codec. An event that is not yielded is dropped."""
        raise NotImplementedError

    def timer(self) -> _MaybeAsync[Any]:
        """Runs when the time given to `set_timer` has come, and once after every start or swap."""
        return ()

    def key_timer(self, key: Any) -> _MaybeAsync[Any]:
        """Runs when the time given to `set_key_timer` has come."""
        return ()

    def finish(self) -> _MaybeAsync[Any]:
        """Runs when all input has ended."""
        return ()

    def set_timer(self, time: float | None) -> None:
        """Asks for `timer` at a time such as `self.now + 5`, in place of any earlier request."""
        self._headgate.timer = None if time is None else float(time)

    def set_key_timer(self, key: Any, time: float | None, *, event_time: bool = False) -> None:
        """Asks for `key_timer` by the clock, or by the watermark. These timers are kept with the state."""
        self._headgate.set_key_timer(key, time, event_time)


class BatchOperator(Operator):
    """Handles the events of each port some at a time. An exception sends them all to `err`."""

    batch_size: ClassVar[int] = 100
    """The option `batch_size` goes before it."""

    batch_linger_seconds: ClassVar[float | None] = None
    """How long the first event of a batch waits for the others. Default: until the port's end."""

    def process_batch(self, events: list[Event], port: str) -> _MaybeAsync[Any]:
        """Gets `batch_size` events, or fewer after the linger and at the port's end."""
        raise NotImplementedError


class TableOperator(Operator):
    """Handles the whole input of each port at once, so that must be finite. An exception sends it all to `err`."""

    def process_table(self, rows: list[Event], port: str) -> _MaybeAsync[Any]:
        """Runs once for each input port, also an empty one. `pandas.DataFrame(rows)` makes a table of them."""
        raise NotImplementedError


class Source(_Stateful):
    """Reads from another system. `state` says how far, and is stored together with what `poll` has yielded."""

    finite: ClassVar[bool] = False
    """Set it if the input always ends, so that queries which need the whole input can read it."""

    def poll(self) -> _MaybeAsync[Any]:
        """Yields dicts, bytes or `Record`s, and should return within a second or so. It is called again and again.

        After an exception neither the records nor the changes to `state` count. `Retry` keeps this object, and any
        other exception starts a new process.
        """
        raise NotImplementedError

    def committed(self, state: dict[Any, Any]) -> Awaitable[None] | None:
        """All records up to this state are safe, so acknowledge them. An earlier process may have given them."""

    def close(self) -> Awaitable[None] | None:
        """Runs before a swap or a stop, but not before a crash."""

    def end(self) -> None:
        """Says that nothing comes after this poll."""
        self._headgate.has_ended = True

    def behind(self) -> None:
        """Says that older input is still waiting after this poll. Nodes that the source controls wait for it."""
        self._headgate.is_behind = True

    def set_partitions(self, names: Iterable[str]) -> None:
        """Names all partitions that the source now reads, so that windows wait for each of them."""
        self._headgate.partitions = list(map(str, names))


class Sink(_Plugin):
    """Sends events to another system. The daemon gathers them, and does the retrying."""

    takes_changelog: ClassVar[bool] = False
    """Set it to get each row's kind as `"op"` in `meta`. Otherwise a changelog's rows have the field `@op`."""

    reads_metadata: ClassVar[bool] = False
    """Set it to get the other metadata in `meta`."""

    meta: _Given[list[dict[str, Any]]] = _Given(_metadata)
    """In `send`: the metadata of each event."""

    key: str
    """In `send`: what the node's `key` template gives for all these events, or empty."""

    marker: str | None
    """In `send`, with `delivery: exactly_once`: store it in one transaction with the events.

    If you yield any `Rejected`, store nothing: the others come again.
    """

    def send(self, events: list[Any]) -> _MaybeAsync[Rejected]:
        """Returning says that every event is stored, except those for which a `Rejected` was yielded.

        After an exception all events come again. `Retry` and `Split` keep this object, and any other exception starts a
        new process.
        """
        raise NotImplementedError

    def recover(self, sink_id: str) -> Awaitable[str | None] | str | None:
        """Define it to allow `delivery: exactly_once`. Returns the last marker that was stored under this id."""
        raise NotImplementedError

    def close(self) -> Awaitable[None] | None:
        """Runs before a swap or a stop, but not before a crash."""


class Codec(_Plugin):
    """A format for sources and sinks. An exception sends the record or the event to `err`."""

    framing: ClassVar[str] = "lines"
    """How records are found in a stream: "lines", "length" (four bytes, the highest first) or "message"."""

    def decode(self, record: bytes) -> Any:
        """Returns a dict, or a list of dicts."""
        raise NotImplementedError

    def encode(self, event: Any) -> bytes:
        """Returns the record, without its framing."""
        raise NotImplementedError
