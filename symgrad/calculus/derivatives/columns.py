"""The matrix of a linear map, from equations that apply it to one array: all of its columns at once, on a last axis.

The identity that they start from is not written out. While each entry reads just one entry of the input, as under views
and elementwise functions, it keeps one weight. So a diagonal costs a vector, and a product with one only scales.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping

from ...ir import ONE, Node, constant, constant_value, topological_order
from ...ir.operations import elementwise, matrices, product, total
from ...ir.operations.arrays import (
    assemble,
    broadcast,
    concat,
    gather,
    is_reshape,
    reshape,
    scatter,
    span_of,
    sum_of,
    unstretched,
    zeros,
)
from ...ir.operations.elementwise import Elementwise, add, divide, equal, multiply, scale, subtract, where
from ...ir.operations.gradients import rotated
from ...ir.operations.linalg import Solve
from ...ir.operations.opaque import Opaque
from ...ir.operations.products import aligned
from ...ir.operations.running import cumsum
from ...ir.shapes import size_of

#: A value as a sum. A key is a selection: the input under views, or padded with zeros. It has the value's shape, and so
#: do its weights. Under None is the rest, with its axis of columns.
Terms = dict[Node | None, Node]
#: With more selections than this, one array of all columns is less code.
_MOST_SELECTIONS = 4


def matrix_of(image: Node, x: Node) -> Node:
    """Of the map from the leaf `x` to `image`. Its shape is that of `image`, and then the number of entries in `x`."""
    return _Columns(x).of(image)


def matrices_of(images: Mapping[str, Node], x: Node, is_dense: Callable[[Node], bool]) -> dict[str, Node]:
    """The same for several images, which share their work. A value that `is_dense` has all its columns in one array."""
    columns = _Columns(x, is_dense)
    return {key: columns.of(image) for key, image in images.items()}


def diagonal_of(matrix: Node) -> Node | None:
    """The entries on the diagonal, if `matrix_of` found no others."""
    if matrix.op is not where or matrix.rank != 2 or (entries := matrix.operands[1]).rank > 1:
        return None
    entries = broadcast(entries, matrix.shape[1:])
    return entries if matrix is matrices.diag(entries) else None


class _Columns:
    def __init__(self, x: Node, is_dense: Callable[[Node], bool] = lambda node: False) -> None:
        self.x, self.count, self.is_dense = x, size_of(x.shape), is_dense
        self.terms: dict[Node, Terms] = {x: {x: broadcast(constant(1), x.shape)}}
        self.patterns = {x: reshape(matrices.eye(self.count), (*x.shape, self.count))}

    def of(self, image: Node) -> Node:
        for node in topological_order([image], known=self.terms):
            if moving := [k for k, operand in enumerate(node.operands) if operand in self.terms]:
                self.terms[node] = terms = self._sparse(node, moving) or {None: self._applied(node, self._dense)}
                if len(terms) > _MOST_SELECTIONS or self.is_dense(node):
                    self.terms[node] = {None: self._dense(node)}  # type: ignore[dict-item]
        return self._dense(image) or zeros((*image.shape, self.count))

    def _dense(self, node: Node) -> Node | None:
        if node not in self.terms:
            return None
        parts, entries = [], dict[int, Node]()
        for key, part in self.terms[node].items():
            if key and (column := self._column_of(key)) is not None:
                part = reshape(part, (ONE,))
                entries[column] = add(entries[column], part) if column in entries else part
            else:
                parts.append(self._written_out(key, part) if key else part)
        if entries:
            parts.append(assemble((self.count,), 0, [(ONE * k, entries[k]) for k in sorted(entries)]))
        return broadcast(functools.reduce(add, parts), (*node.shape, self.count))

    def _column_of(self, selection: Node) -> int | None:
        """Of a selection that is one fixed entry of a vector. Formulas in such entries give a row of formulas."""
        if self.x.rank != 1 or size_of(selection.shape) != 1:
            return None
        while is_reshape(selection):
            selection = selection.operands[0]
        span = span_of(selection)
        return int(span[1]) if span and selection.operands[0] is self.x and span[1].is_Integer else None

    def _written_out(self, selection: Node, weights: Node) -> Node:
        if selection is self.x and selection.rank == 1:
            return matrices.diag(weights)
        pattern, weights = self._pattern(selection), unstretched(weights)
        if (number := constant_value(weights)) is not None and number.is_finite:
            return multiply(weights, pattern)
        # A weight that is not finite must not spoil the zeros beside it.
        return where(equal(pattern, 1), matrices.with_axes(weights, 1), 0)

    def _pattern(self, selection: Node) -> Node:
        for node in topological_order([selection]):
            if node not in self.patterns and not self.patterns.keys().isdisjoint(node.operands):
                self.patterns[node] = self._applied(node, self.patterns.get)
        return self.patterns[selection]

    def _sparse(self, node: Node, moving: list[int]) -> Terms | None:
        """The terms of a node, if those of its operands need not be written out."""
        op, first = node.op, node.operands[moving[0]]
        if isinstance(op, Elementwise):
            return self._entry_by_entry(node) if _is_linear(node, moving) else None
        if len(moving) > 1:
            return None
        terms = dict(self.terms[first])
        rest = {None: self._applied(node, {first: terms.pop(None)}.get)} if None in terms else {}
        if op is gather or op is concat:

            def moved(x: Node) -> Node:
                return op.build([x if operand is first else operand for operand in node.operands], node.attributes)

            if op is concat and any(x is not first and x is not zeros(x.shape) for x in node.operands):
                return None
            # Weights that are all alike stay one number. What they are in the padding does not matter.
            return rest | _merged(
                (moved(key), moved(own) if unstretched(own).rank else broadcast(unstretched(own), node.shape))
                for key, own in terms.items()
                if key
            )
        if op is sum_of and not node.rank:
            factor = constant(1)
        elif op is product and set(own := node.attributes[moving[0]]).isdisjoint(node.attributes[2]):
            factor = aligned(node.operands[1 - moving[0]], node.attributes[1 - moving[0]], node.attributes[2] + own)
        else:
            return None
        parts = [self._placed(multiply(factor, weights), key) for key, weights in terms.items() if key]
        return {None: functools.reduce(add, [*parts, *rest.values()])}

    def _entry_by_entry(self, node: Node) -> Terms:
        stretched = {
            x: _merged((key and broadcast(key, node.shape), part) for key, part in self.terms[x].items())
            for x in node.operands
            if x in self.terms
        }

        def term(key: Node | None) -> Node:
            operands = [
                stretched[x].get(key, constant(0)) if x in stretched else x if key else matrices.with_axes(x, 1)
                for x in node.operands
            ]
            is_negation = node.op is subtract and operands[0] is constant(0)
            found = elementwise.negative(operands[1]) if is_negation else node.op.build(operands)
            return broadcast(found, node.shape if key else (*node.shape, self.count))

        return {key: term(key) for key in dict.fromkeys(key for own in stretched.values() for key in own)}

    def _placed(self, coefficients: Node, selection: Node) -> Node:
        """The last axes of the coefficients are those of a selection. Each goes to the column that it selects."""
        rows = coefficients.shape[: coefficients.rank - selection.rank]
        while not rows and selection is not self.x:
            position = next(k for k, x in enumerate(selection.operands) if x is not zeros(x.shape))
            coefficients = selection.op.adjoint(selection, coefficients, position)
            selection = selection.operands[position]
        if selection is not self.x:
            count = size_of(rows)
            placed = rotated(reshape(coefficients, (count, *selection.shape)), 1)
            while selection is not self.x:
                position = next(k for k, x in enumerate(selection.operands) if x is not zeros(x.shape))
                if selection.op is concat:
                    placed = concat.adjoint(selection, placed, position)
                else:
                    placed = scatter(placed, selection.attributes[0].with_last_axis(count), *selection.operands[1:])
                selection = selection.operands[position]
            coefficients = rotated(placed, -1)
        return reshape(coefficients, (*rows, self.count))

    def _applied(self, node: Node, columns_of: Callable[[Node], Node | None]) -> Node:
        """The operation of `node` on each column of the operands that have columns."""
        op, count, columns = node.op, self.count, [columns_of(x) for x in node.operands]
        pairs = list(zip(node.operands, columns, strict=True))
        if isinstance(op, Elementwise):
            return op.build([own or matrices.with_axes(x, 1) for x, own in pairs])
        if op is gather or op is scatter:
            return op(columns[0], node.attributes[0].with_last_axis(count), *node.operands[1:])  # type: ignore[arg-type]
        if op in (concat, sum_of, cumsum, total):
            whole = [own or broadcast(matrices.with_axes(unstretched(x), 1), (*x.shape, count)) for x, own in pairs]
            return op.build(whole, node.attributes)
        if op is product:
            indices = (f"{of}z" if own else of for of, own in zip(node.attributes, [*columns, node], strict=True))
            return product(*(own or x for x, own in pairs), *indices)  # type: ignore[arg-type]
        if isinstance(op, Opaque):
            return self._of_routine(node, op, dict(pairs))
        raise NotImplementedError(f"{op.name} cannot be applied to columns")

    def _of_routine(self, node: Node, op: Opaque, columns: Mapping[Node, Node | None]) -> Node:
        if isinstance(op, Solve) and node.attributes == (1,):
            return op.build([node.operands[0], columns[node.operands[1]]], (2,))  # type: ignore[list-item]
        # The columns become the first axis of the stack. A matrix that is solved with stays one, for one factorisation.
        operands = []
        for position, (x, rank) in enumerate(zip(node.operands, op.own_ranks(node)[1:], strict=True)):
            shape = (*op.stack(node), *x.shape[x.rank - rank :])
            if own := columns[x]:
                operands.append(rotated(broadcast(own, (*shape, self.count)), -1))
            else:
                operands.append(x if isinstance(op, Solve) and not position else broadcast(x, (self.count, *shape)))
        return rotated(op.build(operands, node.attributes), 1)


def _merged(terms: Iterable[tuple[Node | None, Node]]) -> Terms:
    merged: Terms = {}
    for key, part in terms:
        merged[key] = add(merged[key], part) if key in merged else part
    return merged


def _is_linear(node: Node, moving: list[int]) -> bool:
    """Whether an elementwise operation is linear in these operands together."""
    if node.op in (multiply, scale, divide):
        return moving == [0] or (moving == [1] and node.op is not divide)
    if node.op not in (*elementwise.SUMS, where) or (node.op is where and 0 in moving):
        return False
    others = [x for k, x in enumerate(node.operands) if k not in (*moving, *node.op.conditions)]
    return all(constant_value(x) == 0 for x in others)
