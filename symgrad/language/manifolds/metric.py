"""`sg.Metric`: a Riemannian metric in coordinates."""

from __future__ import annotations

import functools
import itertools
from typing import Any

import sympy

from ...errors import ModelError, current_source
from ...ir import STATE, Node, show
from ...ir.operations import DT, WIENER, arrays, is_stratonovich
from ...ir.operations.elementwise import add, multiply
from ...ir.operations.manifolds import BROWNIAN, Manifold, whole_of
from ...ir.symbolic import entry_at
from ..conversion import as_node
from ..values import StandIn, Value
from . import geometry
from .charts import Chart, ModelChart, require_symmetric


class Metric:
    """A Riemannian metric, as a symmetric `matrix` in `coordinates`: SymPy symbols, or a model's states.

    The states are a list of scalars, or one vector. Results are SymPy expressions for symbols, and else model values.
    """

    def __init__(self, coordinates: Any, matrix: Any) -> None:
        self._is_vector = isinstance(coordinates, Value) and coordinates.node.rank == 1
        is_iterable = self._is_vector or isinstance(coordinates, list | tuple | sympy.MatrixBase)
        listed = list(coordinates) if is_iterable else [coordinates]
        rows, self._indices = _rows(matrix, len(listed)), range(len(listed))
        self._chart: Chart
        if all(isinstance(x, sympy.Symbol) and not isinstance(x, StandIn) for x in listed):
            _require_distinct(listed)
            plain = sympy.Matrix([[_expression(entry) for entry in row] for row in rows])
            require_symmetric(plain, lambda gap: sympy.simplify(gap) == 0)
            self._chart = Chart(listed, plain)
            return
        states = tuple(x.node for x in listed if isinstance(x, Value) and whole_of(x.node).op is STATE and not x.shape)
        if len(states) != len(listed):
            raise ModelError(
                "a metric's coordinates must all be SymPy symbols, or all be scalar states or entries of a state",
                "write `sg.Metric([theta, phi], …)`, or `sg.Metric(x, …)` for `x = sg.state(2)`",
            )
        _require_distinct(states)
        self._chart = chart = ModelChart(states, [[_scalar(entry) for entry in row] for row in rows])
        whole = arrays.stack([arrays.stack(list(map(chart.node, row))) for row in chart.matrix.tolist()])
        pivots = tuple(map(chart.node, chart.pivots))
        self._manifold = Manifold(current_source().name, states, whole, pivots, tuple(chart.walls()))

    def _result(self, expression: sympy.Expr, *claims: str) -> Any:
        if not isinstance(chart := self._chart, ModelChart):
            return chart.kept(expression)
        return 0 if expression == 0 else Value(self._manifold.marked(chart.node(expression), "metric-members", *claims))

    @functools.cached_property
    def christoffel(self) -> Any:
        """Γⁱⱼₖ, at `[i, j, k]`."""
        places = itertools.product(self._indices, repeat=3)
        symbols = {place: self._result(self._chart.christoffel(*place), "parallel-transport") for place in places}
        if isinstance(self._chart, ModelChart):
            return symbols
        return sympy.Array(list(symbols.values()), (len(self._indices),) * 3)

    @functools.cached_property
    def drift(self) -> Any:
        """bⁱ = -gʲᵏ Γⁱⱼₖ, at `[i]`: twice the drift of Brownian motion."""
        entries = [self._result(geometry.drift(self._chart, i), "generator-drift") for i in self._indices]
        return Value(as_node(entries)) if isinstance(self._chart, ModelChart) else sympy.Array(entries)

    @functools.cached_property
    def inverse(self) -> Any:
        """The matrix gⁱʲ."""
        rows = [[self._result(self._chart.inverse(i, j)) for j in self._indices] for i in self._indices]
        return Value(as_node(rows)) if isinstance(self._chart, ModelChart) else sympy.ImmutableMatrix(rows)

    def laplacian(self, f: Any) -> Any:
        """The Laplace-Beltrami operator on a scalar."""
        chart = self._chart
        scalar = chart.symbol(_scalar(f)) if isinstance(chart, ModelChart) else _expression(f)
        return self._result(geometry.laplacian(chart, scalar), "laplace-beltrami")

    def brownian(self, dW: Any) -> Any:
        """The coordinates' increments in Brownian motion: b dt / 2 + L dW, with L Lᵀ the inverse metric and L lower.

        It is a tuple for a list of states, and a vector for a vector.
        """
        if not isinstance(chart := self._chart, ModelChart):
            raise ModelError("`brownian` needs a metric on a model's states", "give `sg.Metric` states, not symbols")
        noises, increments = _independent_noises(dW, len(self._indices)), []
        for i in self._indices:
            terms = [(geometry.drift(chart, i) / 2, DT), *((chart.root(i, j), noises[j]) for j in range(i + 1))]
            increment = functools.reduce(add, (multiply(chart.node(rate), by) for rate, by in terms if rate != 0))
            members = ["metric-members"] if len(self._indices) > 2 else []
            increments.append(self._manifold.marked(increment, BROWNIAN, "generator-drift", *members))
        return Value(arrays.stack(increments)) if self._is_vector else tuple(map(Value, increments))


def _rows(matrix: Any, n: int) -> Any:
    if isinstance(matrix, Value):
        rows = [[matrix[i, j] for j in range(n)] for i in range(n)] if matrix.shape == (n, n) else []
    else:
        rows = matrix.tolist() if hasattr(matrix, "tolist") else matrix
    is_nested = isinstance(rows, list | tuple) and all(isinstance(row, list | tuple) for row in rows)
    if not n or not is_nested or [len(row) for row in rows] != [n] * n:
        raise ModelError(
            f"a metric in {n} coordinates needs a {n} by {n} matrix", "give a list of rows, one for each coordinate"
        )
    return rows


def _require_distinct(coordinates: Any) -> None:
    if len(set(coordinates)) != len(coordinates):
        raise ModelError("a metric's coordinates must differ", "name each one once")


def _expression(thing: Any) -> sympy.Expr:
    try:
        expression = sympy.sympify(thing, strict=True)
    except sympy.SympifyError:
        expression = None
    if not isinstance(expression, sympy.Expr) or expression.is_Matrix or expression.has(StandIn):
        raise ModelError(
            f"a metric on SymPy symbols takes numbers and SymPy scalars, and got {thing!r}",
            "write it in the same symbols, or use a model's states as the coordinates",
        )
    return expression


def _scalar(thing: Any) -> Node:
    if (node := as_node(thing)).shape:
        raise ModelError(f"a metric needs a scalar here, and the shape is {show(node.shape)}", "index it, or sum it")
    return node


def _independent_noises(dW: Any, n: int) -> list[Node]:
    """Scaled, repeated or Stratonovich noise would not match the drift."""
    nodes = [as_node(part) for part in (dW if isinstance(dW, list | tuple) else [dW])]
    if len(nodes) == 1 and nodes[0].shape == (n,):
        nodes = [entry_at(nodes[0], (k,)) for k in range(n)]
    is_plain = all(not x.shape and whole_of(x).op is WIENER and not is_stratonovich(whole_of(x)) for x in nodes)
    if not is_plain or not len(nodes) == len(set(nodes)) == n:
        raise ModelError(
            f"`brownian` takes {n} independent Wiener increments in Itô's sense, as they were declared",
            f"declare `dW = sg.wiener({n})` and pass `dW`; to change the speed, scale the metric",
        )
    return nodes
