"""The public functions of a generated module."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from ..threads.machine import require_memory
from ..threads.recycling import lasting_copy
from .arguments import converted
from .calls import Caller, Result
from .clocks import lengths_keys
from .conversion import as_count, plain_array
from .description import WITHOUT_LOSS, unknown_sizes
from .jacobians import hessian_matrix, jacobian_by_name
from .objectives import Objective
from .planning import Plan
from .ragged import refuse_end_to_end
from .sampled_hessians import sampled_hessian, sampled_hessian_times
from .spelling import as_typed, known_as, respelled, spellings_in, typed_names
from .starts import starting_value
from .tangents import (
    curvatures_by_name,
    hessian_times,
    tangent_of_pullback,
    tangents_of_results,
    vector_as_directions,
)
from .tape import Tape
from .times import (
    even_duration,
    fineness,
    needs_mesh,
    only_even_steps,
    require_noise_fits,
    require_one_span,
    steps_of_call,
)


class Interface(Caller):
    #: Gives the interface of the model's complete module. `sg.compile` sets it.
    complete: Callable[[], Any] | None = None

    #: Gives the module of the same model for any times, if this one takes only even steps. `sg.compile` sets it.
    for_any_times: Callable[[], Any] | None = None

    def for_times(self, inputs: Mapping[str, Any]) -> Any:
        """The interface that takes this call's times."""
        if not needs_mesh(inputs):
            return self
        if self.for_any_times is None:
            raise only_even_steps(self.model)
        return self.for_any_times().INTERFACE

    def call(self, function: str, *arguments: Any) -> Any:
        """The method of that name. In a module with machine code, `Shortcuts` takes this one's place."""
        return getattr(self, function)(*arguments)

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
        duration = None
        if self.model.has_mesh:
            cut = fineness(self.model, inputs)
            require_one_span(self.model, inputs)
        elif self.model.has_duration:
            duration = even_duration(self.model, inputs)
        arrays = self.gather(params, inputs, lengths, state, noise, steps)
        plan = self.plan(entry_point, arrays, wrt, steps, samples, threads)
        if plan.is_large:
            self.require_room(plan, arrays, keep)
        if keep:
            for key, array in arrays.items():
                arrays[key] = lasting_copy(array)
        if plan.indices or plan.lengths:
            self.check(plan, arrays)
            if self.model.has_time and plan.end_to_end:
                for clock, name in plan.end_to_end.items():
                    refuse_end_to_end(self.model, clock, name, arrays[plan.lengths[clock]], plan.steps_on[clock])
        if self.model.has_mesh:
            arrays |= cut | steps_of_call(plan, arrays)
            require_noise_fits(plan, arrays)
        elif duration is not None:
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
            arrays.update({key: lasting_copy(array) for key, array in arrays.items()})
        phase, extended, tape = self.with_tape(plan, arrays)
        result = self.estimate(phase, extended, stderr=False)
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
        arrays: dict[str, Any],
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
        if tape and tape.is_valid and (given or weight) and (backward := self._backward_phase(forward, arrays, plan)):
            plan, is_plain, arrays["call:tape"] = backward, False, tape
        if plan.is_large:
            self.require_room(plan, arrays)
        if not is_plain:
            return self.gradients(plan, *self.run(plan, arrays | {"weight:loss": weight, "weight:penalty": weight}))
        grad = self.gradients(plan, *self.run(plan, arrays))
        for array in grad.values() if weight != 1 else ():
            array[...] = array * weight if weight else 0
        return grad

    def _backward_phase(self, forward: Plan, arrays: dict[str, Any], afresh: Plan) -> Plan | None:
        """None if starting `afresh` is less work, as it can be when the loss or the outputs have no cotangent."""
        name = "pullback" + WITHOUT_LOSS * (forward.entry_point is not self.model.entry_points["forward"])
        plan = self.plan(name, arrays, forward.wrt, forward.steps_option, forward.samples, forward.threads)
        return plan.backward_phase() if plan.work - forward.work <= afresh.work else None

    def pushforward(self, forward: Plan, arrays: Any, directions: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """The tangents of a call's results, by key, as parameters, inputs or starts move along `directions`."""
        return tangents_of_results(self, forward, arrays, directions)

    def pullback_tangent(
        self, forward: Plan, arrays: Any, shapes: dict[str, Any], cotangents: Any, directions: Mapping[str, Any]
    ) -> dict[str, np.ndarray]:
        """The tangent of what `pullback` gives, while the cotangents stand still."""
        return tangent_of_pullback(
            self, forward, arrays, self.fitting_cotangents(forward, arrays, shapes, cotangents), directions
        )

    def completed(self, for_hessian: bool = False) -> Any:
        """The interface that has all the entry points. `sg.compile` derives the rarer ones on their first use."""
        if self.model.is_complete or (self.model.is_random and not for_hessian):
            return self
        if self.complete is None:
            raise TypeError(
                f"this derivative of {self.model.name} is derived on its first use, which needs the model: call "
                "`sg.compile` in this process, or use the module that `sg.generate` writes"
            )
        return self.complete()

    def declared_order(self, function: str, wrt: Any) -> tuple[str, ...] | None:
        """The parameters that `wrt` names, each once."""
        if wrt is None:
            return None
        names = wrt if isinstance(wrt, Iterable) and not isinstance(wrt, str) else (wrt,)
        typed = {known_as(name, self.parameters): name for name in names}
        for name in typed:
            if name not in self.parameters:
                raise ValueError(f"wrt names {name!r}, and {function} takes only parameters: {list(self.parameters)}")
        return tuple(typed[name] for name in self.parameters if name in typed)

    def jacobian(self, params: Any, inputs: dict[str, Any], of: Any, wrt: Any) -> dict[str, np.ndarray]:
        plan, arrays = self.prepare("forward", params, inputs, wrt)
        return as_typed(jacobian_by_name(self, plan, arrays, of), typed_names(plan, arrays))

    def hessian(self, params: Any, inputs: dict[str, Any], wrt: Any = None, stderr: bool = False) -> Any:
        wrt = self.declared_order("hessian", wrt)
        if self.model.is_random:
            return sampled_hessian(self, *self.prepare("gradient", params, inputs, wrt), stderr)
        matrix = hessian_matrix(self, *(call := self.prepare("curvature", params, inputs, wrt)))
        return (matrix, self.no_errors(call[1], matrix)) if stderr else matrix

    def hvp(self, params: Any, vector: Any, inputs: dict[str, Any], wrt: Any, stderr: bool = False) -> Any:
        entry_point = "gradient" if self.model.is_random else "curvature"
        plan, arrays = self.prepare(entry_point, params, inputs, self.declared_order("hvp", wrt))
        directions, names = vector_as_directions(plan, arrays, vector), typed_names(plan, arrays)
        if self.model.is_random:
            bends, errors = sampled_hessian_times(self, plan, arrays | directions, stderr)
        else:
            bends = curvatures_by_name(*hessian_times(self, plan, arrays, directions))
            errors = {name: self.no_errors(arrays, own) for name, own in bends.items()} if stderr else {}
        return (as_typed(bends, names), as_typed(errors, names)) if stderr else as_typed(bends, names)

    def no_errors(self, arrays: dict[str, np.ndarray], like: np.ndarray) -> np.ndarray:
        """The standard errors of what is not sampled."""
        return np.zeros_like(like)

    def objective(self, params: Any, inputs: dict[str, Any], wrt: Any = None) -> Objective:
        wrt = self.declared_order("objective", wrt)
        return Objective(self, *self.prepare("gradient", params, inputs, wrt, keep=True))
