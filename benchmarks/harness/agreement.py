"""Whether contenders computed the same thing, from summaries small enough to store."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

Sketch = dict[str, list[float]]


def sketch(arrays: Mapping[str, Any]) -> Sketch:
    """Each array's norm and two fixed random projections, which any error moves by about its own norm."""
    summary = {}
    for name, array in arrays.items():
        flat = np.asarray(array, float).ravel()
        directions = np.random.default_rng(0).choice([-1.0, 1.0], (2, flat.size))
        # No BLAS call: its threads would spin on into the next timing.
        summary[name] = [math.sqrt(np.sum(flat**2)), *np.sum(directions * flat, axis=1).tolist()]
    return summary


def differences(a: Sketch, b: Sketch) -> dict[str, float]:
    """For each array, the difference relative to its norm. It is infinite for a missing array or a NaN."""
    found = dict.fromkeys(a | b, math.inf)
    for name in a.keys() & b.keys():
        gap = np.abs(np.subtract(a[name], b[name])).max()
        if np.isfinite(gap):
            found[name] = gap and gap / max(a[name][0], b[name][0])
    return found


def disagreements(figures: Mapping[str, Any], tolerance: float) -> list[str]:
    """How each contender's result departs from the last one's."""
    sketches = {name: figure["sketch"] for name, figure in figures.items() if "sketch" in figure}
    if not sketches:
        return []
    reference, expected = sketches.popitem()
    return [
        f"{name} and {reference} differ in {array} by {gap:.1e}, and {tolerance:.1e} is allowed"
        for name, got in sketches.items()
        for array, gap in differences(got, expected).items()
        if gap > tolerance
    ]
