"""Small dimensions at which to evaluate a model, whatever sizes it is written or run with."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np
import sympy

from ...ir import Node, Point, Specification
from ...ir.operations import arrays

#: Axes are shortened if one pass over the equations would otherwise read more numbers than this.
_AFFORDABLE_ENTRIES = 2000
_SHORTEST = 3


def small_sizes(model: Specification, smallest: int = 2) -> dict[sympy.Symbol, int]:
    """Sizes that meet the model's constraints. They differ where they can, so that a swap of two axes shows."""
    constraints = model.size_constraints()
    sizes = {size: smallest + k for k, size in enumerate(model.sizes)}

    def faults(trial: dict[sympy.Symbol, int]) -> tuple[int, int, int]:
        values = [bound.xreplace({size: sympy.Integer(n) for size, n in trial.items()}) for bound in constraints]
        shortfall = sum(max(0, -math.floor(value)) for value in values)
        return sum(not value.is_Integer for value in values), shortfall, len(trial) - len(set(trial.values()))

    numbers = {number for bound in constraints for number in bound.atoms(sympy.Rational)}
    multiple = math.lcm(*(number.q for number in numbers))
    breakpoints = {abs(number.p) * k + extra for number in numbers for k in (1, multiple) for extra in range(4)}
    for _ in range(4 * len(sizes) + 1):
        if faults(sizes)[:2] == (0, 0):
            return sizes
        nearby = {*range(1, 13), *breakpoints, *(k * n for n in sizes.values() for k in (1, 2, 3, 4))}
        candidates = sorted({rounded for n in nearby for rounded in (n, n + -n % multiple) if n})
        trials = [{**sizes, size: n} for n in candidates for size in sizes]
        sizes = min(trials, key=lambda trial: (faults(trial), 1 in trial.values()), default=sizes)
    listed = ", ".join(map(str, constraints))
    raise ValueError(f"found no sizes for {model.name} that make these whole and not negative: {listed}")


def shortened(
    nodes: Sequence[Node], forward: Sequence[Node], sizes: dict[sympy.Symbol, int], passes: int = 1, kept: int = 0
) -> dict[int, int]:
    """Small stand-ins for the large lengths and positions in `nodes`, such that slices and joins still fit.

    There are none if so many `passes` over the `forward` nodes are cheap as they are, and none for up to `kept`.
    """
    plain = Point(sizes, (), {})
    entries = {node: math.prod(plain.resolved(node.shape)) for node in forward}
    numbers = sum(entries[operand] - 1 for node in forward for operand in node.operands)
    if numbers * max(1, passes // 4) <= _AFFORDABLE_ENTRIES:
        return {}
    # Imported here because it is slow to import, and most models never need it.
    from scipy.optimize import Bounds, LinearConstraint, milp

    sums = sorted({pair for node in nodes for pair in _sums(node, plain)} | {(0, 1)})
    lengths = {n for node in nodes for n in plain.resolved(node.shape)}
    lengths |= {n for a, b in sums for n in (a, b, a + b)}
    column = {n: k for k, n in enumerate(sorted(lengths))}
    relations = np.zeros((len(sums), len(column)))
    for row, (a, b) in zip(relations, sums, strict=True):
        np.add.at(row, [column[a], column[b], column[a + b]], [1, 1, -1])
    solution = milp(
        np.ones(len(column)),
        constraints=LinearConstraint(relations, 0, 0),
        integrality=np.ones(len(column)),
        bounds=Bounds([min(n, max(_SHORTEST, kept)) for n in column], list(column)),
    )
    return {n: short for n, k in column.items() if (short := round(solution.x[k])) != n}


def _sums(node: Node, plain: Point) -> Iterator[tuple[int, int]]:
    """Pairs of lengths whose stand-ins must add up to the stand-in of their sum."""
    if span := arrays.span_of(node):
        axis, start, length = plain.resolved(span)
        yield start, length
        yield start + length, plain.resolved(node.operands[0].shape[axis]) - start - length
    elif node.op is arrays.concat:
        start = 0
        for part in node.operands:
            yield start, (length := plain.resolved(part.shape[node.attributes[0]]))
            start += length
    elif node.op in (arrays.gather, arrays.scatter):
        (view,) = node.attributes
        for at, length in zip(view.coordinates, plain.resolved(view.source), strict=True):
            if at.pick:
                bound = plain.resolved(arrays.index_bound(node.operands[at.pick]))
                yield bound, length - bound
