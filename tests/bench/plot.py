"""Draws the file-to-file figures."""

import statistics
from pathlib import Path

from matplotlib.figure import Figure

PEERS = ("DuckDB", "Flink", "jq")
OURS, THEIRS = "#1f6feb", "#9aa4b2"


def plot(seconds: dict[str, dict[str, list[float]]], path: Path) -> None:
    """A panel for each job. The input is a million events, so a rate in millions is one over the time."""
    figure = Figure(figsize=(7.5, 6), dpi=110, layout="constrained")
    panels = figure.subplots(len(seconds), sharex=True, height_ratios=[len(systems) for systems in seconds.values()])
    for panel, (job, systems) in zip(panels, seconds.items(), strict=True):
        for name, spent in systems.items():
            rates = [1 / each for each in spent]
            label = name if name in PEERS else "Headgate" if name == job else f"Headgate, {name}"
            panel.barh(label, statistics.median(rates), color=THEIRS if name in PEERS else OURS)
            panel.plot([min(rates), max(rates)], [label, label], color="black", linewidth=1)
            panel.annotate(f" {statistics.median(rates):.2f}", (max(rates), label), va="center", fontsize=9)
        panel.invert_yaxis()
        panel.set_title(job.capitalize(), loc="left", fontsize=10, fontweight="bold")
        panel.spines[["top", "right"]].set_visible(False)
    figure.supxlabel("Million events per CPU second: the median, and the lowest to the highest", fontsize=10)
    figure.savefig(path)
    print(f"the plot is {path}")
