"""Loads a plugin's file, and runs its hooks whether they are `async` or not."""

import functools
import linecache
import re
import sys
import traceback
import types
from collections.abc import AsyncIterable, Awaitable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import BatchOperator, Codec, Operator, Retry, Sink, Source, TableOperator, _Link, _Plugin

if TYPE_CHECKING:
    import asyncio

# The most particular class comes first.
_MAIN_HOOKS: dict[type, tuple[str, ...]] = {
    TableOperator: ("process_table",),
    BatchOperator: ("process_batch",),
    Operator: ("process",),
    Source: ("poll",),
    Sink: ("send",),
    Codec: ("decode", "encode"),
}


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


def as_retry(retry: Retry, row: int = 0) -> dict[str, Any]:
    """As the daemon's `protocol.rs` has it."""
    after = min(float(retry.after or 0), 86_400)
    return {"row": row, "after": round(after * 1e6) if after > 0 else 0, "why": as_text(retry)}


def as_text(reason: object) -> str:
    return str(reason)[:4000].encode(errors="replace").decode()


@functools.cache
def _loop() -> "asyncio.AbstractEventLoop":
    """One loop serves all hooks, so a session made in `open` works later. Only `async` plugins import asyncio."""
    import asyncio

    return asyncio.new_event_loop()


async def _collect(results: AsyncIterable[Any]) -> list[Any]:
    return [result async for result in results]


def settled(result: Any) -> Any:
    """What a hook has returned, once it has run to its end if it is `async`."""
    if isinstance(result, AsyncIterable):
        result = _collect(result)
    return _loop().run_until_complete(result) if isinstance(result, Awaitable) else result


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
            if isinstance(kind, type) and issubclass(kind, _Plugin) and kind.__module__ == "__plugin__"
        }
        leaves = [kind for kind in own if not any(other is not kind and issubclass(other, kind) for other in own)]
        if len(leaves) != 1:
            raise ValueError(
                "the file must define one subclass of headgate_plugin.Operator, Source, Sink or Codec, "
                f"and defines {len(leaves)}"
            )
        self.kind: Any = leaves[0]
        hooks = next((hooks for base, hooks in _MAIN_HOOKS.items() if issubclass(self.kind, base)), ("process",))
        self.hook = hooks[0]
        self.role = {"poll": "source", "send": "sink", "decode": "codec"}.get(self.hook, "operator")
        if not any(map(self.defines, hooks)):
            raise ValueError(f"{self.kind.__name__} must define `{self.hook}`")
        if isinstance(inputs := getattr(self.kind, "inputs", ()), str) and self.role == "operator":
            raise ValueError(f'`inputs` must be a list of names, such as ["{inputs}"]')
        if self.kind.options_schema and not {"properties", "additionalProperties"} & self.kind.options_schema.keys():
            raise ValueError('`options_schema` is a JSON Schema, so it lists the options under "properties"')
        self.name = self.kind.name or re.sub(r"[^\w-]", "_", Path(file).stem)
        self.version = str(self.kind.version or digest[:8])

    def defines(self, hook: str) -> bool:
        return getattr(getattr(self.kind, hook, None), "__module__", __package__) != __package__

    def check(self, options: dict[str, Any], needs: str | None = None) -> None:
        if needs and not self.defines(needs):
            raise ValueError(f"the plugin has no `{needs}` method, which this node needs")
        self.kind.check(options)

    def create(self, options: dict[str, Any], **attributes: Any) -> Any:
        """The attributes are there before the plugin's own `__init__` runs."""
        plugin = self.kind.__new__(self.kind)
        for name, value in {"options": options, "now": 0.0, "_headgate": _Link(), **attributes}.items():
            setattr(plugin, name, value)
        self.kind.__init__(plugin)
        return plugin

    def schema(self) -> dict[str, Any]:
        schema = dict(self.kind.options_schema or {"additionalProperties": True})
        properties = dict(schema.get("properties", {}))
        if issubclass(self.kind, BatchOperator):
            properties.setdefault("batch_size", {"type": "integer", "minimum": 1, "default": self.kind.batch_size})
        for name, default in getattr(self.kind, "options", {}).items():
            properties[name] = {**properties.get(name, {}), "default": default}
        return {**schema, "properties": properties}

    def manifest(self) -> dict[str, Any]:
        kind = self.kind
        common = {"name": self.name, "version": self.version, "role": self.role, "options": self.schema()}
        if self.role != "operator":
            own = {"source": ["finite"], "sink": ["takes_changelog", "reads_metadata"], "codec": ["framing"]}[self.role]
            return common | {name: getattr(kind, name) for name in own}
        return common | {
            "finite_input": issubclass(kind, TableOperator),
            "inserts_only": issubclass(kind, BatchOperator),
            "sends_changelog": kind.sends_changelog is True,
            "needs_watermark": kind.needs_watermark is True,
            "inputs": list(kind.inputs),
            "outputs": dict(kind.outputs) if isinstance(kind.outputs, Mapping) else {port: {} for port in kind.outputs},
        }
