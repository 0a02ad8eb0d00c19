"""One call of a model: its arguments checked and converted before any kernel runs, and its results unpacked."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable
from typing import Any

import numpy as np

from ..threads.machine import require_memory
from .adaptive import adaptive_mesh
from .arguments import as_clock, by_key, converted, draw_names, in_model_dtype
from .clocks import counted_examples, lengths_table, neighbourly_order, steps_by_clock
from .conversion import LARGEST_PLAIN, NUMBER_TYPES, as_indices, as_numbers, plain_array
from .counting import times_for_kernel
from .description import BACKWARD, PER_STEP, TIME_KEYS, WITHOUT_LOSS, Description, argument_name
from .differences import run_with_differences
from .meshes import even_mesh, run_on_mesh
from .own_lengths import has_own_lengths, own_entries, require_own_lengths
from .planning import Plan
from .rounding import InputColumns, cast_checked, require_columns_apart
from .rounds import Rounds
from .spelling import known_as
from .tape import Tape

#: A program that keeps changing its shapes starts its plans afresh after this many.
MOST_PLANS = 256
SHAPE_OF = operator.attrgetter("shape")


class Result:
    """What a call returns. `grad`, `outputs`, `state` and `stderr` are dicts of fresh arrays."""

    __slots__ = ("grad", "loss", "outputs", "state", "stderr")

    def __init__(self, loss: float | None, grad: Any, outputs: Any, state: Any, stderr: Any = None) -> None:
        self.loss, self.grad, self.outputs, self.state, self.stderr = loss, grad, outputs, state, stderr

    def __repr__(self) -> str:
        parts = [f"{name}={list(held)}" for name in self.__slots__ if isinstance(held := getattr(self, name), dict)]
        return f"Result(loss={self.loss}, {', '.join(parts)})"


class NotPlain(TypeError):
    """An argument needs a closer look."""


class Caller:
    """Takes a model's arguments to its engine. Arrays go by the keys that the kernels know them by."""

    #: The second model of an adaptive ODE.
    mesher: Any

    def __init__(self, model: Description, engine: Any) -> None:
        self.model, self.engine, self.dtype = model, engine, np.dtype(model.dtype)
        self.parameters, self.states = model.named("param"), model.named("state")
        self.finals, self.outputs = [(name, f"final:{name}") for name in self.states], model.named("output")
        self.is_index = {name: bool(model.fields[name].index) for name in model.named("data", "series")}
        self.starts, self.count = {name: f"start:{name}" for name in self.states}, len(self.parameters)
        self.integer_states = tuple(name for name in self.states if model.fields[name].index)
        self.draws = {name: f"noise:{name}" for name in draw_names(model)}
        self.series, self.times = frozenset(model.named("series")), [(c, f"start:{c}") for c in model.clocks]
        self.plans: dict[Any, Plan] = {}

    def gather(
        self, params: Any, inputs: dict[str, Any], lengths: Any, state: Any, noise: Any = None, steps: Any = None
    ) -> dict[str, np.ndarray]:
        """A plain dict if the arguments are plain numbers and NumPy arrays, and else `Arguments`."""
        try:
            return self._gather_plain(params, inputs, lengths, state, noise)
        except (LookupError, TypeError):
            pass
        return converted(self.model, by_key(self.model, params, inputs, lengths, state, noise), steps)

    def _gather_plain(self, params: Any, inputs: dict[str, Any], lengths: Any, state: Any, noise: Any) -> Any:
        """The short way. It raises at anything else, and leaves it to the long way to name a mistake."""
        arrays, dtype, ndarray = {}, self.dtype, np.ndarray
        for name in self.parameters:
            given = params[name]
            if type(given) is not ndarray or given.dtype is not dtype:
                is_small = type(given) is float and -LARGEST_PLAIN < given < LARGEST_PLAIN
                given = np.array(given, dtype) if is_small else self._plain(name, given, None, [])
            arrays[name] = given
        # A further key could be a second spelling of a parameter.
        if len(params) > self.count and not "".join(params).isascii():
            raise NotPlain
        if lengths is not None and (
            len(self.times) != 1
            or type(lengths) not in (ndarray, list)
            or (lengths := as_numbers("lengths", lengths)).dtype.kind != "i"
        ):
            raise NotPlain
        large: list[InputColumns] = []
        for name, given in inputs.items():
            if self.model.has_mesh and name in TIME_KEYS:
                is_plain = type(given) in NUMBER_TYPES or (type(given) is ndarray and given.dtype.kind in "fi")
                if not is_plain:
                    raise NotPlain
                given = cast_checked(name, np.asarray(given), np.dtype(np.float64))
            elif self.is_index[name]:
                if type(given) is not ndarray or given.dtype.kind not in "fiub":
                    raise NotPlain
            elif type(given) is not ndarray or given.dtype is not dtype:
                given = self._plain(name, given, lengths, large)
            arrays[name] = given
        if large:
            require_columns_apart(large, dtype)
        if lengths is not None:
            arrays["lengths"] = lengths
        if state is not None:
            self._gather_group(state, self.starts, arrays)
        if noise is not None:
            self._gather_group(noise, self.draws, arrays)
        return arrays

    def _plain(self, key: str, given: Any, lengths: np.ndarray | None, large: list[InputColumns]) -> np.ndarray:
        if (array := plain_array(given, self.dtype)) is not None:
            return array
        if type(given) is not np.ndarray or given.dtype.kind not in "fiub":
            raise NotPlain
        return in_model_dtype(self.model, key, given, lengths, (), large)

    def _gather_group(self, group: Any, keys: dict[str, str], arrays: dict[str, Any]) -> None:
        if type(group) is not dict:
            raise NotPlain
        for name, given in group.items():
            if name in self.model.clocks and keys is self.starts:
                time = np.asarray(given) if type(given) in NUMBER_TYPES else given
                if type(time) is not np.ndarray or time.dtype.kind not in "fi":
                    raise NotPlain
                arrays[f"start:{name}"] = as_clock(time)
            elif name in self.integer_states and keys is self.starts:
                if type(given) is not np.ndarray or given.dtype.kind not in "fiub":
                    raise NotPlain
                arrays[keys[name]] = given
            else:
                arrays[keys[name]] = self._plain(keys[name], given, arrays.get("lengths"), [])

    def plan(
        self, entry_point: str, arrays: dict[str, np.ndarray], wrt: Any, steps: Any, samples: Any, threads: Any
    ) -> Plan:
        if wrt is not None:
            wrt = tuple(wrt) if isinstance(wrt, Iterable) and not isinstance(wrt, str) else (wrt,)
        counts = steps
        if self.model.has_several_clocks or (
            type(steps) is not int and (steps is not None or ("lengths" in arrays and self.series.isdisjoint(arrays)))
        ):
            steps = steps_by_clock(self.model, arrays, steps)
            counts = tuple(steps.items())
        key = (entry_point, wrt, counts, samples, threads, *arrays, *map(SHAPE_OF, arrays.values()))
        try:
            return self.plans[key]
        except (KeyError, TypeError):
            plan = self._new_plan(entry_point, arrays, wrt, steps, samples, threads)
        if len(self.plans) >= MOST_PLANS:
            for old in list(self.plans.values()):
                old.launches.clear()
            self.plans.clear()
        return self.plans.setdefault(key, plan)

    def _new_plan(
        self, entry_point: str, arrays: dict[str, np.ndarray], wrt: Any, steps: Any, samples: Any, threads: Any
    ) -> Plan:
        model, role = self.model, entry_point.removesuffix(WITHOUT_LOSS)
        if role not in model.entry_points:
            lack = "loss" if "gradient" not in model.entry_points else "hessian" if self.parameters else "parameters"
            reason = (
                ": no point was found at which it is finite, so it could not be tested" if lack == "hessian" else ""
            )
            raise TypeError(f"{model.name} has no {lack}{reason}")
        for name in self.is_index:
            if name not in arrays and not (
                model.fields[name].optional and role.startswith(("forward", "pullback", "pushforward"))
            ):
                raise TypeError(
                    f"{model.name} needs the input {name}, and got {[n for n in arrays if n in self.is_index]}"
                )
        allowed = (*self.parameters, *(name for name in (*self.is_index, *self.states) if not model.fields[name].index))
        for typed in wrt or ():
            if (name := known_as(typed, allowed)) not in allowed:
                raise ValueError(f"wrt names {name!r}, and the gradient can be taken for {', '.join(allowed)}")
            if reason := model.fields[name].no_gradient:
                raise ValueError(reason)
        shapes = {
            key: x.shape for key, x in arrays.items() if not key.startswith(("call:window", "call:sampler", "step:"))
        }
        return Plan(model, entry_point, shapes, self.parameters if wrt is None else wrt, steps, samples, threads)

    def require_room(self, plan: Plan, arrays: dict[str, np.ndarray], keep: bool = False) -> None:
        """For the results, and for copies: of all arguments to `keep` them, or else of those with gaps or repeats."""
        reads_strides = "arrays" in plan.entry_point.kernels
        copied = {
            key: array.nbytes
            for key, array in arrays.items()
            if key != "call:tape"
            if keep or not (array.flags.c_contiguous or (reads_strides and array.dtype == self.dtype))
        }
        what = f"this call, with its copy of {', '.join(map(argument_name, copied))}," if copied else "this call"
        require_memory(plan.result_bytes + sum(copied.values()), what)

    def check(self, plan: Plan, arrays: dict[str, np.ndarray]) -> None:
        """What the shapes do not tell: that lengths and indices are in range. They become int64."""
        taken = {}
        for clock, key in plan.lengths.items():
            arrays[key] = as_indices(argument_name(key), arrays[key], plan.steps_on[clock] + 1)
            taken[clock] = np.arange(plan.steps_on[clock]) < arrays[key][..., None] if plan.indices else None
        if self.model.stacked_clocks:
            require_own_lengths(plan, arrays)
        for name, bound in plan.indices.items():
            field = self.model.field_of(name)
            read: Any = taken.get(field.clock) if field.per == PER_STEP else None
            if self.model.stacked_clocks and has_own_lengths(plan, name):
                arrays[name], read = np.where(own_entries(plan, arrays, name, read), arrays[name], 0), None
            elif read is not None:
                steps = read.shape[-1]
                read = read if name in plan.batched else read.reshape(-1, steps).any(0) if steps else None
                read = None if read is None else read.reshape(read.shape + (1,) * len(field.shape))
            arrays[name] = as_indices(argument_name(name), arrays[name], bound, read)

    def run(self, plan: Plan, arrays: dict[str, np.ndarray]) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """The sums, end to end, and the results for rows and steps. The arguments must have been checked."""
        if self.model.has_differences and "call:steps" in arrays:
            return run_with_differences(functools.partial(Caller.run, self), plan, arrays)
        if self.model.has_mesh and not plan.is_on_mesh:
            run = functools.partial(Caller.run, self)
            if self.model.is_adaptive:
                return run_on_mesh(run, plan, arrays, adaptive_mesh(run, self.mesher, plan, arrays))
            return run_on_mesh(run, plan, arrays, even_mesh(plan, arrays, arrays["step:substeps"].item()))
        if self.model.has_pools and plan.entry_point.rounds:
            return self.rounds(plan, arrays).totals()
        is_whole, results = plan.is_whole, {}
        for key, shape in plan.results.items():
            results[key] = (np.empty if is_whole and key not in plan.pooled else np.zeros)(shape, self.dtype)
        for key in plan.of_other_types:
            results[key] = np.zeros(plan.results[key], np.int64 if key in plan.integers else np.float64)
        if plan.defaults:
            arrays = plan.defaults | arrays
        if (self.model.has_duration and not self.model.has_mesh) or (self.model.has_time and plan.resumed):
            arrays = arrays | times_for_kernel(plan, arrays)
        if self.model.has_time and not is_whole:
            sums = self._run_ragged(plan, arrays, results)
        else:
            sums = self.engine.run(plan, arrays, results, None)
        for key in plan.widened:
            results[key] = results[key].astype(self.dtype)
        for place, message in plan.checks:
            if sums.item(place):
                raise ValueError(message.replace("{count}", f"{sums[place]:.0f}"))
        return sums, results

    def rounds(self, plan: Plan, arrays: dict[str, np.ndarray]) -> Rounds:
        return Rounds(functools.partial(Caller.run, self), plan, arrays)

    def _run_ragged(self, plan: Plan, arrays: dict[str, np.ndarray], results: dict[str, np.ndarray]) -> np.ndarray:
        if self.model.has_several_clocks:
            lengths = lengths_table(plan, arrays)
            is_alive = counted_examples(plan, lengths)
            order, alive = neighbourly_order(lengths, is_alive), np.count_nonzero(is_alive)
        else:
            lengths = np.broadcast_to(arrays.get("lengths", 0), plan.examples).astype(np.int64)
            order, alive = np.argsort(-lengths, kind="stable"), np.count_nonzero(lengths)
        arrays = {**arrays, "lengths": lengths}
        if alive < plan.examples and plan.phase != BACKWARD:
            # An example with no steps still has a state, but adds nothing to the loss or to a gradient.
            values = {
                key: np.zeros_like(array) if key.startswith(("grad:", "score:", "baseline:", "watch:")) else array
                for key, array in results.items()
            }
            sums = self.engine.run(
                plan, arrays | {"call:tape": Tape()} if plan.phase else arrays, values, order[alive:]
            )
            for key, (place, _) in plan.sums.items():
                if key.startswith("check:row_index") and sums.item(place.start * plan.directions):
                    raise ValueError(self.model.checks[key])
        return self.engine.run(plan, arrays, results, order[:alive])

    def with_tape(self, forward: Plan, arrays: dict[str, Any]) -> tuple[Plan, dict[str, Any], Tape | None]:
        """What to run for the results of `forward`, and the tape that this fills for a pullback, if it pays."""
        if self.model.has_several_clocks and not forward.is_whole:
            has_steps = lengths_table(forward, arrays) > 0
            if (has_steps != has_steps[:, :1]).any():
                # Whether such an example counts depends on the cotangents, and both phases must take the same rows.
                return forward, arrays, None
        if (plan := forward.forward_phase()) and plan.phase and self.engine.is_worth_a_tape(plan):
            return plan, arrays | {"call:tape": (tape := Tape())}, tape
        return forward, arrays, None

    def gradients(self, plan: Plan, sums: np.ndarray, results: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        grad = {}
        for name, key, place, shape in plan.gradients:
            grad[name] = results[key] if place is None else sums[place].reshape(shape) if shape else sums[place]
        return grad

    def final_state(self, plan: Plan, arrays: dict[str, np.ndarray], results: dict[str, np.ndarray]) -> dict[str, Any]:
        state: dict[str, Any] = {}
        for name, key in self.finals:
            state[name] = results[key]
        for clock, _ in self.times:
            state[clock] = self.final_time(plan, arrays, clock)
        return state

    def final_time(self, plan: Plan, arrays: dict[str, np.ndarray], clock: str) -> Any:
        elapsed = arrays[plan.lengths[clock]] if clock in plan.lengths else plan.steps_on[clock]
        if self.model.has_duration and not self.model.has_mesh and clock == "time":
            elapsed = elapsed * arrays["step:dt"]
        time = arrays.get("start:" + clock, 0) + elapsed
        if self.model.has_mesh and clock == "time":
            time = arrays["step:end"][()]
        if plan.batch is None:
            return time
        times = np.empty(plan.batch, getattr(time, "dtype", np.int64))
        times[...] = time
        return times
