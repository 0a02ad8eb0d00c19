"""Finds the mesh of an adaptive ODE, by running the module's second model, each of whose steps is an attempt."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..threads.machine import keep_pages, require_memory
from .counting import IN_FLOAT64
from .meshes import Mesh, choose_layout, even_mesh, run_on_mesh
from .planning import Plan

#: The attempts that a first call makes room for, beyond those of the steps, and those that a layout is chosen for.
FIRST_ATTEMPTS, TYPICAL_ATTEMPTS = 64, 128
#: Room is rounded up to so many binary digits, since each new width costs a plan.
DIGITS_OF_WIDTH = 4
#: After the first of these attempts in one step, a stiff row is refused if it would need the second.
PATIENCE_WHEN_STIFF, MOST_WHEN_STIFF = 1000, 100_000
#: The same for any row, and the most attempts that one step gets in any case.
PATIENCE, MOST_FORESEEN, MOST_ATTEMPTS = 30_000, 10**8, 2**22

MESH_NUMBER, MESH_REPORT = "output:mesh number", "output:mesh report"
CHECKS_OF_STARTS = ("check:surface_start_", "check:surface_rank_")


class Report(NamedTuple):
    """For each row: its attempts, its finished steps, if it gave up, and how far it is in the next step.

    Then come the substeps that stability held back, the attempts within that next step, and whether and when a feature
    was too brief to resolve.
    """

    turns: Any
    finished: Any
    failed: Any
    elapsed: Any
    stiff: Any
    attempts: Any
    blurred: Any
    blurred_at: Any


class Search:
    """What the calls of one plan share. The room that the last one needed is a guess, and changes no result."""

    def __init__(self, plan: Plan, mesher: Any) -> None:
        self.width, self.plans = rounded_width(2 * plan.steps_on["time"] + FIRST_ATTEMPTS), dict[Any, Plan]()
        inputs = mesher.model.entry_points["forward"].inputs
        self.shared = [key for key in inputs if key in plan.shapes]
        self.by_sample = plan.by_sample.intersection(self.shared)
        moves_inputs = plan.entry_name in ("pushforward_with_inputs", "pullback_tangent")
        moves_inputs |= any(plan.model.fields[name].role != "param" for name in plan.wrt)
        self.constants = {f"size {name}": np.zeros(plan.sizes[name], plan.dtype) for name in plan.model.sizes}
        self.constants["probes inputs"] = np.array(moves_inputs, plan.dtype)
        self.constants["step count"] = np.array(plan.steps_on["time"], plan.dtype)
        wanted = ["step:is_last", *(key for key in plan.entry_point.inputs if key.startswith("step:"))]
        self.outputs = {key: f"output:mesh {key.partition(':')[2]}" for key in wanted if key != "step:count"}
        #: The most attempts that a row of the last call took.
        self.most = 0

    def inputs(self, plan: Plan, arrays: dict[str, Any]) -> dict[str, np.ndarray]:
        """Those of the second model."""
        inputs = self.constants.copy()
        for key in self.shared:
            inputs[key] = arrays[key]
        inputs["the tolerance"] = arrays["step:tolerance"]
        inputs["step starts"] = arrays["step:start"].astype(plan.dtype, copy=False)
        inputs["step lengths"] = arrays["step:length"].astype(plan.dtype, copy=False)
        if "time" in plan.lengths:
            inputs["step count"] = arrays[plan.lengths["time"]].astype(plan.dtype)
        return inputs

    def plan_for(self, plan: Plan, mesher: Any, inputs: dict[str, np.ndarray], width: int) -> Plan:
        if (own := self.plans.get(key := (width, inputs["step count"].shape))) is None:
            own = Plan(mesher.model, "forward", {k: x.shape for k, x in inputs.items()}, (), width, None, plan.threads)
            choose_layout(own, TYPICAL_ATTEMPTS)
            # The others are not written.
            wanted = {*self.outputs.values(), MESH_NUMBER, MESH_REPORT}
            own.results = {key: shape for key, shape in own.results.items() if key in wanted}
            keep_pages(4 * own.result_bytes)
            self.plans = {key: own} | (self.plans if len(self.plans) < 32 else {})
        return own


def search_for(plan: Plan, mesher: Any) -> Search:
    return plan.others.get("search") or plan.others.setdefault("search", Search(plan, mesher))


def rounded_width(width: float) -> int:
    unit = 1 << max(int(width).bit_length() - DIGITS_OF_WIDTH, 0)
    return -(-int(width) // unit) * unit


def adaptive_mesh(run: Callable[..., Any], mesher: Any, plan: Plan, arrays: dict[str, Any]) -> Mesh:
    """`run` runs the first model's kernels, and `mesher` is the second model."""
    if not (plan.steps_on["time"] and plan.rows):
        return even_mesh(plan, arrays)
    search = search_for(plan, mesher)
    inputs = search.inputs(plan, arrays)
    by_sample = search.by_sample
    if "context" in plan.model.entry_points:
        own = plan.for_entry_point("context")
        for key, value in run_on_mesh(run, own, arrays, even_mesh(own, arrays))[1].items():
            inputs[name := key.replace(":", " ")] = value
            by_sample = by_sample | {name} if key in own.by_sample else by_sample
    window = slice(first := arrays["call:window"][1], first + arrays["call:window"][0]) if by_sample else slice(0)
    if by_sample:
        inputs = samples_as_examples(plan, mesher, inputs, by_sample, window)
    try:
        results, turns, most = attempts_until_done(search, mesher, plan, inputs)
    except ValueError:
        require_good_starts(run, plan, arrays)
        raise
    if turns.shape == (1,) and not by_sample and "time" not in plan.lengths:
        results, turns = {key: own[0] for key, own in results.items()}, turns[0, ...]
    found = {key: results[output] for key, output in search.outputs.items()}
    numbers = results[MESH_NUMBER].astype(np.intp)
    if by_sample:
        return aligned_samples(plan, found, numbers, turns, window)
    if "step:number" in found:
        found["step:number"] = numbers.astype(plan.dtype_of("step:number"))
    if not turns.ndim or plan.model.is_random or plan.model.has_dropout:
        # One row needs no lengths. And what a seed draws may depend on the width, which must then not be a guess.
        width = rounded_width(max(most, 1)) if turns.ndim else most
        found, numbers = {key: own[..., :width] for key, own in found.items()}, numbers[..., :width]
    counts = turns.astype(np.int64) if turns.ndim else np.array(most) if "time" in plan.lengths else None
    return Mesh(numbers.shape[-1], 1 << most.bit_length(), found, numbers, counts)


def require_good_starts(run: Callable[..., Any], plan: Plan, arrays: dict[str, Any]) -> None:
    """A start that a surface refuses is the cause of what then fails. The first model finds one on any mesh."""
    checks = plan.model.checks
    if messages := tuple(checks[key].partition("{count}")[0] for key in checks if key.startswith(CHECKS_OF_STARTS)):
        try:
            run_on_mesh(run, plan, arrays, even_mesh(plan, arrays))
        except ValueError as error:
            if str(error).startswith(messages):
                raise error from None


def attempts_until_done(
    search: Search, mesher: Any, plan: Plan, inputs: dict[str, np.ndarray]
) -> tuple[dict[str, np.ndarray], np.ndarray, int]:
    """It starts again with more room until every row has finished. Gives the results, each row's attempts, the most."""
    width = search.width
    while True:
        own = search.plan_for(plan, mesher, inputs, width)
        # A kernel stops writing where its rows are done.
        results = {key: np.zeros(shape, plan.dtype) for key, shape in own.results.items()}
        mesher.engine.run(own, own.defaults | inputs, results, None)
        turns, finished = (report := results[MESH_REPORT])[..., 0], report[..., 1]
        if (finished == inputs["step count"]).all() if turns.ndim else finished.item() == inputs["step count"].item():
            search.most = most = int(turns.max() if turns.ndim else turns.item())
            if width != search.width or most < 0.8 * width - 4:
                search.width = rounded_width(1.05 * most + 2)
            return results, turns, most
        width = more_room(plan, inputs, Report(*np.atleast_2d(report).T), width)
        require_memory(
            len(results) * width * 8 * turns.size,
            "the substeps that this tolerance needs",
            "loosen it, or take fewer examples at a time",
        )


def more_room(plan: Plan, inputs: dict[str, np.ndarray], report: Report, width: int) -> int:
    """For the rows that are not done, if there is hope for them."""
    shape = len(report.turns), plan.steps_on["time"]
    starts, lengths = (np.broadcast_to(inputs[key], shape).astype(float) for key in ("step starts", "step lengths"))
    counts, numbers = np.broadcast_to(inputs["step count"], shape[:1]), report.finished.astype(int)
    rows, spans = np.flatnonzero(numbers < counts), np.where(np.arange(shape[1]) < counts[:, None], lengths, 0)
    report, numbers = Report(*(column[rows] for column in report)), numbers[rows]
    now = starts[rows, numbers] + report.elapsed
    with np.errstate(all="ignore"):
        foreseen = width * spans[rows].sum(1) / (now - starts[rows, 0])
    beyond = width - 4 * shape[1]
    is_stiff = (
        (beyond >= PATIENCE_WHEN_STIFF) & (report.stiff > width / 8) & (foreseen > MOST_WHEN_STIFF + 20 * shape[1])
    )
    is_endless = (beyond >= MOST_ATTEMPTS) | ((beyond >= PATIENCE) & ~(foreseen < MOST_FORESEEN))
    now = np.where(report.blurred > 0, report.blurred_at, now)
    faults = {BLURRED: report.blurred > 0, STUCK: report.failed > 0, STIFF: is_stiff, ENDLESS: is_endless}
    for problem, is_refused in faults.items():
        for k in np.flatnonzero(is_refused)[:1]:
            example = rows[k] * plan.examples // shape[0]
            place = f"t = {now[k]:.9g}" + (f" in example {example}" if plan.batch is not None else "")
            advice = f", or {IN_FLOAT64}" if plan.dtype == np.float32 else ""
            if problem is STUCK and (names := [key for key in plan.shapes if np.isnan(inputs.get(key, 0)).any()]):
                advice += f". There is a NaN in {', '.join(key.rpartition(':')[2] for key in names)}"
            raise ValueError(problem.format(name=plan.model.name, place=place, count=f"{foreseen[k]:.1g}") + advice)
    return rounded_width(np.clip(np.nan_to_num(1.2 * foreseen.max(), nan=np.inf), 1.5 * width, 4 * width))


STUCK = (
    "{name} cannot be solved past {place}, where no substep is short enough: a state blows up there, or a part of a "
    'rate is not finite, or under "rosenbrock" its slope. Bound the parameters with lower= and upper=, or end the '
    "times earlier. For a root or a logarithm of what may be 0, take it of sg.Max(x, a small number)"
)
BLURRED = (
    "{name} has a rate that jumps, as v / Abs(v) does, or changes too briefly for rounding to resolve, near {place}. "
    "Smooth or widen it, write a comparison of sg.time or a `.jump`, or loosen tolerance="
)
STIFF = (
    "{name} is stiff at {place}, and would take about {count} explicit substeps: declare it with "
    'class {name}(sg.Model, scheme="rosenbrock")'
)
ENDLESS = (
    "{name} has only reached {place}, and would take about {count} substeps: loosen tolerance=, shorten the times, or "
    "look for a rate that is very fast or not smooth"
)


def samples_as_examples(
    plan: Plan, mesher: Any, inputs: dict[str, np.ndarray], by_sample: set[str], window: slice
) -> dict[str, np.ndarray]:
    """The second model has no samples, so each of the window's becomes an example."""
    flat, count = {}, window.stop - window.start
    for key, array in inputs.items():
        own = array.shape[array.ndim - len(mesher.model.field_of(key).shape) :]
        if key in by_sample:
            # Rounds give only the window's samples.
            array = array.reshape(-1, array.shape[array.ndim - len(own) - 1], *own)[:, window]
        elif array.shape != own:
            array = array[:, None]
        is_shared = key not in by_sample and array.shape == own and key != "step count"
        flat[key] = array if is_shared else np.broadcast_to(array, (plan.examples, count, *own)).reshape(-1, *own)
    return flat


def aligned_samples(
    plan: Plan, found: dict[str, np.ndarray], numbers: np.ndarray, turns: np.ndarray, window: slice
) -> Mesh:
    """The samples of an example end each step in the same substep. Those with fewer wait, in ones of no length."""
    examples, count, steps = plan.examples, window.stop - window.start, plan.steps_on["time"]
    rows, turn = np.nonzero(np.arange(numbers.shape[1]) < turns[:, None])
    taken = np.bincount(rows * steps + numbers[rows, turn], minlength=len(turns) * steps).reshape(
        examples, count, steps
    )
    room = taken.max(1)
    counts, ends = room.sum(1), np.cumsum(room, 1)
    width = rounded_width(max(counts.max(), 1))
    number = np.stack([np.minimum(np.searchsorted(own, np.arange(width), "right"), steps - 1) for own in ends])
    place = np.arange(width) - np.take_along_axis(ends - room, number, 1)
    own_count, own_end = (np.take_along_axis(x, number[:, None], 2) for x in (taken, np.cumsum(taken, 2)))
    source = np.maximum(own_end - own_count + np.minimum(place[:, None], own_count - 1), 0)
    is_used, is_waiting = np.arange(width) < counts[:, None], place[:, None] >= own_count
    inputs = {"step:is_last": is_used & (place == np.take_along_axis(room, number, 1) - 1)}
    inputs |= {"step:is_first": is_used & (place == 0), "step:number": number}
    inputs = {key: x.astype(plan.dtype_of(key)) for key, x in inputs.items() if key in found}
    for key in sorted(found.keys() - inputs.keys()):
        values = np.take_along_axis(found[key].reshape(examples, count, -1), source, 2)
        inputs[key] = np.zeros((examples, plan.samples, width), plan.dtype)
        is_motion = key in ("step:substep", "step:from_switch", "step:to_switch")
        inputs[key][:, window] = np.where(is_waiting, 0, values) if is_motion else values
    if plan.batch is None:
        return Mesh(width, width, inputs | {"step:is_last": inputs["step:is_last"][0]}, number[0], counts[0, ...])
    return Mesh(width, width, inputs, number, counts)
