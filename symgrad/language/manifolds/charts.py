"""A metric in coordinates, as the formulas of geometry read it: on SymPy symbols, or on a model's states."""

from __future__ import annotations

import functools
import inspect
import itertools
from collections.abc import Callable, Sequence

import sympy

from ...errors import ModelError
from ...ir import Node, constant_value, from_sympy, topological_order
from ...ir.operations import elementwise, gradient_node
from ...ir.operations.manifolds import whole_of
from ...ir.symbolic import Reading, entry_at, reduces_to_zero
from . import geometry

#: The determinant is searched for factors up to this dimension.
_LARGEST_FACTORED = 4


class _Axis:
    def __init__(self, length: int) -> None:
        self.indices = range(length)

    def sum(self, term: Callable[..., sympy.Expr]) -> sympy.Expr:
        places = itertools.product(self.indices, repeat=len(inspect.signature(term).parameters))
        return sympy.Add(*itertools.starmap(term, places))


class Chart:
    """The metric is factored as g⁻¹ = M D⁻¹ Mᵀ, with M unit lower triangular. It is positive definite if D is."""

    def __init__(self, coordinates: Sequence[sympy.Symbol], matrix: sympy.Matrix) -> None:
        self.coordinates, self.matrix, self.axis = coordinates, matrix, _Axis(matrix.rows)
        self.christoffel = functools.cache(lambda i, j, k: self.kept(geometry.christoffel(self, i, j, k)))
        self.inverse = functools.cache(self._inverse)
        rest, self.lower, self.pivots = matrix.as_mutable(), sympy.eye(matrix.rows), [sympy.S.One] * matrix.rows
        for k in reversed(self.axis.indices):
            self.pivots[k] = pivot = rest[k, k]
            if pivot.is_nonpositive:
                raise ModelError("this metric is not positive definite anywhere", "check the signs of its entries")
            for j in range(k):
                ratio = self.kept(rest[k, j] / pivot)
                for i in self.axis.indices:
                    self.lower[i, j] = self.kept(self.lower[i, j] - ratio * self.lower[i, k])
                for i in range(j + 1):
                    rest[i, j] = rest[j, i] = self.kept(rest[i, j] - ratio * rest[i, k])

    def kept(self, expression: sympy.Expr) -> sympy.Expr:
        """The form in which a result is used again."""
        return sympy.factor(expression)

    def partial(self, expression: sympy.Expr, k: int) -> sympy.Expr:
        return expression.diff(self.coordinates[k])

    def g(self, i: int, j: int) -> sympy.Expr:
        return self.matrix[i, j]

    def _inverse(self, i: int, j: int) -> sympy.Expr:
        return self.kept(self.axis.sum(lambda k: self.lower[i, k] * self.lower[j, k] / self.pivots[k]))

    def root(self, i: int, j: int) -> sympy.Expr:
        """The lower Cholesky factor of the inverse."""
        return self.lower[i, j] / sympy.sqrt(self.pivots[j])


class ModelChart(Chart):
    """Each entry and each result is a symbol bound to a node, so nothing is substituted and any operation may occur."""

    def __init__(self, coordinates: Sequence[Node], entries: Sequence[Sequence[Node]]) -> None:
        self.states, self.bound, self._symbols = coordinates, dict[sympy.Symbol, Node](), dict[Node, sympy.Symbol]()
        self._reading, n = Reading(), len(coordinates)
        self._opened = sympy.Matrix(n, n, lambda i, j: self._reading.entries(entries[i][j]).item())
        require_symmetric(self._opened, reduces_to_zero)

        def entry(i: int, j: int) -> sympy.Expr:
            return self._opened[i, j] if self._opened[i, j].is_number else self.symbol(entries[min(i, j)][max(i, j)])

        super().__init__([self.symbol(node) for node in coordinates], sympy.Matrix(n, n, entry))

    def symbol(self, node: Node) -> sympy.Expr:
        if (number := constant_value(node)) is not None:
            return number
        symbol = self._symbols.setdefault(node, sympy.Symbol(f"value{len(self._symbols)}", real=True))
        self.bound[symbol] = node
        return symbol

    def node(self, expression: sympy.Expr) -> Node:
        return from_sympy(sympy.S(expression), self.bound)

    def kept(self, expression: sympy.Expr) -> sympy.Expr:
        return self.symbol(self.node(expression))

    def partial(self, expression: sympy.Expr, k: int) -> sympy.Expr:
        node, x = self.node(expression), self.states[k]
        return self.symbol(gradient_node(node, x)) if whole_of(x) in topological_order([node]) else sympy.S.Zero

    def walls(self) -> list[Node]:
        """Factors of the diagonal and the determinant. Where one changes sign, the metric is singular or infinite.

        A step can cross such a place and land where the metric is positive definite again, as sin(θ)² is below 0.
        """
        positive = list(self._opened.diagonal())
        if not self._opened.is_diagonal() and self._opened.rows <= _LARGEST_FACTORED:
            positive.append(self._opened.det(method="berkowitz"))
        bound = {symbol: entry_at(*place) for symbol, place in self._reading.places.items()}
        states = set(map(whole_of, self.states))
        moving = [symbol for symbol, node in bound.items() if states.intersection(topological_order([node]))]
        factors = (factor for value in positive if value.has(*moving) for factor in _factors(value))
        nodes = [from_sympy(factor, bound) for factor in factors if factor.has(*moving)]
        return list(dict.fromkeys(node.operands[0] if node.op is elementwise.absolute else node for node in nodes))


@functools.lru_cache(maxsize=64)
def _factors(value: sympy.Expr) -> list[sympy.Expr]:
    return [factor.as_base_exp()[0] for factor in sympy.Mul.make_args(sympy.factor(value))]


def require_symmetric(matrix: sympy.Matrix, vanishes: Callable[[sympy.Expr], bool]) -> None:
    for i, j in itertools.combinations(range(matrix.rows), 2):
        if not vanishes(matrix[i, j] - matrix[j, i]):
            raise ModelError(
                f"a metric must be symmetric, and its entries [{i}, {j}] and [{j}, {i}] are not shown to be equal",
                "write the same value in both places, or use `(G + G.T) / 2`",
            )
