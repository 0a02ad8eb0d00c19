"""What a module should return at a point, and how far from that its dtype may take it."""

from __future__ import annotations

import copy
import dataclasses
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import sympy

from ...calculus.entry_points import Derived
from ...calculus.expand import expand
from ...ir import Interpreter, Level, Point, Role, role_of
from ...ir.operations import product, total
from ...ir.operations.arrays import scatter, sum_of
from ...ir.operations.elementwise import COMPARISONS, absolute, add, maximum, minimum, relu, subtract
from ...ir.operations.integers import Guard
from ...ir.operations.running import cumsum
from . import margins
from .dimensions import frame_for, small_sizes
from .domain import Goal
from .floats import Floats
from .frames import other_frames
from .meshes import as_called
from .precise import Precise
from .sampling import STYLES, TIES, Sampler, with_finite_slopes
from .stand_ins import all_reads

#: The equations are also run with this many bits fewer than the dtype has, to see what rounding does to each result.
_BITS_DROPPED = (3, 4, 5)
_MARGIN = 8
#: The error allowed however well a result is conditioned, in units of the dtype's epsilon.
_LEAST_TOLERANCE = 32
#: A comparison with a larger relative tolerance can still fail, but says too little to count as a pass.
_SHARP = 0.01
#: A model whose gradient reads more numbers than this for one example is evaluated in float64.
_MOST_PRECISE_READS = 200_000
#: About 500 MB, and several evaluations are held at once.
_MOST_ENTRIES = 60_000_000
_TRIES, _STEPS, _MOST_GOALS = 24, 4, 4
_CHOICES = (*COMPARISONS, maximum, minimum, relu, absolute)
_SUMS = (add, subtract, sum_of, cumsum, scatter, product, total)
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
    """A model's entry points, as precise as can be afforded. Open sizes start from `smallest`, if the domain allows."""

    def __init__(self, derived: Derived, dtype: str, smallest: int) -> None:
        self.derived, self.float, self.sizes = derived, np.finfo(dtype), small_sizes(derived.model, smallest)
        self.exact: dict[str, Any] = {
            name: Interpreter(entry_point, Precise)
            for name, entry_point in (derived.entry_points | {"forward": derived.written}).items()
        }
        self.compiled: dict[str, Any] = {
            name: Interpreter(expand(entry_point), Precise) for name, entry_point in derived.entry_points.items()
        }
        self.nodes = [node for entry_point in self.exact.values() for node in entry_point.order]
        usual = frame_for(derived.model, self.sizes, (_STEPS,))
        is_large = all_reads(self.compiled.get("gradient", self.exact["forward"]).order, usual) > _MOST_PRECISE_READS
        self.written = Interpreter(derived.written, Floats if is_large else Precise)
        if is_large:
            self.exact = self.compiled = self.in_floats(self.sizes).compiled
        #: A number of steps at which the model is finite.
        self.steps = _STEPS
        self._require_small(usual)
        for frame in itertools.chain([usual], other_frames(derived.model, self.nodes, self.written.order, usual)):
            if self._has_domain(frame):
                self.sizes, self.steps = dict(frame.sizes), max(frame.lengths)
                break

    def _has_domain(self, frame: Point) -> bool:
        written, sampler = self.derived.written, self.sampler(frame)
        parts = [written.with_results({key: node}) for key, node in written.results.items()]
        forward = self.derived.entry_points["forward"]
        if any(isinstance(node.op, Guard) for node in self.written.order):
            parts.append(forward.with_results({k: n for k, n in forward.results.items() if role_of(k) is Role.CHECK}))
        return all(any(sampler.solved_points(True, part, attempts=3)) for part in parts)

    def _require_small(self, frame: Point) -> None:
        order = self.compiled.get("gradient", self.written).order
        if sum(math.prod(frame.array_shape(node)) for node in order) > _MOST_ENTRIES:
            raise ValueError(f"{self.derived.model.name} is too large to evaluate; use smaller sizes")

    def in_floats(self, sizes: dict[sympy.Symbol, int]) -> Reference:
        """The same at other sizes, in float64, which is exact only for the forms that are compiled."""
        other = copy.copy(self)
        other.exact = other.compiled = {
            name: Interpreter(entry_point.equations, Floats) for name, entry_point in self.compiled.items()
        }
        other.sizes = sizes
        return other

    def sampler(self, frame: Point) -> Sampler:
        return Sampler(self.derived.model, self.written, self.nodes, frame)

    def point(self, lengths: tuple[int, ...], given: bool) -> Point:
        """A point that the dtype holds exactly, where the model is finite and well conditioned if it is anywhere.

        Its rows are longer, and its states given, if the domain needs that.
        """
        points = []
        for point in self._candidates(lengths, given):
            points.append((self.faults(point := self.representable(point)), point))
            if not points[-1][0]:
                break
        point = min(points, key=lambda pair: pair[0])[1]
        return self.sampler(point).without_weight_where_not_finite(self.written.run(point, self.float.nmant + 1))

    def _candidates(self, lengths: tuple[int, ...], given: bool) -> Iterator[Point]:
        def sampler_for(more: int, apart: int | None = None) -> Sampler:
            own = (min(n, self.steps) if self.steps < _STEPS else n and n + self.steps - _STEPS + more for n in lengths)
            frame = frame_for(self.derived.model, self.sizes, tuple(own), apart=apart)
            self._require_small(frame)
            return self.sampler(frame)

        forward, sampler = self.compiled["forward"].equations, sampler_for(0)
        is_in_domain = False
        found = (sampler.admitted(own.point, forward) for own in sampler.finite_points(given, _TRIES, _STYLES))
        searched = filter(None, [with_finite_slopes(self.derived.entry_points["forward"]), forward])
        for point in itertools.chain(found, *(sampler.solved_points(given, equations) for equations in searched)):
            is_in_domain = is_in_domain or self._is_finite(point)
            yield point
        if self.derived.model.has_time and not is_in_domain:
            # One clock's time may index what another has stacked.
            for apart in (0, _STEPS, -_STEPS) if self.derived.model.clocks[1:] else ():
                yield from sampler_for(0, apart).solved_points(given, forward, attempts=2)
            yield from sampler_for(_STEPS - 1).solved_points(given, forward, attempts=2)
            yield from () if given else sampler.solved_points(True, forward, attempts=2)

    def _is_finite(self, point: Point) -> bool:
        written = self.derived.written
        evaluation = Interpreter(written, Floats).run(point)
        is_finite = all(np.isfinite(evaluation.entries(node)).all() for node in written.results.values())
        return is_finite and not self._is_refused(point)

    def further_points(self, points: Sequence[Point]) -> Iterator[Point]:
        """For results that are finite at none of `points`, and for sides of choices that none of them takes."""
        written, sampler = self.derived.written, self.sampler(points[0])
        evaluations = list(map(Interpreter(written, Floats).run, points))
        for key, node in written.results.items():
            if not any(np.isfinite(evaluation.entries(node)).all() for evaluation in evaluations):
                for point in itertools.islice(sampler.solved_points(True, written.with_results({key: node}), 3), 1):
                    point = self.representable(point)
                    yield sampler.without_weight_where_not_finite(self.written.run(point))

        def is_unseen(goal: Goal) -> bool:
            with np.errstate(all="ignore"):
                return not any(margins.furthest(*goal, evaluation, 1).item() > 0 for evaluation in evaluations)

        goals = (Goal(node, sense) for node in self.written.order if node.op in _CHOICES for sense in (-1, 1))
        for goal in itertools.islice(filter(is_unseen, goals), _MOST_GOALS):
            if (found := sampler.point_with(goal, points[0])) and not self.faults(found := self.representable(found)):
                evaluations.append(Interpreter(written, Floats).run(found))
                yield found

    def representable(self, point: Point) -> Point:
        """The nearest point that a caller can give."""
        inputs = {key: np.asarray(value) for key, value in point.inputs.items()} | {"weight:penalty": np.ones(())}
        inputs |= {key: np.ceil(a) for key, a in inputs.items() if role_of(key) is Role.OPTION}
        # All rows share a quadrature's rule.
        inputs |= {key: np.full_like(a, a.flat[0]) for key, a in inputs.items() if role_of(key) is Role.RULE}
        for key, value in inputs.items():
            # A multiple of the step must be exact, as `duration` is divided by the steps again.
            dtype = np.float32 if key == "step:dt" else self.float.dtype
            with np.errstate(over="ignore"):
                inputs[key] = value.astype(dtype).astype(float) if value.dtype.kind == "f" else value
        return as_called(point.with_inputs(inputs))

    def faults(self, point: Point) -> int:
        """How many of the model's results have no reliable value there."""
        levels = {key: node.level for key, node in self.derived.written.results.items()}
        values = self.expected("forward", point, levels).values()
        unreliable = sum(not (value.is_sharp and value.known.all()) for value in values)
        if sloped := with_finite_slopes(self.derived.written):
            unreliable += not all(map(Interpreter(sloped, Floats).run(point).is_finite, sloped.results.values()))
        return unreliable + len(levels) * self._is_refused(point)

    def _is_refused(self, point: Point) -> bool:
        """Whether an index, or the arguments of a draw, are not valid there."""
        forward = self.compiled["forward"]
        counts = forward.equations.results_of(Role.CHECK).values()
        return bool(counts) and any(map(any, map(forward.run(point).entries, counts)))

    def expected(self, entry_point: str, point: Point, levels: Mapping[str, Level]) -> dict[str, Expected]:
        """The results of an entry point that `levels` names, each laid out at its level."""

        def arrays(interpreter: Interpreter, *arithmetic: int) -> dict[str, np.ndarray]:
            evaluation, results = interpreter.run(point, *arithmetic), interpreter.equations.results
            return {key: evaluation.array(results[key], levels[key]).astype(float) for key in levels if key in results}

        # A module may take its gradient in forward mode, which rounds differently.
        names = ("gradient", "tangent") if entry_point == "gradient" else (entry_point,)
        routes = [self.compiled[name] for name in names if name in self.compiled]
        bits = self.float.nmant + 1
        rough = [arrays(route, bits - fewer, self.float.maxexp - 4) for route in routes for fewer in _BITS_DROPPED]
        expected = {}
        for key, values in arrays(self.exact[entry_point]).items():
            with np.errstate(invalid="ignore"):
                drift = np.max([np.abs(results[key] - values) for results in rough if key in results], axis=0)
            known = np.asarray(np.isfinite(drift))
            errors = _MARGIN * drift + _LEAST_TOLERANCE * float(self.float.eps) * np.abs(values)
            tolerance = np.max(errors, where=known, initial=_LEAST_TOLERANCE * float(self.float.tiny))
            expected[key] = result = Expected(values, known, float(tolerance))
            if result.scale < float(self.float.eps) ** 2:
                # Terms that cancel to 0 often do so exactly in all the rough runs, yet need not in the module.
                noise = _LEAST_TOLERANCE * float(self.float.eps) * self._largest_term(entry_point, key, point)
                expected[key] = Expected(values, known, max(result.tolerance, noise))
        return expected

    def _largest_term(self, entry_point: str, key: str, point: Point) -> float:
        """The largest number that is added or subtracted on the way to a result."""
        equations = (compiled := self.compiled[entry_point]).equations
        order = equations.order([equations.results[key]])
        terms = [
            operand for node in order if node.op in _SUMS and not node.dtype.is_integer for operand in node.operands
        ]
        evaluation = compiled.run(point, self.float.nmant + 1) if terms else None
        sizes = (np.abs(np.asarray(evaluation.entries(term), float)) for term in terms if evaluation)
        return max((float(np.max(size, where=np.isfinite(size), initial=0)) for size in sizes), default=0.0)
