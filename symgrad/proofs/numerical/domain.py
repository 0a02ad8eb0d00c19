"""Moves a point into a model's domain, wherever that lies and however narrow it is.

Each logarithm, root, inverse sine and factorisation has margins, which must be positive. They are linearised by
differences, and Gauss-Newton steps aim at several depths inside all of them at once. Beside those steps stand jumps of
whole inputs to the model's own constants, for margins that are flat. The best of these variants is the next point.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ...ir import INPUT, TABLE, Equations, Evaluation, Interpreter, Node, Point, Role, constant_value
from ...process.blas import one_blas_thread
from . import margins
from .floats import Floats
from .stand_ins import all_reads

#: How far inside its margins a step aims, with each unknown measured against its own size.
_DEPTHS = (0.25, 0.03, 1e-3, 1e-5, 1e-8)
_STEP_LENGTHS = (1, 0.5, 0.2, 0.05, 1.5, 3, 10, 100, 1e4)
#: The first is for a derivative. The others cross what rounding or a plateau hides from it.
_PROBES = (1e-7, 1e-2, -1e2, 1e4, 1e12)
_JUMPS, _POLISHING_STEPS, _IDLE_STEPS = 48, 2, 2
#: A step is solved for in at most so many directions, and for the lowest so many margins.
_MOST_UNKNOWNS, _MOST_MARGINS = 120, 200
#: Equations that read more numbers than this get fewer variants in proportion, and their point is not polished.
_MOST_READS = 500_000


class Goal(NamedTuple):
    """That some entry of a choice is on one side: -1 or 1."""

    choice: Node
    sense: int


class Search:
    """Moves the `unknowns`, which are inputs of `equations`, until all results are finite and all "check:" are 0.

    `admitted` gives the nearest allowed values of an unknown, whose last axis runs over variants.
    """

    def __init__(
        self,
        equations: Equations,
        unknowns: Sequence[str],
        admitted: Callable[[str, np.ndarray], np.ndarray],
        goal: Goal | None = None,
    ) -> None:
        self.equations, self.admitted, self.goal = equations, admitted, goal
        self.interpreter = Interpreter(equations, Floats)
        order = self.interpreter.order
        self.bounded = [node for node in order if margins.has_domain(node)]
        self.unknowns = [key for key in keys_of(order) if key in unknowns]
        numbers = {abs(number) for node in order for number in _constants(node) if 0 < abs(number) < math.inf}
        self.breakpoints = np.array(sorted(numbers | {1.0}))

    def run(self, start: Point, rng: np.random.Generator, steps: int) -> Point | None:
        """A point in the domain, or None if these steps reach none."""
        thinning = 1 + all_reads(self.interpreter.order, start) // _MOST_READS
        point, found, polishing, idle = start, None, _POLISHING_STEPS if thinning == 1 else 0, 0
        with np.errstate(all="ignore"), one_blas_thread():
            for _ in range(steps + polishing):
                here = self.interpreter.run(point)
                culprits = self._culprits(here)
                if not culprits:
                    found, polishing = point, polishing - 1
                suspects = self._unknowns_of(culprits or self.bounded)
                if polishing < 0 or idle == _IDLE_STEPS or not suspects:
                    break
                point, has_hope = self._next(here, culprits, suspects, rng, thinning)
                idle = 0 if has_hope else idle + 1
        return found

    def _unknowns_of(self, roots: Sequence[Node]) -> list[str]:
        return [key for key in keys_of(self.equations.order(roots)) if key in self.unknowns]

    def _culprits(self, here: Evaluation) -> list[Node]:
        """The nodes that spoil a result, the checks that fail, and the goal if it is not met."""
        failed = [count for count in self.equations.results_of(Role.CHECK).values() if here.values[count].any()]
        missed = [self.goal.choice] if self.goal and not self._to_goal(here, 1).item() > 0 else []
        return [*margins.blamed(self.equations, here, 1), *failed, *missed]

    def _to_goal(self, evaluation: Evaluation, count: int) -> np.ndarray:
        assert self.goal is not None
        return margins.furthest(*self.goal, evaluation, count)

    def _margins(self, here: Evaluation, culprits: list[Node]) -> Callable[[Evaluation, int], np.ndarray]:
        """What gives the margins that matter here, as a matrix with a column for each variant."""
        # What a choice discards may stay outside its domain.
        kept = [node for node in self.bounded if node in culprits or (margins.margin(node, here) > 0).all()]
        upstream = self.equations.order(culprits)
        kept += [node for node in upstream if margins.has_range(node)]
        # A choice is to blame if it takes what is not finite, or hands an exact 0 to something that then is not.
        edges = [x for node in culprits for x in node.operands if x not in culprits and (here.values[x] == 0).any()]
        flat = [node for node in self.equations.order(edges) if (here.values[node] == 0).any()]
        suspects = dict.fromkeys(culprits + flat)
        choices = [(x, node.level, sense) for node in suspects for x, sense in margins.escapes(node, here)]

        def matrix(evaluation: Evaluation, count: int) -> np.ndarray:
            parts = [margins.margin(node, evaluation) for node in kept]
            parts += [np.where(sense, sense * margins.side(x, evaluation, level), 1) for x, level, sense in choices]
            rows = [margins.by_variant(values, count) for values in parts]
            rows += [self._to_goal(evaluation, count)[None]] if self.goal else []
            return np.concatenate([np.zeros((0, count)), *rows])

        return matrix

    def _next(
        self, here: Evaluation, culprits: list[Node], keys: list[str], rng: np.random.Generator, thinning: int
    ) -> tuple[Point, bool]:
        """The best variant, and whether it has fewer faults or some margin that fails has a slope to follow."""
        point, matrix = here.point, self._margins(here, culprits)
        now = np.concatenate([np.ravel(point.inputs[key]) for key in keys]).astype(float)
        edges = np.cumsum([0, *(np.size(point.inputs[key]) for key in keys)])
        places = {key: slice(*edges[k : k + 2]) for k, key in enumerate(keys)}

        def variants(columns: np.ndarray) -> dict[str, np.ndarray]:
            shaped = {key: columns[at].reshape(*np.shape(point.inputs[key]), -1) for key, at in places.items()}
            return {key: self.admitted(key, values) for key, values in shaped.items()}

        def margins_at(moves: np.ndarray) -> np.ndarray:
            return matrix(self.interpreter.run(point, variants=variants(now[:, None] + moves)), moves.shape[1])

        axes, current = _axes(now, places, rng, _MOST_UNKNOWNS // thinning), matrix(here, 1)[:, 0]
        slopes = _slopes(margins_at, current, axes)
        norms = np.linalg.norm(slopes, axis=1)
        usable = np.isfinite(current) & (norms > 0) & np.isfinite(norms)
        aims = [_step(slopes[usable] / norms[usable, None], (current / norms)[usable], depth) for depth in _DEPTHS]
        moves = [length * axes @ aim for length in _STEP_LENGTHS for aim in aims][::thinning]
        jumps = [self._jump(now, places, rng) for _ in range(0, _JUMPS if culprits else 0, thinning)]
        tried = variants(np.stack([*(now + move for move in moves), *jumps], axis=-1))
        count = len(moves) + len(jumps)
        evaluation = self.interpreter.run(point, variants=tried)

        faults = self._faults(evaluation, count)
        depths = np.nan_to_num(matrix(evaluation, count)[usable] / norms[usable, None], nan=0)
        shortfall = np.sum(np.minimum(depths - _DEPTHS[0], 0) ** 2, axis=0)
        # Steps follow the margins even where more entries fail on the way. A jump must do better than any step.
        best = np.lexsort((shortfall, faults))[0]
        if faults[best] and (best < len(moves) or faults[best] == faults[: len(moves)].min() or rng.random() < 0.5):
            best = np.argmin(shortfall[: len(moves)]) if usable.any() and rng.random() < 0.5 else best
        has_hope = faults[best] < self._faults(here, 1).item() or not culprits or (current[usable] <= 0).any()
        return point.with_inputs({key: np.array(values[..., best]) for key, values in tried.items()}), has_hope

    def _faults(self, evaluation: Evaluation, count: int) -> np.ndarray:
        faults = sum(margins.blamed(self.equations, evaluation, count).values(), np.zeros(count))
        for check in self.equations.results_of(Role.CHECK).values():
            faults += evaluation.values[check].ravel()
        return faults + ~(self._to_goal(evaluation, count) > 0) if self.goal else faults

    def _jump(self, now: np.ndarray, places: Mapping[str, slice], rng: np.random.Generator) -> np.ndarray:
        """One or two whole inputs, moved to near a constant of the model, or between two."""
        moved = now.copy()
        for key in rng.permutation(list(places))[: rng.integers(1, 3)]:
            a, b = rng.choice(self.breakpoints, 2) * rng.choice([1, 1, -1])
            uniform = rng.random(len(old := now[places[key]]))
            near = a * (1 + rng.choice([-1, 1]) * 10.0 ** -rng.integers(0, 4) * uniform)
            options = [near, a + (b - a) * uniform, near * b, 1 / near, a + 0 * old, old * 10.0 ** rng.integers(-6, 7)]
            moved[places[key]] = np.where(np.isnan(old), old, options[rng.integers(len(options))])
        return moved


def keys_of(nodes: Sequence[Node]) -> list[str]:
    return [node.leaf.key for node in nodes if node.op is INPUT]


def _constants(node: Node) -> Sequence[float]:
    if node.op is TABLE:
        return node.attributes[1]
    value = constant_value(node)
    return [float(value)] if value is not None and value.is_number and value.is_extended_real else []


def _axes(now: np.ndarray, places: Mapping[str, slice], rng: np.random.Generator, most: int) -> np.ndarray:
    """The directions in which to move, as columns: each entry by its own size. Of very many, some move together."""
    sizes = np.where(np.isnan(now), 0, np.maximum(np.abs(now), 1e-2))
    for at in places.values():
        # An entry that happens to be near 0 moves as freely as its neighbours.
        sizes[at] = np.where(sizes[at], np.maximum(sizes[at], np.median(sizes[at])), 0)
    if len(now) <= most:
        return np.diag(sizes)
    share = max(most // len(places), 1)
    groups = np.concatenate(
        [k * share + rng.permutation(at.stop - at.start) % share for k, at in enumerate(places.values())]
    )
    return sizes[:, None] * (groups[:, None] == np.unique(groups))


def _slopes(margins_at: Callable[[np.ndarray], np.ndarray], current: np.ndarray, axes: np.ndarray) -> np.ndarray:
    slopes, wanting = np.zeros((len(current), axes.shape[1])), np.ones(len(current), bool)
    for probe in _PROBES:
        changes = margins_at(probe * axes) - current[:, None]
        is_seen = np.isfinite(changes) & (np.abs(changes) > 1e-13 * np.abs(current[:, None]))
        slopes[wanting] = np.where(is_seen, changes / probe, 0)[wanting]
        wanting = (current <= 0) & ~slopes.any(1)
        if not wanting.any():
            break
    return slopes


def _step(slopes: np.ndarray, current: np.ndarray, depth: float) -> np.ndarray:
    """A short step that brings each linearised margin up to `depth`, or as near as least squares can."""
    step = np.zeros(slopes.shape[1])
    for _ in range(8):
        shortfall = depth - current - slopes @ step
        if not (shortfall > depth / 8).any():
            break
        active = np.argsort(-shortfall)[: min(np.sum(shortfall > -depth / 8), _MOST_MARGINS)]
        step += np.linalg.lstsq(slopes[active], shortfall[active], rcond=1e-6)[0]
    return step
