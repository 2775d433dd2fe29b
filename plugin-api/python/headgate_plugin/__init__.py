"""Write Headgate operator plugins in Python.

A plugin is a file with one subclass of `Operator`, `BatchOperator` or `TableOperator`. The daemon supplies this module
to the process that runs it, so installing it is only for editors and tests.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

__all__ = ["BatchOperator", "Event", "Operator", "PortOutput", "Results", "TableOperator"]

Event = dict[str, Any]

Results = Iterable[Any]
"""What a hook yields: dicts, lists of dicts, pandas DataFrames, or any of those in a `PortOutput`."""


@dataclass(frozen=True)
class PortOutput:
    """A dict, a list of dicts or a DataFrame for one port. What is yielded bare goes to `out`."""

    data: Any
    port: str = "out"


class Operator:
    """Handles one event at a time. An exception sends the event to `err`, and discards what was yielded for it."""

    name: ClassVar[str | None] = None
    """Default: the file's name. State passes only between plugins of the same name."""

    version: ClassVar[str | None] = None
    """Shown in metrics and logs. Default: the start of the file's digest."""

    state_version: ClassVar[int] = 1
    """Raise it when `state` changes its shape, and write `migrate`. Newer state is refused."""

    inputs: ClassVar[Sequence[str]] = ("in",)

    outputs: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    """Ports besides `out` and `err`, or `out` itself. Each may have a `label`, a `kind` and a `schema`."""

    options_schema: ClassVar[Mapping[str, Any] | None] = None
    """A JSON Schema, by which options are checked, converted and given defaults. Without one, any are taken."""

    options: dict[str, Any]
    """The node's options as they are now. A dict that the class has under this name gives defaults."""

    state: dict[Any, Any]
    """JSON values that outlast swaps, crashes and restarts. No other attribute does."""

    now: float
    """The daemon's time, in seconds since 1970 UTC."""

    _timer: float | None
    _counts: dict[str, int]

    @classmethod
    def check(cls, options: Mapping[str, Any]) -> None:
        """Raise to refuse options, whether a file or a control message brings them."""

    def open(self) -> None:
        """Runs once in each process, with `options` set and `state` restored. Load models here."""

    def process(self, event: Event, port: str) -> Results:
        """An event that is not yielded is dropped."""
        raise NotImplementedError

    def timer(self) -> Results:
        """Runs when the time given to `set_timer` has come, and once after every start or swap."""
        return ()

    def finish(self) -> Results:
        """Runs when all input has ended."""
        return ()

    def migrate(self, version: int, state: dict[Any, Any]) -> dict[Any, Any]:
        """Converts the state of an earlier `state_version`. Raise to refuse the swap."""
        raise ValueError(f"this version cannot convert state of version {version} to {self.state_version}")

    def set_timer(self, time: float | None) -> None:
        """Asks for `timer` at a time such as `self.now + 5`, in place of any earlier request."""
        self._timer = None if time is None else float(time)

    def count(self, name: str, amount: int = 1) -> None:
        """Adds to one of up to 64 counters on the metrics page."""
        is_name = 0 < len(name.encode()) <= 128 and all(letter.isalnum() or letter in "_-" for letter in name)
        if not is_name or not 0 <= amount < 2**53 or (name not in self._counts and len(self._counts) == 64):
            raise ValueError(
                "a node has up to 64 counters, which only go up, and are named with letters, digits, _ and -"
            )
        self._counts[name] = self._counts.get(name, 0) + int(amount)


class BatchOperator(Operator):
    """Handles the events of each port some at a time. An exception sends them all to `err`."""

    batch_size: ClassVar[int] = 100
    """The option `batch_size` goes before it."""

    def process_batch(self, events: list[Event], port: str) -> Results:
        """Gets `batch_size` events, and at the port's end the remainder."""
        raise NotImplementedError


class TableOperator(Operator):
    """Handles the whole input of each port at once, so that must be finite. An exception sends it all to `err`."""

    def process_table(self, rows: list[Event], port: str) -> Results:
        """Runs once for each input port, also an empty one. `pandas.DataFrame(rows)` makes a table of them."""
        raise NotImplementedError
