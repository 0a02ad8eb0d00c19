"""Runs a generated module's public functions against a high-precision evaluation of its model.

Values are compared with the model as written. Derivatives are compared entry by entry with the derived equations,
which generation has tested against differences. The evaluation shares no code with the module.

What the module would choose for itself is given instead: the noise, the score's baseline, and a quadrature's rule.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import ModuleType
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

from .calculus.jobs import derive_jobs, differentiable
from .codegen.preparation import leaves_of, output_level
from .generation import compile, settled
from .language.graph import Level
from .language.model import Model
from .language.specification import Specification
from .proofs.numerical.evaluate import Point
from .proofs.numerical.reference import Expected, Reference

#: `hessian` makes one pass for each parameter.
_MOST_HESSIAN_PARAMETERS = 2000


class Case(NamedTuple):
    """A kind of call: the steps in each example, and whether `state=` is given. One example has no batch axis."""

    lengths: tuple[int, ...]
    has_state: bool = False


CASES = (Case((3, 3)), Case((4, 1, 3, 2, 4), has_state=True), Case((4,)))


class Comparison(NamedTuple):
    """The worst result of one call. Its `error` and `tolerance` are relative to that result's largest entry."""

    call: str
    status: str
    result: str = ""
    error: float = 0.0
    tolerance: float = 0.0

    def __str__(self) -> str:
        numbers = f"error {self.error:.1e}, allowed {self.tolerance:.1e}, in " * bool(self.error or self.tolerance)
        return f"{self.status:7}  {self.call}: {numbers}{self.result}"


@dataclasses.dataclass(frozen=True)
class Report:
    """Each comparison is "ok", "FAILED", or "skipped" where there is no reliable answer to compare with."""

    title: str
    comparisons: list[Comparison]

    @property
    def passed(self) -> bool:
        statuses = {comparison.status for comparison in self.comparisons}
        return "ok" in statuses and "FAILED" not in statuses

    def __str__(self) -> str:
        counts = {status: sum(c.status == status for c in self.comparisons) for status in ("ok", "FAILED", "skipped")}
        verdict = "passed" if self.passed else "FAILED" if counts["FAILED"] else "NOT CHECKED"
        tally = ", ".join(f"{count} {status.lower()}" for status, count in counts.items() if count)
        return "\n".join([self.title, *(f"  {line}" for line in self.comparisons), f"{verdict} ({tally})"])

    __repr__ = __str__


def check(
    model: type[Model], backend: str | None = None, dtype: Any = None, sizes: Mapping[str, int] | None = None
) -> Report:
    """Generate the model's module, and compare what it returns with a high-precision evaluation."""
    specification, backend, dtype = settled(model, backend, dtype, sizes)
    comparisons = compare(compile(model, backend, dtype, sizes), Checker(specification, dtype))
    return Report(f"{specification.name} ({backend}, {dtype}) against a high-precision evaluation", comparisons)


class Call(NamedTuple):
    """`run` takes a module, and gives what it returns under the keys of `expected`.

    `given` has the kernel inputs that the module would choose, and `excuse` says why nothing may be compared.
    """

    name: str
    run: Callable[[ModuleType], dict[str, Any]]
    expected: dict[str, Expected]
    given: Mapping[str, np.ndarray] = {}
    excuse: str = "nothing is finite at the points tried"


class Checker:
    """Calls to make, and what they should return. One checker serves any number of modules of its model."""

    def __init__(self, model: Specification, dtype: str, cases: Sequence[Case] = CASES, smallest: int = 3) -> None:
        self.reference = Reference(derived := derive_jobs(model), dtype, smallest)
        self.model = model = derived.model
        self.calls: list[Call] = []
        for case in dict.fromkeys(map(self._applicable, cases)):
            point = self.reference.point(case.lengths, case.has_state)
            calls = _Calls(model, self.reference, point, case.has_state)
            self.calls += [call._replace(given=calls.given) for call in calls.all()]

    def _applicable(self, case: Case) -> Case:
        """The nearest case that the model can be called with."""
        model = self.model
        lengths = case.lengths if model.has_time else (0,) * len(case.lengths)
        has_state = case.has_state and model.has_time
        is_batched = model.declared("data", "series") or len(set(lengths)) > 1
        return Case(lengths if is_batched else lengths[:1], has_state)


def compare(module: ModuleType, checker: Checker) -> list[Comparison]:
    return [_compared(call, module) for call in checker.calls]


def _giving(module: ModuleType, given: Mapping[str, np.ndarray]) -> contextlib.AbstractContextManager[Any]:
    if "rule:point" in given:
        rule = given["rule:point"].ravel()[:1], given["rule:weight"].ravel()[:1]
        return mock.patch.object(module, "integrate", lambda evaluate, *_: evaluate(*rule))
    if given:
        baselines = {key: np.array(array, module.INTERFACE.dtype) for key, array in given.items()}
        return mock.patch.object(module.INTERFACE, "with_baselines", lambda plan, arrays: arrays | baselines)
    return contextlib.nullcontext()


def _compared(call: Call, module: ModuleType) -> Comparison:
    try:
        with np.errstate(all="ignore"), _giving(module, call.given):
            returned = call.run(module)
    except Exception as raised:  # Whatever the module raises is a finding.
        return Comparison(call.name, "FAILED", f"raised {type(raised).__name__}: {raised}")
    found = []
    for key, expected in call.expected.items():
        if key not in returned or np.shape(returned[key]) != expected.values.shape:
            got = f"has the shape {np.shape(returned[key])}" if key in returned else "is missing"
            return Comparison(call.name, "FAILED", f"{key} {got}, and should have the shape {expected.values.shape}")
        if expected.known.any():
            error, scale = expected.error_of(returned[key]), expected.scale or 1.0
            status = "FAILED" if error > expected.tolerance else "ok" if expected.is_sharp else "skipped"
            key += ", which rounding alone can move too far to tell" * (status == "skipped")
            found.append(Comparison(call.name, status, key, error / scale, expected.tolerance / scale))
    skipped = Comparison(call.name, "skipped", call.excuse)
    order = ("skipped", "ok", "FAILED")
    return max(found, key=lambda c: (order.index(c.status), c.error / (c.tolerance or 1)), default=skipped)


class _Calls:
    """The calls of each public function at one point."""

    def __init__(self, model: Specification, reference: Reference, point: Point, has_state: bool) -> None:
        self.model, self.reference, self.point = model, reference, point
        self.is_batched = len(point.lengths) > 1
        self.params = {name: point.inputs[name] for name in model.declared("param")}
        self.inputs = {
            name: self._argument(name, node.level) for name, node in model.declared("data", "series").items()
        }
        options: dict[str, Any] = {}
        if len(set(point.lengths)) > 1:
            options["lengths"] = point.lengths
        if model.has_time and not model.declared("series"):
            options["steps"] = max(point.lengths)
        if "step:dt" in point.inputs:
            options["duration"] = float(point.inputs["step:dt"]) * max(point.lengths)
        if has_state:
            starts = (name for name in (*model.declared("state"), "time") if f"start:{name}" in point.inputs)
            options["state"] = {name: self._argument(f"start:{name}", Level.ROW) for name in starts}
        # A sampled model takes one sample, whose noise is given.
        if draws := leaves_of(reference.derived, "noise"):
            options["noise"] = {
                node.leaf.name: np.expand_dims(self._argument(key, node.level), int(self.is_batched))
                for key, node in draws.items()
            }
        self.inputs |= options
        chosen = [key for key in ("baseline:loss", "rule:point", "rule:weight") if key in point.inputs]
        self.given = {key: self._argument(key, Level.ROW) for key in chosen}
        self.suffix = "".join(f", {name}=" for name in options) + ", a batch" * self.is_batched
        self.suffix += ", at one point of the rule" * ("rule:point" in chosen)

    def _argument(self, key: str, level: Level) -> np.ndarray:
        """An input as a caller gives it. What lies past an example's length would spoil any result that read it."""
        array = np.array(self.point.inputs[key])
        for row, length in enumerate(self.point.lengths if level is Level.STEP else ()):
            array[row, length:] = np.nan if array.dtype.kind == "f" else -1
        return array if self.is_batched else array[0]

    def _expected(self, job: str, levels: Mapping[str, Level], point: Point | None = None) -> dict[str, Expected]:
        expected = self.reference.expected(job, point or self.point, levels)
        return {
            key: value if self.is_batched or levels[key] is Level.CALL else value.first_row()
            for key, value in expected.items()
        }

    def all(self) -> Iterator[Call]:
        model, results = self.model, self.reference.derived.written.results
        values = {key: Level.CALL if key == "loss" else Level.ROW for key in results}
        values |= {f"output:{name}": output_level(model, name) for name in model.equations.results_of("output")}
        yield Call(f"forward{self.suffix}", self._forward, forward := self._expected("forward", values))
        leaves = differentiable(model)
        levels = {f"grad:{n}": Level.ROW if x.leaf.role == "state" else x.level for n, x in leaves.items()}
        everything = tuple(leaves)
        jobs = self.reference.derived.jobs
        if "loss" in results and leaves:
            roles = ("loss",) if "noise" in self.inputs else ("loss", "final")
            kept = {key: value for key, value in forward.items() if key.partition(":")[0] in roles}
            slopes = self._expected("gradient", levels)
            yield Call(
                f"gradient, wrt=all{self.suffix}", functools.partial(self._gradient, wrt=everything), kept | slopes
            )
            if self.params:
                own = {f"grad:{name}": slopes[f"grad:{name}"] for name in self.params}
                yield Call(f"gradient{self.suffix}", self._gradient, kept | own)
            if self.params and self.is_batched:
                rows = self._expected("per_example", dict.fromkeys(own, Level.ROW))
                run = functools.partial(self._gradient, per_example=True)
                yield Call(f"gradient, per_example=True{self.suffix}", run, kept | rows)
            if "curvature" in jobs and sum(value.size for value in self.params.values()) > _MOST_HESSIAN_PARAMETERS:
                excuse = f"the model has over {_MOST_HESSIAN_PARAMETERS} parameters at these sizes"
                yield Call(f"hessian{self.suffix}", lambda module: {}, {}, excuse=excuse)
            elif "curvature" in jobs:
                curvatures = self._expected("curvature", {f"curvature:{name}": Level.CALL for name in self.params})
                yield Call(f"hessian{self.suffix}", self._hessian, curvatures)
        if "pullback" in jobs and leaves:
            weighted = self.point.with_inputs({"weight:penalty": self.point.inputs["weight:loss"]})
            run = functools.partial(self._pullback, wrt=everything)
            yield Call(f"vjp, wrt=all{self.suffix}", run, self._expected("pullback", levels, weighted))

    def _forward(self, module: ModuleType) -> dict[str, Any]:
        results = _keyed(module.forward(self.params, **self.inputs))
        written, axis = self.reference.derived.written, int(self.is_batched)
        sampled = written.dependents(leaves_of(self.reference.derived, "noise").values())
        return {
            key: np.squeeze(a, axis) if key != "loss" and written.results.get(key) in sampled else a
            for key, a in results.items()
        }

    def _gradient(self, module: ModuleType, **options: Any) -> dict[str, Any]:
        return _keyed(module.gradient(self.params, **self.inputs, **options))

    def _pullback(self, module: ModuleType, wrt: tuple[str, ...]) -> dict[str, Any]:
        result, pullback = module.vjp(self.params, **self.inputs, wrt=wrt)
        cotangents = {"loss": self.point.inputs["weight:loss"]} if result.loss is not None else {}
        for name, output in result.outputs.items():
            cotangents[name] = np.reshape(self.point.inputs[f"cotangent:{name}"], np.shape(output))
        return {f"grad:{name}": slope for name, slope in pullback(cotangents).items()}

    def _hessian(self, module: ModuleType) -> dict[str, Any]:
        """The matrix times the point's direction, which a wrong entry anywhere changes."""
        shapes = {name: value.shape for name, value in self.params.items()}
        direction = [self.point.inputs[f"direction:{name}"].ravel() for name in shapes]
        product = module.hessian(self.params, **self.inputs).astype(float) @ np.concatenate(direction)
        parts = np.split(product, np.cumsum([math.prod(shape) for shape in shapes.values()])[:-1])
        return {f"curvature:{name}": part.reshape(shapes[name]) for name, part in zip(shapes, parts, strict=True)}


def _keyed(result: Any) -> dict[str, Any]:
    parts = {"output": result.outputs, "final": result.state, "grad": result.grad}
    keyed = {f"{role}:{name}": value for role, values in parts.items() for name, value in (values or {}).items()}
    return keyed if result.loss is None else {"loss": result.loss, **keyed}
