#!/usr/bin/env python3
"""Draws the charts in docs/: all of them, or those named, such as `benches/chart.py memory`.

Needs matplotlib, and for each chart the output of one command:

lookup   cargo bench -- orphans/
memory   cargo bench --features runtime --bench scorecard > target/scorecard.txt
list     tests/tools/control-plane cargo bench --features runtime --bench cluster -- lists > target/lists.txt
"""
import json
import re
import sys
from pathlib import Path

import matplotlib.pyplot as plt

ROOT = Path(__file__).resolve().parent.parent


def save(figure: plt.Figure, name: str) -> None:
    figure.savefig(ROOT / "docs" / name, metadata={"Date": None, "Creator": None})


def draw_bars(axes: plt.Axes, bars: dict[str, float], label_format: str) -> None:
    """From the top down, with ours in colour."""
    colours = ["C0" if name.startswith("podindex") else "darkgray" for name in bars]
    axes.bar_label(axes.barh(list(bars), list(bars.values()), color=colours), fmt=label_format, padding=3)
    axes.margins(x=0.25)
    axes.yaxis.set_inverted(True)


def draw_lookups() -> None:
    sides = {"flat": "one orphan key for the cluster", "per-namespace": "one orphan key a namespace", "podindex": "podindex"}
    figure, axes = plt.subplots(figsize=(7, 4), layout="constrained")
    for side, label in sides.items():
        runs = (ROOT / "target/criterion/orphans" / side).glob("*/new/estimates.json")
        points = sorted((int(run.parts[-3]), json.loads(run.read_text())["median"]["point_estimate"] / 1e3) for run in runs)
        axes.plot(*zip(*points), marker="o", label=label)
        print(side, ", ".join(f"{orphans}: {micros:.1f} µs" for orphans, micros in points))

    axes.set_xscale("symlog", linthresh=100, linscale=0.9)
    axes.set_yscale("log")
    ticks = [0, 100, 1000, 10_000, 100_000]
    axes.set_xticks(ticks, [f"{orphans:,}" for orphans in ticks])
    axes.yaxis.set_major_formatter(lambda micros, _: f"{micros:,.10g}")
    axes.set(xlabel="orphans, spread over 500 namespaces", ylabel="µs a lookup", title="An owner's pods and matching orphans")
    axes.grid(alpha=0.3)
    axes.legend()
    save(figure, "lookup.svg")


def draw_memory() -> None:
    scorecard = (ROOT / "target/scorecard.txt").read_text()

    def kilobytes(row: str) -> list[float]:
        """Ours, and the baseline's."""
        line = next(line for line in scorecard.splitlines() if line.split()[:1] == [row])
        return [int(figure) / 1e3 for figure in re.findall(r"(\d+) B\b", line)]

    bars = {
        "podindex, Resolver": kilobytes("agent-bytes")[0],
        "podindex, SlimPod": kilobytes("slim-both-bytes")[0],
        "Store<SlimPod>": kilobytes("slim-both-bytes")[1],
        "podindex, Packed<Pod>": kilobytes("packed-bytes")[0],
        "podindex, Pod": kilobytes("whole-store")[0],
        "Store<Pod>": kilobytes("whole-store")[1],
    }
    figure, axes = plt.subplots(figsize=(7, 2.9), layout="constrained")
    draw_bars(axes, bars, "{:.1f}")
    axes.set(xlabel="KB a pod", title="Memory for pods as the API server serves them")
    save(figure, "memory.svg")


def draw_first_list() -> None:
    lines = (ROOT / "target/lists.txt").read_text().splitlines()
    header, *rows = ([cell.strip() for cell in line.split("|")] for line in lines if line.startswith("| "))
    samples = [dict(zip(header, row)) for row in rows]
    first_lists = {sample["Side"]: sample for sample in samples if sample["Measure"] == "FirstList"}
    sides = {
        "podindex, SlimPod": "Watch<SlimPod>",
        "Store<SlimPod>": "Store<SlimPod>",
        "podindex, Pod": "Watch<K>",
        "Store<Pod>": "Store<K>",
    }
    columns = {"Wall ms": "ms until ready", "Client µs": "µs of client CPU a pod"}
    figure, panels = plt.subplots(ncols=2, sharey=True, figsize=(7, 2.4), layout="constrained")
    for axes, (column, unit) in zip(panels, columns.items()):
        draw_bars(axes, {name: float(first_lists[side][column]) for name, side in sides.items()}, "{:,.0f}")
        axes.set(xlabel=unit)
    figure.suptitle("The first list of 5,000 pods, from a real API server")
    save(figure, "list.svg")


CHARTS = {"lookup": draw_lookups, "memory": draw_memory, "list": draw_first_list}

plt.rcParams.update({"svg.fonttype": "none", "font.family": "sans-serif", "svg.hashsalt": "podindex"})
for chart in sys.argv[1:] or CHARTS:
    CHARTS[chart]()
