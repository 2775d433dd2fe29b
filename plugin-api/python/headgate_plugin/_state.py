"""`self.state` as stored JSON, of which a save writes only what may have changed."""

import contextlib
import json
import re
import sys
from collections.abc import Iterator, Mapping
from typing import Any

_PAIRS = "\0pairs"
_MAY_BE_CONVERTED = re.compile(r'[{,]"(-?\d[^"]*|true|false|null|NaN|-?Infinity)":')


def _scalar(value: Any) -> Any:
    """A NumPy number comes back as Python's own. Anything else would come back as something that it was not."""
    if getattr(getattr(value, "dtype", None), "kind", "") in ("b", "i", "u", "f") and not value.shape:
        return value.item()
    raise TypeError(f"it holds a value of type {type(value).__name__}")


_encode = json.JSONEncoder(separators=(",", ":"), default=_scalar).encode


def _paired(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return list(map(_paired, value))
    if not isinstance(value, dict):
        return value
    pairs = [(key, _paired(item)) for key, item in value.items()]
    return dict(pairs) if all(isinstance(key, str) for key in value) else {_PAIRS: pairs}


def write(value: Any) -> bytes:
    """Keys that are no strings come back as they were."""
    with contextlib.suppress(TypeError):
        if not _MAY_BE_CONVERTED.search(text := _encode(value)):
            return text.encode()
    return _encode(_paired(value)).encode()


def hashable(key: Any) -> Any:
    return tuple(map(hashable, key)) if isinstance(key, list) else key


def _unpaired(members: dict[str, Any]) -> dict[Any, Any]:
    return {hashable(key): item for key, item in members[_PAIRS]} if _PAIRS in members else members


def read(text: bytes) -> Any:
    return json.loads(text, object_hook=_unpaired if b"\\u0000pairs" in text else None)


_CONTAINERS = (dict, list, tuple)


class State(dict[Any, Any]):
    """A dict that notes the keys which were written, and those whose values were handed out and can be changed."""

    __slots__ = ("touched",)

    def __init__(self, *arguments: Any, **members: Any) -> None:
        super().__init__(*arguments, **members)
        self.touched: dict[Any, None] = dict.fromkeys(self)

    def __getitem__(self, key: Any) -> Any:
        value = dict.__getitem__(self, key)
        if isinstance(value, _CONTAINERS):
            self.touched[key] = None
        return value

    def get(self, key: Any, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def __setitem__(self, key: Any, value: Any) -> None:
        dict.__setitem__(self, key, value)
        self.touched[key] = None

    def setdefault(self, key: Any, default: Any = None) -> Any:
        self.touched[key] = None
        return dict.setdefault(self, key, default)

    def update(self, *arguments: Any, **members: Any) -> None:
        new = dict(*arguments, **members)
        dict.update(self, new)
        self.touched |= dict.fromkeys(new)

    def __ior__(self, other: Any) -> "State":  # type: ignore[misc]
        self.update(other)
        return self

    def __delitem__(self, key: Any) -> None:
        dict.__delitem__(self, key)
        self.touched[key] = None

    def pop(self, key: Any, *default: Any) -> Any:
        if key in self:
            self.touched[key] = None
        return dict.pop(self, key, *default)

    def popitem(self) -> tuple[Any, Any]:
        item = dict.popitem(self)
        self.touched[item[0]] = None
        return item

    def clear(self) -> None:
        self.touched |= dict.fromkeys(self)
        dict.clear(self)

    def values(self) -> Any:
        self.touched |= dict.fromkeys(self)
        return dict.values(self)

    def items(self) -> Any:
        self.touched |= dict.fromkeys(self)
        return dict.items(self)

    def __iter__(self) -> Iterator[Any]:
        """Without this, `dict(state)`, `state.copy()` and `state | other` would not go through `__getitem__`."""
        return dict.__iter__(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def _most_references(container: Any) -> int:
    most = 0
    for item in container.values() if isinstance(container, dict) else container:
        if isinstance(item, _CONTAINERS) and item != ():
            most = max(most, sys.getrefcount(item), _most_references(item))
    return most


def _references(state: State, key: Any) -> tuple[int, int]:
    value = dict.get(state, key)
    return (sys.getrefcount(value), _most_references(value)) if isinstance(value, _CONTAINERS) else (0, 0)


_UNSHARED = _references(State(key=[[]]), "key") if hasattr(sys, "getrefcount") else None


def _is_shared(state: State, key: Any) -> bool:
    """Whether the plugin still holds some part of a value, and so can change it without using the state."""
    return _UNSHARED is None or any(
        count > limit for count, limit in zip(_references(state, key), _UNSHARED, strict=True)
    )


def is_entry(key: bytes) -> bool:
    return bool(re.fullmatch(rb's(".*|-?\d.*|\[.*|true|false|null)', key))


def read_entries(entries: Mapping[bytes, bytes]) -> dict[Any, Any]:
    return {hashable(json.loads(key[1:])): read(value) for key, value in entries.items() if key.startswith(b"s")}


def migrated(plugin: Any, version: int, state: dict[Any, Any]) -> Mapping[Any, Any]:
    if version > plugin.state_version:
        raise ValueError(f"the state has version {version}, and this plugin reads up to {plugin.state_version}")
    new = plugin.migrate(version, state) if version < plugin.state_version and state else state
    if not isinstance(new, Mapping):
        raise TypeError(f"`migrate` must return the new state as a dict, and returned {new!r:.80}")
    return new


class Saved:
    """What was last saved of a plugin's `state`. An entry's key is `s` and the JSON of the key."""

    def __init__(self, plugin: Any) -> None:
        self.plugin, self.tracked = plugin, plugin.state
        self.entries: dict[Any, tuple[bytes, bytes]] = {}

    def restore(self, version: int, entries: Mapping[bytes, bytes]) -> None:
        own = {key: value for key, value in entries.items() if key.startswith(b"s")}
        self.entries = {hashable(json.loads(key[1:])): (key, value) for key, value in own.items()}
        state, plugin = self.plugin.state, self.plugin
        dict.update(state, migrated(plugin, version, {key: read(value) for key, (_, value) in self.entries.items()}))
        if version < plugin.state_version:
            self.tracked = None

    def _touched(self) -> list[Any]:
        """A plugin may have put a mapping of its own in the place of `state`, and then any key may have changed."""
        state = self.plugin.state
        if state is not self.tracked or not isinstance(state, State):
            return [*state, *(key for key in self.entries if key not in state)]
        return list(state.touched)

    def save(self, *, whole: bool) -> dict[bytes, bytes | None]:
        state, new = self.plugin.state, dict[Any, tuple[bytes, bytes] | None]()
        read_value = dict.get if isinstance(state, dict) else type(state).get
        if whole:
            self.tracked = None
        for key in self._touched():
            try:
                known = self.entries.get(key)
                stored_key = known[0] if known else b"s" + json.dumps(key).encode()
                new[key] = (stored_key, write(read_value(state, key))) if key in state else None
            except (TypeError, ValueError) as error:
                raise ValueError(f"self.state[{key!r}] is not JSON: {error}") from None
        changes: dict[bytes, bytes | None] = {}
        for key, entry in new.items():
            if entry is None:
                gone = self.entries.pop(key, None)
                changes |= {gone[0]: None} if gone and not whole else {}
            elif whole or self.entries.get(key) != entry:
                self.entries[key], changes[entry[0]] = entry, entry[1]
        if isinstance(state, State):
            state.touched = dict.fromkeys(key for key in new if _is_shared(state, key))
        self.tracked = state
        return changes

    def roll_back(self) -> None:
        """Takes back the changes since the last save."""
        state = self.plugin.state
        for key in self._touched():
            if key in self.entries:
                state[key] = read(self.entries[key][1])
            else:
                state.pop(key, None)
