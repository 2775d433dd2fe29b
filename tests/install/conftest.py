"""Builds and installs. PROFILE=release takes longer, and is what users get."""

import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PROFILE = os.environ.get("PROFILE", "dev")


def shell(line, folder=ROOT, **variables):
    environment = {**os.environ, "PROFILE": PROFILE, **variables}
    done = subprocess.run(["bash", "-euc", line], cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, f"{line}\n{done.stdout}{done.stderr}"
    return done.stdout


@pytest.fixture(scope="session")
def package():
    return ROOT / shell("packaging/deb").strip()
