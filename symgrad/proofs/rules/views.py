"""The views and reductions that the language builds from other operations: each with NumPy's, and operands to try."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import sympy as sp

from ...ir import Node
from ...ir.operations import norms
from ...language import reductions, views
from ...language.values import Value
from ..algebra.exact import variable
from .examples import AXES, x, y


def _in_a_model(function: Callable[..., Value]) -> Callable[..., Node]:
    return lambda *given: function(*(Value(part) if isinstance(part, Node) else part for part in given)).node


def _both(call: Callable[..., Any], ours: Any = views) -> tuple[Callable[..., Node], Callable[..., Any]]:
    """One text, for symgrad and for NumPy."""
    return _in_a_model(lambda *given: call(ours, *given)), lambda *given: call(np, *given)


_KEYS = [
    np.s_[::-1, 1:9:2],
    np.s_[..., -9:-1],
    np.s_[None, 9::-2, ..., None, -1],
    np.s_[1, :, 3:0:-2],
]
VIEWS: dict[str, tuple[Callable[..., Any], Callable[..., Any], list[tuple[Any, ...]]]] = {
    "slices": (*_both(lambda m, a, k: a[_KEYS[k]]), [(x(2, 3, 4), k) for k in range(len(_KEYS))]),
    "reshape": (
        *_both(lambda m, a, order, shape: a.transpose(order).reshape(shape)),
        [(x(2, 3, 2), order, shape) for order in [(0, 1, 2), (2, 0, 1)] for shape in [(-1,), (3, -1), (2, 1, 2, 3)]],
    ),
    "stack": (*_both(lambda m, a, b, axis: m.stack([a, b, a], axis)), [(x(2, 2), y(2, 2), k) for k in (0, 1, -1)]),
    "roll": (
        *_both(lambda m, *given: m.roll(*given)),
        [(x(2, 3), *case) for case in [(1,), (-1, 1), (5, 1), (3, -1), ((1, 2), (0, 1)), (1, (1, 1))]],
    ),
    "pad": (
        *_both(lambda m, a, widths, fills: m.pad(a, widths, constant_values=fills)),
        [(x(2, 2), widths, fills) for widths in [1, (0, 2), ((1, 0), (0, 2))] for fills in [0, 3, ((1, 2), (3, 4))]],
    ),
    "mean": (*_both(lambda m, a, axes: m.mean(a, axes, keepdims=True), reductions), [(x(*s), k) for s, k in AXES]),
    "min": (
        _in_a_model(reductions.min),
        lambda a, axis: np.frompyfunc(sp.Min, 2, 1).reduce(a, axis),
        [(x(3), 0), (x(2, 1), 0), (x(1, 2), 1)],
    ),
    "norm": (
        lambda a, axes: norms.scaled_by(variable("positive"), a, axes),
        lambda a, axes: np.frompyfunc(sp.sqrt, 1, 1)((a * a).sum(axes)),
        [(x(*shape), axes) for shape, axes in AXES],
    ),
}
