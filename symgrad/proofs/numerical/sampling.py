"""The search for points at which a model is finite. It is seeded, so a model always gets the same points."""

from __future__ import annotations

import dataclasses
import itertools
import math
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ...calculus.entry_points import LOSS_WEIGHT, differentiable, output_seeds
from ...calculus.resuming import start_check
from ...calculus.starts import start_equations
from ...calculus.tangents import direction_of
from ...ir import INPUT, Equations, Evaluation, Interpreter, Node, Point, Role, Specification
from ...ir.bounds import FURTHEST_START
from ...ir.operations import elementwise, linalg, surrogate
from .dimensions import LATEST_START, spare_room
from .domain import Goal, Search, keys_of
from .floats import Floats
from .meshes import MOVABLE, is_of_mesh, sampled_mesh
from .surface_starts import started_on_surfaces

#: The style of whole numbers, which land on kinks and ties.
TIES = "whole"
#: Ways to fill a leaf, each from numbers that are uniform on (0, 1).
STYLES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "usual": lambda u: 2 * u - 1,
    "positive": lambda u: 0.1 + 0.8 * u,
    "small": lambda u: 0.01 + 0.09 * u,
    "large": lambda u: 1.1 + 2 * u,
    "negative": lambda u: -0.1 - 0.8 * u,
    "wide": lambda u: 12 * (2 * u - 1),
    "huge": lambda u: 100 + 900 * u,
    TIES: lambda u: np.floor(3 * u) - 1,
}
_MISSING_SHARE = 0.25
#: How close uniform noise comes to 0 and 1.
_NEAREST_END = 2.0**-10
#: A search starts the clock no later than this, so that float32 can count to it too.
_LATEST_START = 2**23
#: The inputs that say how a call is made or what is asked of it, and not where the model is evaluated.
_FIXED_ROLES = (Role.GIVEN, Role.OPTION, Role.WEIGHT, Role.COTANGENT, Role.DIRECTION, Role.DIFFERENCE)
#: The style that each attempt of a search starts from, and the steps that it takes.
_STARTING_STYLES, _SEARCH_STEPS = ("usual", "positive", "small", "large", "wide", "negative"), 16


def generator(*seeds: Any) -> np.random.Generator:
    return np.random.default_rng(zlib.crc32(repr(seeds).encode()))


def noise_for(node: Node, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    return rng.random(shape) if node.leaf.is_uniform else rng.standard_normal(shape)


def range_of(index: Node, frame: Point) -> Any:
    """How many values an integer input can take: a number, or an array that gives it for each row."""
    if not (frame.groups and index.level):
        return frame.resolved(index.leaf.index)
    return frame.in_each_row(index.leaf.index).reshape(-1, *[1] * (index.level.depth - 1 + index.rank))


class Sampler:
    """Fills every input among `nodes`. `frame` gives the sizes and the lengths of the rows."""

    def __init__(self, model: Specification, written: Interpreter, nodes: Sequence[Node], frame: Point) -> None:
        self.model, self.written, self.frame = model, written, frame
        # An entry point that fails to read one of its seeds must still be held to it.
        seeds = [LOSS_WEIGHT, *(seed.cotangent for seed in output_seeds(written.equations))]
        seeds += map(direction_of, differentiable(model).values())
        self.leaves = {node.leaf.key: node for node in [*model.leaves.values(), *seeds, *nodes] if node.op is INPUT}
        self.has_mesh = any(map(is_of_mesh, self.leaves.values()))
        self.leaves |= {node.leaf.key: node for node in MOVABLE if self.has_mesh}
        self.indexes_by_time = any(room.has(FURTHEST_START) for room in spare_room(written.order))
        self.clock_starts = {Role.START.of(clock): clock for clock in model.clocks}
        #: The clocks that a call cannot start anywhere but at 0.
        self.at_zero = {key for key, clock in self.clock_starts.items() if start_check(clock) in model.checks}
        tested = [node.operands[0] for node in written.order if node.op is elementwise.isnan]
        self.can_be_missing = {
            key for key in self._keys(tested) if self.leaves[key].leaf.role in (Role.DATA, Role.SERIES)
        }

    def finite_points(self, given: bool, tries: int, styles: Sequence[str] = tuple(STYLES)) -> Iterator[Evaluation]:
        """The written model at points where its results are finite, with its states' starts `given` or not.

        If sampling finds none, it searches. If that fails too, it yields the point at which the least is not finite.
        """
        rng, best, fewest = generator("search", given), dict.fromkeys(self.leaves, styles[0]), math.inf
        suspects, fallback = list(self.leaves), None
        for attempt in range(tries):
            if attempt == 0 or (fewest and attempt < len(styles)):
                chosen = dict.fromkeys(self.leaves, styles[attempt])
            elif attempt % 3 == 1 and not fewest and TIES in styles:
                chosen = dict.fromkeys(self.leaves, TIES)
            else:
                changed = rng.permutation(suspects)[: rng.integers(1, 3 if fewest else 2 + len(suspects))]
                chosen = best | {str(key): str(rng.choice(styles)) for key in changed}
            evaluation = self.written.run(self._point(chosen, given, attempt))
            faults = self._faults(evaluation)
            if len(faults) < fewest or (faults and len(faults) == fewest):
                best, fewest, fallback = chosen, len(faults), evaluation
                suspects = self._keys(faults[:1]) or list(self.leaves)
            if not faults:
                yield evaluation
        if fewest:
            for point in self.solved_points(given, self.written.equations):
                fallback = None
                yield self.written.run(point)
            if fallback:
                yield fallback

    def solved_points(
        self,
        given: bool,
        equations: Equations,
        attempts: int = len(_STARTING_STYLES),
        fixed: Mapping[str, Any] = {},
        copies: int = 1,
    ) -> Iterator[Point]:
        """Points where `equations` are finite and pass their checks, from a search that leaves `fixed` inputs alone.

        Those may be for so many `copies` of the row, which share the other inputs. The last attempt ignores bounds, as
        the module's functions do.
        """
        for attempt, style in enumerate(_STARTING_STYLES[:attempts]):
            search = self._search(equations, given, fixed, has_bounds=attempt < max(attempts - 1, 2))
            start = self.admitted(self._point(dict.fromkeys(self.leaves, style), given, attempt), equations)
            start = start.with_inputs(fixed).with_copies(copies)
            if point := search.run(start, generator("domain", given, attempt), _SEARCH_STEPS):
                yield point

    def point_with(self, goal: Goal, start: Point) -> Point | None:
        """A point in the domain where some entry of a choice is on one side."""
        search = self._search(self.written.equations, start.has_starts, {}, has_bounds=False, goal=goal)
        return search.run(start, generator("side"), _SEARCH_STEPS // 4)

    def without_weight_where_not_finite(self, evaluation: Evaluation) -> Point:
        """The point, with no cotangent for the entries of outputs that have no value there."""
        point, cotangents = evaluation.point, {}
        for seed in output_seeds(self.written.equations):
            key, is_finite = seed.cotangent.leaf.key, abs(evaluation.array(seed.node, seed.level)) < np.inf
            cotangents[key] = np.where(is_finite, point.inputs[key], 0)
        return point.with_inputs(cotangents)

    def admitted(self, point: Point, equations: Equations) -> Point:
        """With a covariance's matrices symmetric and paths on their surfaces, as the checks in `equations` require."""
        keys, point = _symmetric_keys(equations), started_on_surfaces(point, equations)
        return point.with_inputs({key: (point.inputs[key] + point.inputs[key].swapaxes(-1, -2)) / 2 for key in keys})

    def _search(
        self, equations: Equations, given: bool, fixed: Mapping[str, Any], has_bounds: bool, goal: Goal | None = None
    ) -> Search:
        symmetric, roles = _symmetric_keys(equations), _FIXED_ROLES if given else (*_FIXED_ROLES, Role.START)
        held = {*fixed, *self.at_zero, *(key for key, x in self.leaves.items() if is_of_mesh(x) and x not in MOVABLE)}
        unknowns = [key for key, node in self.leaves.items() if node.leaf.role not in roles and key not in held]

        def admitted(key: str, variants: np.ndarray) -> np.ndarray:
            if self.leaves[key].leaf.index is not None:
                last = np.expand_dims(range_of(self.leaves[key], self.frame), -1) - 1
                return np.clip(np.rint(np.nan_to_num(variants)), 0, last).astype(int)
            if self.leaves[key].dtype.is_integer:
                # The clock's start. The bounds that make a guard on an index needless hold only for whole numbers.
                return np.clip(np.rint(np.nan_to_num(variants)), 0, _LATEST_START)
            if self.leaves[key].leaf.is_uniform:
                return np.clip(variants, _NEAREST_END, 1 - _NEAREST_END)
            if has_bounds:
                settings = self._settings(self.leaves[key])
                lower, upper = settings.get("lower", -np.inf), settings.get("upper", np.inf)
                variants = np.clip(variants, np.expand_dims(lower, -1), np.expand_dims(upper, -1))
            if key in symmetric:
                return (variants + variants.swapaxes(-2, -3)) / 2
            return np.abs(variants) if key in ("step:dt", "step:substep") else variants

        return Search(equations, unknowns, admitted, goal)

    def _settings(self, node: Node) -> dict[str, np.ndarray]:
        options, shape = self.model.settings.get(node.leaf.key, {}), self.frame.array_shape(node)
        if isinstance(options.get("init"), Node):
            options = options | {"init": self._start(node.leaf.key)}
        return {name: _fitted(options[name], shape) for name in ("init", "lower", "upper") if name in options}

    def _start(self, name: str) -> np.ndarray:
        """What an `init=` gives at these sizes, at some draws. It is only a hint, so 0 where that is no number."""
        equations, row = start_equations(self.model, name), dataclasses.replace(self.frame, lengths=(0,), on_clocks={})
        noises = (node for node in equations.order() if node.op is INPUT)
        draws = {x.leaf.key: noise_for(x, generator("start", k), row.array_shape(x)) for k, x in enumerate(noises)}
        start = equations.results["start"]
        entries = Interpreter(equations, Floats).run(row.with_inputs(draws)).entries(start)
        return np.nan_to_num(entries, posinf=0, neginf=0).reshape(row.resolved(start.shape))

    def _keys(self, roots: Sequence[Node]) -> list[str]:
        return keys_of(self.written.equations.order(roots))

    def _faults(self, evaluation: Evaluation) -> list[Node]:
        """The nodes that are not finite, if that shows in a result."""
        equations = self.written.equations
        spoiled = itertools.filterfalse(evaluation.is_finite, equations.results.values())
        return list(itertools.filterfalse(evaluation.is_finite, equations.order(spoiled)))

    def _point(self, styles: Mapping[str, str], given: bool, attempt: int) -> Point:
        inputs = sampled_mesh(self.frame, generator("mesh", given, attempt), attempt) if self.has_mesh else {}
        value: np.ndarray
        for key, node in self.leaves.items():
            if key in inputs:
                continue
            rng, shape, leaf = generator(key, given, attempt), self.frame.array_shape(node), node.leaf
            if leaf.index is not None:
                value = rng.integers(
                    range_of(node, self.frame) if given or leaf.role is not Role.START else 1, size=shape
                )
            elif leaf.role is Role.GIVEN or (leaf.role is Role.START and not given):
                value = np.full(shape, float(given))
            elif key in self.at_zero:
                value = np.zeros(shape)
            elif key in self.clock_starts:
                value = np.full(
                    shape, float((attempt + 1) % (LATEST_START + 1) if self.indexes_by_time else rng.integers(1, 20))
                )
            elif leaf.role is Role.OPTION:
                # Between training and not, a rate of 1 leaves something to differentiate, and neither end is special.
                value = np.full(shape, 0.75)
            elif key == "step:dt":
                # Any small multiple of it is exact in every dtype, as `duration` must be.
                value = np.full(shape, rng.integers(3, 12) / 2 ** (6 + 3 * (attempt % 3)))
            elif leaf.role in (Role.WEIGHT, Role.COTANGENT, Role.DIRECTION):
                value = rng.uniform(0.3, 1, shape) * rng.choice([-1, 1], shape)
            elif leaf.is_uniform:
                value = rng.uniform(_NEAREST_END, 1 - _NEAREST_END, shape)
            else:
                value = self._styled(node, styles[key], rng)
            if key in self.can_be_missing and leaf.index is None and attempt % 3 != 2:
                value = np.where(rng.random(shape) < _MISSING_SHARE, np.nan, value)
            inputs[key] = np.asarray(value)
        return self.frame.with_inputs(inputs)

    def _styled(self, node: Node, style: str, rng: np.random.Generator) -> np.ndarray:
        shape = self.frame.array_shape(node)
        uniform = np.asarray(rng.random(shape))
        value = STYLES[style](uniform)
        if node.rank >= 2 and style != TIES:
            # Products keep their scale, and a positive square matrix is positive definite without being symmetric.
            is_dominant = shape[-1] == shape[-2] and style not in ("usual", "wide")
            value = np.where(
                np.eye(shape[-2], shape[-1]) * is_dominant, value, value / shape[-1] ** (2 if is_dominant else 0.5)
            )
        settings = self._settings(node)
        if style == "usual" and "init" in settings:
            value = np.where(settings["init"] == 0, value / 10, settings["init"] * (1 + value / 10))
        lower, upper = settings.get("lower", -np.inf), settings.get("upper", np.inf)
        with np.errstate(invalid="ignore"):
            inside = np.where(np.isfinite(lower), lower + abs(value), upper - abs(value))
            inside = np.where(np.isfinite(upper - lower), lower + (upper - lower) * uniform, inside)
        return np.where((lower <= value) & (value <= upper), value, inside)


def with_finite_slopes(equations: Equations) -> Equations | None:
    """If they have surrogates: the same values, but finite only where what gives those their slopes is too."""

    def spoilable(node: Node) -> Node | None:
        is_one = node.op is surrogate
        return elementwise.add(node.operands[0], elementwise.multiply(0, node.operands[1])) if is_one else None

    return equations.rewrite(spoilable) if any(node.op is surrogate for node in equations.order()) else None


def _symmetric_keys(equations: Equations) -> list[str]:
    checked = equations.order(equations.results_of(Role.CHECK).values())
    factored = equations.order(node for node in checked if node.op is linalg.cholesky)
    return keys_of([node for node in factored if node.rank >= 2 and node.shape[-2] == node.shape[-1]])


def _fitted(setting: Any, shape: tuple[int, ...]) -> np.ndarray:
    """A parameter's keyword, cut or repeated to fill a shape that may not be the one it was written for."""
    array = np.array(setting, float, ndmin=len(shape))
    for axis, length in enumerate(shape):
        array = array.take(range(length), axis, mode="wrap")
    return array
