"""The forms of gathers, scatters and concatenations: NumPy's subscripts where they do, and else index notation."""

from __future__ import annotations

from collections.abc import Container
from typing import Any

import sympy

from ...ir import ONE, Node, constant_value, index_maps
from ...ir.index_maps import Coordinate
from ...ir.lengths import Quotient, as_length
from ...ir.operations import arrays
from .forms import Counter, Form, form

_ALL, _NEW, _NOTHING = form("all"), form("new axis"), form("nothing")
#: What stands between square brackets.
Key = list[Any]


def moved(node: Node, named: Container[Node]) -> Form:
    if node.op is arrays.concat:
        return _joined(node, named)
    return _gathered(node, named) if node.op is arrays.gather else _scattered(node)


def _joined(node: Node, named: Container[Node]) -> Form:
    (axis,) = node.attributes
    if node.rank > 2:
        return form("concat", *node.operands, form("axis", sympy.Integer(axis)))
    is_lifted = [part not in named and _is_one_number(part) for part in node.operands]
    parts = [part.operands[0] if lifted else part for part, lifted in zip(node.operands, is_lifted, strict=True)]
    if node.rank == 2 and all(is_lifted):
        return form("reshape", form("column", *parts), *node.shape)
    return form("row" if axis else "column", *parts)


def _is_one_number(node: Node) -> bool:
    return arrays.is_broadcast(node) and set(node.shape) == {1} and not node.operands[0].rank


def _gathered(node: Node, named: Container[Node]) -> Form:
    x, (view,) = node.operands[0], node.attributes
    if _entry(node, named) or view.span:
        return _subscripted(node, named)
    if view.permutation:
        return form("transpose", x) if x.rank == 2 else form("permute", x, *map(sympy.Integer, view.permutation))
    if view.is_reshape and x.rank == 1 and node.shape == (ONE, *x.shape):
        return form("transpose", x)
    if view.is_broadcast and (view.stretches or not x.rank):
        ones = form("ones", form("list", *node.shape))
        if constant_value(x) in (0, 1):
            return ones if constant_value(x) else _zeros(node)
        return form("entrywise", ones, x) if x.rank else form("times", x, ones)
    if view.is_reshape and not node.rank:
        return form("sum", x)
    if _key(node) is not None:
        return _subscripted(node, named)
    if view.is_reshape:
        return form("reshape", x, *node.shape)
    _, places, ranges = _in_index_notation(node)
    entries = form("array", _indexed(x, places), ranges)
    return entries if view.lengths == node.shape else form("reshape", entries, *node.shape)


def _scattered(node: Node) -> Form:
    (x, *picks), key = node.operands, _key(node)
    if key and len(picks) == 1 and node.rank <= 2 and x.rank <= 2:
        if len(key) == 1 and not picks[0].rank:
            # The length goes without saying where the index is declared with it.
            is_declared = arrays.index_bound(picks[0]) == node.shape[0]
            unit = form("unit", *picks) if is_declared else form("unit of", *picks, node.shape[0])
            if x.rank:
                return form("times", unit, form("transpose", x))
            return unit if constant_value(x) == 1 else form("times", x, unit)
        along = [form("axis", sympy.Integer(len(key) - 1))] if key[1:] else []
        return form("scatter", x, *picks, node.shape[len(key) - 1], *along)
    if key is not None:
        return form("into", x, _indexed(_zeros(node), key))
    own, places, ranges = _in_index_notation(node)
    return form("each into", _indexed(x, own), _indexed(_zeros(node), places), ranges)


def _zeros(node: Node) -> Form:
    return form("zeros", form("list", *node.shape))


def _indexed(x: Node | Form, key: Key) -> Form:
    return form("index", x, form("list", *key)) if key else form("same", x)


def _in_index_notation(node: Node) -> tuple[Key, Key, Form]:
    """Where an entry is in the view and in its source, and the ranges of the counters in those."""
    (view,) = node.attributes
    counters = [Counter(str(k)) for k in range(len(view.lengths))]
    own = [index_maps.position(at, counters) for at in view.own_coordinates]
    places = list(view.positions(counters, [0] * len(node.operands)))
    for axis, at in enumerate(view.coordinates):
        if at.pick:
            pick = _indexed(node.operands[at.pick], [own[k] for k in view.picked])
            places[axis] = pick if places[axis] == 0 else form("add", pick, places[axis])
    return own, places, form("list", *(form("less", *pair) for pair in zip(counters, view.lengths, strict=True)))


def _subscripted(node: Node, named: Container[Node]) -> Form:
    """Two subscripts are written as one if the outer acts only on axes that the inner leaves whole."""
    x, key = _entry(node, named) or (node.operands[0], _key(node) or [])
    while len(node.operands) == 1 and x.op is arrays.gather and len(x.operands) == 1 and x not in named:
        base, inner = _entry(x, named) or (x.operands[0], _key(x))
        if inner is None or (both := _merged([*inner, *[_ALL] * base.rank], key)) is None:
            break
        x, key = base, both
    return _indexed(x, key)


def _merged(inner: Key, outer: Key) -> Key | None:
    merged, pending = [], iter(inner)
    for part in outer:
        if part == _NEW:
            merged.append(part)
            continue
        # A position leaves no axis.
        while not isinstance(own := next(pending), Form):
            merged.append(own)
        if own.kind == "range" and isinstance(part, sympy.Expr):
            merged.append(own.parts[0] + part)
        elif _ALL in (own, part):
            merged.append(part if own == _ALL else own)
        else:
            return None
    return _trimmed([*merged, *pending])


def _trimmed(key: Key) -> Key:
    return _trimmed(key[:-1]) if key and key[-1] == _ALL else key


def _entry(node: Node, named: Container[Node]) -> tuple[Node, Key] | None:
    """The array and the key, if `node` is one position along an axis."""
    if not arrays.is_reshape(node) or not (span := arrays.span_of(x := node.operands[0])) or x in named:
        return None
    axis, start, length = span
    is_entry = length == 1 and node.shape == x.shape[:axis] + x.shape[axis + 1 :]
    return (x.operands[0], [*[_ALL] * axis, start]) if is_entry else None


def _key(node: Node) -> Key | None:
    """What takes the view of a gather or a scatter from its source, if a subscript can."""
    (view,), picks = node.attributes, node.operands[1:]
    if picks:
        axis = next(axis for axis, at in enumerate(view.coordinates) if at.pick)
        is_plain = view == index_maps.picking(view.source, axis, len(picks), picks[0].shape)
        return [*[_ALL] * axis, *picks] if is_plain else None
    counters = [[counter for counter, _ in at.terms] for at in view.coordinates if at.terms]
    if view.merges or counters != [[k] for k in range(len(view.lengths))]:
        return None
    key: Key = []
    axes = list(view.axes)
    for at, whole in zip(view.coordinates, view.source, strict=True):
        while at.terms and not axes[0]:
            key, axes = [*key, _NEW], axes[1:]
        is_kept = at.terms or (axes and not axes[0])
        key.append(_range(at, (axes.pop(0) or (ONE,))[0], whole) if is_kept else at.offset)
    return _trimmed([*key, *[_NEW] * len(axes)])


def _range(at: Coordinate, length: sympy.Expr, whole: sympy.Expr) -> Form:
    start, step = at.offset, at.terms[0][1] if at.terms else ONE
    if step == 1:
        return _ALL if (start, length) == (0, whole) else form("range", start, as_length(start + length))
    room = start if step.is_negative else whole - 1 - start
    stop = start + step * (length - 1) + sympy.sign(step)
    # A stop of -1 would mean the last entry.
    stop = stop - whole if step.is_negative and not stop.is_nonnegative else stop
    is_to_the_end = length == as_length(Quotient(room, abs(step)) + 1)
    is_from_the_start = start == (whole - 1 if step.is_negative else 0)
    return form("steps", _NOTHING if is_from_the_start else start, _NOTHING if is_to_the_end else as_length(stop), step)
