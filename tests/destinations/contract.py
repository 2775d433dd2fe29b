"""What every sink promises, as tests that a class for one destination inherits.

The class supplies the fixture `destination`, a fresh table, index or stream on a real server, with:

- `sink`, the sink's options. They use the variables `$port` and `$password`.
- `port` and `password`, the right values for those.
- `bad_event`, an event that cannot be stored, and `bad_event_reason`, a part of its error.
- `wrong_password_reason`, a part of what `status` then says.
- `server`, with `kill()` and `start()`.
- `ids()`, the `id` of each event that is stored, and `is_exactly_once`.
"""

import time
from datetime import UTC, datetime

from harness import until
from relay import Relay


def numbered(first, end):
    now = datetime.now(UTC).isoformat()
    return [{"id": n, "timestamp": now, "service": f"s{n % 5}", "message": f"line {n}"} for n in range(first, end)]


def follow(daemon, destination, **variables):
    """Starts a daemon that sends `in.jsonl` to the destination, and keeps `err` in `dead.jsonl`."""
    daemon.append("in.jsonl", [])
    daemon.start(
        {
            "daemon": {"data_dir": "data", "checkpoint_interval": "100ms"},
            "variables": {"port": destination.port, "password": destination.password, **variables},
            "sources": {"in": {"type": "file", "path": "in.jsonl", "follow": True}},
            "sinks": {
                "out": {"from": "in", **destination.sink},
                "dead": {"type": "file", "from": "out.err", "path": "dead.jsonl"},
            },
        }
    )


def holds(destination, count):
    until(lambda: set(destination.ids()) == set(range(count)))


def ends_with_all(daemon, destination, count, may_repeat=False):
    holds(destination, count)
    until(lambda: not daemon.error("out"))
    daemon.stop()
    assert daemon.read("dead.jsonl") == []
    if destination.is_exactly_once or not may_repeat:
        assert sorted(destination.ids()) == list(range(count))


class Contract:
    def test_a_kill_of_the_daemon_loses_nothing(self, daemon, destination):
        follow(daemon, destination)
        for first in range(0, 6_000, 200):
            daemon.append("in.jsonl", numbered(first, first + 200))
            time.sleep(0.03)
            if first % 1_400 == 1_200:
                daemon.kill()
                daemon.start()
        ends_with_all(daemon, destination, 6_000, may_repeat=True)

    def test_a_restart_of_the_server_loses_nothing(self, daemon, destination):
        follow(daemon, destination)
        daemon.append("in.jsonl", numbered(0, 500))
        holds(destination, 500)
        daemon.append("in.jsonl", numbered(500, 1_000))
        destination.server.kill()
        try:
            daemon.append("in.jsonl", numbered(1_000, 1_500))
            until(lambda: f"127.0.0.1:{destination.port}" in daemon.error("out"))
        finally:
            destination.server.start()
        ends_with_all(daemon, destination, 1_500, may_repeat=True)

    def test_a_wrong_password_holds_the_events_and_shows_in_status(self, daemon, destination):
        follow(daemon, destination, password="not-the-password")
        daemon.append("in.jsonl", numbered(0, 300))
        until(lambda: destination.wrong_password_reason in daemon.error("out"))
        assert "not-the-password" not in daemon.error("out")
        assert destination.ids() == []
        daemon.set(password=destination.password)
        ends_with_all(daemon, destination, 300)

    def test_one_bad_event_costs_only_itself(self, daemon, destination):
        follow(daemon, destination)
        daemon.append("in.jsonl", [*numbered(0, 137), destination.bad_event, *numbered(137, 300)])
        holds(destination, 300)
        until(lambda: daemon.read("dead.jsonl"))
        daemon.stop()
        [dead] = daemon.read("dead.jsonl")
        assert dead["event"] == destination.bad_event
        assert destination.bad_event_reason in dead["error"]
        assert sorted(destination.ids()) == list(range(300))

    def test_a_live_change_of_a_dead_address_loses_nothing(self, daemon, destination):
        with Relay(destination.port) as relay:
            follow(daemon, destination, port=relay.port)
            daemon.append("in.jsonl", numbered(0, 500))
            holds(destination, 500)
            daemon.append("in.jsonl", numbered(500, 1_000))
            relay.cut()
            daemon.append("in.jsonl", numbered(1_000, 1_500))
            until(lambda: f"127.0.0.1:{relay.port}" in daemon.error("out"))
            daemon.set(port=destination.port)
            ends_with_all(daemon, destination, 1_500, may_repeat=True)

    def test_live_changes_of_a_working_address_lose_nothing(self, daemon, destination):
        with Relay(destination.port) as relay:
            follow(daemon, destination)
            for turn, first in enumerate(range(0, 3_000, 500)):
                daemon.append("in.jsonl", numbered(first, first + 500))
                time.sleep(0.04 * turn)
                daemon.set(port=[relay.port, destination.port][turn % 2])
            # A request that a busy server does not answer within two seconds of a change is sent again.
            ends_with_all(daemon, destination, 3_000, may_repeat=True)
