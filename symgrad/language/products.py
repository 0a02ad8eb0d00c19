"""The products that a model calls as `sg.<name>`."""

from __future__ import annotations

from typing import Any

import sympy

from ..errors import ModelError, checks_arguments
from ..ir.operations import convolution
from ..ir.operations import einsum as notation
from ..ir.shapes import ZERO, is_size, show
from .axes import is_int
from .conversion import as_node
from .pending import waits
from .values import Value, entry_by_entry


@checks_arguments
@waits
def einsum(spec: str, *operands: Any) -> Value:
    """NumPy's `einsum`, on the operands' own axes. The order of the products is chosen for the least work."""
    if not isinstance(spec, str) or not operands:
        raise ModelError("`sg.einsum` takes a string and then its operands", 'write `sg.einsum("ij,j->i", A, x)`')
    return Value(notation.einsum(spec, *map(as_node, operands)))


@checks_arguments
@entry_by_entry
def kron(a: Any, b: Any) -> Value:
    """The Kronecker product."""
    return Value(notation.kron(as_node(a), as_node(b)))


@checks_arguments
@waits
def trace(x: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Value:
    """The sum along a diagonal. As in NumPy, that of a stack needs `axis1=-2, axis2=-1`."""
    node = as_node(x)
    axes = [axis % node.rank for axis in (axis1, axis2) if is_int(axis) and -node.rank <= axis < node.rank]
    if len(set(axes)) != 2:
        raise ModelError(
            f"`sg.trace` needs two different axes, and has {axis1!r} and {axis2!r} of the shape {show(node.shape)}",
            "give it a matrix, or a stack of them with `axis1=-2, axis2=-1`",
        )
    if not is_int(offset):
        raise ModelError(f"`sg.trace` takes the number of a diagonal, not {offset!r}", "give an int")
    return Value(notation.trace(node, int(offset), *map(int, axes)))


@checks_arguments
@waits
def cross(a: Any, b: Any) -> Value:
    """The cross product of vectors of 3 entries, along the last axis."""
    return Value(notation.cross(as_node(a), as_node(b)))


@checks_arguments
def conv(x: Any, kernel: Any, stride: Any = 1, padding: Any = 0) -> Value:
    """PyTorch's `conv1d` or `conv2d` for one example: x is (channels, …) and the kernel (outputs, channels, …)."""
    picture, weights = as_node(x), as_node(kernel)
    if picture.rank not in (2, 3) or weights.rank != picture.rank + 1:
        raise ModelError(
            "`sg.conv` takes (channels, length) and (outputs, channels, k), or (channels, height, width) and "
            f"(outputs, channels, k, l), and the shapes are {show(picture.shape)} and {show(weights.shape)}",
            "leave out the batch axis, and give a single channel its own: `x[None]`",
        )
    window = weights.shape[2:]
    strides = _for_each_side(stride, len(window))
    if len(strides) != len(window) or not all(is_int(step) and step > 0 for step in strides):
        raise ModelError(
            f"`sg.conv` cannot take the stride {stride!r} for the shape {show(picture.shape)}",
            "give a positive int, or one for each axis after the channels",
        )
    if isinstance(padding, str) and padding == "same":
        if set(strides) != {1}:
            raise ModelError('`padding="same"` needs a stride of 1', "give the padding as an int")
        widths = [((n - 1) // 2, n - 1 - (n - 1) // 2) for n in window]
    else:
        given = _for_each_side(ZERO if isinstance(padding, str) and padding == "valid" else padding, len(window))
        if len(given) != len(window) or not all(is_size(width) and not sympy.S(width).is_negative for width in given):
            raise ModelError(
                f"`sg.conv` cannot take the padding {padding!r} for the shape {show(picture.shape)}",
                'give an int from 0 up, one for each axis after the channels, "same" or "valid"',
            )
        widths = [(sympy.S(width),) * 2 for width in given]
    return Value(convolution.conv(picture, weights, list(map(int, strides)), widths))


def _for_each_side(option: Any, sides: int) -> list[Any]:
    given = list(option) if isinstance(option, tuple | list) else [option]
    return given * sides if len(given) == 1 else given
