"""Reverse mode's adjoint rules, with the masks that keep a value that is not finite from spoiling the others."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import sympy

from ...ir import ONE, Level, Node, Recurrence, constant
from ...ir.lengths import clocks_in
from ...ir.operations import Fold, arrays, elementwise
from ...ir.operations.convolution import windows, windows_of
from ...ir.operations.elementwise import (
    Elementwise,
    Times,
    add,
    is_not_finite,
    logical_and,
    multiply,
    negative,
    scale,
    where,
)
from ...ir.operations.linalg import is_shared_factor, solve
from ...ir.operations.matrices import with_axes
from ...ir.operations.opaque import Opaque
from ...ir.operations.products import aligned, product
from ...ir.operations.softmax import log_softmax, softmax
from .reach import Reach
from .singular_points import SingularPoints, clamped


class Guards:
    """The `discardable` nodes may get a cotangent of 0 while they are not finite.

    A choice on the way to the loss can leave out the `dropped` ones, and the others lie under a shift.
    Shares that are `analysed` for jumps afterwards leave out the masks that would look like one.
    """

    def __init__(
        self, points: SingularPoints, discardable: set[Node], dropped: set[Node], analysed: bool = False
    ) -> None:
        self._points, self._dropped = points, dropped
        self._vanishing = set() if analysed else points.vanishing_products
        self._guarded = discardable | points.before_edges | points.infinite
        self._reach = Reach(points, through_time=any(map(points.is_open, dropped)))

    def recurrences(self, adjoints: Mapping[Node, Recurrence]) -> dict[Node, Recurrence]:
        """The further states that the shares read."""
        return self._reach.recurrences(adjoints)

    def share(self, node: Node, cotangent: Node, position: int, summed: Callable[[Node], Node]) -> Node:
        """What the cotangent of `node` adds to that of one operand, `summed` over the points that share the operand."""
        if node.op is product and node in self._guarded:
            return self._of_product(node, cotangent, position, summed)
        if node.op is solve and position == 0 and node not in self._guarded and is_shared_factor(node):
            return solve.adjoint_of_shared(node, cotangent, summed)
        return summed(self._at_one_point(node, cotangent, position))

    def _at_one_point(self, node: Node, cotangent: Node, position: int) -> Node:
        op, points, operand = node.op, self._points, node.operands[position]
        if node in points.clamps:
            return arrays.sum_to_shape(clamped(node, points.clamps[node], cotangent), operand.shape)
        if isinstance(op, Elementwise):
            if points.is_open(node) and (points.edges[node] is operand or op is elementwise.atan2):
                return op.adjoint(node, cotangent, position, self._at_edge(node, cotangent))
            return op.adjoint(node, cotangent, position, scale if node in self._guarded else None)
        if node not in self._guarded or op.linear or op.sums_exponentials or isinstance(op, Fold):
            return op.adjoint(node, cotangent, position)
        if isinstance(op, Opaque):
            sizes = arrays.sum_of(elementwise.absolute(cotangent), range(len(op.stack(node)), node.rank))
            return op.masked_adjoint(
                node, cotangent, position, lambda x: _masked(x, with_axes(sizes, x.rank - sizes.rank))
            )
        if op is softmax and node in points.before_edges:
            share = softmax.adjoint(node, cotangent, position, scale)
        else:
            share = op.adjoint(node, cotangent, position)
        axes = node.attributes[0] if op in (softmax, log_softmax) else tuple(range(node.rank))
        sizes = elementwise.absolute(cotangent)
        if op is softmax and clocks_in(*node.shape):
            # Entries with no share pass nothing on, so the cotangent of those that a mask hides is never needed.
            sizes = where(elementwise.equal(node, 0), 0, sizes)
        weight = arrays.sum_of(sizes, axes)
        return _masked(share, arrays.spread(weight, share.shape, axes) if weight.rank else weight)

    def _at_edge(self, node: Node, cotangent: Node) -> Times:
        """There a cotangent of 0 gives NaN, unless it is 0 beside the edge too."""
        if self._points.stays_zero(cotangent):
            return scale
        # A weight of 0 is worth looking for after a root only: after a pole, any other weight gives NaN anyway.
        # A masked product, such as xlogy, is there for the sake of such a weight.
        is_root = node.op.singular  # type: ignore[attr-defined]
        can_be_cut = is_root or any(
            node in cut for cut in (self._dropped, self._points.before_indices, self._points.masked)
        )
        reach = self._reach.of(cotangent) if can_be_cut else None
        if reach is None and node not in self._guarded:
            return multiply
        is_open = node.op.at_edge(node)  # type: ignore[attr-defined]
        is_open = elementwise.logical_and(is_open, elementwise.not_equal(reach, 0)) if reach else is_open
        return lambda incoming, slope: where(is_open, multiply(incoming, slope), scale(incoming, slope))

    def _of_product(self, node: Node, cotangent: Node, position: int, summed: Callable[[Node], Node]) -> Node:
        # Masking the factor and not the result keeps a weight gradient a plain product.
        factor, own, result = node.operands[1 - position], node.attributes[1 - position], node.attributes[2]
        if factor.level < node.level and clocks_in(*factor.shape):
            # A stack is cleared once for all steps, and what a step should have met in it spoils that step's share.
            cleared = where(is_not_finite(factor), 0, factor)
            share = self._of_masked_product(node, cotangent, position, cleared, lambda x: x)
            return summed(_spoiled(share, _meetings(node, cotangent, position)))
        if factor.level is not Level.CALL:
            # A row or a column of the factor meets only some entries of the cotangent.
            weight = arrays.sum_of(elementwise.absolute(cotangent), [k for k, at in enumerate(result) if at not in own])
            factor = _masked_factor(factor, aligned(weight, "".join(at for at in result if at in own), own))
        return self._of_masked_product(node, cotangent, position, factor, summed)

    def _of_masked_product(
        self, node: Node, cotangent: Node, position: int, factor: Node, summed: Callable[[Node], Node]
    ) -> Node:
        def adjoint(incoming: Node, other: Node) -> Node:
            factors = [other, node.operands[1]] if position else [node.operands[0], other]
            return summed(product.adjoint(product.build(factors, node.attributes), incoming, position))

        if node not in self._vanishing:
            return adjoint(cotangent, factor)
        # An entry of the cotangent that is not finite spoils only what it reaches through a factor other than 0.
        # Unlike `Abs`, this size has a slope at 0, so forward mode over it sees a factor of 0 that moves.
        is_spoiled, size = is_not_finite(cotangent), where(elementwise.less(factor, 0), negative(factor), factor)
        marks = adjoint(where(is_spoiled, 1, 0), size)
        return _spoiled(adjoint(where(is_spoiled, 0, cotangent), factor), marks)


def _spoiled(share: Node, marks: Node) -> Node:
    """NaN wherever the marks are not 0."""
    return multiply(share, elementwise.add(1, scale(marks, sympy.nan)))


def _meetings(node: Node, cotangent: Node, position: int) -> Node:
    """For one operand of a product, NaN where its cotangent takes an entry of the other that is not finite, or 0."""

    def summed_to(x: Node, indices: str, kept: str) -> Node:
        shared = "".join(at for at in kept if at in indices)
        x = aligned(x, indices, shared + "".join(at for at in indices if at not in kept))
        return aligned(arrays.sum_of(x, range(len(shared), x.rank)), shared, kept)

    faults = where(is_not_finite(node.operands[1 - position]), sympy.nan, 0)
    faults = summed_to(faults, node.attributes[1 - position], node.attributes[2])
    met = where(elementwise.equal(cotangent, 0), 0, faults)
    return summed_to(met, node.attributes[2], node.attributes[position])


def _masked_factor(x: Node, weight: Node) -> Node:
    """Windows stay a view: an entry of their picture is masked if none of those that hold it has any weight."""
    view = arrays.view_of(x)
    if not view or weight.shape[0] != 1 or not (found := windows_of(view)):
        return _masked(x, weight)
    of_one_channel = windows((ONE, *view.source[1:]), *found)
    held = arrays.scatter(arrays.broadcast(weight, of_one_channel.shape), of_one_channel)
    return arrays.gather(_masked(x.operands[0], held), view)


def _masked(x: Node, weight: Node) -> Node:
    # A finite entry stays, or forward mode over this would lose the second derivative where the first is 0.
    return where(elementwise.logical_and(elementwise.equal(weight, 0), is_not_finite(x)), 0, x)


def guarded_value(node: Node) -> Node | None:
    """x, if `node` is one of reverse mode's guards on x, which differ from x only where something is not finite."""
    if node.op is multiply and node.operands[1].op is add:
        kept, marks = node.operands[0], node.operands[1].operands[1]
        return kept if marks.op in (multiply, scale) and marks.operands[1] is constant(sympy.nan) else None
    if node.op is not where:
        return None
    condition, chosen, kept = node.operands
    if chosen is kept or (kept.op is scale and chosen is multiply(*kept.operands)):
        return kept
    tests = condition.operands if condition.op is logical_and else (condition,)
    return kept if is_not_finite(kept) in tests else None
