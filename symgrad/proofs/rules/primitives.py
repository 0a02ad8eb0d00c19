"""Claims about the five array primitives that hold at all sizes.

Each runs the compiler on a graph whose lengths, offsets and steps are symbols, and reads the result in index notation.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import sympy as sp

from ...calculus.derivatives.forward import forward
from ...calculus.derivatives.reverse import Seed, reverse
from ...ir import ONE, Node, Operation, index_maps, show
from ...ir.index_maps import Coordinate, IndexMap, counter
from ...ir.operations import arrays, product
from ...ir.operations.running import cumsum
from ...ir.shapes import size_symbol
from ..algebra.exact import variable
from ..algebra.generic import constant, differential
from ..algebra.index_notation import ends, entry, generic, indices, paired
from ..algebra.indices import Entry, tensor
from ..checker import Claim, Step
from .examples import Example, x, y

A, B, C, D, S, T = map(size_symbol, "ABCDST")


def _mapped(op: Operation) -> Iterator[Node]:
    """A map whose coordinates are all picks is any map at all. The next has any offsets and steps, and overlaps."""
    picks = [variable(name, A, B, index=length) for name, length in (("row", C), ("column", D))]
    window = Coordinate(S, ((1, T), (2, ONE)))
    for view, own in [
        (index_maps.picking((C, D), 0, 2, (A, B)), picks),
        (IndexMap.of((D, D, D), (A, B, C), [counter(0, T, -S), window, counter(0)]), []),
    ]:
        yield op(x(*(view.source if op is arrays.gather else view.shape)), view, *own)  # type: ignore[operator]


def _views(op: Operation) -> Iterator[Node]:
    yield from _mapped(op)
    # For these, `scatter` gives a gather through the inverse map, a sum, or a concatenation with zeros.
    yield arrays.transpose(x(A, A, A), [1, 2, 0])
    yield from (arrays.reshape(x(*a), b) for a, b in itertools.permutations([(A, B * C), (A, B, ONE, C)]))
    yield arrays.broadcast(x(A, ONE), (A, A, B))
    yield from (arrays.slice_of(x(A, S + B + T), 1, S, length) for length in (B, ONE))
    # Reverse mode lays the adjoints of several slices side by side, unless they overlap.
    yield arrays.concat([arrays.slice_of(x(S + A + B), 0, *part) for part in [(S + A, B), (0, S), (S, A + B)]])


def _products(op: Operation) -> Iterator[Node]:
    """An index is summed, or it is kept and stands in one operand or in both. Equal lengths let no swap hide."""
    for own in [("hik", "kjh", "jhi"), ("lk", "kl", ""), ("ik", "k", "i"), ("i", "j", "ij")]:
        yield product(x(*[A] * len(own[0])), y(*[A] * len(own[1])), *own)


CASES: dict[Operation, Callable[[Operation], Iterable[Node]]] = {
    arrays.gather: _views,
    arrays.scatter: _mapped,
    product: _products,
    arrays.sum_of: lambda op: (op.build([x(A, A, A)], (axes,)) for axes in [(1,), (0,), (0, 2), (0, 1, 2)]),
    cumsum: lambda op: (cumsum(x(A, A, A), *own) for own in [(0, False), (1, True), (2, False)]),
    arrays.concat: lambda op: [arrays.concat([x(A, B, A), y(A, ONE, A), variable("z", A, C, A)], 1)],
}


class Modes(NamedTuple):
    """The compiler's two modes. A mutant scales what one gives, or reads the axes of an adjoint in reverse."""

    adjoint_factor: int = 1
    tangent_factor: int = 1
    order: int = 1


def _steps(op: Operation, modes: Modes) -> Iterator[Step]:
    for example in map(Example, CASES[op](op)):
        node, inputs, equations = example.node, example.inputs, example.equations
        cotangent, directions = variable("w", *node.shape), {x: variable(f"d{x.leaf.name}", *x.shape) for x in inputs}
        truth = _differential(paired(node, generic("w")), {x.leaf.name for x in inputs})
        # The second is as it runs where a choice may discard the result.
        runs = (reverse(equations, [Seed(node, cotangent, node.level)], inputs, optional=own) for own in ([], [node]))
        for shares in dict.fromkeys(tuple(map(found.__getitem__, inputs)) for _, found in runs):
            if [share.shape for share in shares] != [x.shape for x in inputs]:
                raise ValueError(f"the adjoints for {example.label} have other shapes")
            weights = (functools.partial(_entry_of, directions[x], modes.order) for x in inputs)
            pairing = modes.adjoint_factor * sp.Add(*map(paired, shares, weights))
            yield Step("Reverse mode gives the transpose of the differential.", truth, pairing, example.label)
        tangent = forward(equations, directions, "along")[1][node]
        pairing = modes.tangent_factor * paired(tangent, generic("w"))
        yield Step("Forward mode gives the differential.", truth, pairing, example.label)


def _entry_of(node: Node, order: int, at: list[sp.Expr]) -> sp.Expr:
    return entry(node, at[::order])


def _differential(value: sp.Expr, names: set[str]) -> sp.Expr:
    changes = {tensor(name): tensor(f"d{name}") for name in names}
    return differential(value, {own.func: constant for own in value.atoms(Entry)} | changes)


def adjoint_claim(op: Operation) -> Claim:
    return Claim(
        name=f"adjoint-{op.name}",
        title=f"The adjoint and the tangent of {op.name}",
        statement=[r"\sum \bar{X} \odot \dot{X} = \sum \bar{Y} \odot dY(\dot{X}), \quad \dot{Y} = dY(\dot{X})"],
        hypotheses=[f"$Y$ is the result of {op.name}, and all its indices lie in their axes."],
        scope="all sizes, at ranks up to 4" + ("; any index map" if op in (arrays.gather, arrays.scatter) else ""),
        formula=Modes(),
        proof=functools.partial(_steps, op),
        mutants={
            "an adjoint that is twice too large": Modes(adjoint_factor=2),
            "a tangent that is twice too large": Modes(tangent_factor=2),
            "an adjoint with its axes reversed": Modes(order=-1),
        },
    )


def _nested_views() -> Iterator[tuple[Node, IndexMap]]:
    """A view of each kind that `gather` joins with the next, and that next one."""
    yield arrays.transpose(x(A, A, A), [1, 2, 0]), index_maps.transposing((A, A, A), (1, 0, 2))
    yield arrays.broadcast(x(A, ONE), (A, B)), index_maps.broadcasting((A, B), (C, A, B))
    for shapes in itertools.permutations([(A * B * C,), (A, B * C), (A, B, ONE, C)]):
        # A position in a merged axis is read from its digits, so the outer view must know all three.
        if len(shapes[2]) == 4 or len(shapes[1]) == 4:
            yield arrays.reshape(x(*shapes[0]), shapes[1]), index_maps.reshaping(*shapes[1:])  # type: ignore[misc]
    yield arrays.reshape(x(A * B), (A, B)), index_maps.reshaping((A, B), (A * B,))  # type: ignore[misc]


def composition_claim() -> Claim:
    def proof(order: int) -> Iterator[Step]:
        for inner, view in _nested_views():
            counters = indices(view.lengths)
            own, source = ends(view, counters)
            both = entry(arrays.gather(inner, view), own[::order])
            yield Step("Each entry is the one that both maps lead to.", entry(inner, source), both, show(view.shape))

    return Claim(
        name="expansion-views",
        title="A view of a view is one view",
        statement=[r"(x_{\pi})_{\rho} = x_{\pi \circ \rho}"],
        scope="all sizes, at ranks up to 4",
        formula=1,
        proof=proof,
        mutants={"a view with its axes reversed": -1},
    )
