"""Computes `logsumexp(a[:, None] + M, axis=0)` for a shared matrix M as the logarithm of a product, and its slopes too.

That takes an exponential for each entry of `a`, and not of M. Where a sum of the product is so small that underflow
could matter, or is NaN, the point takes the form as written. `codegen/gates.py` spares that work at all other points.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import sympy

from ..ir import ONE, Equations, Level, Node
from ..ir.guesses import typical
from ..ir.lengths import clocks_in
from ..ir.operations import arrays, product, total
from ..ir.operations.elementwise import (
    absolute,
    add,
    divide,
    equal,
    exp,
    greater,
    greater_equal,
    less,
    log,
    logical_and,
    multiply,
    scale,
    subtract,
    where,
)
from ..ir.operations.products import outer
from ..ir.operations.softmax import logsumexp, max_of, softmax
from ..ir.shapes import size_of

LOG_PRODUCT = "expansion-log-product"
#: The least sum that the product may give. A term's share in it then underflows only below 2**-102, or 2**-822.
LEAST_SUM = {"float32": sympy.Rational(1, 2**24), "float64": sympy.Rational(1, 2**200)}
#: A smaller matrix has hardly more exponentials than its vector.
_FEWEST_ENTRIES = 16

Users = Mapping[Node, list[Node | None]]


def fails_somewhere(holds: Node) -> Node:
    return greater(arrays.sum_of(where(holds, 0, 1)), 0)


class _Terms(NamedTuple):
    """A matrix as the sum of a `shared` one, a `vector` along the `axis` that is summed, and the `others`."""

    shared: Node
    vector: Node
    others: list[Node]
    axis: int


def _terms_of(node: Node) -> _Terms | None:
    (x,), (axes,) = node.operands, node.attributes
    if x.rank != 2 or len(axes) != 1 or ONE in x.shape or clocks_in(*x.shape):
        return None
    (axis,), terms = axes, [x]
    matrices, vectors, others = list[Node](), list[Node](), list[Node]()
    for term in terms:
        shape = (ONE, ONE, *term.shape)[-2:]
        if shape[axis] == 1:
            others.append(arrays.reshape(term, shape[1 - axis :][:1]))
        elif shape[1 - axis] == 1:
            vectors.append(arrays.reshape(term, shape[axis:][:1]))
        elif term.level is Level.CALL:
            matrices.append(term)
        elif term.op is add:
            terms += term.operands
        else:
            return None
    if len(matrices) != 1 or len(vectors) != 1 or vectors[0].level is not x.level or x.level is Level.CALL:
        return None
    return _Terms(matrices[0], vectors[0], others, axis)


class _Product:
    """The forms of one log-sum-exp. `fails` makes the condition of a point from one for each sum."""

    def __init__(self, terms: _Terms, least: sympy.Expr, fails: Callable[[Node], Node]) -> None:
        self.terms, self.least, self.fails = terms, least, fails
        matrix, vector, _, axis = terms
        top, shift = max_of(matrix, [axis]), max_of(vector)
        offsets = where(less(absolute(top), sympy.oo), top, 0)
        #: The indices of the matrix, with k for the axis that is summed.
        self.indices = "ki"[:: 1 - 2 * axis]
        self.factors = exp(subtract(matrix, arrays.spread(offsets, matrix.shape, [axis])))
        self.weights = exp(subtract(vector, shift))
        self.sums = product(self.factors, self.weights, self.indices, "k", "i")
        self.logarithms = add(log(self.sums), add(shift, offsets))
        # Where the matrix has only -inf, a sum of 0 is exact.
        self.is_safe = greater_equal(self.sums, where(equal(top, -sympy.oo), 0, least))

    def _as_written(self, is_needed: Node) -> Node:
        matrix, vector, _, axis = self.terms
        return add(arrays.unstretched(arrays.spread(where(is_needed, vector, 0), matrix.shape, [1 - axis])), matrix)

    def value(self) -> Node:
        is_unsafe = self.fails(self.is_safe)
        found = where(is_unsafe, logsumexp(self._as_written(is_unsafe), [self.terms.axis]), self.logarithms)
        for term in self.terms.others:
            found = add(found, term)
        return found

    def slope(self, cotangent: Node, user: Node) -> Node:
        """What the `user` of the whole matrix's cotangent gives: its sum along an axis, or over points."""
        axis, quotients = self.terms.axis, scale(cotangent, divide(1, self.sums))
        is_unsafe = self.fails(logical_and(self.is_safe, less(absolute(quotients), self.least**-4)))
        shares = softmax(self._as_written(is_unsafe), [axis])
        written = scale(arrays.spread(cotangent, shares.shape, [axis]), shares)
        quotients = where(is_unsafe, 0, quotients)
        if user.op is total:
            left, right = [where(is_unsafe, 0, self.weights), quotients][:: 1 - 2 * axis]
            usual, seldom = (total(x, *user.attributes) for x in (outer(left, right), where(is_unsafe, written, 0)))
            return add(scale(self.factors, usual), seldom)
        if user.attributes == ((axis,),):
            return where(is_unsafe, arrays.sum_of(written, [axis]), cotangent)
        back = product(self.factors, quotients, self.indices, "i", "k")
        return where(is_unsafe, arrays.sum_of(written, [1 - axis]), multiply(self.weights, back))


def _cotangent_in(share: Node | None, node: Node) -> Node | None:
    """The cotangent of the log-sum-exp `node`, if `share` is what that passes to its operand."""
    if share is None or share.op is not scale:
        return None
    cotangent = share.operands[0]
    for _ in range(3):
        if cotangent.shape == node.shape and logsumexp.adjoint(node, cotangent, 0) is share:
            return cotangent
        cotangent = cotangent.operands[0] if cotangent.op is arrays.gather else cotangent
    return None


def _slopes_of(node: Node, users: Users) -> dict[Node, Node] | None:
    """The sums of a log-sum-exp's softmax, each with its cotangent. None if something needs that softmax itself."""
    found = {}
    for share in users.get(softmax.build(node.operands, node.attributes), ()):
        if share is None or not (cotangent := _cotangent_in(share, node)):
            return None
        for user in users[share]:
            if user is None or not (user.op is total or (user.op is arrays.sum_of and user.rank == 1)):
                return None
            found[user] = cotangent
    return found


def log_products_in(equations: Equations, fewest: int = _FEWEST_ENTRIES) -> Iterator[tuple[Node, dict[Node, Node]]]:
    """Each log-sum-exp that can be a product, with its slopes."""
    order = equations.order()
    sums = [node for node in order if node.op is logsumexp and typical(size_of(node.operands[0].shape)) >= fewest]
    if not (candidates := list(filter(_terms_of, sums))):
        return
    users: dict[Node, list[Node | None]] = defaultdict(list)
    for user, origin in [
        *((x, y) for x in order for y in equations.origins(x)),
        *((None, x) for x in equations.results.values()),
    ]:
        users[origin].append(user)
    for node in candidates:
        if (slopes := _slopes_of(node, users)) is not None:
            yield node, slopes


def with_log_products(
    equations: Equations, dtype: str, fails: Callable[[Node], Node] = fails_somewhere, fewest: int = _FEWEST_ENTRIES
) -> Equations:
    sums, slopes = set[Node](), dict[Node, tuple[Node, Node]]()
    for node, own in log_products_in(equations, fewest):
        sums.add(node)
        slopes |= {user: (node, cotangent) for user, cotangent in own.items()}
    new: dict[Node, Node] = {}

    def forms_of(node: Node) -> _Product:
        terms = _terms_of(logsumexp.build([new[node.operands[0]]], node.attributes))
        assert terms is not None
        return _Product(terms, LEAST_SUM[dtype], fails)

    def replacement(old: Node, operands: list[Node]) -> Node:
        if old in sums:
            new[old] = forms_of(old).value()
        elif old in slopes:
            new[old] = forms_of(slopes[old][0]).slope(new[slopes[old][1]], old)
        else:
            new[old] = old.op.build(operands, old.attributes)
        return new[old]

    return equations.rebuild(replacement) if sums else equations
