"""Compares derived equations with central differences of the model as it was written, at one point.

A gap is an error only if both of its sides stay put when the precision rises, and nothing about the point explains it.
"""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import gmpy2
import numpy as np

from ...calculus.entry_points import LOSS_WEIGHT
from ...ir import (
    Evaluation,
    Point,
    Role,
    role_of,
)
from ..numerical import precise
from ..numerical.meshes import in_whole_steps
from ..numerical.sampling import generator
from . import branches
from .literal import DIFFERENCE
from .subjects import ROWS, Claim, Subject, shift_of

#: The precisions tried in turn. Differences take a step of a quarter of the bits, and are right to half of them.
PRECISIONS = (precise.BITS, 2 * precise.BITS, 8 * precise.BITS)
TOLERANCE = 1e-30


class Verdict(enum.IntEnum):
    AGREES = 0
    UNDECIDED = 1
    DIFFERS = 2


class Pair(NamedTuple):
    """One number as derived and as measured, and the size of the terms that it is a sum of."""

    derived: Any
    measured: Any
    scale: Any

    @property
    def gap(self) -> Any:
        return abs(self.derived - self.measured)


class Trial:
    """Judges claims at one point."""

    def __init__(self, subject: Subject, point: Point) -> None:
        def runner(at: Point) -> Callable[[str, int], Evaluation]:
            return functools.cache(lambda name, bits: subject.entry_points[name].run(at, bits))

        def measurement(bits: int, is_literal: bool) -> _Measurement:
            if not is_literal:
                return _Measurement(subject, point, bits, entry_point)
            own = in_whole_steps(point)
            own = own if subject.is_pathwise else own.with_inputs({LOSS_WEIGHT.leaf.key: np.zeros(())})
            return _Measurement(subject.literal(point), own, bits, entry_point if own is point else runner(own))

        entry_point = runner(point)
        self.at = functools.cache(measurement)

    def is_finite(self) -> bool:
        """Whether the loss has a value here, or without one, whether some result has."""
        with precise.precision(PRECISIONS[0]):
            measurement = self.at(PRECISIONS[0], False)
        results = measurement.subject.written.equations.results
        nodes = [results["loss"]] if "loss" in results else results.values()
        return any(all(map(gmpy2.is_finite, measurement.written.entries(node))) for node in nodes)

    def judge(self, claim: Claim) -> tuple[Verdict, Pair | None]:
        """The verdict, and the numbers that differ if any do."""
        earlier: dict[int, Pair] = {}
        for bits in PRECISIONS:
            with precise.precision(bits):
                measurement = self.at(bits, claim.is_literal)
                pairs = dict(enumerate(measurement.pairs(claim)))
                # Where the written model has no value, a stable form may have any.
                known = {k: pair for k, pair in pairs.items() if gmpy2.is_finite(pair.measured)}
                is_whole = len(known) == len(pairs) or bool(claim.value and known)
                apart = {k: pair for k, pair in known.items() if not _agrees(pair, earlier.get(k))}
                if not apart and is_whole:
                    return Verdict.AGREES, None
                is_lost = len(known) < len(pairs) or not all(gmpy2.is_finite(p.derived) for p in apart.values())
                if is_lost and (measurement.doubts.is_singular or measurement.doubts.is_spoiled):
                    if not any(gmpy2.is_finite(pair.derived) for pair in apart.values()):
                        break
                    apart = {k: pair for k, pair in apart.items() if gmpy2.is_finite(pair.derived)}
                if bits == PRECISIONS[-1] and not measurement.is_excused(claim):
                    for k, pair in apart.items():
                        if _is_settled(pair, earlier[k]):
                            return Verdict.DIFFERS, pair
                earlier = pairs
        return Verdict.UNDECIDED, None


def _agrees(pair: Pair, earlier: Pair | None) -> bool:
    """Close in proportion, or else, as around a true value of 0, ever closer as the precision rises."""
    if not gmpy2.is_finite(pair.derived):
        return False
    if pair.gap <= TOLERANCE * pair.scale:
        return True
    if earlier is None:
        return False
    return pair.gap < TOLERANCE * min(1, earlier.gap) or gmpy2.get_exp(pair.gap) < -branches.FLOAT_RANGE


def _is_settled(pair: Pair, earlier: Pair) -> bool:
    if not gmpy2.is_finite(pair.derived):
        return not gmpy2.is_finite(earlier.derived)
    return abs(pair.derived - earlier.derived) + abs(pair.measured - earlier.measured) < 1e-9 * pair.gap


class _Measurement:
    """The entry points and the differences at one point and one precision, each computed when it is first needed."""

    def __init__(
        self, subject: Subject, point: Point, bits: int, entry_point: Callable[[str, int], Evaluation]
    ) -> None:
        # The literal reading's own differences lie inside those taken here, and may nest.
        point = point.with_inputs({DIFFERENCE.leaf.key: np.array(2.0 ** -(bits // 5))})
        self.subject, self.point, self.bits = subject, point, bits
        self.written = subject.written.run(point, bits)
        self.step = gmpy2.mul_2exp(gmpy2.mpfr(1), -bits // 4)
        shifts = [shift_of(state) for state in subject.written.equations.recurrences]
        self.centre = point.with_inputs(
            {key: self.written.array(node) for key, node in subject.held.items()}
            | {shift.leaf.key: np.zeros(point.array_shape(shift)) for shift in shifts}
        )
        self.entry_point = functools.cache(lambda name: entry_point(name, bits))
        self.slopes, self.tangents = functools.cache(self._slopes), functools.cache(self._tangents)
        self.direction = functools.cache(self._direction)

    @functools.cached_property
    def doubts(self) -> branches.Doubts:
        written = branches.doubts(self.subject.written.order, self.written, self.bits)
        # A stable form rounds differently, so it can break a tie that the written form keeps.
        # A tie in a check, such as that a constraint is 0, excuses nothing.
        forward = self.subject.entry_points["forward"].equations
        order = forward.order(node for key, node in forward.results.items() if role_of(key) is not Role.CHECK)
        computed = branches.doubts(order, self.entry_point("forward"), self.bits)
        return branches.Doubts(written.is_singular or computed.is_singular, written.is_spoiled)

    def is_excused(self, claim: Claim) -> bool:
        """On a kink a Hessian takes one side, and the differences hold the gradient's slope."""
        kinks = branches.choices(self.subject.written.order)
        is_on_a_kink = claim.is_second_order and branches.has_a_tie(kinks, self.written)
        return is_on_a_kink or self.doubts.is_singular

    def pairs(self, claim: Claim) -> list[Pair]:
        results = self.subject.entry_points[claim.entry_point].equations.results
        if claim.value and claim.names:
            tangents, level = self.tangents(claim.entry_point, claim.names), self.subject.level_of(claim.value)
            found = np.ravel(tangents.array(results[claim.results[0]], level))
            slopes = np.ravel(self.slopes(claim.names)[claim.value])
            scale = max(map(abs, filter(gmpy2.is_finite, slopes)), default=0)
            return [Pair(a, b, scale) for a, b in zip(found, slopes, strict=True)]
        entry_point = self.entry_point(claim.entry_point)
        if claim.value:
            node, level = self.subject.expected(claim, 0)
            derived, measured = entry_point.entries(results[claim.value], level), self.written.entries(node, level)
            return [Pair(a, b, abs(b)) for a, b in zip(derived, measured, strict=True)]
        by_row = claim.entry_point == "per_example" and not self.subject.is_one_example
        terms = []
        for position, (name, key) in enumerate(zip(claim.names, claim.results, strict=True)):
            _, level = self.subject.expected(claim, position)
            direction = self.direction(name)
            products = np.where(direction == 0, precise.ZERO, entry_point.array(results[key], level) * direction)
            terms.append(products.reshape(len(self.point.lengths) if by_row else 1, -1))
        rows = zip(np.concatenate(terms, axis=1), np.ravel(self._measured(claim)), strict=True)
        return [Pair(row.sum(), measured, np.abs(row).sum()) for row, measured in rows]

    def _measured(self, claim: Claim) -> Any:
        """The derivative that a claim is about, from differences alone."""
        inputs = self.point.inputs
        slopes = self._bends(claim) if claim.is_second_order else self.slopes(claim.names)
        if not claim.entry_point.startswith("pullback"):
            if claim.entry_point != "per_example":
                return slopes["loss"]
            return np.sum(slopes[ROWS]) if self.subject.is_one_example else slopes[ROWS]
        slope = precise.ZERO
        if "loss" in slopes and claim.entry_point != "pullback_without_loss":
            slope = slopes["loss"] + (precise.numbers(inputs["weight:loss"]) - 1) * np.sum(slopes[ROWS])
        for name in self.subject.written.equations.results_of(Role.OUTPUT):
            cotangent = inputs[Role.COTANGENT.of(name)]
            slope += np.sum(
                np.where(cotangent == 0, precise.ZERO, slopes[Role.OUTPUT.of(name)] * precise.numbers(cotangent))
            )
        return slope

    def _bends(self, claim: Claim) -> dict[str, Any]:
        """The second differences along the claim's direction and the point's."""
        moved = (
            self.subject.targets if claim.entry_point == "pullback_tangent" else self.subject.model.declared(Role.PARAM)
        )
        first = {name: self.direction(name) for name in claim.names}
        second = {
            name: self.point.inputs[key] for name in moved if (key := Role.DIRECTION.of(name)) in self.point.inputs
        }
        corners = [(a * b, self._moved((a, first), (b, second))) for a in (1, -1) for b in (1, -1)]
        return {key: sum(sign * at[key] for sign, at in corners) / (4 * self.step**2) for key in corners[0][1]}

    def _tangents(self, entry_point: str, names: tuple[str, ...]) -> Evaluation:
        """It takes the direction of the differences, which then serve the gradient and the tangents alike."""
        point = self.point.with_inputs({Role.DIRECTION.of(name): self.direction(name) for name in names})
        return self.subject.entry_points[entry_point].run(point, self.bits)

    def _slopes(self, names: tuple[str, ...]) -> dict[str, Any]:
        direction = {name: self.direction(name) for name in names}
        ahead, behind = self._moved((1, direction)), self._moved((-1, direction))
        return {key: (ahead[key] - behind[key]) / (2 * self.step) for key in ahead}

    def _moved(self, *moves: tuple[int, dict[str, Any]]) -> dict[str, Any]:
        """The smooth model's results, a step forward or back along each direction."""
        inputs = dict(self.centre.inputs)
        for sense, direction in moves:
            for name, entries in direction.items():
                if (key := self.subject.moved_leaf(name).leaf.key) in inputs:
                    inputs[key] = precise.numbers(inputs[key]) + sense * self.step * precise.numbers(entries)
        smooth = self.subject.smooth
        evaluation = smooth.run(self.centre.with_inputs(inputs), self.bits)
        return {key: evaluation.array(x, self.subject.level_of(key))[()] for key, x in smooth.equations.results.items()}

    def _direction(self, name: str) -> np.ndarray:
        """Random, in proportion to the leaf's own entries, and 0 for those that are missing."""
        leaf = self.subject.moved_leaf(name)
        shape, rng = self.point.array_shape(leaf), generator("direction", name)
        size = np.abs(self.centre.inputs.get(leaf.leaf.key, 0.0))
        size = np.where(size == 0, 1, np.where(np.isfinite(size), size, 0))
        return np.asarray(size * rng.uniform(0.5, 1, shape) * rng.choice([-1, 1], shape))
