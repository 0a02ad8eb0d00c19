"""How far inside its domain each operation is, at each variant of a point. A margin is positive inside."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ...ir import Equations, Evaluation, Level, Node, constant_value
from ...ir.operations import definite, elementwise, linalg, matrix_exponential, stationary
from ...ir.operations.arrays import gather
from ...ir.operations.opaque import as_stack


def _stacked(matrix: np.ndarray, spectrum: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    matrices = as_stack(matrix)
    is_finite = np.isfinite(matrices).all((-2, -1))[..., None]
    return np.moveaxis(np.where(is_finite, spectrum(np.where(is_finite[..., None], matrices, 0)), np.nan), -1, 0)


def _eigenvalues(matrix: np.ndarray) -> np.ndarray:
    return _stacked(matrix, lambda a: np.linalg.eigvalsh(a + a.mT))


def _distance_to_singular(matrix: np.ndarray) -> np.ndarray:
    """With the sign of the determinant."""
    return _stacked(matrix, lambda a: np.linalg.slogdet(a)[0][..., None] * np.linalg.svdvals(a)[..., -1:])


def _room_to_grow(matrices: np.ndarray) -> np.ndarray:
    """Before the exponential of the leading eigenvalue leaves the range."""
    assert elementwise.exp.facts and elementwise.exp.facts.saturates
    return elementwise.exp.facts.saturates - abs(np.linalg.eigvals(matrices).real.max(-1, keepdims=True))


#: The margins of an operation with no facts, from its first operand.
_DOMAINS: dict[Any, Callable[[np.ndarray], np.ndarray]] = {
    elementwise.power: np.positive,
    **dict.fromkeys([linalg.cholesky, *definite.OF_DEFINITE_MATRICES], _eigenvalues),
    linalg.logdet: _distance_to_singular,
    stationary.lyapunov: lambda matrix: _stacked(matrix, lambda a: 1 - np.sort(abs(np.linalg.eigvals(a)))),
}


def has_domain(node: Node) -> bool:
    exponent = constant_value(node.operands[1]) if node.op is elementwise.power else None
    has_ends = node.op in _DOMAINS or bool(node.op.facts and node.op.facts.ends)
    return has_ends and not (exponent is not None and exponent.is_integer)


def has_range(node: Node) -> bool:
    """Whether it can overflow, or round to its limit."""
    return node.op is matrix_exponential.expm or bool(node.op.facts and node.op.facts.saturates)


def margin(node: Node, evaluation: Evaluation) -> np.ndarray:
    """Of a node that has a domain or a range."""
    facts, x = node.op.facts, evaluation.values[node.operands[0]]
    if node.op is matrix_exponential.expm:
        return _stacked(x, _room_to_grow)
    if not facts:
        return _DOMAINS[node.op](x)
    low, high = (-facts.saturates, facts.saturates) if facts.saturates else map(float, facts.domain.args[:2])
    return np.stack([gap for gap, end in ((high - x, high), (x - low, low)) if np.isfinite(end)])


def side(node: Node, evaluation: Evaluation, level: Level) -> np.ndarray:
    """Positive where a condition holds, or where the first operand of a choice is the larger."""
    op, values = node.op, [evaluation.at_level(operand, level) for operand in node.operands]
    if op is elementwise.logical_not:
        return -side(node.operands[0], evaluation, level)
    if op in (elementwise.logical_and, elementwise.logical_or):
        joined = np.minimum if op is elementwise.logical_and else np.maximum
        return joined(*(side(operand, evaluation, level) for operand in node.operands))
    if op is elementwise.isnan or op is gather:
        return evaluation.at_level(node, level) - 0.5
    gap = values[0] - (values[1] if len(values) == 2 else 0)
    if op in (elementwise.equal, elementwise.not_equal):
        return np.where(gap == 0, 1, -abs(gap)) * (1 if op is elementwise.equal else -1)
    return -gap if op in (elementwise.less, elementwise.less_equal) else gap


def furthest(choice: Node, sense: int, evaluation: Evaluation, count: int) -> np.ndarray:
    """For each variant, how far the entry of a choice that goes furthest is on one side."""
    return np.fmax.reduce(by_variant(sense * side(choice, evaluation, choice.level), count))


def by_variant(values: np.ndarray, count: int) -> np.ndarray:
    """All the entries, with one column for each of `count` variants."""
    return np.broadcast_to(values, (*values.shape[:-1], count)).reshape(-1, count)


def blamed(equations: Equations, evaluation: Evaluation, count: int) -> dict[Node, np.ndarray]:
    """For each variant, how many entries of a node are not finite, if that shows in a result."""
    faults = {}
    for node, values in evaluation.values.items():
        if not (is_finite := np.isfinite(values)).all():
            faults[node] = by_variant(~is_finite, count).sum(0)
    pending = [(node, faults[node] > 0) for node in equations.results.values() if node in faults]
    shows: dict[Node, Any] = {}
    for node, reached in pending:
        if (reached & ~shows.get(node, np.False_)).any():
            shows[node] = reached | shows.get(node, False)
            pending += [(x, shows[node] & (faults[x] > 0)) for x in equations.origins(node) if x in faults]
    return {node: faults[node] * shows[node] for node in faults if node in shows}


def escapes(node: Node, evaluation: Evaluation) -> Iterator[tuple[Node, np.ndarray]]:
    """The choices that put `node` on a flat or an infinite branch, each with the sign of the side that would not."""
    values = evaluation.operands(node)
    if node.op is elementwise.where:
        first, second = (np.isfinite(value) * (1 + (value != 0)) for value in values[1:])
        yield node.operands[0], np.sign(first - second)[..., :1]
    elif node.op in (elementwise.relu, elementwise.heaviside, elementwise.sign):
        # These are 0 on one side.
        yield node, np.ones(1)
    elif node.op in (elementwise.maximum, elementwise.minimum):
        is_fixed = [constant_value(operand) is not None for operand in node.operands]
        yield node, np.full(1, (is_fixed[1] - is_fixed[0]) * (1 if node.op is elementwise.maximum else -1))
