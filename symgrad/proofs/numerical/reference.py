"""What a module should return at a point, and how far from that its dtype may take it."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping

import numpy as np

from ...calculus.expand import expand
from ...calculus.jobs import Derived
from ...language.arrays import sum_of
from ...language.elementwise import add, subtract
from ...language.graph import INPUT, Level
from ...language.products import product
from ...language.timeline import total
from .dimensions import small_sizes
from .evaluate import Interpreter, Point
from .sampling import STYLES, TIES, Sampler

#: The equations are also run with this many bits fewer than the dtype has, to see what rounding does to each result.
_BITS_DROPPED = (3, 4, 5)
_MARGIN = 8
#: The error allowed however well a result is conditioned, in units of the dtype's epsilon.
_LEAST_TOLERANCE = 32
#: A comparison with a larger relative tolerance can still fail, but says too little to count as a pass.
_SHARP = 0.01
#: About 2 GB of high-precision numbers.
_MOST_ENTRIES = 20_000_000
_TRIES = 24
_SUMS = (add, subtract, sum_of, product, total)
#: In floating point, rounding would decide the ties that whole numbers bring.
_STYLES = tuple(style for style in STYLES if style != TIES)


@dataclasses.dataclass(frozen=True)
class Expected:
    """One result. Only its `known` entries are finite, both exactly and in the dtype."""

    values: np.ndarray
    known: np.ndarray
    tolerance: float

    @property
    def scale(self) -> float:
        return float(np.max(np.abs(self.values), where=self.known, initial=0))

    @property
    def is_sharp(self) -> bool:
        return self.tolerance <= _SHARP * self.scale or self.tolerance < 1e-30

    def error_of(self, returned: np.ndarray) -> float:
        gaps = np.abs(np.asarray(returned, float)[self.known] - self.values[self.known])
        return math.inf if np.isnan(gaps).any() else float(np.max(gaps, initial=0))

    def first_row(self) -> Expected:
        return Expected(self.values[0, ...], self.known[0, ...], self.tolerance)


class Reference:
    """A model's jobs in high precision. Sizes that the model leaves open start from `smallest`."""

    def __init__(self, derived: Derived, dtype: str, smallest: int) -> None:
        self.derived, self.float, self.sizes = derived, np.finfo(dtype), small_sizes(derived.model, smallest)
        self.exact = {name: Interpreter(job) for name, job in (derived.jobs | {"forward": derived.written}).items()}
        self.compiled = {name: Interpreter(expand(job)) for name, job in derived.jobs.items()}

    def point(self, lengths: tuple[int, ...], given: bool) -> Point:
        """A point that the dtype holds exactly, where the model is finite and well conditioned if it is anywhere."""
        frame, written = Point(self.sizes, lengths, {}), self.exact["forward"]
        order = self.compiled.get("gradient", written).order
        if sum(math.prod(frame.array_shape(node)) for node in order) > _MOST_ENTRIES:
            raise ValueError(f"{self.derived.model.name} is too large to evaluate in high precision; use smaller sizes")
        nodes = [node for job in self.exact.values() for node in job.order]
        levels = {key: node.level for key, node in self.derived.written.results.items()}
        points = []
        for evaluation in Sampler(self.derived.model, written, nodes, frame).finite_points(given, _TRIES, _STYLES):
            inputs = {**evaluation.point.inputs, "weight:penalty": np.ones(())}
            # All rows share a quadrature's rule.
            inputs |= {key: np.full_like(a, a.flat[0]) for key, a in inputs.items() if key.startswith("rule:")}
            if self.derived.model.checks:
                # A draw's covariance must be symmetric, whichever leaves it is made of.
                square = [
                    node.leaf.key
                    for node in nodes
                    if node.op is INPUT and node.shape == node.shape[:1] * 2 and node.rank
                ]
                inputs |= {key: np.minimum(inputs[key], inputs[key].swapaxes(-1, -2)) for key in square}
            rounded = {key: a.astype(self.float.dtype) if a.dtype.kind == "f" else a for key, a in inputs.items()}
            point = frame.with_inputs({key: a.astype(inputs[key].dtype) for key, a in rounded.items()})
            values = self.expected("forward", point, levels).values()
            faults = sum(not (value.is_sharp and value.known.all()) for value in values)
            points.append((faults + len(levels) * self._is_refused(point), point))
            if not points[-1][0]:
                break
        return min(points, key=lambda pair: pair[0])[1]

    def _is_refused(self, point: Point) -> bool:
        """Whether the arguments of a draw are not valid there."""
        forward = self.compiled["forward"]
        counts = forward.equations.results_of("check").values()
        return bool(counts) and any(any(forward.run(point).entries(count)) for count in counts)

    def expected(self, job: str, point: Point, levels: Mapping[str, Level]) -> dict[str, Expected]:
        """The results of a job that `levels` names, each laid out at its level."""

        def arrays(interpreter: Interpreter, *arithmetic: int) -> dict[str, np.ndarray]:
            evaluation, results = interpreter.run(point, *arithmetic), interpreter.equations.results
            return {key: evaluation.array(results[key], levels[key]).astype(float) for key in levels if key in results}

        # A module may take its gradient in forward mode, which rounds differently.
        routes = [self.compiled[name] for name in (job, *["tangent"] * (job == "gradient")) if name in self.compiled]
        bits = self.float.nmant + 1
        rough = [arrays(route, bits - fewer, self.float.maxexp - 4) for route in routes for fewer in _BITS_DROPPED]
        expected = {}
        for key, values in arrays(self.exact[job]).items():
            with np.errstate(invalid="ignore"):
                drift = np.max([np.abs(results[key] - values) for results in rough if key in results], axis=0)
            known = np.asarray(np.isfinite(drift))
            errors = _MARGIN * drift + _LEAST_TOLERANCE * float(self.float.eps) * np.abs(values)
            tolerance = np.max(errors, where=known, initial=_LEAST_TOLERANCE * float(self.float.tiny))
            expected[key] = result = Expected(values, known, float(tolerance))
            if result.scale < float(self.float.eps) ** 2:
                # Terms that cancel to 0 often do so exactly in all the rough runs, yet need not in the module.
                noise = _LEAST_TOLERANCE * float(self.float.eps) * self._largest_term(job, key, point)
                expected[key] = Expected(values, known, max(result.tolerance, noise))
        return expected

    def _largest_term(self, job: str, key: str, point: Point) -> float:
        """The largest number that is added or subtracted on the way to a result."""
        equations = (compiled := self.compiled[job]).equations
        order = equations.order([equations.results[key]])
        terms = [operand for node in order if node.op in _SUMS for operand in node.operands]
        evaluation = compiled.run(point, self.float.nmant + 1) if terms else None
        sizes = (abs(float(number)) for term in terms if evaluation for number in evaluation.entries(term))
        return max(filter(math.isfinite, sizes), default=0.0)
