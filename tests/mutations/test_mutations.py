"""The simulation must fail on an engine that lacks any one of these safeguards. `-s` shows what it finds."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
IS_STILL_LINKED = (
    "flow.node(index).buffer().origins().all(|(_, origin)| "
    "origin.sources().iter().all(|source| flow.node(index).sources().contains(source)))"
)

# Each edit is a file of the engine, a piece of its text, and what takes that piece's place.
MUTATIONS = {
    "a checkpoint looks only at the buffers that the present graph links": [
        ("checkpoint/pending.rs", "!flow.node(index).buffer().is_empty()", IS_STILL_LINKED),
        (
            "checkpoint/pending.rs",
            "if let Some(index) = flow.index(id) {",
            f"if let Some(index) = flow.index(id).filter(|&index| {IS_STILL_LINKED}) {{",
        ),
    ],
    "a removed node leaves the store before the reload's checkpoint": [
        (
            "checkpoint/checkpointer.rs",
            "self.orphans.extend(orphans);",
            "self.orphans.extend(orphans.iter().chain(&removed));",
        ),
        (
            "checkpoint/checkpointer.rs",
            ".filter_map(Group::begin_write)",
            ".filter(|_| self.orphans.is_empty()).filter_map(Group::begin_write)",
        ),
    ],
    "a reset source keeps what it has read ahead": [
        (
            "node/source.rs",
            "Arrival::Chunk(arrived) if !arrived.is_replayable() => true,",
            "Arrival::Chunk(_) => true,",
        ),
    ],
    "a checkpoint stores a sink's position from past its cut": [
        ("node/staging.rs", "self.at_cut.unwrap_or(self.confirmed)", "self.confirmed"),
    ],
    "a checkpoint passes a late batch that a sink has only staged": [
        ("checkpoint/pending.rs", "sink.staging.has_unsafe(end, |_, epoch| epoch <= self.epoch)", "end == u64::MAX"),
    ],
    "a reload is confirmed before it is stored": [
        ("checkpoint/checkpointer.rs", "if changed().next().is_none() && !is_flushing {", "if true {"),
    ],
}


@pytest.fixture(scope="module")
def copy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("workspace")
    tracked = subprocess.run(["git", "ls-files", "-z"], cwd=ROOT, capture_output=True, text=True, check=True).stdout
    for name in filter(None, tracked.split("\0")):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name)
    # Under another version the copy can share the built libraries, and Cargo never takes its crates for the real ones.
    manifest = folder / "Cargo.toml"
    manifest.write_text(re.sub(r'(?m)^(version = "[^"]+)', r"\1+mutated", manifest.read_text()))
    return folder


@pytest.mark.parametrize("name", MUTATIONS)
def test_the_simulation_finds_that(name, copy):
    engine = copy / "daemon/engine/src"
    shutil.copytree(ROOT / "daemon/engine/src", engine, copy_function=shutil.copy, dirs_exist_ok=True)
    for file, old, new in MUTATIONS[name]:
        text = (engine / file).read_text()
        assert text.count(old) == 1, f"{file} has changed, so this mutation needs an update"
        (engine / file).write_text(text.replace(old, new))
    done = subprocess.run(
        ["cargo", "test", "--workspace", "--test", "simulation", "no_schedule"],
        cwd=copy,
        env={**os.environ, "CARGO_TARGET_DIR": str(ROOT / "target")},
        capture_output=True,
        text=True,
    )
    finding = re.search(r"panicked at .*\n(.*)[\s\S]*repeat it with (SEED=\d+)", done.stdout)
    assert finding, done.stdout + done.stderr
    print(f"\n{name}: {finding[2]}: {finding[1][:200]}")
