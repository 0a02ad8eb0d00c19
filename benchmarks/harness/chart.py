"""One chart of every speed-up over another tool."""

from __future__ import annotations

import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator


def draw(speed_ups: Mapping[str, Sequence[float]], caption: str, path: Path) -> None:
    """A row for each title, with a dot for each case and a bar at their geometric mean."""
    figure = Figure(figsize=(9, 1.4 + 0.45 * len(speed_ups)), layout="constrained")
    axes = figure.subplots()
    for row, ratios in enumerate(speed_ups.values()):
        label = "not measured"
        if ratios:
            mean = statistics.geometric_mean(ratios)
            heights = row + np.linspace(-0.25, 0.25, len(ratios) + 2)[1:-1]
            axes.scatter(ratios, heights, s=18, color="#2b6cb0", alpha=0.65, linewidths=0)
            axes.vlines(mean, row - 0.33, row + 0.33, color="#c05621", linewidth=2.5)
            label = f"{mean:.1f}×"
        axes.text(1.015, row, label, transform=axes.get_yaxis_transform(), va="center", color="#c05621", weight="bold")
    everything = [1, 4, *(ratio for ratios in speed_ups.values() for ratio in ratios)]
    axes.axvline(1, color="black", linewidth=1)
    axes.set(xscale="log", xlim=(min(everything) / 1.2, max(everything) * 1.2), ylim=(len(speed_ups) - 0.5, -0.5))
    axes.set_yticks(range(len(speed_ups)), list(speed_ups))
    axes.set_xlabel(f"A dot for each case, a bar at the geometric mean. {caption}", color="#555555", fontsize=9)
    axes.set_title("symgrad's speed-up over the fastest peer: loss and gradients", loc="left")
    axes.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), minor_locator=NullLocator(), major_formatter="{x:g}×")
    axes.grid(axis="x", color="#e2e2e2")
    axes.set_axisbelow(True)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    with matplotlib.rc_context({"svg.hashsalt": "symgrad", "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})
