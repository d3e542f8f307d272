#!/usr/bin/env python3
"""Draws docs/lookup.svg from the last `cargo bench --bench compare`. Needs matplotlib."""
import json
from pathlib import Path

import matplotlib.pyplot as plt

root = Path(__file__).resolve().parent.parent
sides = {"flat": "one orphan key for the cluster", "port": "one orphan key a namespace", "podindex": "podindex"}

plt.rcParams.update({"svg.fonttype": "none", "font.family": "sans-serif", "svg.hashsalt": "podindex"})
figure, axes = plt.subplots(figsize=(7, 4), layout="constrained")
for side, label in sides.items():
    runs = (root / "target/criterion/orphans" / side).glob("*/new/estimates.json")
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
figure.savefig(root / "docs/lookup.svg", metadata={"Date": None, "Creator": None})
