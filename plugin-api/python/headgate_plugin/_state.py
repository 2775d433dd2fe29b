"""One value of `self.state` as stored JSON. Keys that are no strings come back as they were."""

import contextlib
import json
import re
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
