"""Events as JSON. A number that is passed on keeps its spelling, NaN becomes null, and times become RFC 3339."""

import datetime
import decimal
import json
import math
import sys
from collections.abc import Iterator, Mapping
from typing import Any


class _Spelt(float):
    """A float that Python would write another way."""

    text: str
    exists = False


def _read_float(text: str) -> float:
    number = float(text)
    if repr(number) == text:
        return number
    spelt = _Spelt(text)
    spelt.text, _Spelt.exists = text, True
    return spelt


_decode = json.JSONDecoder(parse_float=_read_float).raw_decode


def read(line: bytes) -> dict[str, Any]:
    event: dict[str, Any] = _decode(line.decode())[0]
    return event


def _plain(value: Any) -> Any:
    """What JSON can hold in the place of a value that it cannot."""
    pandas, numpy = sys.modules.get("pandas"), sys.modules.get("numpy")
    if pandas and (value is pandas.NaT or value is pandas.NA):
        return None
    if numpy and isinstance(value, numpy.datetime64 | numpy.timedelta64):
        return value.astype(f"{value.dtype.char}8[us]").item()
    if numpy and isinstance(value, numpy.generic | numpy.ndarray):
        return value.tolist()
    if isinstance(value, datetime.datetime):
        utc = value.astimezone(datetime.timezone.utc) if value.tzinfo else value
        return utc.replace(tzinfo=None).isoformat() + "Z"
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, datetime.timedelta):
        return value / datetime.timedelta(milliseconds=1)
    if isinstance(value, decimal.Decimal):
        return _read_float(str(value)) if value.is_finite() else None
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"JSON cannot hold a value of type {type(value).__name__}")


_encode = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False, allow_nan=False, default=_plain).encode


def _has_spelt(value: Any) -> bool:
    if isinstance(value, dict | list | tuple):
        items = value.values() if isinstance(value, dict) else value
        return any(type(item) not in (str, int, float) and _has_spelt(item) for item in items)
    return isinstance(value, _Spelt | decimal.Decimal)


def _carefully(value: Any) -> str:
    if isinstance(value, _Spelt):
        return value.text
    if isinstance(value, float) and not math.isfinite(value):
        return "null"
    if isinstance(value, dict):
        keys = (key if isinstance(key, str) else _carefully(key).strip('"') for key in value)
        return (
            "{"
            + ",".join(f"{_encode(key)}:{_carefully(item)}" for key, item in zip(keys, value.values(), strict=True))
            + "}"
        )
    if isinstance(value, list | tuple):
        return "[" + ",".join(map(_carefully, value)) + "]"
    return _encode(value) if value is None or isinstance(value, str | int | float) else _carefully(_plain(value))


def write(event: Any) -> bytes:
    if not isinstance(event, Mapping):
        raise TypeError(f"an event must be a dict, not {type(event).__name__}")
    try:
        return (_carefully if _Spelt.exists and _has_spelt(event) else _encode)(event).encode()
    except (ValueError, TypeError):
        return _carefully(event).encode()


def _column(name: Any) -> str:
    return "_".join(str(part) for part in name if part != "") if isinstance(name, tuple) else str(name)


def _is_repeated(table: Any, name: Any) -> bool:
    return list(table.columns).count(name) == 1 and list(table[name]) == list(table.index.get_level_values(name))


def events_in(data: Any) -> Iterator[Any]:
    """The events of one yield. A DataFrame's index counts as columns where it has names."""
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(data, pandas.DataFrame):
        table, columns = data, list(map(_column, data.columns))
        # `set_index(drop=False)` leaves a column that only repeats its level.
        levels = [name for name in data.index.names if name is not None and not _is_repeated(data, name)]
        if levels:
            table = data.reset_index(levels, allow_duplicates=True)
            columns = list(map(_column, table.columns))
        if len(set(columns)) < len(columns):
            twice = next(column for column in columns if columns.count(column) > 1)
            raise ValueError(f"two columns or index levels of the DataFrame are called `{twice}`")
        return (dict(zip(columns, row, strict=True)) for row in table.itertuples(index=False, name=None))
    return iter(data if isinstance(data, list | tuple) else [] if data is None else [data])
