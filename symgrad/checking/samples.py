"""The samples of each example in a call that is checked: one, or several for a model that reduces over them."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping

import numpy as np

from ..calculus.entry_points import PENALTY_WEIGHT
from ..codegen.preparation import leaves_of, sampled_leaves
from ..ir import Level, Node, Point, Role
from ..ir.operations.pools import differing, has_pools
from ..proofs.numerical.reference import Expected, Reference
from ..proofs.numerical.sampling import generator, noise_for

#: A power of 2, so that a cotangent is shared among them exactly.
_SEVERAL = 4


class Samples:
    """The first sample has the point's noise. `leaves` are the inputs of the point, by key."""

    def __init__(self, reference: Reference, point: Point, leaves: Mapping[str, Node]) -> None:
        self.reference, self.leaves, written = reference, leaves, reference.derived.written
        self.count = _SEVERAL if has_pools(written) else 1
        varying = differing(written, sampled_leaves(reference.derived).values())
        #: The keys of the results that have a sample axis.
        self.sampled = {key for key, node in written.results.items() if node in varying and key != "loss"}
        self.noises: dict[str, list[np.ndarray]] = {}
        for key, node in leaves_of(reference.derived, Role.NOISE, Role.MASK).items():
            others = (noise_for(node, generator(key, k), point.array_shape(node)) for k in range(1, self.count))
            # Every dtype holds these exactly, and none is 0 or 1.
            self.noises[key] = [point.inputs[key], *((np.floor(noise * 2**12) + 0.5) / 2**12 for noise in others)]

    def expected(self, entry_point: str, point: Point, levels: Mapping[str, Level]) -> dict[str, Expected]:
        """What a module gives for the examples that are the point's rows."""
        if self.count == 1:
            return self.reference.expected(entry_point, point, levels)
        found = self.reference.expected(entry_point, self._rows(point), levels)
        return {key: self._of_examples(key, own, levels[key]) for key, own in found.items()}

    def _rows(self, point: Point) -> Point:
        """With a row for each sample, and the penalty counted for each."""
        inputs = {key: np.repeat(x, self.count, 0) for key, x in point.inputs.items() if self._varies(key)}
        inputs |= {key: np.concatenate(np.stack(own, 1)) for key, own in self.noises.items()}
        inputs[PENALTY_WEIGHT.leaf.key] = point.inputs.get(PENALTY_WEIGHT.leaf.key, np.ones(())) * self.count
        lengths, on_clocks = self._repeated(point.lengths), {c: self._repeated(n) for c, n in point.on_clocks.items()}
        return dataclasses.replace(point.with_inputs(inputs), lengths=lengths, on_clocks=on_clocks, samples=self.count)

    def _varies(self, key: str) -> bool:
        return key in self.leaves and self.leaves[key].level is not Level.CALL

    def _repeated(self, lengths: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(np.repeat(lengths, self.count).tolist())

    def _of_examples(self, key: str, own: Expected, level: Level) -> Expected:
        if level is Level.CALL:
            return Expected(np.asarray(own.values / self.count), own.known, own.tolerance / self.count)
        values, known = (x.reshape(-1, self.count, *x.shape[1:]) for x in (own.values, own.known))
        if key in self.sampled:
            return Expected(values, known, own.tolerance)
        return Expected(values.mean(1), np.asarray(known.all(1)), own.tolerance)
