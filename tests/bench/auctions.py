"""Seeded events of an auction site, in the proportions of the Nexmark benchmark: a person, 3 auctions and 46 bids."""

import random
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path

from events import Event, cached

COLUMNS = {
    "person": "id BIGINT, name STRING, email STRING, card STRING, city STRING, state STRING, ts TIME, extra STRING",
    "auction": "id BIGINT, item STRING, description STRING, opening BIGINT, reserve BIGINT, ts TIME, expires TIME, "
    "seller BIGINT, category BIGINT, extra STRING",
    "bid": "auction BIGINT, bidder BIGINT, price BIGINT, channel STRING, url STRING, ts TIME, extra STRING",
}
ROUND, AUCTIONS_IN_ROUND = 50, 3
START = datetime(2026, 1, 1, 7, 52)
NAMES = ["Ada", "Ben", "Chloe", "Dev", "Elif", "Femi", "Gus", "Hana"]
PLACES = [("Portland", "OR"), ("Boise", "ID"), ("Fresno", "CA"), ("Tacoma", "WA"), ("Tucson", "AZ"), ("Casper", "WY")]
CHANNELS = ["Apple", "Google", "Facebook", "Baidu"]


def time_of(number: int) -> str:
    """Each event has a millisecond of its own, so that no ranking has a tie."""
    return (START + timedelta(milliseconds=number)).isoformat(timespec="milliseconds") + "Z"


def letters(rng: random.Random, count: int) -> str:
    return f"{rng.getrandbits(4 * count):0{count}x}"


def price(rng: random.Random) -> int:
    return round(100 * 10 ** (6 * rng.random()))


def recent(rng: random.Random, newest: int, active: int, hot_share: float) -> int:
    """One of the latest ids. Every hundredth id is popular for as long as it is the latest such."""
    return newest // 100 * 100 if rng.random() < hot_share else max(0, newest - rng.randrange(active))


def person(rng: random.Random, number: int) -> Event:
    name, (city, state) = rng.choice(NAMES), rng.choice(PLACES)
    return {
        "id": number // ROUND,
        "name": f"{name} {letters(rng, 6)}",
        "email": f"{letters(rng, 7)}@example.com",
        "card": " ".join(f"{rng.randrange(10_000):04}" for _ in range(4)),
        "city": city,
        "state": state,
        "ts": time_of(number),
        "extra": letters(rng, 120),
    }


def auction(rng: random.Random, number: int) -> Event:
    opening = price(rng)
    return {
        "id": number // ROUND * AUCTIONS_IN_ROUND + number % ROUND - 1,
        "item": letters(rng, 12),
        "description": letters(rng, 60),
        "opening": opening,
        "reserve": opening + price(rng),
        "ts": time_of(number),
        "expires": time_of(number + 1 + rng.randrange(3_000)),
        "seller": recent(rng, number // ROUND, 1_000, 0.75),
        "category": 10 + rng.randrange(5),
        "extra": letters(rng, 360),
    }


def bid(rng: random.Random, number: int) -> Event:
    channel = rng.randrange(10_000) if rng.random() < 0.5 else None
    url = f"https://example.com/{letters(rng, 4)}/{letters(rng, 4)}/{letters(rng, 4)}/item.htm?query=1"
    return {
        "auction": recent(rng, (number // ROUND + 1) * AUCTIONS_IN_ROUND - 1, 100, 0.5),
        "bidder": recent(rng, number // ROUND, 1_000, 0.75),
        "price": price(rng),
        "channel": rng.choice(CHANNELS) if channel is None else f"channel-{channel}",
        "url": url if channel is None or channel % 10 == 0 else f"{url}&channel_id={channel}",
        "ts": time_of(number),
        "extra": letters(rng, 60),
    }


def events(make: Callable[[random.Random, int], Event], places: range, count: int) -> Iterator[Event]:
    rng = random.Random(places.start)
    return (make(rng, number) for number in range(count) if number % ROUND in places)


def files(folder: Path, count: int) -> dict[str, Path]:
    """A file for each of the three tables, with `count` events in all, and one of labels to look up."""
    first_bid = 1 + AUCTIONS_IN_ROUND
    tables: dict[str, Callable[[], Iterator[Event]]] = {
        "person": partial(events, person, range(1), count),
        "auction": partial(events, auction, range(1, first_bid), count),
        "bid": partial(events, bid, range(first_bid, ROUND), count),
        "labels": lambda: ({"id": number, "label": f"label-{number}"} for number in range(10_000)),
    }
    return {name: cached(folder / f"{name}{count}.jsonl", make) for name, make in tables.items()}
