"""An interpreter of equations in float64, for work that needs many points: searches, means and long calls.

Like the one in high precision, it knows only what each operation means. It runs many variants of a point at once, so
a value has the axes (*shape, step, row, variant), of which the last three have length 1 where it does not vary.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ...ir.equations import Equations, topological_order
from ...ir.graph import INPUT, STATE, TABLE, Node, constant
from ...ir.index_maps import IndexMap
from ...ir.operations import arrays, elementwise, linalg, timeline
from ...ir.operations.logarithms import erfcx
from ...ir.operations.products import product
from ...ir.operations.softmax import log_softmax, logsumexp, max_of, softmax
from ...ir.types import Level
from . import precise
from .evaluate import Interpreter, Point, definition_of

BITS = 53
STEPS, ROWS = -3, -2


class FloatEvaluation:
    """The value of every node at every step, row and variant."""

    def __init__(self, point: Point) -> None:
        self.point = point
        self.values: dict[Node, np.ndarray] = {}
        self.is_alive = np.arange(max(point.lengths, default=0))[:, None, None] < np.array(point.lengths)[:, None]

    def at_level(self, node: Node, level: Level | None = None, filler: float = 0.0) -> np.ndarray:
        """`node` at each point of `level`, by default its own, and `filler` past a row's length."""
        level, value = node.level if level is None else level, self.values[node]
        if level is Level.STEP:
            return np.where(self.is_alive, value, filler)
        return np.broadcast_to(value, (*value.shape[:ROWS], len(self.point.lengths) if level else 1, value.shape[-1]))

    def array(self, node: Node, level: Level | None = None) -> np.ndarray:
        """The first variant, laid out like an input."""
        value = np.moveaxis(self.at_level(node, level)[..., 0], (-1, -2), (0, 1))
        return value.reshape(self.point.array_shape(node, level))

    def entries(self, node: Node, level: Level | None = None) -> np.ndarray:
        return self.array(node, level).ravel()


class FloatInterpreter:
    """Equations, put in order once so that they can be run at many points."""

    def __init__(self, equations: Equations) -> None:
        ordered = Interpreter(equations)
        self.equations, self.order = equations, ordered.order
        #: For each pass over time: what its states do not reach, the states, what feeds them, and all that they reach.
        self.sweeps: list[tuple[list[Node], ...]] = []
        for nodes in ordered.sweeps:
            fed = set(states := [node for node in nodes if node.op is STATE])
            for node in nodes:
                if fed.intersection(node.operands):
                    fed.add(node)
            feeding = set(topological_order(equations.recurrences[state].next for state in states))
            after = [node for node in nodes if node in fed and node.op is not STATE]
            self.sweeps.append(([n for n in nodes if n not in fed], states, [n for n in after if n in feeding], after))

    def run(
        self, point: Point, bits: int = BITS, exponent: int = 1024, variants: Mapping[str, np.ndarray] = {}
    ) -> FloatEvaluation:
        """`variants` replaces some inputs by arrays with one more axis, at the end. Each value is rounded to `bits`."""
        evaluation = FloatEvaluation(point)
        values = evaluation.values

        def function_of(node: Node) -> Callable[..., np.ndarray]:
            is_fold = isinstance(node.op, timeline.Fold)
            function = (
                functools.partial(self._folded, node, evaluation) if is_fold else _function(node, point, variants)
            )
            return function if bits >= BITS else lambda *operands: _rounded(function(*operands), bits, exponent)

        with np.errstate(all="ignore"):
            for before, states, looped, after in self.sweeps:
                for node in before:
                    values[node] = function_of(node)(*map(values.__getitem__, node.operands))
                if states:
                    self._scan(states, {node: function_of(node) for node in looped}, evaluation)
                for node in after:
                    values[node] = function_of(node)(*map(values.__getitem__, node.operands))
        return evaluation

    def _scan(self, states: list[Node], body: dict[Node, Callable[..., Any]], evaluation: FloatEvaluation) -> None:
        values, rules = evaluation.values, [self.equations.recurrences[state] for state in states]
        read = {operand for node in body for operand in node.operands} | {rule.next for rule in rules}
        outside, order = read - body.keys() - set(states), -1 if rules[0].backward else 1
        current, history = [values[rule.init] for rule in rules], []
        for step in range(len(evaluation.is_alive))[::order]:
            history.append(current)
            frame = {node: _at_step(values[node], step) for node in outside} | dict(zip(states, current, strict=True))
            for node, function in body.items():
                frame[node] = function(*map(frame.__getitem__, node.operands))
            is_alive = evaluation.is_alive[step]
            current = [np.where(is_alive, frame[rule.next], old) for rule, old in zip(rules, current, strict=True)]
        for state, path in zip(states, zip(*history[::order], strict=True), strict=True):
            values[state] = np.concatenate(np.broadcast_arrays(*path), STEPS)

    def _folded(self, node: Node, evaluation: FloatEvaluation, _: np.ndarray) -> np.ndarray:
        (operand,) = node.operands
        if node.op is timeline.final:
            rule = self.equations.recurrences[operand]
            last = 0 if rule.backward else np.array(evaluation.point.lengths)[:, None] - 1
            is_last = np.arange(len(evaluation.is_alive))[:, None, None] == last
            return np.where(is_last, evaluation.values[rule.next], 0).sum(STEPS, keepdims=True)
        if node.op is timeline.first:
            return _at_step(evaluation.values[operand], 0)
        if node.op is timeline.peak:
            return evaluation.at_level(operand, Level.STEP, -np.inf).max(STEPS, keepdims=True)
        over, to = node.attributes
        return evaluation.at_level(operand, over).sum((STEPS, ROWS)[: 2 - to.depth], keepdims=True)


def _at_step(value: np.ndarray, step: int) -> np.ndarray:
    return value if value.shape[STEPS] == 1 else value[..., step : step + 1, :, :]


def _rounded(value: np.ndarray, bits: int, exponent: int) -> np.ndarray:
    if value.dtype == bool:
        return value
    fraction, power = np.frexp(value)
    rounded = np.ldexp(np.rint(fraction * 2.0**bits), power - bits)
    return np.where(power > exponent, value * np.inf, np.where(power < -exponent, value * 0, rounded))


def _everywhere(value: Any) -> Callable[[], np.ndarray]:
    return lambda: np.asarray(value, float)[..., None, None, None]


def _given(node: Node, point: Point, variants: Mapping[str, np.ndarray]) -> np.ndarray:
    key = node.leaf.key
    value = variants[key] if key in variants else np.asarray(point.inputs[key], float)[..., None]
    return np.moveaxis(np.expand_dims(value, tuple(range(node.level.depth, 2))), (0, 1), (ROWS, STEPS))


def _function(node: Node, point: Point, variants: Mapping[str, np.ndarray]) -> Callable[..., np.ndarray]:
    """What gives `node` from its operands."""
    op, shape = node.op, point.resolved(node.shape)
    if isinstance(op, elementwise.Elementwise):
        return _elementwise(op)
    if op is INPUT:
        return functools.partial(_given, node, point, variants)
    if op is constant:
        with precise.precision(BITS):
            return _everywhere(precise.exact(node.attributes[0], point.sizes))
    if op is TABLE:
        return _everywhere(np.reshape(node.attributes[1], tuple(map(int, node.shape)))[tuple(map(slice, shape))])
    if node is timeline.STEP_NUMBER:
        return lambda: np.arange(max(point.lengths), dtype=float)[:, None, None]
    if node is timeline.STEP_COUNT:
        return lambda: np.array(point.lengths, float)[None, :, None]
    attributes = point.resolved(node.attributes)
    if op in _ARRAY_FUNCTIONS:
        return lambda *operands: _ARRAY_FUNCTIONS[op](*operands, *attributes)
    if definition := definition_of(node):
        return functools.partial(_defined, *definition, point)
    return _everywhere(op.meaning(*attributes))


def _defined(definition: Node, operands: tuple[Node, ...], point: Point, *given: np.ndarray) -> np.ndarray:
    values = dict(zip(operands, given, strict=True))
    for node in topological_order([definition]):
        if node not in values:
            values[node] = _function(node, point, {})(*map(values.__getitem__, node.operands))
    return values[definition]


#: The functions that NumPy lacks, or means otherwise.
_ELEMENTWISE: dict[elementwise.Elementwise, Callable[..., np.ndarray]] = {
    elementwise.scale: lambda x, y: np.where((x == 0) | (y == 0), 0.0, x * y),
    elementwise.stop_gradient: lambda x: x,
    elementwise.relu: lambda x: np.maximum(x, 0),
    elementwise.heaviside: lambda x: np.heaviside(x, 0.5),
    elementwise.sigmoid: lambda x: 1 / (1 + np.exp(-x)),
    elementwise.softplus: lambda x: np.logaddexp(0, x),
}


@functools.cache
def _elementwise(op: elementwise.Elementwise) -> Callable[..., np.ndarray]:
    if known := _ELEMENTWISE.get(op) or getattr(np, op.numpy, None):
        return known
    # Imported here because it is slow to import, and most models never need it.
    import scipy.special
    import sympy

    if op is erfcx:
        return scipy.special.erfcx
    special = {"polygamma": scipy.special.polygamma, "loggamma": scipy.special.gammaln}
    return sympy.lambdify(op.arguments, op.definition, [special, "scipy"], docstring_limit=0)


def _alike(*values: np.ndarray) -> list[np.ndarray]:
    outer = np.broadcast_shapes(*(value.shape[STEPS:] for value in values))
    return [np.broadcast_to(value, value.shape[:STEPS] + outer) for value in values]


def _places(view: IndexMap, picks: Sequence[np.ndarray], outer: tuple[int, ...]) -> tuple[np.ndarray, ...]:
    places = view.places(*picks) if picks else [place[..., None, None, None] for place in view.places()]
    return (*places, *np.indices(outer, sparse=True))


def _gather(*arguments: Any) -> np.ndarray:
    *operands, view = arguments
    x, *picks = _alike(*operands)
    found = x[_places(view, picks, x.shape[STEPS:]) if picks else view.places()]
    return np.broadcast_to(found, (*view.shape, *x.shape[STEPS:]))


def _scatter(*arguments: Any) -> np.ndarray:
    *operands, view = arguments
    x, *picks = _alike(*operands)
    result = np.zeros(view.source + x.shape[STEPS:])
    np.add.at(result, _places(view, picks, x.shape[STEPS:]), x)
    return result


def _logsumexp(x: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    return functools.reduce(lambda y, axis: np.logaddexp.reduce(y, axis), axes[::-1], x)


def _log_softmax(x: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    return x - np.expand_dims(_logsumexp(x, axes), axes)


def _eliminated(matrix: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The log-determinant and the solution. LAPACK would raise for one singular matrix among the variants."""
    matrix, right = (np.moveaxis(value, (0, 1), (-2, -1)) for value in _alike(matrix, right))
    sign, logarithm = np.linalg.slogdet(matrix)
    is_regular = np.isfinite(logarithm)[..., None, None]
    solution = np.linalg.solve(np.where(is_regular, matrix, np.eye(matrix.shape[-1])), right)
    return logarithm + np.log(sign), np.moveaxis(np.where(is_regular, solution, np.nan), (-2, -1), (0, 1))


def _solve(matrix: np.ndarray, right: np.ndarray) -> np.ndarray:
    return _eliminated(matrix, right)[1] if right.ndim == matrix.ndim else _eliminated(matrix, right[:, None])[1][:, 0]


def _cholesky(matrix: np.ndarray) -> np.ndarray:
    rest, factor = (matrix + matrix.swapaxes(0, 1)) / 2, np.zeros(matrix.shape)
    for k in range(len(matrix)):
        factor[k:, k] = rest[k:, k] / np.sqrt(rest[k, k])
        rest = rest - factor[:, None, k] * factor[None, :, k]
    return factor


_ARRAY_FUNCTIONS: dict[Any, Callable[..., np.ndarray]] = {
    arrays.sum_of: np.sum,
    arrays.concat: lambda *arguments: np.concatenate(_alike(*arguments[:-1]), arguments[-1]),
    arrays.gather: _gather,
    arrays.scatter: _scatter,
    product: lambda a, b, of_a, of_b, of_result: np.einsum(f"{of_a}...,{of_b}...->{of_result}...", a, b),
    max_of: np.max,
    logsumexp: _logsumexp,
    log_softmax: _log_softmax,
    softmax: lambda x, axes: np.exp(_log_softmax(x, axes)),
    linalg.solve: _solve,
    linalg.logdet: lambda matrix: _eliminated(matrix, matrix[:, :1])[0],
    linalg.cholesky: _cholesky,
}
