"""Calls of each public function of a module, and what they should return.

Values are compared with the model, and derivatives entry by entry with the derived equations, both of which generation
has tested. What the module would choose for itself is given instead: the noise, the score's baseline, and a
quadrature's rule.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from ..calculus.diffusions.path_checks import only_for_loss
from ..calculus.entry_points import differentiable
from ..codegen.preparation import leaves_of, output_level
from ..ir import Level, Point, Role, role_of
from ..ir.operations.masks import TRAINING
from ..ir.types import DEFAULT_CLOCK
from ..proofs.numerical.meshes import times_of
from ..proofs.numerical.reference import Expected, Reference
from .samples import Samples

#: `hessian` makes one pass for each parameter.
_MOST_HESSIAN_PARAMETERS = 2000


class Call(NamedTuple):
    """`run` takes a module, and gives what it returns under the keys of `expected`.

    `given` has the kernel inputs that the module would choose, and `excuse` says why nothing may be compared. A result
    that rounding can move far may still fail, unless it `must_be_sharp`.
    """

    name: str
    run: Callable[[ModuleType], dict[str, Any]]
    expected: dict[str, Expected]
    given: Mapping[str, np.ndarray] = {}
    excuse: str = "nothing is finite at the points tried"
    must_be_sharp: bool = False


class Calls:
    """The calls of each public function at one point. `state=` is given if asked for, or if the point has one."""

    def __init__(self, reference: Reference, point: Point, has_state: bool = False, threads: int | None = None) -> None:
        self.model, self.reference, self.point = reference.derived.model, reference, point
        model, self.is_batched = self.model, len(point.lengths) > 1
        self.leaves = reference.sampler(point).leaves
        self.samples = Samples(reference, point, self.leaves)
        self.params = {name: point.inputs[name].astype(reference.float.dtype) for name in model.declared(Role.PARAM)}
        self.inputs: dict[str, Any] = {name: self.argument(name) for name in model.declared(Role.DATA, Role.SERIES)}
        options: dict[str, Any] = {"threads": threads} if threads else {}
        self.lengths = lengths = {clock: point.lengths_on(clock) for clock in model.clocks}
        ragged = {clock: own for clock, own in lengths.items() if len(set(own)) > 1}
        unshown = {clock: max(own) for clock, own in lengths.items() if clock not in self._shown_by(self.inputs)}
        for name, by_clock in (("lengths", ragged), ("steps", unshown)):
            if by_clock:
                options[name] = by_clock.get(DEFAULT_CLOCK) if model.clocks == (DEFAULT_CLOCK,) else by_clock
        if "step:dt" in point.inputs:
            options["duration"] = float(point.inputs["step:dt"]) * max(lengths[DEFAULT_CLOCK])
        if (times := times_of(point)) is not None:
            options["times"] = times if self.is_batched else times[0]
        if has_state or point.has_starts:
            starts = (name for name in (*model.declared(Role.STATE), *lengths) if Role.START.of(name) in point.inputs)
            options["state"] = {name: self.argument(Role.START.of(name)) for name in starts}
        #: The inputs that can have a batch axis.
        self.of_examples = [name for name in self.inputs if model.leaves[name].level]
        if self.is_batched and not self.of_examples and not options.keys() & {"lengths", "times"}:
            options["state"] = {model.clocks[0]: np.zeros(len(point.lengths))} | options.get("state", {})
        chosen = [key for key in point.inputs if role_of(key) is Role.BASELINE or key in ("rule:point", "rule:weight")]
        self.given = {key: self.argument(key) for key in chosen}
        # All rows have the same point of a rule.
        self.given |= {key: a.ravel()[:1].astype(float) for key, a in self.given.items() if role_of(key) is Role.RULE}
        # The noise of a sampled model is given. Callers cannot give that of an estimator.
        for key, node in leaves_of(reference.derived, Role.NOISE).items():
            noise = self._noise(key)
            if ":" in node.leaf.name:
                self.given[key] = noise
            else:
                options.setdefault("noise", {})[node.leaf.name] = noise
        words = [f"{name}=" for name in options if name != "threads"]
        if model.has_dropout:
            options["training"] = bool(point.inputs.get(TRAINING.leaf.key, 1))
            words.append(f"training={options['training']}")
        for key in leaves_of(reference.derived, Role.MASK) if options.get("training") else ():
            self.given[key] = self._noise(key) if "noise" in options else self.argument(key)
        self.inputs |= options
        words += [f"{len(point.lengths)} examples"] if self.is_batched else []
        words += [f"{' and '.join(str(max(own)) for own in lengths.values())} steps"] if model.has_time else []
        words += ["at one point of the rule"] if "rule:point" in chosen else []
        self.suffix = "".join(f", {word}" for word in words)

        results, leaves = reference.derived.written.results, differentiable(model)
        self.value_levels = {key: Level.CALL if key == "loss" else Level.ROW for key in results}
        self.value_levels |= {
            Role.OUTPUT.of(y): output_level(model, y) for y in model.equations.results_of(Role.OUTPUT)
        }
        self.slope_levels = {
            Role.GRAD.of(n): Level.ROW if x.leaf.role is Role.STATE else x.level for n, x in leaves.items()
        }
        self.everything, self.has_loss = tuple(leaves), "loss" in results

    def _shown_by(self, names: Iterable[str]) -> set[str]:
        """The clocks of these inputs."""
        return {self.model.leaves[name].level.clock for name in names}

    def _noise(self, key: str) -> np.ndarray:
        return np.stack([self.argument(key, noise) for noise in self.samples.noises[key]], int(self.is_batched))

    def argument(self, key: str, values: np.ndarray | None = None) -> np.ndarray:
        """An input as a caller gives it. What lies past an example's length would spoil any result that read it."""
        array = np.array(self.point.inputs[key] if values is None else values)
        array = array.astype(self.reference.float.dtype) if array.dtype.kind == "f" else array
        array[self.point.is_padding(self.leaves[key])] = np.nan if array.dtype.kind == "f" else -1
        return array if self.is_batched or not self.leaves[key].level else array[0]

    def expected(
        self, entry_point: str, levels: Mapping[str, Level], point: Point | None = None
    ) -> dict[str, Expected]:
        expected = self.samples.expected(entry_point, point or self.point, levels)
        return {
            key: value if self.is_batched or levels[key] is Level.CALL else value.first_row()
            for key, value in expected.items()
        }

    def call(self, name: str, run: Callable[..., Any], expected: dict[str, Expected], **options: Any) -> Call:
        return Call(name + self.suffix, functools.partial(run, **options), expected, self.given)

    @functools.cached_property
    def _values(self) -> dict[str, Expected]:
        values, inputs = self.expected("forward", self.value_levels), self.point.inputs
        for name, lengths in self.lengths.items():
            step = inputs.get("step:dt", 1.0) if name == DEFAULT_CLOCK else 1.0
            time = inputs.get(Role.START.of(name), 0) + np.array(lengths) * step
            if name == DEFAULT_CLOCK and (times := times_of(self.point)) is not None:
                time = times[np.arange(len(times)), lengths]
            clock = Expected(time, np.isfinite(time), 4 * float(self.reference.float.eps) * np.abs(time).max())
            values[Role.FINAL.of(name)] = clock if self.is_batched else clock.first_row()
        return values

    @functools.cached_property
    def _slopes(self) -> dict[str, Expected]:
        return self.expected("gradient", self.slope_levels)

    def _beside_gradient(self) -> dict[str, Expected]:
        return {key: value for key, value in self._values.items() if key == "loss" or role_of(key) is Role.FINAL}

    def all(self) -> Iterator[Call]:
        calls = [self.forward(), self.gradient(), self.gradient(of_parameters=True), self.per_example()]
        return filter(None, [*calls, self.hessian(), self.pullback()])

    def rarer(self) -> Iterator[Call]:
        """Calls that have kernels or wrappers of their own, and need only one case."""
        entry_points, unread = (
            self.reference.derived.entry_points,
            only_for_loss(self.reference.derived.entry_points["forward"]),
        )
        if self.has_loss and self.params:
            slopes = {Role.GRAD.of(name): self._slopes[Role.GRAD.of(name)] for name in self.params}
            yield self.call("objective", self._objective, {"loss": self._values["loss"], **slopes})
        if self.has_loss and (call := self.pullback(has_loss=False)):
            yield call
        labels = [name for name, node in self.model.declared(Role.DATA, Role.SERIES).items() if node in unread]
        # Some other input must still show the batch and the steps.
        kept = set(self.of_examples).difference(labels)
        if labels and kept and self._shown_by(labels) - {""} <= self._shown_by(kept) and "pullback" in entry_points:
            values = {key: value for key, value in self._values.items() if key != "loss"}
            yield self.call("forward, without what only the loss reads", self._forward, values, left_out=labels)

    def forward(self) -> Call:
        return self.call("forward", self._forward, self._values)

    def gradient(self, of_parameters: bool = False) -> Call | None:
        names = tuple(self.params) if of_parameters else self.everything
        if not self.has_loss or not names:
            return None
        expected = self._beside_gradient() | {Role.GRAD.of(name): self._slopes[Role.GRAD.of(name)] for name in names}
        if of_parameters:
            return self.call("gradient", self._gradient, expected)
        return self.call("gradient, wrt=all", self._gradient, expected, wrt=names)

    def repeated(self, examples: int, samples: int) -> Call | None:
        """The gradient for many copies of this point's one example, which share all inputs that they can."""
        names = [name for name in self.everything if name not in self.model.declared(Role.STATE)]
        inputs, given = dict(self.inputs), dict(self.given)
        own = next(iter(self.of_examples), None)
        if self.samples.count > 1 and not (own or self.model.has_time):
            return None
        samples = 1 if self.samples.count > 1 else samples
        if self.model.has_time:
            state, own, clock = inputs.get("state", {}), None, self.model.clocks[0]
            start = inputs["times"][0] if times_of(self.point) is not None else state.get(clock, 0.0)
            inputs["state"] = state | {clock: np.full(examples, start)}
        elif own:
            inputs[own] = np.stack([inputs[own]] * examples)
        else:
            examples, samples = 1, examples * samples
        if self.is_batched or not (self.has_loss and names):
            return None
        if "noise" in inputs:
            inputs["noise"] = {name: np.repeat(noise, samples, 0) for name, noise in inputs["noise"].items()}
            given = {
                key: np.repeat(a, samples, 0) if role_of(key) in (Role.NOISE, Role.MASK) else a
                for key, a in given.items()
            }
        given |= {key: np.stack([a] * examples) for key, a in given.items() if role_of(key) is Role.BASELINE}
        if "rule:point" in given:
            given["rule:point"] = np.repeat(given["rule:point"], samples)
            given["rule:weight"] = np.repeat(given["rule:weight"] / samples, samples)
        # Each copy bears its share of the penalty.
        point = self.point.with_inputs({"weight:penalty": np.array(1 / examples)})
        levels = {"loss": Level.CALL} | {Role.GRAD.of(name): self.slope_levels[Role.GRAD.of(name)] for name in names}
        expected = self.expected("gradient", levels, point)
        rounding = examples * samples * float(self.reference.float.eps)
        for key, one in expected.items():
            values = np.stack([one.values] * examples) if key == Role.GRAD.of(own) else one.values * examples
            tolerance = (one.tolerance + rounding * one.scale) * (1 if key == Role.GRAD.of(own) else examples)
            expected[key] = Expected(np.asarray(values), np.broadcast_to(one.known, values.shape), tolerance)
        name = f"gradient, {examples} examples that share inputs" if examples > 1 else "gradient"
        name += f", {samples * self.samples.count} samples" if "noise" in inputs else ""
        return Call(name, lambda module: keyed(module.gradient(self.params, **inputs, wrt=names)), expected, given)

    def per_example(self) -> Call | None:
        if not (self.has_loss and self.params and self.is_batched):
            return None
        rows = self.expected("per_example", {Role.GRAD.of(name): Level.ROW for name in self.params})
        return self.call("gradient, per_example=True", self._gradient, self._beside_gradient() | rows, per_example=True)

    def hessian(self, most_parameters: int = _MOST_HESSIAN_PARAMETERS) -> Call | None:
        if "curvature" not in self.reference.derived.entry_points:
            return None
        if sum(value.size for value in self.params.values()) > most_parameters:
            excuse = f"the model has over {most_parameters} parameters at these sizes"
            return self.call("hessian", lambda module: {}, {})._replace(excuse=excuse)
        curvatures = self.expected("curvature", {Role.CURVATURE.of(name): Level.CALL for name in self.params})
        return self.call("hessian", self._hessian, curvatures)

    def pullback(self, has_loss: bool = True) -> Call | None:
        if "pullback" not in self.reference.derived.entry_points or not self.everything:
            return None
        weight = self.point.inputs["weight:loss"] * float(has_loss)
        point = self.point.with_inputs({"weight:loss": weight, "weight:penalty": weight})
        name = "vjp, wrt=all" if has_loss else "vjp, of the outputs alone"
        return self.call(name, self._pullback, self.expected("pullback", self.slope_levels, point), has_loss=has_loss)

    def _forward(self, module: ModuleType, left_out: Sequence[str] = ()) -> dict[str, Any]:
        inputs = {name: value for name, value in self.inputs.items() if name not in left_out}
        return self._of_the_one_sample(module.forward(self.params, **inputs))

    def _of_the_one_sample(self, result: Any) -> dict[str, Any]:
        single, axis = self.samples.sampled if self.samples.count == 1 else (), int(self.is_batched)
        return {key: np.squeeze(a, axis) if key in single else a for key, a in keyed(result).items()}

    def _gradient(self, module: ModuleType, **options: Any) -> dict[str, Any]:
        return self._of_the_one_sample(module.gradient(self.params, **self.inputs, **options))

    def _objective(self, module: ModuleType) -> dict[str, Any]:
        function = module.objective(self.params, **self.inputs)
        loss, slopes = function(function.x0)
        return {"loss": loss} | {Role.GRAD.of(name): slope for name, slope in self._split(slopes).items()}

    def _pullback(self, module: ModuleType, has_loss: bool) -> dict[str, Any]:
        result, pullback = module.vjp(self.params, **self.inputs, wrt=self.everything)
        cotangents = {"loss": self.point.inputs["weight:loss"]} if has_loss and result.loss is not None else {}
        for name, output in result.outputs.items():
            cotangent, count = self.point.inputs[Role.COTANGENT.of(name)], self.samples.count
            if Role.OUTPUT.of(name) in self.samples.sampled:
                cotangent = np.stack([cotangent / count] * count, 1)
            cotangents[name] = np.reshape(cotangent, np.shape(output))
        return {Role.GRAD.of(name): slope for name, slope in pullback(cotangents).items()}

    def _hessian(self, module: ModuleType) -> dict[str, Any]:
        """The matrix times the point's direction, which a wrong entry anywhere changes."""
        direction = np.concatenate([self.point.inputs[Role.DIRECTION.of(name)].ravel() for name in self.params])
        product = module.hessian(self.params, **self.inputs).astype(float) @ direction
        return {Role.CURVATURE.of(name): part for name, part in self._split(product).items()}

    def _split(self, flat: np.ndarray) -> dict[str, np.ndarray]:
        shapes = {name: value.shape for name, value in self.params.items()}
        parts = np.split(flat, np.cumsum([math.prod(shape) for shape in shapes.values()])[:-1])
        return {name: part.reshape(shapes[name]) for name, part in zip(shapes, parts, strict=True)}


def keyed(result: Any) -> dict[str, Any]:
    parts = {"output": result.outputs, "final": result.state, "grad": result.grad}
    named = {f"{role}:{name}": value for role, values in parts.items() for name, value in (values or {}).items()}
    return named if result.loss is None else {"loss": result.loss, **named}
