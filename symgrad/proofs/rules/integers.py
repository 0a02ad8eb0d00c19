"""Claims on the operations that give integers."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator

import numpy as np
import sympy as sp

from ...ir import Evaluation, Point
from ...ir.operations.integers import argmax
from ..algebra.exact import variable
from ..checker import Claim, Step
from ..numerical.floats import Floats

_CASES = [((1,), 0), ((2,), 0), ((3,), 0), ((4,), 0), ((2, 2), 0), ((2, 2), 1), ((1, 2, 2), 1)]


def _first_winner(entries: np.ndarray) -> int:
    winners = [k for k, entry in enumerate(entries) if math.isnan(entry)]
    return (winners or [k for k, entry in enumerate(entries) if entry == max(entries)])[0]


def argmax_claim() -> Claim:
    """Both sides read the entries only by comparing them, so one case of each order settles all."""

    def proof(distort: Callable[[int, int], int]) -> Iterator[Step]:
        for shape, axis in _CASES:
            node, ranks = argmax(variable("x", *shape), [axis]), [*range(shape[axis]), math.nan]
            orders = np.transpose(list(itertools.product(ranks, repeat=math.prod(shape)))).reshape(*shape, -1)
            evaluation = Evaluation(Floats(), Point({}, (1,), {}), variants={node.operands[0].leaf.key: orders})
            truth = np.apply_along_axis(_first_winner, axis, orders).ravel().tolist()
            for form in (node, argmax.expansion(node)):
                found = [distort(int(place), shape[axis]) for place in evaluation.value(form).flat]
                misses = sp.Integer(sum(a != b for a, b in zip(truth, found, strict=True)))
                yield Step("No order of the entries gives another place.", misses, sp.S.Zero, shape, zero=True)

    return Claim(
        name="expansion-argmax",
        title="The form in which argmax is computed",
        statement=[r"\operatorname{argmax} x = n - 1 - \max_i \, (n - 1 - i) \, [x_i = \max x \text{ or is NaN}]"],
        scope="every order of up to four entries, with ties and NaN",
        formula=lambda place, length: place,
        proof=proof,
        mutants={"a place counted from the end": lambda place, length: length - 1 - place},
    )


CLAIMS = {"expansion-argmax": argmax_claim}
