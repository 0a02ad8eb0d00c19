"""The times of a call on a mesh: `times=` or `duration=`, and `substeps=` or `tolerance=`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from .conversion import as_count, as_duration, is_number
from .counting import IN_FLOAT64
from .description import PER_STEP, Description

#: By the dtype's size in bytes: the default tolerance, and the least that rounding leaves room for.
DEFAULT_TOLERANCE, LEAST_TOLERANCE = {4: 1e-5, 8: 1e-8}, {4: 1e-6, 8: 1e-13}
MOST_TOLERANCE = 0.1
#: In float32, a model that reads the time may start so many of its spans away from 0.
FURTHEST_ORIGIN = 2**10


def needs_mesh(inputs: Mapping[str, Any]) -> bool:
    """Whether a call asks for more than one duration in even, whole steps."""
    duration, substeps = inputs.get("duration"), inputs.get("substeps")
    is_divided = substeps is not None and not (type(substeps) is int and substeps == 1)
    has_axis = hasattr(duration, "__len__") and not isinstance(duration, str) and getattr(duration, "ndim", 1) > 0
    return bool(is_divided or has_axis or inputs.get("times") is not None)


def only_even_steps(model: Description) -> TypeError:
    return TypeError(
        f"here {model.name} takes only one duration in even steps: for times=, substeps= or several durations, "
        f'declare it with class {model.name}(sg.Model, times="any")'
    )


def even_duration(model: Description, inputs: dict[str, Any]) -> float:
    """Takes the options of time out of the `inputs` of a call that needs no mesh."""
    if "times" in inputs or "substeps" in inputs or "tolerance" in inputs or type(inputs.get("duration")) is not float:
        if needs_mesh(inputs):
            raise only_even_steps(model)
        fineness(model, inputs)
        inputs.pop("times", None)
    return as_duration(inputs.pop("duration", None))


def fineness(model: Description, inputs: dict[str, Any]) -> dict[str, np.ndarray]:
    """Takes out of `inputs` what says how finely the steps are cut."""
    substeps, tolerance = inputs.pop("substeps", None), inputs.pop("tolerance", None)
    if model.is_adaptive:
        if substeps is not None:
            raise TypeError(
                f"{model.name} chooses its own substeps: give tolerance=, or for fixed ones declare the model with "
                'scheme="rk4"'
            )
        return {"step:tolerance": np.array(as_tolerance(model, tolerance), model.dtype)}
    if tolerance is not None:
        raise TypeError(
            f"{model.name} takes fixed steps, so it has no tolerance: give substeps=, or for an ODE declare the model "
            'with scheme="dopri5"'
        )
    count = 1 if substeps is None else as_count("substeps", substeps, 1)
    if count > 1 and "time" in model.stacked_clocks:
        raise ValueError(f"{model.name} has a stack over time, which has no room for substeps: give more steps instead")
    return {"step:substeps": np.array(count)}


def as_tolerance(model: Description, given: Any) -> float:
    size = 4 if model.dtype == "float32" else 8
    if given is None:
        return DEFAULT_TOLERANCE[size]
    if not is_number(given):
        raise TypeError(f"tolerance must be a number, and got {given!r}")
    if not LEAST_TOLERANCE[size] <= float(given) <= MOST_TOLERANCE:
        advice = f": for less, {IN_FLOAT64}" if size == 4 and 0 < float(given) < LEAST_TOLERANCE[4] else ""
        raise ValueError(
            f"tolerance must be from {LEAST_TOLERANCE[size]:g} to {MOST_TOLERANCE:g} in {model.dtype}, and got "
            f"{given!r}{advice}"
        )
    return float(given)


def require_one_span(model: Description, inputs: dict[str, Any]) -> None:
    """Leaves in `inputs` the one of `times` and `duration` that was given."""
    for name in ("times", "duration"):
        if inputs.get(name) is None:
            inputs.pop(name, None)
    if "times" in inputs and "duration" in inputs:
        raise TypeError("times already says how long the steps are: leave duration out")
    if "times" not in inputs and "duration" not in inputs:
        raise TypeError(f"{model.name} needs duration=, the time to simulate, or times=, the start and each step's end")
    if isinstance(inputs.get("duration"), bool | str):
        raise TypeError(f"duration must be the time to simulate, a number, and got {inputs['duration']!r}")


def steps_of_call(plan: Any, arrays: dict[str, Any]) -> dict[str, np.ndarray]:
    """Each step's start and length, in float64, and the time at each example's end."""
    counts = arrays[plan.lengths["time"]] if "time" in plan.lengths else None
    steps, origin = plan.steps_on["time"], arrays.get("start:time")
    if "times" in arrays:
        times = unpadded(arrays["times"], counts)
        starts, end = times[..., :-1], times[..., -1]
        lengths = times[..., 1:] - starts
        # A time that is not finite makes a length NaN or negative, unless it is the first or the last.
        span = end - times[..., 0]
        if not (lengths.min(initial=0) >= 0 and (span.max(initial=0) if span.ndim else span) < np.inf):
            raise refusal_of_times(times)
        if origin is not None:
            require_resumed_at(origin, times)
    else:
        duration, origin = arrays["duration"], np.zeros(()) if origin is None else origin.astype(float)
        if not ((duration >= 0) & (duration < np.inf)).all():
            wrong = duration[~((duration >= 0) & (duration < np.inf))][0]
            raise ValueError(f"duration must be finite and not negative, and got {wrong:g}")
        if not np.isfinite(origin).all():
            raise ValueError("state['time'] must be finite")
        if duration.ndim and counts is not None and (counts < steps).any():
            raise ValueError(
                "with unequal lengths, an example's duration could span its own steps or the padded ones: give times=, "
                "such as [np.linspace(0, d, n + 1) for d, n in zip(duration, lengths)]"
            )
        length = duration / max(steps, 1)
        starts = origin[..., None] + length[..., None] * np.arange(steps)
        lengths = np.empty((*length.shape, steps))
        lengths[...], end = length[..., None], origin + length * (steps if counts is None else counts)
    if plan.dtype == np.float32 and {"step:now", "step:start"} & plan.entry_point.inputs.keys():
        require_near_origin("times" if "times" in arrays else "state['time']", starts, end)
    return {"step:start": starts, "step:length": lengths, "step:end": end}


def unpadded(times: np.ndarray, counts: np.ndarray | None) -> np.ndarray:
    """Past an example's last step, where they may hold anything, the times stand still."""
    if counts is None:
        return times
    places = np.minimum(np.arange(times.shape[-1]), counts[..., None])
    return times[places] if times.ndim == 1 else np.take_along_axis(times, np.broadcast_to(places, times.shape), 1)


def refusal_of_times(times: np.ndarray) -> ValueError:
    def entry(place: Any) -> str:
        return f"times[{', '.join(map(str, place))}] is {times[tuple(place)]:g}"

    if not np.isfinite(times).all():
        place = np.argwhere(~np.isfinite(times))[0]
        return ValueError(f"times must be finite, and {entry(place)}: if the rest is padding, add lengths=")
    *row, step = np.argwhere(np.diff(times) < 0)[0]
    return ValueError(
        f"times must not decrease, and {entry([*row, step + 1])} after {entry([*row, step])}: sort them, or if the "
        "rest is padding, add lengths="
    )


def require_resumed_at(origin: np.ndarray, times: np.ndarray) -> None:
    origin, first, last = np.broadcast_arrays(origin, times[..., 0], times[..., -1])
    if (is_apart := ~(abs(origin - first) <= 1e-6 * (last - first) + 1e-12 * abs(first))).any():
        raise ValueError(
            f"state['time'] is {origin[is_apart][0]:.12g}, and times starts at {first[is_apart][0]:.12g}: start the "
            "times where the last call ended, or leave 'time' out of state"
        )


def require_near_origin(name: str, starts: np.ndarray, end: np.ndarray) -> None:
    first, end = np.broadcast_arrays(starts[..., 0] if starts.shape[-1] else end, end)
    if (is_far := (abs(first) > FURTHEST_ORIGIN * (end - first)) & (end > first)).any():
        raise ValueError(
            f"{name} starts the clock at {first[is_far][0]:.10g}, where float32 cannot resolve a span of "
            f"{(end - first)[is_far][0]:g} for sg.time: count from a nearer origin, or {IN_FLOAT64}"
        )


def require_noise_fits(plan: Any, arrays: dict[str, Any]) -> None:
    if plan.given and (plan.model.is_adaptive or arrays["step:substeps"] > 1):
        for key in plan.given:
            if (field := plan.model.fields[key]).per == PER_STEP and field.clock == "time":
                raise ValueError(
                    f"noise[{key.partition(':')[2]!r}] has an entry for each step, and substeps draw their own: leave "
                    "it out, or make each substep a step of a scheme with fixed steps"
                )
