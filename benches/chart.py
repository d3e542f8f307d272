#!/usr/bin/env python3
"""Draws the charts in docs/. Needs matplotlib, and the output of these:

cargo bench --bench compare -- orphans/
cargo bench --features runtime --bench scorecard > target/scorecard.txt
"""
import json
import re
from pathlib import Path

import matplotlib.pyplot as plt

ROOT = Path(__file__).resolve().parent.parent


def save(figure: plt.Figure, name: str) -> None:
    figure.savefig(ROOT / "docs" / name, metadata={"Date": None, "Creator": None})


def draw_lookups() -> None:
    sides = {"flat": "one orphan key for the cluster", "port": "one orphan key a namespace", "podindex": "podindex"}
    figure, axes = plt.subplots(figsize=(7, 4), layout="constrained")
    for side, label in sides.items():
        runs = (ROOT / "target/criterion/orphans" / side).glob("*/new/estimates.json")
        points = sorted((int(run.parts[-3]), json.loads(run.read_text())["median"]["point_estimate"] / 1e3) for run in runs)
        axes.plot(*zip(*points), marker="o", label=label)
        print(side, ", ".join(f"{orphans}: {micros:.1f} µs" for orphans, micros in points))

    axes.set_xscale("symlog", linthresh=100, linscale=0.9)
    axes.set_yscale("log")
    axes.set_xticks([orphans for orphans, _ in points], [f"{orphans:,}" for orphans, _ in points])
    axes.yaxis.set_major_formatter(lambda micros, _: f"{micros:,.10g}")
    axes.set(xlabel="orphans, spread over 500 namespaces", ylabel="µs a lookup", title="An owner's pods and matching orphans")
    axes.grid(alpha=0.3)
    axes.legend()
    save(figure, "lookup.svg")


def draw_memory() -> None:
    scorecard = (ROOT / "target/scorecard.txt").read_text()

    def kilobytes(row: str) -> list[float]:
        """Ours, and the baseline's."""
        line = next(line for line in scorecard.splitlines() if line.split()[1:2] == [row])
        return [int(figure) / 1e3 for figure in re.findall(r"(\d+) B\b", line)]

    (slim, trimmed), (whole, store) = kilobytes("slim-trimmed"), kilobytes("whole-bytes")
    bars = {"podindex, SlimPod": slim, "Store, without managedFields": trimmed, "podindex, Pod": whole, "Store": store}
    figure, axes = plt.subplots(figsize=(7, 2.4), layout="constrained")
    axes.bar_label(axes.barh(list(bars), list(bars.values())), fmt="%.1f", padding=3)
    axes.margins(x=0.1)
    axes.set(xlabel="KB a pod", title="Memory for pods as the API server serves them")
    save(figure, "memory.svg")


plt.rcParams.update({"svg.fonttype": "none", "font.family": "sans-serif", "svg.hashsalt": "podindex"})
draw_lookups()
draw_memory()
