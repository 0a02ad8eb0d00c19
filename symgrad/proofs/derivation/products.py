"""The forms of contractions: a product of matrices, a convolution, or else an einsum."""

from __future__ import annotations

from collections.abc import Container, Sequence
from typing import Any

import sympy

from ...ir import Node
from ...ir.operations import arrays, convolution
from ...ir.operations.products import summed_indices
from .forms import Form, form


def contraction(node: Node, named: Container[Node]) -> Form:
    (a, b), (of_a, of_b, of_result) = node.operands, node.attributes
    is_stacked = max(map(len, node.attributes)) > 2 or any(k in of_a and k in of_b for k in of_result)
    if is_stacked or len(summed_indices(node)) > 1 or not (a.rank and b.rank and node.rank):
        letters = dict(zip(dict.fromkeys(of_a + of_b), "ijklmnpqrsabcdef", strict=False))
        indices = ("".join(map(letters.__getitem__, own)) for own in node.attributes)
        return _convolution(node, named) or form("einsum", form("indices", *indices), a, b)
    if not summed_indices(node):
        return form("times", a, form("transpose", b))
    if len(of_a) == 1:
        a, b, of_a, of_b = b, a, of_b, of_a
    left, right = (a if of_a[-1] == "k" else form("transpose", a)), (b if of_b[0] == "k" else form("transpose", b))
    return form("times", left, right)


def _convolution(node: Node, named: Container[Node]) -> Form | None:
    kernel, patches = node.operands
    if patches in named or not (view := arrays.view_of(patches)) or not (found := convolution.windows_of(view)):
        return None
    (window, strides), padded = found, patches.operands[0]
    if kernel.shape[1:] != (padded.shape[0], *window) or len(window) > 2:
        return None
    is_padded = padded.op in (arrays.scatter, arrays.concat) and padded not in named
    for x in [*(padded.operands if is_padded else ()), padded]:
        widths = [(whole - side) / 2 for whole, side in zip(padded.shape, x.shape, strict=False)]
        fits = (
            x.rank == padded.rank
            and widths[0] == 0
            and all(width.is_integer and width.is_nonnegative for width in widths)
        )
        if fits and node is convolution.conv(x, kernel, strides, [(width, width) for width in widths[1:]]):
            return form("conv", x, kernel, *_option("stride", strides, 1), *_option("padding", widths[1:], 0))
    return None


def _option(name: str, sides: Sequence[Any], default: int) -> list[Form]:
    first, *others = numbers = list(map(sympy.S, sides))
    value = first if set(others) <= {first} else form("tuple", *numbers)
    return [] if value == default else [form("keyword", name, value)]
