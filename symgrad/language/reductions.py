"""The functions that work along some of a value's own axes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..errors import checks_arguments
from ..ir import Node, constant
from ..ir.operations import arrays, norms, running
from ..ir.operations import softmax as exponentials
from ..ir.operations.elementwise import divide, negative
from ..ir.shapes import ONE, size_of
from .axes import axes_of, axis_of
from .conversion import as_node
from .functions import named
from .values import Value, entry_by_entry

_Along = Callable[[Node, tuple[int, ...]], Node]


def _reduced(op: _Along, x: Any, axis: Any, keepdims: bool) -> Value:
    node = as_node(x)
    result = op(node, axes := tuple(sorted(axes_of(node, axis))))
    kept = tuple(ONE if own in axes else length for own, length in enumerate(node.shape))
    return Value(arrays.reshape(result, kept) if keepdims else result)


def _reduction(name: str, op: _Along) -> Callable[..., Value]:
    def function(x: Any, axis: Any = None, *, keepdims: bool = False) -> Value:
        return _reduced(op, x, axis, keepdims)

    return named(name, entry_by_entry(function))


def _normaliser(name: str, op: _Along) -> Callable[..., Value]:
    def function(x: Any, axis: Any = -1) -> Value:
        return _reduced(op, x, axis, keepdims=False)

    return named(name, entry_by_entry(function))


def _mean(x: Node, axes: tuple[int, ...]) -> Node:
    return divide(arrays.sum_of(x, axes), constant(size_of([x.shape[axis] for axis in axes])))


sum, mean = _reduction("sum", arrays.sum_of), _reduction("mean", _mean)
max, logsumexp = _reduction("max", exponentials.max_of), _reduction("logsumexp", exponentials.logsumexp)
min = _reduction("min", lambda x, axes: negative(exponentials.max_of(negative(x), axes)))
softmax, log_softmax = (
    _normaliser("softmax", exponentials.softmax),
    _normaliser("log_softmax", exponentials.log_softmax),
)


@checks_arguments
@entry_by_entry
def norm(x: Any, *, axis: Any = None, keepdims: bool = False) -> Value:
    """The root of the sum of the squares. Its slope at 0 is 0."""
    # NumPy's second argument is the order of the norm, so ours must not be taken for that.
    return _reduced(norms.norm, x, axis, keepdims)


@checks_arguments
@entry_by_entry
def cumsum(x: Any, axis: int | None = None) -> Value:
    """The running sums along an axis, or with none of all entries in a row."""
    node = as_node(x)
    if axis is None:
        node, axis = arrays.reshape(node, (size_of(node.shape),)), 0
    return Value(running.cumsum(node, axis_of(node, axis)))
