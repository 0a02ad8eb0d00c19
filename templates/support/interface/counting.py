"""What is too many in one call: for float32, the terms of a sum and the counts and times; for int64, any integer."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..layouts.variants import LONG_SUM
from .description import argument_name, formula_value

#: Up to here, float32 holds every whole number.
LAST_WHOLE_FLOAT32 = 2**24
#: With a clock's name after it, this stands for the number of steps, where a formula in the sizes could.
STEPS = "<steps>"
IN_FLOAT64 = 'generate the module with dtype="float64"'


def long_sums_of(plan: Any) -> tuple[str, ...]:
    return tuple(terms for terms in plan.entry_point.long_sums if formula_value(terms, plan.sizes) > LONG_SUM)


def require_exact_counters(plan: Any) -> None:
    for formula, what in (plan.model.counters or {}).items():
        count = plan.steps_on[formula[len(STEPS) :]] if STEPS in formula else formula_value(formula, plan.sizes)
        if count > LAST_WHOLE_FLOAT32:
            raise ValueError(
                f"in {plan.model.name}, {what} can reach {count}, and float32 skips whole numbers past 2**24: "
                + IN_FLOAT64
            )


def require_limits(plan: Any, start: int = 0) -> None:
    """`start` is the size of the furthest time that the call resumes from."""
    for formula, most, message in plan.model.limits:
        if (reach := formula_value(formula, {**plan.sizes, "__steps": plan.steps, "__start": start})) > most:
            raise ValueError(message.replace("{count}", str(reach)))


def times_for_kernel(plan: Any, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """A clock is kept exactly for the caller, and rounded only for the kernel."""
    times = {"step:dt": arrays["step:dt"].astype(plan.dtype)} if plan.model.has_duration and "step:dt" in arrays else {}
    for key in plan.resumed:
        require_moving_clock(plan, key, arrays)
        is_whole = key in plan.entry_point.integers
        times[key] = as_whole_clock(plan, key, arrays[key]) if is_whole else arrays[key].astype(plan.dtype)
    return times


def time_name(key: str) -> str:
    return "sg.time" if key == "start:time" else f"{key.removeprefix('start:')}.time"


def as_whole_clock(plan: Any, key: str, time: np.ndarray) -> np.ndarray:
    if time.dtype.kind == "f" and not (np.isfinite(time) & (time == np.floor(time))).all():
        raise ValueError(
            f"{argument_name(key)} must hold whole numbers, as {plan.model.name} counts steps with {time_name(key)}"
        )
    require_limits(plan, max(-int(time.min(initial=0)), int(time.max(initial=0))))
    return time.astype(np.int64, copy=False)


def require_moving_clock(plan: Any, key: str, arrays: dict[str, np.ndarray]) -> None:
    clock = key.removeprefix("start:")
    if not (key in plan.entry_point.inputs and plan.dtype == np.float32):
        return
    if key in plan.entry_point.integers and STEPS + clock not in (plan.model.counters or ()):
        return
    start = float(np.abs(arrays[key]).max(initial=0))
    step = float(np.max(arrays.get("step:dt", 1))) if clock == "time" else 1
    if start and step and start / step + plan.steps_on[clock] > LAST_WHOLE_FLOAT32:
        raise ValueError(
            f"{argument_name(key)} reaches {start:.10g}, where float32 cannot count steps of {step:g} for "
            f"{time_name(key)}: count from a nearer origin, or {IN_FLOAT64}"
        )
