"""The search for points at which a model is finite. It is seeded, so a model always gets the same points."""

from __future__ import annotations

import math
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import gmpy2
import numpy as np

from ...calculus.jobs import LOSS_WEIGHT, direction_of, output_seeds
from ...language import elementwise
from ...language.graph import INPUT, Node
from ...language.specification import Specification
from .evaluate import Evaluation, Interpreter, Point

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


def generator(*seeds: Any) -> np.random.Generator:
    return np.random.default_rng(zlib.crc32(repr(seeds).encode()))


class Sampler:
    """Fills every input among `nodes`. `frame` gives the sizes and the lengths of the rows."""

    def __init__(self, model: Specification, written: Interpreter, nodes: Sequence[Node], frame: Point) -> None:
        self.model, self.written, self.frame = model, written, frame
        # A job that fails to read one of its seeds must still be held to it.
        seeds = [LOSS_WEIGHT, *(seed.cotangent for seed in output_seeds(written.equations))]
        seeds += map(direction_of, model.declared("param").values())
        self.leaves = {node.leaf.key: node for node in [*model.leaves.values(), *seeds, *nodes] if node.op is INPUT}
        tested = [node.operands[0] for node in written.order if node.op is elementwise.isnan]
        self.can_be_missing = {key for key in self._keys(tested) if self.leaves[key].leaf.role in ("data", "series")}

    def finite_points(self, given: bool, tries: int, styles: Sequence[str] = tuple(STYLES)) -> Iterator[Evaluation]:
        """The written model at points where its results are finite, with its states' starts `given` or not.

        If there is none, it yields the best point at which some of the results are.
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
        if fewest and fallback:
            yield fallback

    def _keys(self, roots: Sequence[Node]) -> list[str]:
        return [node.leaf.key for node in self.written.equations.order(roots) if node.op is INPUT]

    def _faults(self, evaluation: Evaluation) -> list[Node]:
        """The nodes that are not finite, if that shows in a result."""

        def is_faulty(node: Node) -> bool:
            return not all(map(gmpy2.is_finite, evaluation.entries(node)))

        spoiled = list(filter(is_faulty, self.written.equations.results.values()))
        return list(filter(is_faulty, self.written.equations.order(spoiled)))

    def _point(self, styles: Mapping[str, str], given: bool, attempt: int) -> Point:
        inputs = {}
        for key, node in self.leaves.items():
            rng, shape, leaf = generator(key, given, attempt), self.frame.array_shape(node), node.leaf
            if leaf.index is not None:
                value = rng.integers(self.frame.resolved(leaf.index), size=shape)
            elif leaf.role == "given" or (leaf.role == "start" and not given):
                value = np.full(shape, float(given))
            elif key == "start:time":
                value = np.full(shape, float(rng.integers(1, 20)))
            elif key == "step:dt":
                # Any small multiple of it is exact in every dtype, as `duration` must be.
                value = np.full(shape, rng.integers(3, 12) / 2 ** (6 + 3 * (attempt % 3)))
            elif leaf.role in ("weight", "cotangent", "direction"):
                value = rng.uniform(0.3, 1, shape) * rng.choice([-1, 1], shape)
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
        if node.rank == 2 and style != TIES:
            # Products keep their scale, and a positive square matrix is positive definite without being symmetric.
            is_dominant = shape[-1] == shape[-2] and style not in ("usual", "wide")
            value = np.where(
                np.eye(shape[-2], shape[-1]) * is_dominant, value, value / shape[-1] ** (2 if is_dominant else 0.5)
            )
        options = self.model.settings.get(node.leaf.key, {})
        settings = {name: _fitted(options[name], shape) for name in ("init", "lower", "upper") if name in options}
        if style == "usual" and "init" in settings:
            value = np.where(settings["init"] == 0, value / 10, settings["init"] * (1 + value / 10))
        lower, upper = settings.get("lower", -np.inf), settings.get("upper", np.inf)
        with np.errstate(invalid="ignore"):
            inside = np.where(np.isfinite(lower), lower + abs(value), upper - abs(value))
            inside = np.where(np.isfinite(upper - lower), lower + (upper - lower) * uniform, inside)
        return np.where((lower <= value) & (value <= upper), value, inside)


def _fitted(setting: Any, shape: tuple[int, ...]) -> np.ndarray:
    """A parameter's keyword, cut or repeated to fill a shape that may not be the one it was written for."""
    array = np.array(setting, float, ndmin=len(shape))
    for axis, length in enumerate(shape):
        array = array.take(range(length), axis, mode="wrap")
    return array
