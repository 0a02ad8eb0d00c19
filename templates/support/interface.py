"""The public functions of a generated module."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from .calls import Caller, Result
from .conversion import as_count, as_duration, as_reals
from .description import WITHOUT_LOSS, unknown_sizes
from .machine import require_memory
from .planning import Plan


class Interface(Caller):
    def __reduce__(self) -> str:
        return "INTERFACE"

    def init(self, seed: Any, given: dict[str, Any]) -> dict[str, np.ndarray]:
        model = self.model
        sizes = {name: as_count(name, size, 1) for name, size in given.items()}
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
            shape, start = model.shape_of(name, sizes), model.fields[name].init
            if start is None:
                glorot = len(shape) == 2 and math.sqrt(6 / sum(shape))
                start = generator.uniform(-glorot, glorot, shape) if glorot else 0
            params[name] = self.spread(name, "init", start, shape).astype(self.dtype)
        return params

    @staticmethod
    def spread(name: str, keyword: str, numbers: Any, shape: tuple[int, ...]) -> np.ndarray:
        try:
            return np.broadcast_to(numbers, shape)
        except ValueError:
            raise ValueError(f"{name} has the shape {shape}, and its {keyword}= has {np.shape(numbers)}") from None

    def prepare(
        self,
        job: str,
        params: Any,
        inputs: dict[str, Any],
        wrt: Any = None,
        keep: bool = False,
        noise: dict[str, np.ndarray] | None = None,
        samples: Any = None,
    ) -> tuple[Plan, dict[str, np.ndarray]]:
        """`inputs` also holds the options. With `keep`, later changes to the caller's arrays have no effect."""
        option = inputs.pop
        lengths, state = option("lengths", None), option("state", None)
        steps, threads = option("steps", None), option("threads", None)
        duration = as_duration(option("duration", None)) if self.model.has_duration else None
        arrays = self.gather(params, inputs, lengths, state)
        if noise:
            arrays |= noise
        plan = self.plan(job, arrays, wrt, steps, samples, threads)
        if plan.is_large:
            self.require_room(plan, arrays, keep)
        if keep:
            arrays = {key: array.copy() for key, array in arrays.items()}
        if plan.indices or lengths is not None:
            self.check(plan, arrays)
        if duration is not None:
            arrays["step:dt"] = np.array(duration / plan.steps if plan.steps else 1.0)
        return plan, arrays

    def unpack(self, plan: Plan, arrays: dict[str, np.ndarray], sums: np.ndarray, results: dict[str, Any]) -> Result:
        if plan.job_name == "forward":
            outputs = {name: results[f"output:{name}"] for name in self.outputs}
            return Result(
                sums.item(0) if plan.has_loss else None, None, outputs, self.final_state(plan, arrays, results)
            )
        state = None if self.model.is_random else self.final_state(plan, arrays, results)
        return Result(sums.item(0), self.gradients(plan, sums, results), None, state)

    def estimate(self, plan: Plan, arrays: dict[str, np.ndarray], stderr: bool) -> Result:
        result = self.unpack(plan, arrays, *self.run(plan, arrays))
        if stderr:
            # Nothing here is sampled.
            result.stderr = {"loss": 0.0} | {name: np.zeros_like(slope) for name, slope in (result.grad or {}).items()}
        return result

    def forward(self, params: Any, inputs: dict[str, Any], stderr: bool) -> Result:
        return self.estimate(*self.prepare("forward", params, inputs), stderr)

    def gradient(self, params: Any, inputs: dict[str, Any], wrt: Any, per_example: bool, stderr: bool) -> Result:
        job = "per_example" if per_example and self.parameters else "gradient"
        return self.estimate(*self.prepare(job, params, inputs, wrt), stderr)

    def vjp(self, params: Any, inputs: dict[str, Any], wrt: Any) -> tuple[Result, Callable[[Any], dict[str, Any]]]:
        plan, arrays = self.prepare("forward", params, inputs, wrt, keep=True)
        result = self.estimate(plan, arrays, stderr=False)
        shapes = {name: output.shape for name, output in result.outputs.items()} | (
            {"loss": ()} if plan.has_loss else {}
        )
        return result, functools.partial(self.pullback, plan, arrays, shapes)

    def pullback(
        self, forward: Plan, arrays: dict[str, np.ndarray], shapes: dict[str, Any], cotangents: Any
    ) -> dict[str, np.ndarray]:
        if not isinstance(cotangents, Mapping):
            raise TypeError(f"pullback takes a dict with keys among {list(shapes)}, not a {type(cotangents).__name__}")
        given = {}
        for name, cotangent in cotangents.items():
            if name not in shapes:
                raise ValueError(f"pullback got the key {name!r}, and this call returned {list(shapes)}")
            given[name] = array = as_reals(f"the cotangent of {name}", cotangent, self.dtype)
            if array.shape != shapes[name]:
                raise ValueError(f"the cotangent of {name} must have the shape {shapes[name]}, and has {array.shape}")
        weight = given.pop("loss", np.zeros((), self.dtype))
        arrays = arrays | {f"cotangent:{name}": array for name, array in given.items()}
        is_plain = not given and forward.has_loss
        if not is_plain and "pullback" not in self.model.jobs:
            raise TypeError(f"{self.model.name} has no outputs, and inputs that its loss needs were left out")
        steps = forward.steps if self.model.has_time else None
        job = "gradient" if is_plain else "pullback" + WITHOUT_LOSS * ("loss" not in cotangents)
        plan = self.plan(job, arrays, forward.wrt, steps, forward.samples, forward.threads)
        if plan.is_large:
            self.require_room(plan, arrays)
        if not is_plain:
            return self.gradients(plan, *self.run(plan, arrays | {"weight:loss": weight, "weight:penalty": weight}))
        grad = self.gradients(plan, *self.run(plan, arrays))
        for array in grad.values() if weight != 1 else ():
            array[...] = array * weight if weight else 0
        return grad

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
        flat = as_reals("x", x, self.interface.dtype)
        if flat.shape != self.x0.shape:
            raise ValueError(f"x must have the shape {self.x0.shape}, and has {flat.shape}")
        return flat

    def unpack(self, x: Any) -> dict[str, np.ndarray]:
        """The parameters that a flat vector stands for."""
        return self._views(self._flat(x).copy())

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
            sides = [self.interface.spread(name, side, getattr(field, side), shape) for side in ("lower", "upper")]
            pairs += zip(*(side.ravel().tolist() for side in sides), strict=True)
        return pairs
