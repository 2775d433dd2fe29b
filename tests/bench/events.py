"""Seeded, made-up request logs for the benchmark."""

import csv
import json
import random
from collections.abc import Callable, Iterator
from pathlib import Path

Event = dict[str, object]

SERVICES = ["billing", "catalog", "checkout", "gateway", "identity", "search"]
COUNTRIES = ["BR", "DE", "FR", "IN", "JP", "KE", "US"]
CLIENTS = [
    "curl/8.5.0",
    "okhttp/4.12.0",
    "Mozilla/5.0 (Macintosh; Intel Mac OS X 14_4) AppleWebKit/605.1.15 (KHTML, like Gecko) Version/17.4",
    "Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/124.0",
]
BRIEF = ("time", "level", "status", "latency_ms", "user")
NOTES = ["served from cache", 'upstream said "try later"', "Zahlung für Bestellung bestätigt", "retry\tscheduled"]


def request(rng: random.Random, number: int) -> Event:
    """One in three has its keys in an order of its own, as when several programs write to one log."""
    service = rng.choice(SERVICES)
    fields: list[tuple[str, object]] = [
        ("id", number),
        ("time", f"2026-01-01T{number // 3_600_000 % 24:02}:{number // 60_000 % 60:02}:{number // 1000 % 60:02}Z"),
        ("level", rng.choices(["info", "debug", "warn", "error"], [70, 20, 7, 3])[0]),
        ("service", service),
        ("method", rng.choices(["GET", "POST", "DELETE"], [80, 17, 3])[0]),
        ("path", f"/api/{service}/{rng.randrange(10**7)}"),
        ("status", rng.choices([200, 304, 404, 500, 503], [85, 6, 5, 3, 1])[0]),
        ("latency_ms", round(rng.lognormvariate(4, 1), rng.randrange(3))),
        ("user", {"id": rng.randrange(10**6), "country": rng.choice(COUNTRIES), "trial": rng.random() < 0.2}),
        ("client", rng.choice(CLIENTS)),
        ("note", rng.choice(NOTES)),
        ("token", f"{rng.getrandbits(128):032x}"),
    ]
    if rng.randrange(3) == 0:
        rng.shuffle(fields)
    return dict(fields)


def requests(count: int) -> Iterator[Event]:
    rng = random.Random(1)
    return (request(rng, number) for number in range(count))


def brief(count: int) -> Iterator[Event]:
    """About 100 bytes each."""
    for event in requests(count):
        kept = {name: value for name, value in event.items() if name in BRIEF}
        yield kept | {"user": {"country": COUNTRIES[len(str(event["path"])) % len(COUNTRIES)]}}


def traced(count: int) -> Iterator[Event]:
    """About 10 kB each: a long text with escapes, and a list of objects."""
    rng = random.Random(2)
    for event in requests(count):
        frames = (
            f"\tat shop.{rng.choice(SERVICES)}.Handler.call(Handler.java:{rng.randrange(999)})" for _ in range(110)
        )
        spans = [
            {
                "span": f"{rng.getrandbits(64):016x}",
                "service": rng.choice(SERVICES),
                "ms": rng.randrange(999),
                "ok": True,
            }
            for _ in range(60)
        ]
        yield event | {"trace": "\n".join(frames), "spans": spans}


def cached(path: Path, make: Callable[[], Iterator[Event]]) -> Path:
    """Writes the events as JSON lines, unless an earlier run has."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_suffix(".unfinished")
        with unfinished.open("w", encoding="utf-8") as file:
            file.writelines(json.dumps(event, separators=(",", ":"), ensure_ascii=False) + "\n" for event in make())
        unfinished.rename(path)
    return path


def write_csv(path: Path, rows: Iterator[Event], columns: list[str]) -> Path:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, columns, lineterminator="\n", extrasaction="ignore")
        writer.writeheader()
        writer.writerows(rows)
    return path
