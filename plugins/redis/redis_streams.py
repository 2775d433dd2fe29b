"""Reads a Redis stream as a member of a consumer group, and acknowledges each entry once it is safe."""

from collections.abc import Iterator
from typing import Any

import redis
from headgate_plugin import Record, Retry, Source

ENTRIES_AT_ONCE = 1000
WAIT_MILLISECONDS = 100


class RedisStreams(Source):
    """`state["last"]` is the id of the last entry that was given. Redis keeps entries until they are acknowledged."""

    name = "redis_streams"
    version = "1.0.0"
    options_schema = {
        "required": ["stream"],
        "properties": {
            "url": {"type": "string", "default": "redis://127.0.0.1:6379"},
            "stream": {"type": "string"},
            "group": {"type": "string", "default": "headgate"},
            "consumer": {"type": "string", "default": "headgate"},
            "field": {"type": "string"},
        },
    }

    def open(self) -> None:
        self.server: Any = redis.Redis.from_url(
            self.options["url"], protocol=2, socket_timeout=10, socket_connect_timeout=10
        )
        self.stream, self.group, self.consumer = (self.options[name] for name in ("stream", "group", "consumer"))
        if not self.has_group():
            self.server.xgroup_create(self.stream, self.group, id="0", mkstream=True)
        # An earlier process may have been given entries that it never passed on.
        self.is_recovering = True

    def has_group(self) -> bool:
        groups = self.server.xinfo_groups(self.stream) if self.server.exists(self.stream) else []
        return any(group["name"] == self.group.encode() for group in groups)

    def position(self, state: dict[Any, Any]) -> str | None:
        """An id means nothing in another stream or group."""
        return state.get("last") if state.get("of") == [self.stream, self.group, self.consumer] else None

    def poll(self) -> Iterator[Record]:
        after = (self.position(self.state) or "0") if self.is_recovering else ">"
        try:
            reply = self.server.xreadgroup(
                self.group, self.consumer, {self.stream: after}, count=ENTRIES_AT_ONCE, block=WAIT_MILLISECONDS
            )
        except (redis.ConnectionError, redis.TimeoutError) as error:
            self.is_recovering = True
            raise Retry(error) from error
        entries = reply[0][1] if reply else []
        if self.is_recovering or len(entries) == ENTRIES_AT_ONCE:
            self.behind()
        self.is_recovering = self.is_recovering and bool(entries)
        for entry_id, fields in entries:
            self.state.update(last=entry_id.decode(), of=[self.stream, self.group, self.consumer])
            if fields:
                yield Record(self.record(fields), meta={"redis": {"stream": self.stream, "id": entry_id.decode()}})
            else:
                self.count("trimmed")

    def record(self, fields: dict[bytes, bytes]) -> Any:
        """An entry that lacks `field` is given whole, so that it is not lost."""
        if "field" in self.options and (value := fields.get(self.options["field"].encode())) is not None:
            return value
        return {name.decode(errors="replace"): value.decode(errors="replace") for name, value in fields.items()}

    def committed(self, state: dict[Any, Any]) -> None:
        try:
            while (last := self.position(state)) and (
                pending := self.server.xpending_range(
                    self.stream, self.group, "-", last, ENTRIES_AT_ONCE, self.consumer
                )
            ):
                self.server.xack(self.stream, self.group, *(entry["message_id"] for entry in pending))
        except (redis.ConnectionError, redis.TimeoutError) as error:
            raise Retry(error) from error

    def close(self) -> None:
        self.server.close()
