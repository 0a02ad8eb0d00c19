"""Refuses a call in which float32 would take two different counts, positions or times for the same."""

from __future__ import annotations

from typing import Any

import numpy as np

from .description import formula_value

#: Up to here, float32 holds every whole number.
LAST_WHOLE_FLOAT32 = 2**24
#: Stands for the number of steps, where a formula in the sizes could.
STEPS = "<steps>"
IN_FLOAT64 = 'generate the module with dtype="float64"'


def require_exact_counters(plan: Any) -> None:
    for formula, what in plan.model.counters.items():
        count = plan.steps if formula == STEPS else formula_value(formula, plan.sizes)
        if count > LAST_WHOLE_FLOAT32:
            raise ValueError(
                f"in {plan.model.name}, {what} can reach {count}, and float32 skips whole numbers past 2**24: "
                + IN_FLOAT64
            )


def require_moving_clock(plan: Any, arrays: dict[str, np.ndarray]) -> None:
    """For a model that reads the clock, and resumes it."""
    start, step = float(np.abs(arrays["start:time"]).max(initial=0)), float(np.max(arrays.get("step:dt", 1)))
    if start and step and start / step + plan.steps > LAST_WHOLE_FLOAT32:
        raise ValueError(
            f"state['time'] reaches {start:.10g}, where float32 cannot count steps of {step:g} for sg.time: count "
            f"from a nearer origin, or {IN_FLOAT64}"
        )
