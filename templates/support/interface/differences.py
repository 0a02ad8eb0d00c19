"""The gradient under `estimator="difference"`. The kernels hold the loss still, and its slopes are added here.

A pilot on other draws settles the steps, which a call's arrays then hold as "call:steps". Any run on those arrays, of
all the samples or of a window, takes differences of its own loss.
"""

from __future__ import annotations

import copy
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ..layouts.variants import SOBOL, Window
from .description import argument_name
from .ladders import OutOfDomain, Unresolved, best_step, bias_of, difference_of
from .planning import Plan
from .samplers import sampler_of
from .starts import broadcast_setting

#: Each costs two runs of the model, and a pilot.
MOST_DIFFERENCES = 64
#: The pilot has so many replicates. Each has this share of the call's samples, within these numbers of rows.
STEP_REPLICATES, REPLICATE_SHARE, FEWEST_REPLICATE_ROWS, MOST_REPLICATE_ROWS = 16, 512, 32, 4096
#: Times a replicate's number, this turns a seed into the replicate's.
STEP_SEED_MASK = 0x03C6_EF37_2FE9_4F83
#: Where none is seen, the mean number of crossings is under twice this, 19 times in 20.
UNSEEN_CROSSINGS = 1.5
NO_SECOND_DIFFERENCES = (
    'takes its gradient by estimator="difference", and second differences would be mostly noise, so it has no hessian'
)

Runner = Callable[[Plan, dict[str, Any]], tuple[np.ndarray, dict[str, np.ndarray]]]


class MovedEntry(NamedTuple):
    """An entry of one of `wrt`, whose array has this `key`. A covariance's moves with its `mirror` image."""

    name: str
    key: str
    place: int
    mirror: int

    def moved(self, arrays: dict[str, Any], shift: float) -> np.ndarray:
        array = arrays[self.key].copy()
        for place in {self.place, self.mirror}:
            array.flat[place] += shift if self.place == self.mirror else shift / 2
        return array

    def label(self, plan: Plan) -> str:
        index = ", ".join(map(str, np.unravel_index(self.place, plan.shapes[self.key])))
        return argument_name(self.key) + (f"[{index}]" if index else "")


def entries_to_move(plan: Plan) -> list[MovedEntry]:
    """Raises for what differences cannot give."""
    opening = f'{plan.model.name} takes its gradient by estimator="difference", which '
    if plan.entry_name == "per_example":
        raise TypeError(opening + "gives none for each example: call it on one example at a time")
    keys = {name: f"start:{name}" if plan.model.fields[name].role == "state" else name for name in plan.wrt}
    for key in keys.values():
        if key not in plan.shapes:
            raise ValueError(opening + f"moves the values that it is given: pass {argument_name(key)}")
        if key in plan.by_sample or key in plan.batched:
            raise ValueError(
                opening + f"gives none for each example or sample, and {argument_name(key)} has such an axis: leave "
                "it out of wrt, or call it on one example at a time"
            )
    if (count := sum(math.prod(plan.shapes[key]) for key in keys.values())) > MOST_DIFFERENCES:
        raise ValueError(
            opening + f"runs the model twice for each number in wrt. It takes at most {MOST_DIFFERENCES}, and got "
            f'{count}: name fewer in wrt=, or use estimator="auto"'
        )
    return [MovedEntry(name, key, k, k) for name, key in keys.items() for k in range(math.prod(plan.shapes[key]))]


def needs_differences(plan: Plan, arrays: dict[str, Any]) -> bool:
    if plan.entry_name == "pullback":
        return bool(arrays["weight:loss"])
    return plan.entry_name in ("gradient", "tangent", "per_example")


def loss_beside(run: Runner, plan: Plan, arrays: dict[str, Any], entry: MovedEntry, shift: float) -> np.ndarray:
    """The total of a run's samples, without the penalty."""
    field, moved = plan.model.field_of(entry.key), entry.moved(arrays, shift)
    try:
        for side, is_beyond in ("lower", np.less), ("upper", np.greater):
            if shift and (bound := getattr(field, side)) is not None:
                bound = broadcast_setting(entry.name, side, bound, moved.shape).flat[entry.place]
                # An entry that was given beyond its bound has no reason to keep to it.
                if is_beyond(moved.flat[entry.place], bound) and not is_beyond(
                    arrays[entry.key].flat[entry.place], bound
                ):
                    raise ValueError(f"that is beyond its {side} bound")
        loss = run(plan, arrays | {entry.key: moved, "weight:penalty": np.zeros((), plan.dtype)})[0][:1]
        if not np.isfinite(loss).all():
            raise ValueError("the loss is not finite there")
    except ValueError as fault:
        raise OutOfDomain(
            f'estimator="difference" moved {entry.label(plan)} to {moved.flat[entry.place]:.6g}, and {fault}. Keep it '
            "within the model's domain by `lower=` or `upper=`"
        ) from None
    return loss.astype(np.float64)


def pilot_of_steps(plan: Plan, arrays: dict[str, Any]) -> tuple[Plan, list[dict[str, Any]], float]:
    """A plan that draws all its noise, the arrays of each replicate, and the call's noise as a multiple of theirs."""
    if (pilot := plan.others.get("steps")) is None:
        pilot = plan.others["steps"] = copy.copy(plan.for_entry_point("gradient"))
        pilot.shapes = {key: shape for key, shape in pilot.shapes.items() if key not in pilot.given}
        pilot.by_sample, pilot.strides = pilot.by_sample - set(pilot.given), dict(pilot.strides)
        pilot._lay_out_inputs()
    own, examples = Window(*arrays["call:window"].tolist()), max(plan.examples, 1)
    rows = min(max(plan.rows // REPLICATE_SHARE, FEWEST_REPLICATE_ROWS), MOST_REPLICATE_ROWS)
    count = min(1 << (max(rows // examples, 1).bit_length() - 1), plan.samples)
    kept = {key: array for key, array in arrays.items() if key not in plan.given}
    windows = (Window(count, 0, own.seed ^ k * STEP_SEED_MASK, count, 0) for k in range(1, STEP_REPLICATES + 1))
    # Sobol's error falls faster than the root of the number of points, if seldom as fast as that number.
    rate = 0.7 if sampler_of(arrays) == SOBOL else 0.5
    gain = STEP_REPLICATES**0.5 * (count / plan.samples) ** rate
    return pilot, [kept | {"call:window": np.array(window)} for window in windows], gain


def with_chosen_steps(run: Runner, plan: Plan, arrays: dict[str, Any]) -> dict[str, Any]:
    """`arrays`, and for each entry its step, whether that is central, and its mirror image. `run` gives totals."""
    if "call:steps" in arrays or not needs_differences(plan, arrays):
        return arrays
    entries, (pilot, replicates, gain) = entries_to_move(plan), pilot_of_steps(plan, arrays)
    steps = np.zeros((len(entries), 3))

    def losses_at(entry: MovedEntry, shift: float) -> np.ndarray:
        return np.array([loss_beside(run, pilot, own, entry, shift) for own in replicates])

    for row, entry in zip(steps, entries, strict=True):
        value = float(arrays[entry.key].flat[entry.place])
        entry = with_mirror(functools.partial(loss_beside, run, pilot, replicates[0]), arrays, entry)
        values_at = functools.cache(functools.partial(losses_at, entry))
        try:
            with np.errstate(all="ignore"):
                eps = np.finfo(plan.dtype).eps.item()
                choice = best_step(values_at, value, eps, gain) if math.isfinite(value) else None
        except Unresolved:
            raise ValueError(
                f'estimator="difference" finds no step short enough for {entry.label(plan)}, on a scale that '
                f"{plan.dtype} cannot resolve at {value:.6g}: measure it from a nearer origin, or use float64"
            ) from None
        if choice is None:
            # A fault at the point itself comes first, and a loss that is not finite has no slope.
            if np.isfinite([run(pilot, own)[0][0] for own in replicates]).all():
                raise ValueError(
                    f'estimator="difference" cannot move {entry.label(plan)} either way from {value:.6g} within its '
                    f"bounds and the model's domain: leave {entry.name} out of wrt"
                )
            row[:] = math.nan, True, entry.mirror
        else:
            # The step is one that the dtype can take exactly.
            taken = float(plan.dtype.type(value + choice.step)) - value
            row[:] = taken, choice.is_central, entry.mirror
    return arrays | {"call:steps": steps}


def with_mirror(loss_at: Callable[[MovedEntry, float], Any], arrays: dict[str, Any], entry: MovedEntry) -> MovedEntry:
    """If the model takes a symmetric matrix only while it stays so. The gradient is then the symmetric one."""
    matrix = arrays[entry.key]
    if matrix.ndim < 2 or not np.array_equal(matrix.shape[-1], matrix.shape[-2]):
        return entry
    mirror = int(np.arange(matrix.size).reshape(matrix.shape).swapaxes(-1, -2).flat[entry.place])
    if mirror == entry.place or not np.allclose(matrix, matrix.swapaxes(-1, -2), 0, 1e-5 * abs(matrix).max()):
        return entry
    for sign in 1, -1:
        try:
            loss_at(entry, sign * 1e-3 * abs(matrix).max())
        except OutOfDomain:
            continue
        return entry
    return entry._replace(mirror=mirror)


def stepped_entries(plan: Plan, arrays: dict[str, Any]) -> Iterator[tuple[MovedEntry, float, bool]]:
    for entry, (step, is_central, mirror) in zip(entries_to_move(plan), arrays["call:steps"].tolist(), strict=True):
        yield entry._replace(mirror=int(mirror)), step, bool(is_central)


def run_with_differences(run: Runner, plan: Plan, arrays: dict[str, Any]) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    plain = {key: array for key, array in arrays.items() if key != "call:steps"}
    sums, results = run(plan, plain)
    if not needs_differences(plan, arrays):
        return sums, results
    weight, of_loss = float(arrays.get("weight:loss", 1)), plan.for_entry_point("gradient")
    is_finite = plan.entry_name == "pullback" or math.isfinite(sums[0])
    for entry, step, is_central in stepped_entries(plan, arrays):
        key, loss_at = f"grad:{entry.name}", functools.partial(loss_beside, run, of_loss, plain, entry)
        slope = difference_of(loss_at, step, is_central).item() if is_finite and math.isfinite(step) else math.nan
        (sums[plan.sums[key][0]] if key in plan.sums else results[key]).flat[entry.place] += weight * slope
    return sums, results


def with_bias(plan: Plan, arrays: dict[str, Any], estimate: Callable[[dict[str, Any], bool], Any]) -> Any:
    """A result whose errors count the bias, which doubled steps show on the same draws, and the loss's rounding.

    `estimate` takes arrays with steps, and whether it must give standard errors.
    """
    result = estimate(arrays, True)
    # Only a model that reduces over samples has the same draws with and without standard errors, whatever its sampler.
    doubled = estimate(arrays | {"call:steps": arrays["call:steps"] * [2, 1, 1]}, not plan.model.has_pools)
    for entry, step, is_central in stepped_entries(plan, arrays):
        slopes = (float(own.grad[entry.name].flat[entry.place]) for own in (result, doubled))
        rounding = np.finfo(plan.dtype).eps * abs(result.loss / step) * (1 if is_central else 4)
        errors = result.stderr[entry.name]
        seen = errors.flat[entry.place]
        # If no sample showed any noise, a few of them might yet have crossed a jump as large as the loss's spread.
        unseen = UNSEEN_CROSSINGS * result.stderr["loss"] / abs(step) / plan.samples**0.5 if seen <= 8 * rounding else 0
        errors.flat[entry.place] = math.hypot(seen, bias_of(*slopes), rounding, unseen)
    return result
