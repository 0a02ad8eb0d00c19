"""The public functions of a generated module."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..threads.machine import require_memory
from .arguments import converted
from .calls import Caller, Result
from .clocks import lengths_keys
from .conversion import as_count, as_duration, as_numbers, plain_array
from .description import WITHOUT_LOSS, unknown_sizes
from .planning import Plan
from .ragged import refuse_end_to_end
from .spelling import as_typed, respelled, spellings_in, typed_names
from .starts import broadcast_setting, starting_value
from .tape import Tape


class Interface(Caller):
    def __reduce__(self) -> str:
        return "INTERFACE"

    def init(self, seed: Any, given: dict[str, Any]) -> dict[str, np.ndarray]:
        model = self.model
        typed = spellings_in("init", given, (*model.sizes, *model.fixed_sizes))
        sizes = {name: as_count(own, given[own], 1) for name, own in typed.items()}
        for name, size in sizes.items():
            if name not in (*model.sizes, *model.fixed_sizes):
                raise TypeError(f"{name} is not a size of {model.name}, whose sizes are {model.sizes}")
            if size != model.fixed_sizes.get(name, size):
                raise ValueError(f"{name} is fixed at {model.fixed_sizes[name]} in this module, and got {size}")
        lengths = [length for name in self.parameters for length in model.fields[name].shape]
        if missing := dict.fromkeys(name for length in lengths for name in unknown_sizes(length, sizes)):
            raise TypeError(f"init needs the sizes {', '.join(missing)}")
        if broken := model.broken_constraint(sizes):
            raise ValueError(broken)
        counts = [math.prod(model.shape_of(name, sizes)) for name in self.parameters]
        # Each matrix is first drawn in float64.
        require_memory(sum(counts) * self.dtype.itemsize + 8 * max(counts, default=0), "init", "choose smaller sizes")
        generator, params = np.random.default_rng(None if seed is None else as_count("seed", seed, 0)), {}
        for name in self.parameters:
            if callable((field := model.fields[name]).init):
                field = field._replace(init=field.init(model, name, sizes, generator))
            params[name] = starting_value(name, field, model.shape_of(name, sizes), self.dtype, generator)
        return as_typed(params, {name: name for name in model.other_spellings})

    def prepare(
        self,
        entry_point: str,
        params: Any,
        inputs: dict[str, Any],
        wrt: Any = None,
        keep: bool = False,
        noise: Any = None,
        samples: Any = None,
    ) -> tuple[Plan, dict[str, np.ndarray]]:
        """`inputs` also holds the options. With `keep`, later changes to the caller's arrays have no effect."""
        option = inputs.pop
        lengths, state = option("lengths", None), option("state", None)
        steps, threads = option("steps", None), option("threads", None)
        duration = as_duration(option("duration", None)) if self.model.has_duration else None
        arrays = self.gather(params, inputs, lengths, state, noise, steps)
        plan = self.plan(entry_point, arrays, wrt, steps, samples, threads)
        if plan.is_large:
            self.require_room(plan, arrays, keep)
        if keep:
            for key, array in arrays.items():
                arrays[key] = array.copy()
        if plan.indices or plan.lengths:
            self.check(plan, arrays)
            if self.model.has_time and plan.end_to_end:
                for clock, name in plan.end_to_end.items():
                    refuse_end_to_end(self.model, clock, name, arrays[plan.lengths[clock]], plan.steps_on[clock])
        if duration is not None:
            arrays["step:dt"] = np.array(duration / plan.steps_on["time"] if plan.steps_on["time"] else 1.0)
        return plan, arrays

    def unpack(self, plan: Plan, arrays: dict[str, np.ndarray], sums: np.ndarray, results: dict[str, Any]) -> Result:
        if plan.entry_name == "forward":
            outputs = {name: results[f"output:{name}"] for name in self.outputs}
            return Result(
                sums.item(0) if plan.has_loss else None, None, outputs, self.final_state(plan, arrays, results)
            )
        state = self.final_state(plan, arrays, results) if plan.has_state else None
        return Result(sums.item(0), self.gradients(plan, sums, results), None, state)

    def estimate(self, plan: Plan, arrays: dict[str, np.ndarray], stderr: bool) -> Result:
        result = self.unpack(plan, arrays, *self.run(plan, arrays))
        if stderr:
            # Nothing here is sampled.
            result.stderr = {"loss": 0.0} | {name: np.zeros_like(slope) for name, slope in (result.grad or {}).items()}
        return result

    def forward(self, params: Any, inputs: dict[str, Any], stderr: bool) -> Result:
        plan, arrays = self.prepare("forward", params, inputs)
        result = self.estimate(plan, arrays, stderr)
        return result if type(arrays) is dict and not plan.spellings else respelled(result, typed_names(plan, arrays))

    def gradient(self, params: Any, inputs: dict[str, Any], wrt: Any, per_example: bool, stderr: bool) -> Result:
        entry_point = "per_example" if per_example and self.parameters else "gradient"
        plan, arrays = self.prepare(entry_point, params, inputs, wrt)
        result = self.estimate(plan, arrays, stderr)
        return result if type(arrays) is dict and not plan.spellings else respelled(result, typed_names(plan, arrays))

    def vjp(self, params: Any, inputs: dict[str, Any], wrt: Any) -> tuple[Result, Callable[[Any], dict[str, Any]]]:
        plan, arrays = self.prepare("forward", params, inputs, wrt, keep=bool(self.outputs))
        if not self.outputs:
            # A gradient that is refused raises only in the pullback.
            with contextlib.suppress(ValueError, MemoryError):
                if plan.has_loss:
                    return self._vjp_of_loss(plan, arrays)
            self.require_room(plan, arrays, keep=True)
            arrays.update({key: array.copy() for key, array in arrays.items()})
        *call, tape = self.with_tape(plan, arrays)
        result = self.estimate(*call, stderr=False)
        shapes = {name: output.shape for name, output in result.outputs.items()} | (
            {"loss": ()} if plan.has_loss else {}
        )
        if type(arrays) is dict and not plan.spellings:
            return result, functools.partial(self.pullback, plan, arrays, shapes, tape=tape)
        return respelled(result, typed_names(plan, arrays)), functools.partial(
            self.pullback_as_typed, plan, arrays, shapes, tape=tape
        )

    def _vjp_of_loss(self, forward: Plan, arrays: Any) -> tuple[Result, Callable[[Any], dict[str, Any]]]:
        """With no outputs every pullback is a multiple of the gradient, so that is all that need be kept."""
        result = self.estimate(forward.for_entry_point("gradient").with_state(), arrays, stderr=False)
        if type(arrays) is not dict or forward.spellings:
            result = respelled(result, typed_names(forward, arrays))
        return Result(result.loss, None, {}, result.state), functools.partial(self.multiple_of, result.grad, forward)

    def multiple_of(self, grad: dict[str, np.ndarray], forward: Plan, cotangents: Any) -> dict[str, np.ndarray]:
        weight = self.fitting_cotangents(forward, {}, {"loss": ()}, cotangents).get("loss", 0)
        scaled = grad.copy()
        for name, slope in grad.items():
            scaled[name] = np.multiply(slope, weight, np.empty_like(slope)) if weight else np.zeros_like(slope)
        return scaled

    def pullback_as_typed(
        self, forward: Plan, arrays: Any, shapes: dict[str, Any], cotangents: Any, tape: Tape | None = None
    ) -> dict[str, np.ndarray]:
        return as_typed(self.pullback(forward, arrays, shapes, cotangents, tape), typed_names(forward, arrays))

    def cotangents(self, forward: Plan, arrays: Any, shapes: dict[str, Any], given: Any) -> dict[str, np.ndarray]:
        """Arrays with the shapes of the call's results, by name. Their labels and lengths must be the call's."""
        if not isinstance(given, Mapping):
            raise TypeError(f"pullback takes a dict with keys among {list(shapes)}, not a {type(given).__name__}")
        found: dict[str, Any] = {}
        for name, cotangent in given.items():
            if name not in shapes or (array := plain_array(cotangent, self.dtype)) is None:
                break
            found[name] = array
        else:
            return found
        typed = spellings_in("pullback", given, shapes)
        for name in typed:
            if name not in shapes:
                raise ValueError(f"pullback got the key {name!r}, and this call returned {list(shapes)}")
        keyed = {f"cotangent:{name}": given[own] for name, own in typed.items()}
        keyed |= {key: arrays.get(key, np.array(forward.steps_on[c])) for c, key in lengths_keys(self.model).items()}
        found = converted(self.model, keyed, forward.steps_option, getattr(arrays, "labels", ()))
        return {name: found[f"cotangent:{name}"] for name in typed}

    def fitting_cotangents(self, forward: Plan, arrays: Any, shapes: dict[str, Any], given: Any) -> dict[str, Any]:
        found = self.cotangents(forward, arrays, shapes, given)
        for name, array in found.items():
            if array.shape != shapes[name]:
                raise ValueError(f"the cotangent of {name} must have the shape {shapes[name]}, and has {array.shape}")
        return found

    def pullback(
        self,
        forward: Plan,
        arrays: dict[str, np.ndarray],
        shapes: dict[str, Any],
        cotangents: Any,
        tape: Tape | None = None,
    ) -> dict[str, np.ndarray]:
        given = self.fitting_cotangents(forward, arrays, shapes, cotangents)
        weight = given.pop("loss", np.zeros((), self.dtype))
        arrays = arrays | {f"cotangent:{name}": array for name, array in given.items()}
        is_plain = not given and forward.has_loss
        if not is_plain and "pullback" not in self.model.entry_points:
            raise TypeError(f"{self.model.name} has no outputs, and inputs that its loss needs were left out")
        entry_point = "gradient" if is_plain else "pullback" + WITHOUT_LOSS * ("loss" not in cotangents)
        plan = self.plan(entry_point, arrays, forward.wrt, forward.steps_option, forward.samples, forward.threads)
        if tape and tape.is_valid and cotangents and (backward := self._backward_phase(forward, arrays, plan)):
            plan, is_plain, arrays["call:tape"] = backward, False, tape
        if plan.is_large:
            self.require_room(plan, arrays)
        if not is_plain:
            return self.gradients(plan, *self.run(plan, arrays | {"weight:loss": weight, "weight:penalty": weight}))
        grad = self.gradients(plan, *self.run(plan, arrays))
        for array in grad.values() if weight != 1 else ():
            array[...] = array * weight if weight else 0
        return grad

    def _backward_phase(self, forward: Plan, arrays: dict[str, np.ndarray], afresh: Plan) -> Plan | None:
        """None if starting `afresh` is less work, as it can be when the loss or the outputs have no cotangent."""
        name = "pullback" + WITHOUT_LOSS * (forward.entry_point is not self.model.entry_points["forward"])
        plan = self.plan(name, arrays, forward.wrt, forward.steps_option, forward.samples, forward.threads)
        return plan.backward_phase() if plan.work - forward.work <= afresh.work else None

    def hessian(self, params: Any, inputs: dict[str, Any]) -> np.ndarray:
        plan, arrays = self.prepare("curvature", params, inputs)
        count = plan.sums_length - len(plan.checks)
        require_memory(count**2 * self.dtype.itemsize, f"a hessian in {count:,} parameters", "choose smaller sizes")
        matrix, directions = np.empty((count, count), self.dtype), np.zeros((count, plan.directions), self.dtype)
        for name, (place, shape) in zip(self.parameters, plan.sums.values(), strict=False):
            arrays[f"direction:{name}"] = directions[place].reshape(shape if plan.directions == 1 else -1)
        for first in range(0, count, plan.directions):
            columns = slice(first, first + plan.directions)
            np.fill_diagonal(directions[columns], 1)
            sums = self.run(plan, arrays)[0].reshape(-1, plan.directions)
            matrix[:, columns] = sums[:count, : count - first]
            directions[columns] = 0
        return matrix

    def objective(self, params: Any, inputs: dict[str, Any]) -> Objective:
        return Objective(self, *self.prepare("gradient", params, inputs, keep=True))


class Objective:
    """The loss and its gradient as a function of one flat vector, as `scipy.optimize.minimize(jac=True)` wants."""

    def __init__(self, interface: Interface, plan: Plan, arrays: dict[str, np.ndarray]) -> None:
        self.interface, self.plan, self.arrays = interface, plan, arrays
        # The sums are the loss and then the gradients, so each parameter lies one place earlier than its gradient.
        self.places = {
            name: (slice(place.start - 1, place.stop - 1), shape)
            for name, (place, shape) in zip(interface.parameters, list(plan.sums.values())[1:], strict=False)
        }
        self.x0 = np.concatenate([np.zeros(0), *(arrays[name].ravel() for name in self.places)])

    def _flat(self, x: Any) -> np.ndarray:
        # An optimiser may try a point that overflows, and turns back from the loss that it gets there.
        flat = as_numbers("x", x).astype(self.interface.dtype, copy=False)
        if flat.shape != self.x0.shape:
            raise ValueError(f"x must have the shape {self.x0.shape}, and has {flat.shape}")
        return flat

    def unpack(self, x: Any) -> dict[str, np.ndarray]:
        """The parameters that a flat vector stands for."""
        return as_typed(self._views(self._flat(x).copy()), typed_names(self.plan, self.arrays))

    def _views(self, flat: np.ndarray) -> dict[str, np.ndarray]:
        return {name: flat[place].reshape(shape) for name, (place, shape) in self.places.items()}

    def __call__(self, x: Any) -> tuple[float, np.ndarray]:
        sums, _ = self.interface.run(self.plan, self.arrays | self._views(self._flat(x)))
        return sums.item(0), sums[1 : 1 + len(self.x0)].astype(float, copy=False)

    @functools.cached_property
    def bounds(self) -> list[tuple[float | None, float | None]]:
        """A (lower, upper) pair for each entry, with None for no bound."""
        pairs: list[Any] = []
        for name, (_, shape) in self.places.items():
            field = self.interface.model.fields[name]
            sides = [broadcast_setting(name, side, getattr(field, side), shape) for side in ("lower", "upper")]
            pairs += zip(*(side.ravel().tolist() for side in sides), strict=True)
        return pairs

    @functools.cached_property
    def kernel(self) -> Callable[[np.ndarray, np.ndarray], float]:
        """`kernel(x, grad)` fills `grad` and returns the loss, on the calling thread. `numba.njit` code can call it."""
        name, engine = self.interface.model.name, self.interface.engine
        if self.plan.is_sampled:
            raise AttributeError(f"{name} has draws, which are averaged in Python, so its objective has no kernel")
        if not hasattr(engine, "objective_kernel"):
            raise AttributeError(f'this module of {name} has no machine code: for a kernel, use backend="numba"')
        return engine.objective_kernel(self.interface, self.plan, self.arrays, self.places)
