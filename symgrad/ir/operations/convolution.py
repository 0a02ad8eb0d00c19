"""A convolution is a contraction of its kernel with a view of all the windows of a padded picture."""

from __future__ import annotations

from collections.abc import Sequence

import sympy

from ...errors import ModelError
from ..graph import Node
from ..index_maps import Coordinate, IndexMap, counter
from ..shapes import ONE, ZERO, Shape, show
from .arrays import gather, pad
from .products import contract


def windows(source: Shape, window: Shape, strides: Sequence[int]) -> IndexMap:
    """The view has the axes of the channels, of the place in a window, and of the window's position."""
    channels, *sides = source
    positions = ((side - n) // step + 1 for side, n, step in zip(sides, window, strides, strict=True))
    moves = (((1 + len(window) + k, sympy.S(step)), (1 + k, ONE)) for k, step in enumerate(strides))
    shape = channels, *window, *positions
    return IndexMap.of(source, shape, [counter(0), *(Coordinate(ZERO, terms) for terms in moves)])


def conv(x: Node, kernel: Node, strides: Sequence[int], widths: Sequence[tuple[sympy.Expr, sympy.Expr]]) -> Node:
    """The cross-correlation of (channels, *sides) with (outputs, channels, *window)."""
    shapes = f"the shapes are {show(x.shape)} and {show(kernel.shape)}"
    if x.shape[0] != kernel.shape[1]:
        raise ModelError(
            f"`sg.conv` needs as many channels in the kernel's second axis as in the input's first, and {shapes}",
            "declare the input as (channels, …) and the kernel as (outputs, channels, …), with one size for both",
        )
    padded, window = pad(x, [(ZERO, ZERO), *widths]), kernel.shape[2:]
    if any((side - length).is_negative for side, length in zip(padded.shape[1:], window, strict=True)):
        raise ModelError(
            f"the kernel of `sg.conv` is larger than its padded input: {shapes}", "use a smaller kernel, or `padding=`"
        )
    places, positions = "uv"[: len(window)], "yx"[: len(window)]
    patches = gather(padded, windows(padded.shape, window, strides))
    return contract(kernel, patches, f"oc{places}", f"c{places}{positions}", f"o{positions}")


def windows_of(view: IndexMap) -> tuple[Shape, tuple[int, ...]] | None:
    """The shape of a window and the strides, if `windows` gives this map."""
    sides = len(view.source) - 1
    if sides < 1 or len(view.axes) != 1 + 2 * sides or view.merges or view.has_picks or view.inverse:
        return None
    window, strides = view.shape[1 : 1 + sides], []
    for k, (at, own) in enumerate(zip(view.coordinates[1:], view.own_coordinates[1 + sides :], strict=True)):
        # With one position, any stride that leaves no room for a second will do.
        step = dict(at.terms).get(own.terms[0][0], ZERO) if own.terms else view.source[1 + k] - window[k] + 1
        if not (step.is_Integer and step > 0):
            return None
        strides.append(int(step))
    return (window, tuple(strides)) if view == windows(view.source, window, strides) else None
