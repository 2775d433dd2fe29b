"""State that moves with its partition. `FAULTS` sets the length of the fault run, and `SEED` its order."""

import json
import os
import random
import shutil
import signal
import threading
import time
from collections import Counter

import pytest
import traps
from group_job import PARTITIONS, TOTALS, Job
from harness import until


@pytest.fixture
def job(kafka, daemons):
    for daemon in daemons:
        daemon.build_tally()
    return Job(kafka)


def events_read(daemon):
    return daemon.metric("headgate_events_out_total", node="sales", port="out")


def join(job, daemon, pipeline):
    daemon.start(pipeline)
    until(lambda: job.send() or events_read(daemon))


def reload(daemon, pipeline, *flags):
    (daemon.folder / "p.json").write_text(json.dumps(pipeline))
    return daemon.call("reload", *flags)


def test_reloads_variables_and_swaps_go_one_daemon_at_a_time(job, daemons):
    first, second, _ = daemons
    job.send(100)
    first.start(job.pipeline())
    job.check()
    join(job, second, job.pipeline(has_store=False, isolation="process"))
    edited = TOTALS.replace("GROUP BY", "WHERE v >= $least GROUP BY")
    for daemon, options in (first, {}), (second, {"has_store": False, "isolation": "process"}):
        job.send(50)
        assert reload(daemon, {**job.pipeline(totals=edited, **options), "variables": {"least": 0}}).returncode == 0
        daemon.set(least=-1)
        daemon.build_tally(2)
        until(lambda daemon=daemon: job.send() or daemon.metric("headgate_plugin_reloads_total", result="ok"))
    job.send(50)
    job.check()
    first.stop()
    job.send(50)
    job.check()
    assert {row["version"] for row in job.kafka.events(job.targets["counted"]) if row["number"] == job.counts[0]} == {2}


def test_an_edit_that_does_not_fit_is_refused_and_a_reset_clears_the_topic(job, daemons):
    first, second, _ = daemons
    job.send(20)
    first.start(job.pipeline())
    job.check()
    regrouped = job.pipeline(totals="SELECT k, count(*) AS n FROM sales GROUP BY k, p")
    assert "--reset-state totals" in reload(first, regrouped).stderr
    first.stop()
    second.start(regrouped)
    until(lambda: "--reset-state totals" in second.call("status").stdout)
    assert second.call("reload", "--reset-state", "totals").returncode == 0
    job.send()
    job.wait()
    second.stop()
    first.start(regrouped)
    job.send()
    job.wait()
    rows = [row for row in job.kafka.events(job.targets["totals"]) if "total" not in row]
    assert sum(row["n"] * (-1 if row["@op"] == "-U" else 1) for row in rows) == 2 * PARTITIONS


def test_status_names_a_topic_that_does_not_fit_and_a_key_in_two_partitions(job, daemons, kafka):
    daemon, pipeline = daemons[0], job.pipeline()
    daemon.start({**pipeline, "sources": {"sales": {**pipeline["sources"]["sales"], "state_topic": kafka.topic(2)}}})
    until(lambda: "they must have the same number" in daemon.error("sales"))
    reload(
        daemon,
        {**pipeline, "sources": {"sales": {**pipeline["sources"]["sales"], "state_topic": kafka.topic(PARTITIONS)}}},
    )
    until(lambda: "would lose state" in daemon.error("sales"))
    reload(daemon, pipeline)
    for partition in 1, 2:
        kafka.send(job.source, [{"k": "both", "v": 1, "ts": 1_700_000_000_000}], partition=partition)
    until(lambda: "`totals` has one key in the partitions" in daemon.call("status").stdout)


def test_without_a_state_topic_a_second_daemon_makes_status_warn(job, daemons):
    pipeline = job.pipeline()
    del pipeline["sources"]["sales"]["state_topic"]
    daemons[0].start(pipeline)
    join(job, daemons[1], pipeline)
    until(lambda: "has 3 of 6 partitions and no `state_topic`" in daemons[0].call("status").stdout)


def test_status_says_that_a_daemon_waits_for_a_rebalance(job, daemons):
    pipeline = job.pipeline()
    pipeline["sources"]["sales"]["properties"] = {"session.timeout.ms": 30_000}
    join(job, daemons[0], pipeline)
    daemons[0].process.send_signal(signal.SIGSTOP)
    daemons[1].start(pipeline)
    until(lambda: "to rebalance" in daemons[1].call("status").stdout)
    daemons[0].process.send_signal(signal.SIGCONT)
    until(lambda: job.send() or events_read(daemons[1]))
    assert "to rebalance" not in daemons[1].call("status").stdout


class Faults:
    """Each method is one fault. It returns a name for it, or `None` if the daemon never came to the chosen step."""

    def __init__(self, job, rng):
        self.job, self.rng = job, rng

    def leave_and_join(self, daemon):
        daemon.stop()
        time.sleep(self.rng.random() / 2)
        daemon.start()
        return "leave and join"

    def kill(self, daemon):
        daemon.kill()
        daemon.start()
        return "kill"

    def lose_disk(self, daemon):
        daemon.kill()
        shutil.rmtree(daemon.folder / "data", ignore_errors=True)
        daemon.start()
        return "lose the disk"

    def restart_broker(self, _):
        self.job.kafka.restart()
        return "restart the broker"

    def spring(self, daemon):
        deadline = time.monotonic() + 15
        while not traps.has_fired(daemon) and time.monotonic() < deadline:
            time.sleep(0.005)
        has_fired = traps.has_fired(daemon)
        (daemon.folder / "trap").unlink(missing_ok=True)
        time.sleep(0.02)
        return has_fired

    def arm(self, daemon, steps, how):
        step, is_after = self.rng.choice(list(steps)), self.rng.random() < 0.5
        traps.arm(daemon, steps[step], is_after, how)
        return f"{'after' if is_after else 'before'} {step}"

    def kill_in_commit(self, daemon):
        step = self.arm(daemon, traps.COMMIT_STEPS, signal.SIGKILL)
        has_fired = self.spring(daemon)
        self.kill(daemon)
        return f"kill {step}" if has_fired else None

    def pause_in_commit(self, daemon):
        """The pause outlasts the session, so the daemon wakes in a transaction for a partition that is no longer its own."""
        step = self.arm(daemon, traps.COMMIT_STEPS, signal.SIGSTOP)
        has_fired = self.spring(daemon)
        time.sleep(3.2)
        daemon.process.send_signal(signal.SIGCONT)
        return f"pause {step}" if has_fired else None

    def kill_in_restore(self, daemon):
        daemon.kill()
        step = self.arm(daemon, traps.RESTORE_STEPS, signal.SIGKILL)
        daemon.launch()
        has_fired = self.spring(daemon)
        self.kill(daemon)
        return f"kill in a restore, {step}" if has_fired else None

    def order(self):
        """Each round has every kind, so that a short run has too."""
        kinds = [self.leave_and_join] * 4 + [self.kill] * 3 + [self.lose_disk] * 3 + [self.kill_in_commit] * 9
        kinds += [self.pause_in_commit] * 3 + [self.kill_in_restore] * 2 + [self.restart_broker]
        while True:
            yield from self.rng.sample(kinds, len(kinds))


def test_no_fault_in_a_group_of_three_repeats_loses_or_miscounts_an_event(job, daemons):
    count, seed = int(os.environ.get("FAULTS", "25")), int(os.environ.get("SEED", "1"))
    rng, done, is_over = random.Random(seed), Counter(), threading.Event()
    for daemon, options in zip(daemons, [{}, {"isolation": "process"}, {"has_store": False}], strict=True):
        traps.prepare(daemon)
        daemon.start(job.pipeline(**options))

    def write():
        while not is_over.wait(0.04):
            job.send()

    writer = threading.Thread(target=write)
    writer.start()
    try:
        for fault in Faults(job, rng).order():
            time.sleep(rng.random() / 3)
            if name := fault(rng.choice(daemons)):
                done[name] += 1
            assert all(daemon.process.poll() is None for daemon in daemons), name
            if done.total() == count:
                break
    finally:
        is_over.set()
        writer.join()
    job.check()
    print(f"seed {seed}: {len(job.sent)} events through {count} faults: {dict(sorted(done.items()))}")
