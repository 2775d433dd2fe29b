"""Loads a plugin and drives it through its hooks, for a worker and for the test harness alike."""

import itertools
import json
import linecache
import re
import sys
import traceback
import types
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from . import BatchOperator, Operator, PortOutput, Results, TableOperator, _state
from ._json import events_in, read, write

# As in the daemon's `sendings.rs`.
EMIT, REJECT, REJECT_HELD = 2, 4, 5
NO_ROW = 0xFFFFFFFF
Sending = tuple[int, int, int, bytes]
"""An operation, a port, a row and bytes."""

_MOST_SENT = 512 << 20
_MOST_HELD = 256 << 20


def explain(error: BaseException) -> str:
    """The cause first, since a log line shows only the start, and then the plugin's own part of the traceback."""
    if isinstance(error, MemoryError):
        # No event is to blame until a fresh worker has failed on it too.
        raise error
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if "headgate_plugin" not in frame.filename]
    *source, cause = (
        traceback.format_exception_only(error)
        if isinstance(error, SyntaxError)
        else [f"{type(error).__name__}: {error}"]
    )
    lines = "".join(traceback.format_list(frames[-20:]) + source)
    text = cause.rstrip()[:4000] + (f"\nTraceback (most recent call last):\n{lines.rstrip()}" if lines else "")
    return text.encode(errors="replace").decode()


class Plugin:
    """One version of a plugin's file."""

    def __init__(self, file: str, source: bytes, digest: str) -> None:
        # The file may have changed by the time that a traceback quotes it.
        linecache.cache[file] = (len(source), None, source.decode(errors="replace").splitlines(keepends=True), file)
        # Last, so that a plugin which is called like a standard module does not hide that.
        sys.path.append(str(Path(file).parent))
        module = sys.modules["__plugin__"] = types.ModuleType("__plugin__")
        module.__file__ = file
        exec(compile(source, file, "exec"), module.__dict__)
        own = {
            kind
            for kind in vars(module).values()
            if isinstance(kind, type) and issubclass(kind, Operator) and kind.__module__ == "__plugin__"
        }
        leaves = [kind for kind in own if not any(other is not kind and issubclass(other, kind) for other in own)]
        if len(leaves) != 1:
            raise ValueError(
                f"the file must define one subclass of headgate_plugin.Operator, and defines {len(leaves)}"
            )
        self.kind = leaves[0]
        self.hook = (
            "process_table"
            if issubclass(self.kind, TableOperator)
            else "process_batch"
            if issubclass(self.kind, BatchOperator)
            else "process"
        )
        if getattr(self.kind, self.hook).__module__ == Operator.__module__:
            raise ValueError(f"{self.kind.__name__} must define `{self.hook}`")
        if isinstance(self.kind.inputs, str):
            raise ValueError(f'`inputs` must be a list of names, such as ["{self.kind.inputs}"]')
        if self.kind.options_schema and not {"properties", "additionalProperties"} & self.kind.options_schema.keys():
            raise ValueError('`options_schema` is a JSON Schema, so it lists the options under "properties"')
        self.name = self.kind.name or re.sub(r"[^\w-]", "_", Path(file).stem)
        self.version = str(self.kind.version or digest[:8])

    def schema(self) -> dict[str, Any]:
        schema = dict(self.kind.options_schema or {"additionalProperties": True})
        properties = dict(schema.get("properties", {}))
        if issubclass(self.kind, BatchOperator):
            properties.setdefault("batch_size", {"type": "integer", "minimum": 1, "default": self.kind.batch_size})
        for name, default in getattr(self.kind, "options", {}).items():
            properties[name] = {**properties.get(name, {}), "default": default}
        return {**schema, "properties": properties}

    def manifest(self) -> dict[str, Any]:
        outputs = self.kind.outputs
        return {
            "name": self.name,
            "version": self.version,
            "finite_input": issubclass(self.kind, TableOperator),
            "inserts_only": issubclass(self.kind, BatchOperator),
            "options": self.schema(),
            "inputs": list(self.kind.inputs),
            "outputs": dict(outputs) if isinstance(outputs, Mapping) else {port: {} for port in outputs},
        }


class Instance:
    def __init__(self, plugin: Plugin, options: dict[str, Any]) -> None:
        manifest = plugin.manifest()
        self.inputs: list[str] = list(dict.fromkeys(manifest["inputs"])) or ["in"]
        self.ports = {"out": 0} | {
            port: place for place, port in enumerate((port for port in manifest["outputs"] if port != "out"), 2)
        }
        self.hook = plugin.hook
        self.operator = operator = plugin.kind.__new__(plugin.kind)
        operator.options, operator.state, operator.now, operator._counts = options, {}, 0.0, {}
        operator._timer = None if plugin.kind.timer is Operator.timer else 0.0
        plugin.kind.__init__(operator)
        # The lines that wait for a batch to fill or a port to end, in the runs that they were saved in.
        self.held: dict[str, list[list[bytes]]] = {port: [] for port in self.inputs}
        self.held_bytes = 0
        self.saved: dict[bytes, bytes] = {}
        self.saved_runs: dict[bytes, list[bytes]] = {}

    def _sendings(self, results: Results, row: int) -> Iterator[Sending]:
        is_one = isinstance(results, Mapping | PortOutput) or hasattr(results, "itertuples")
        for result in [results] if is_one else results or ():
            data, port = (result.data, result.port) if isinstance(result, PortOutput) else (result, "out")
            if port not in self.ports:
                why = "raise an exception to send an event there" if port == "err" else "add it to `outputs`"
                error = ValueError(f"the plugin does not declare the port `{port}`; {why}")
                # Thrown at the `yield`, the traceback names that line.
                if isinstance(results, types.GeneratorType):
                    results.throw(error)
                raise error
            for event in events_in(data):
                yield EMIT, self.ports[port], row, write(event)

    def _whole(self, run: Callable[[], Results], row: int) -> list[Sending]:
        sent, size = [], 0
        for sending in self._sendings(run(), row):
            sent.append(sending)
            size += len(sending[3]) + 100
            if size > _MOST_SENT:
                raise ValueError("one call yielded more than 512 MiB")
        return sent

    def process(self, place: int, lines: Iterable[bytes | None]) -> list[Sending]:
        """A line is None for opaque bytes."""
        port, sent, run = self.inputs[place], list[Sending](), list[bytes]()
        for row, line in enumerate(lines):
            try:
                if line is None:
                    raise ValueError("a Python plugin cannot take opaque bytes; use the `text` codec")
                if self.hook == "process":
                    sent += self._whole(lambda: self.operator.process(read(line), port), row)  # noqa: B023
                    continue
                if self.held_bytes + len(line) > _MOST_HELD:
                    raise ValueError("the plugin already holds 256 MiB of events")
                run.append(line)
                self.held_bytes += len(line)
            except Exception as error:
                sent.append((REJECT, 0, row, explain(error).encode()))
        if run:
            self.held[port].append(run)
        return sent + self._batches(port, is_over=False)

    def _batches(self, port: str, *, is_over: bool) -> list[Sending]:
        operator, sent = self.operator, list[Sending]()
        size = operator.options.get("batch_size", 1)
        if not isinstance(operator, BatchOperator) or (not is_over and sum(map(len, self.held[port])) < size):
            return sent
        lines = list(itertools.chain.from_iterable(self.held[port]))
        taken = len(lines) if is_over else len(lines) - len(lines) % size
        self.held[port] = [lines[taken:]] if lines[taken:] else []
        self.held_bytes -= sum(map(len, lines[:taken]))
        for batch in (lines[start : start + size] for start in range(0, taken, size)):
            sent += self._attempt(lambda: operator.process_batch(list(map(read, batch)), port), batch)  # noqa: B023
        return sent

    def _attempt(self, run: Callable[[], Results], lines: Iterable[bytes] = ()) -> list[Sending]:
        """A hook runs to its end in one call, since a generator's place in it could not be saved."""
        try:
            return self._whole(run, NO_ROW)
        except Exception as error:
            why = explain(error).encode()
            return _refusals(lines, why) or [(REJECT, 0, NO_ROW, why)]

    def _take_held(self, port: str) -> list[bytes]:
        lines, self.held[port] = list(itertools.chain.from_iterable(self.held[port])), []
        self.held_bytes -= sum(map(len, lines))
        return lines

    def disown(self, place: int, why: str) -> list[Sending]:
        is_batched = isinstance(self.operator, BatchOperator)
        return _refusals(self._take_held(self.inputs[place]), why.encode()) if is_batched else []

    def end(self, place: int, *, is_last: bool) -> list[Sending]:
        operator, port = self.operator, self.inputs[place]
        sent = self._batches(port, is_over=True)
        if isinstance(operator, TableOperator):
            lines = self._take_held(port)
            sent += self._attempt(lambda: operator.process_table(list(map(read, lines)), port), lines)
        return sent + (self._attempt(operator.finish) if is_last else [])

    def timer(self) -> list[Sending]:
        self.operator._timer = None
        return self._attempt(self.operator.timer)

    def save(self, *, whole: bool) -> dict[bytes, bytes | None]:
        """A key is `s` and the JSON of a key of `state`, or `r` and the JSON of a port and a run's number."""
        entries = {}
        for key, value in self.operator.state.items():
            try:
                entries[b"s" + json.dumps(key).encode()] = _state.write(value)
            except (TypeError, ValueError) as error:
                raise ValueError(f"self.state[{key!r}] is not JSON: {error}") from None
        runs = {
            b"r" + json.dumps([port, number]).encode(): run
            for port, held in self.held.items()
            for number, run in enumerate(held)
        }
        changes: dict[bytes, bytes | None] = (
            {}
            if whole
            else dict.fromkeys((self.saved.keys() - entries.keys()) | (self.saved_runs.keys() - runs.keys()))
        )
        changes |= {key: value for key, value in entries.items() if whole or self.saved.get(key) != value}
        changes |= {key: b"\n".join(run) for key, run in runs.items() if whole or self.saved_runs.get(key) is not run}
        self.saved, self.saved_runs = entries, runs
        return changes

    def restore(self, version: int, entries: dict[bytes, bytes]) -> None:
        operator = self.operator
        if version > operator.state_version:
            raise ValueError(f"the state has version {version}, and this plugin reads up to {operator.state_version}")
        if any(
            key[:2] not in (b's"', b"r[") and not re.fullmatch(rb"s(-?\d.*|\[.*|true|false|null)", key)
            for key in entries
        ):
            raise ValueError("the state is not that of a Python plugin")
        own = {key: value for key, value in entries.items() if key.startswith(b"s")}
        state = {_state.hashable(json.loads(key[1:])): _state.read(value) for key, value in own.items()}
        if version < operator.state_version and state:
            state = operator.migrate(version, state)
            if not isinstance(state, Mapping):
                raise TypeError(f"`migrate` must return the new state as a dict, and returned {state!r:.80}")
        operator.state.update(state)
        for (port, _), key in sorted((json.loads(key[1:]), key) for key in entries if key.startswith(b"r")):
            if self.hook == "process" or port not in self.held:
                raise ValueError(
                    f"the last version still holds events of the port `{port}`, and this one would lose them"
                )
            self.saved_runs[key] = entries[key].split(b"\n")
            self.held[port].append(self.saved_runs[key])
            self.held_bytes += sum(map(len, self.saved_runs[key]))
        self.saved = own


def _refusals(lines: Iterable[bytes], why: bytes) -> list[Sending]:
    return [(REJECT_HELD, 0, NO_ROW, line + b"\n" + why) for line in lines]
