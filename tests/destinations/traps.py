"""Kills or pauses a daemon at a chosen step of a Kafka transaction."""

import subprocess
from pathlib import Path

# The API keys of Kafka's requests, in the order in which a transaction makes them.
COMMIT_STEPS = {"AddPartitionsToTxn": 24, "Produce": 0, "AddOffsetsToTxn": 25, "TxnOffsetCommit": 28, "EndTxn": 26}
RESTORE_STEPS = {"InitProducerId": 22, "Fetch": 1}


def prepare(daemon):
    """Call it before the daemon starts."""
    library = daemon.folder / "trap.so"
    subprocess.run(["cc", "-shared", "-fPIC", Path(__file__).with_name("trap.c"), "-o", library], check=True)
    daemon.env["LD_PRELOAD"] = str(library)


def arm(daemon, key, is_after, how):
    (daemon.folder / "trap.new").write_text(f"{key} {int(is_after)} {int(how)}")
    (daemon.folder / "trap.new").rename(daemon.folder / "trap")


def has_fired(daemon):
    return not (daemon.folder / "trap").exists()
