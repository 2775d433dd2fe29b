#!/usr/bin/env python3
"""Measures the release binary. Each figure is a ratio of runs that alternate, so that a busy machine slows both.

Needs `cargo build --release`, GNU time and `pip install duckdb`. Its files are kept in target/bench.
"""

import argparse
from collections.abc import Callable

from costs import backlog, checkpoints, state, windows
from speed import speed
from watching import watching

from plugins import pause, plugins, swaps


def main() -> None:
    parts: dict[str, Callable[[int], None]] = {
        part.__name__: part for part in (speed, state, windows, checkpoints, backlog, plugins, pause, swaps, watching)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--runs", type=int, default=7)
    arguments = parser.parse_args()
    parts[arguments.part](arguments.runs)


if __name__ == "__main__":
    main()
