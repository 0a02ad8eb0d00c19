"""Chooses the axis of each array that runs along memory in the wide layout, and so along the vectors.

A contraction puts last the axis that suits its tiles, as a convolution does its channels, and what is computed from
it follows suit. The value is then a transposed view of what is stored. Graphs of vectors and matrices keep their order.
"""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Sequence

import sympy

from ...ir import Equations, Level, Node
from ...ir.guesses import typical
from ...ir.index_maps import IndexMap
from ...ir.operations import Fold, arrays, product, stack_over_time, total
from ...ir.operations.arrays import gather, reshape, scatter, transpose
from ...ir.operations.elementwise import Elementwise, multiply
from ...ir.operations.matrices import eye, is_square, only_diagonal
from ...ir.operations.products import aligned, lengths_of, summed_indices
from ...ir.shapes import ONE, size_of
from ..storage import is_stacked_product
from .tiling import (
    base_of,
    contiguous_axes,
    has_own_lengths,
    is_shared_by_steps,
    is_stack,
    is_strided,
    is_summed_in_tiles,
    last_long_axis,
    long_indices,
    tiling,
)

#: The lanes that an axis should fill, and how well one of an open length is taken to.
_LANES, _OPEN_FILL = 16, 0.9
#: What becomes of an axis's merit if it needs a transposed copy at each point, if it runs along overlapping windows,
#: and if it is last already.
_COPIED, _OVERLAPPING, _IN_PLACE = 0.25, 0.4, 1.05


def arranged(equations: Equations) -> Equations:
    arrangement = _Arrangement(equations)
    new = equations.rebuild(arrangement.replacement)
    stored = {base_of(node): name for node, name in new.names.items() if base_of(node) in arrangement.moved}
    return dataclasses.replace(new, names=stored | new.names)


def _is_total(user: Node | None) -> bool:
    return user is not None and user.op is total


def _first_choice(node: Node) -> int:
    """The last long axis, but for pairs of points, as in `x[:, None] - x`: they have many points and few features."""
    if node.rank > 2 and node.shape[-3] == node.shape[-2] and all(x.shape != node.shape for x in node.operands):
        points, features = node.shape[-2:]
        if features != points and not (points.is_Integer and typical(points) < typical(features)):
            return node.rank - 2
    return last_long_axis(node)


def _with_last(rank: int, axis: int) -> list[int]:
    return [*(k for k in range(rank) if k != axis), axis]


def _back(x: Node, order: Sequence[int]) -> Node:
    """The value that `x` holds with its axes in this order."""
    return transpose(x, sorted(range(x.rank), key=order.__getitem__))


class _Arrangement:
    def __init__(self, equations: Equations) -> None:
        self.users: dict[Node, list[Node | None]] = defaultdict(list)
        for node in equations.order():
            for origin in equations.origins(node):
                self.users[origin].append(node)
        for node in equations.results.values():
            self.users[node].append(None)
        self.has_stacks = any(map(is_stack, self.users))
        #: The arrays that are stored in another shape than their value has.
        self.moved: set[Node] = set()

    def replacement(self, old: Node, operands: list[Node]) -> Node:
        node = old.op.build(operands, old.attributes)
        if node.op is product and not summed_indices(node) and not any(map(_is_total, self.users[old])):
            # Entry by entry, it joins the loops that read it.
            factors = zip(node.operands, node.attributes, strict=False)
            node = multiply(*(aligned(x, own, node.attributes[2]) for x, own in factors))
        if node.op is arrays.sum_of and (weighted := self._before_total(old, node)):
            return weighted
        if not self.has_stacks:
            return node
        if is_stacked_product(node) or (node.op is product and has_own_lengths(node)):
            only_user = self.users[old][0] if len(self.users[old]) == 1 else None
            return (None if has_own_lengths(node) else self._flattened(node, only_user)) or self._product(
                node, only_user
            )
        if isinstance(node.op, Fold) and node.op is not stack_over_time:
            return self._fold(node, node.operands[0])
        if node.op in (gather, scatter):
            return node if len(node.operands) > 1 or is_strided(node) else self._mapped(node)
        if isinstance(node.op, arrays.Reduction):
            return self._reduction(node)
        return self._entrywise(node) if isinstance(node.op, Elementwise) or node.op is arrays.concat else node

    def _before_total(self, old: Node, node: Node) -> Node | None:
        """A trace of the total of a matrix is taken at each point, as for `noise * eye(n)`, which spares that total."""
        (terms,), (old_terms,) = node.operands, old.operands
        if node.rank or terms.op is not multiply or not is_square(terms) or len(self.users[old_terms]) > 1:
            return None
        (summed, identity), old_total = terms.operands, old_terms.operands[0]
        if summed.op is not total or identity is not eye(terms.shape[-1]) or len(self.users[old_total]) > 1:
            return None
        (matrix,) = summed.operands
        return total(arrays.sum_of(only_diagonal(matrix)), *summed.attributes) if matrix.op is not product else None

    def _stored(self, node: Node, order: Sequence[int]) -> Node:
        if list(order) != sorted(order):
            self.moved.add(node)
        return _back(node, order)

    def _moved_axis(self, x: Node) -> int | None:
        return max(contiguous_axes(x), default=None) if base_of(x) in self.moved else None

    def _entrywise(self, node: Node) -> Node:
        whole = [x for x in node.operands if x.shape == node.shape or node.op is arrays.concat]
        axes = (self._moved_axis(x) for x in whole if not (is_strided(x) and x.attributes[0].stretches))
        axis = next((axis for axis in axes if axis is not None and node.shape[axis] != 1), _first_choice(node))
        if axis == node.rank - 1:
            return node
        order = _with_last(node.rank, axis)
        operands = [
            transpose(reshape(x, (ONE,) * (node.rank - x.rank) + x.shape), order) if x.rank else x
            for x in node.operands
        ]
        if node.op is arrays.concat:
            return self._stored(node.op.build(operands, (order.index(*node.attributes),)), order)
        # Without the axes of length 1, a stack of columns is stored as the vectors that other routines take.
        long = [place for place, k in enumerate(order) if node.shape[k] != 1]
        stored = node.op.build([reshape(x, tuple(x.shape[k] for k in long)) if x.rank else x for x in operands])
        self.moved.add(stored)
        return _back(reshape(stored, tuple(node.shape[k] for k in order)), order)

    def _reduction(self, node: Node) -> Node:
        (x,), (folded,) = node.operands, node.attributes
        if (axis := self._moved_axis(x)) is None:
            return node
        order = _with_last(x.rank, axis)
        stored = node.op.build([transpose(x, order)], (tuple(sorted(map(order.index, folded))),))
        return self._stored(stored, [k for k in order if k not in folded])

    def _fold(self, node: Node, x: Node) -> Node:
        """Views come after the fold, which can then take the terms of a contraction."""
        if is_strided(x) and x.attributes[0].inverse and base_of(x) in self.moved:
            return gather(self._fold(node, x.operands[0]), *x.attributes)
        folded = node.op.build([x], node.attributes)
        self.moved.update([folded] if x in self.moved else [])
        return folded

    def _mapped(self, node: Node) -> Node:
        """A scatter, or a gather that merges axes."""
        (x,), (view,) = node.operands, node.attributes
        if (axis := self._moved_axis(x)) is None or (own := _partner(node, axis)) is None:
            return node
        order, inner = _with_last(node.rank, own), _with_last(x.rank, axis)
        view = _reordered(view, inner, order) if node.op is gather else _reordered(view, order, inner)
        return self._stored(node.op.build([transpose(x, inner)], (view,)), order)

    def _flattened(self, node: Node, user: Node | None) -> Node | None:
        """As a shared matrix times a vector, or as an outer product that is totalled, if merging axes gives that."""
        *of_operands, of_result = long_indices(node)
        lengths, levels = lengths_of(node), [x.level for x in node.operands]

        def merged(position: int, *groups: str) -> Node:
            x, own = node.operands[position], of_operands[position]
            x = transpose(reshape(x, tuple(map(lengths.__getitem__, own))), [own.index(k) for k in "".join(groups)])
            return reshape(x, tuple(size_of([lengths[k] for k in group]) for group in groups))

        if _is_total(user) and all(of_operands) and len(of_result) == sum(map(len, of_operands)):
            if not set(of_operands[0]).isdisjoint(of_operands[1]):
                return None
            made = "".join(of_operands)
            flat = product(merged(0, of_operands[0]), merged(1, of_operands[1]), "i", "j", "ij")
        elif Level.CALL in levels and node.level is not Level.CALL:
            shared = levels.index(Level.CALL)
            of_matrix, of_vector = of_operands[shared], of_operands[1 - shared]
            made, inner = ("".join(k for k in of_matrix if (k in of_result) == kept) for kept in (True, False))
            if not (made and inner and set(inner) == set(of_vector)):
                return None
            groups, of_flat = ((made, inner), "ik") if of_matrix[-1] in inner else ((inner, made), "ki")
            flat = product(merged(shared, *groups), merged(1 - shared, inner), of_flat, "k", "i")
        else:
            return None
        self.moved.add(flat)
        split = reshape(flat, tuple(lengths[k] for k in made))
        return reshape(transpose(split, [made.index(k) for k in of_result]), node.shape)

    def _product(self, node: Node, user: Node | None) -> Node:
        (a, b), (of_a, of_b, of_result) = node.operands, node.attributes
        is_total = user is not None and is_summed_in_tiles(node, user)
        is_scattered = user is not None and user.op is scatter
        merits = {k: _merit(node, k, user) for k in long_indices(node)[2] if tiling(node, k, is_total, is_scattered)}
        # In plain loops the vectors follow the larger operand.
        x, own = max(zip(node.operands, node.attributes, strict=False), key=lambda pair: pair[0].rank)
        merits = merits or {own[axis]: axis for axis in contiguous_axes(x) if own[axis] in of_result}
        axis = of_result.index(max(merits, key=merits.__getitem__)) if merits else last_long_axis(node)
        order = _with_last(node.rank, axis) if node.rank else []
        return self._stored(product(a, b, of_a, of_b, "".join(of_result[k] for k in order)), order)


def _merit(node: Node, index: str, user: Node | None) -> float:
    """How well the columns of a tile would run along an index of a contraction's result."""
    position = int(index in node.attributes[1])
    x, axis, place = node.operands[position], node.attributes[position].index(index), node.attributes[2].index(index)
    length = x.shape[axis]
    merit = float(length / sympy.ceiling(length / _LANES) / _LANES) if length.is_Integer else _OPEN_FILL
    if is_shared_by_steps(node.operands[1 - position], node):
        # Steps go through the tiles together only if the columns are those of the factor that they share.
        merit *= _COPIED**2
    elif x.level is not Level.CALL and not is_shared_by_steps(x, node):
        axes = contiguous_axes(x)
        merit *= _COPIED if axis not in axes else _OVERLAPPING if len(axes) > 1 else 1
    if user and user.op is scatter and len(user.operands) == 1:
        own = _partner(user, place)
        merit *= 0 if own is None else _OVERLAPPING if len(user.attributes[0].coordinates[own].terms) > 1 else 1
    return merit * (_IN_PLACE if place == last_long_axis(node) else 1)


def _partner(node: Node, axis: int) -> int | None:
    """The axis of a gather or a scatter that moves one for one with this axis of its operand."""
    (view,) = node.attributes
    before, after = (view.coordinates, view.own_coordinates)[:: 1 if node.op is gather else -1]
    if len(terms := before[axis].terms) != 1 or terms[0][1] != 1:
        return None
    moved = [k for k, at in enumerate(after) if terms[0][0] in dict(at.terms)]
    return moved[0] if len(moved) == 1 and terms[0] in after[moved[0]].terms else None


def _reordered(view: IndexMap, of_source: Sequence[int], of_view: Sequence[int]) -> IndexMap:
    """The same map between the source and the view with their axes in these orders."""
    counters = [counter for axis in of_view for counter, _ in view.own_coordinates[axis].terms]
    coordinates = (view.coordinates[axis] for axis in of_source)
    return IndexMap(
        tuple(view.source[axis] for axis in of_source),
        tuple(view.axes[axis] for axis in of_view),
        tuple(at._replace(terms=tuple((counters.index(k), step) for k, step in at.terms)) for at in coordinates),
    )
