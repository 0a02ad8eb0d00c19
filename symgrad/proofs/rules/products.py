"""The products that the language builds from other operations: each with its definition, and the operands to try."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import sympy as sp

from ...ir import Node
from ...ir.operations import arrays, convolution, einsum, products
from ...ir.operations.elementwise import multiply, subtract
from .examples import x, y


def _cross(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    signs = np.array([sp.LeviCivita(*index) for index in np.ndindex(3, 3, 3)]).reshape(3, 3, 3)
    return np.einsum("ijk,...j,...k->...i", signs, a, b)


def _correlation(picture: Any, kernel: Any, strides: Sequence[int], widths: Sequence[tuple[int, int]]) -> np.ndarray:
    """Term by term, as PyTorch defines it. An entry outside the picture is 0."""
    sides = list(zip(picture.shape[1:], kernel.shape[2:], strides, widths, strict=True))
    starts = [range(-before, side + after - length + 1, step) for side, length, step, (before, after) in sides]
    result = np.zeros((len(kernel), *map(len, starts)), object)
    for (output, *position), (channel, *place) in itertools.product(
        np.ndindex(result.shape), np.ndindex(kernel[0].shape)
    ):
        at = [own[n] + k for own, n, k in zip(starts, position, place, strict=True)]
        if all(0 <= k < side for k, side in zip(at, picture.shape[1:], strict=True)):
            result[output, *position] += kernel[output, channel, *place] * picture[channel, *at]
    return result


_MATRICES = [
    (a, b)
    for a in (x(2), x(2, 2), x(3, 2), arrays.transpose(x(2, 2)))
    for b in (y(2), y(2, 2), y(2, 3), arrays.transpose(y(2, 2)))
]
_STACKS = [((2, 2, 2), (2,)), ((2,), (2, 2, 2)), ((2, 2, 2), (2, 2)), ((2, 2), (2, 2, 2)), ((2, 2, 2), (2, 2, 2))]
_STACKS += [((2, 1, 1, 2), (2, 2, 1)), ((1, 2, 2), (2, 2, 2))]
PRODUCTS: dict[str, tuple[Callable[..., Any], Callable[..., Any], list[tuple[Any, ...]]]] = {
    "matmul": (products.matmul, np.matmul, [*_MATRICES, *((x(*a), y(*b)) for a, b in _STACKS)]),
    "outer": (products.outer, np.outer, [(x(2), y(2)), (x(2), y(3))]),
    "einsum": (
        einsum.einsum,
        np.einsum,
        [
            ("nij,nj->ni", x(2, 2, 2), y(2, 2)),
            ("iji->j", x(2, 2, 2)),
            ("ba, aC", x(2, 2), y(2, 2)),
            ("...i,i...->...", x(2, 1, 2), y(2, 2)),
            ("ij,ij->ji", x(2, 1), y(2, 2)),
            ("ij,kl->li", x(2, 2), y(2, 2)),
            ("ij,jk,k,i", x(2, 2), y(2, 2), x(2), y(2)),
        ],
    ),
    "kron": (einsum.kron, np.kron, [(x(2), y(3)), (x(2, 2), y(2, 3)), (x(2), y(2, 1, 2)), (x(), y(2))]),
    "trace": (
        einsum.trace,
        np.trace,
        [(x(2, 2),), *((x(2, 3), k) for k in (-1, 0, 2, 3)), (x(2, 2, 2),), (x(2, 2, 2), 1, 2, 0)],
    ),
    "cross": (einsum.cross, _cross, [(x(3), y(3)), (x(2, 3), y(3)), (x(2, 1, 3), y(2, 3))]),
    "conv": (
        convolution.conv,
        _correlation,
        [
            (x(2, 4), y(2, 2, 2), [1], [(0, 0)]),
            (x(1, 5), y(2, 1, 3), [2], [(1, 2)]),
            (x(2, 3, 4), y(1, 2, 2, 3), [2, 1], [(1, 1), (0, 0)]),
            (x(1, 3, 3), y(1, 1, 2, 2), [1, 2], [(0, 1), (1, 1)]),
        ],
    ),
}


def products_behind(node: Node) -> Iterator[str]:
    """Those that may have built `node`."""
    if node.op is products.product:
        yield "matmul" if products.summed_indices(node) else "outer"
        yield from ["einsum"] if max(map(len, node.attributes)) > 2 else []
    if view := arrays.view_of(node):
        counters = [counter for at in view.coordinates for counter, _ in at.terms]
        yield from ["trace", "einsum"] if len(set(counters)) < len(counters) else []
        yield from ["conv"] if convolution.windows_of(view) else []
        yield from ["kron"] if view.merges and node.operands[0].op is multiply else []
    if node.op is arrays.concat and len(node.operands) == 3 and node.shape[-1] == 3:
        entries = (part.operands[0] for part in node.operands if arrays.is_reshape(part) or arrays.is_broadcast(part))
        yield from ["cross"] if [entry.op for entry in entries] == [subtract] * 3 else []
