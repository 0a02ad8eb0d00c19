"""The names of what layers, lists and dicts hold: the paths that reach it from the class body.

A name of its own in the class body wins. Among other paths, one through a `for` loop's variable comes last, one through
the layer that made a thing goes before one through a layer that was only handed it, and else the first bound wins.
"""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Iterator
from typing import Any

from ..errors import ModelError
from ..ir import Role
from ..ir.operations.delays import LAG
from ..ir.shapes import Size
from .body import Body, Declaration, Holder, as_python_reads
from .stock_layers import is_stock
from .values import Value

_CONTAINERS = (list, tuple, dict)


def _entries(thing: Any) -> Iterator[tuple[Any, Any]]:
    """What a layer or a container holds, each with its step of a path."""
    if isinstance(thing, Holder):
        yield from vars(thing).items()
    elif isinstance(thing, dict) and not isinstance(thing, Body):
        yield from ((key, entry) for key, entry in thing.items() if isinstance(key, str | int))
    elif isinstance(thing, list | tuple):
        yield from zip(getattr(thing, "_fields", itertools.count()), thing, strict=False)


def values_in(thing: Any, path: str, within: tuple[int, ...] = ()) -> Iterator[tuple[str, Value]]:
    """The thing itself or, if it is a container, its values at any depth. Each comes with its path."""
    if isinstance(thing, Value):
        yield path, thing
    elif isinstance(thing, _CONTAINERS) and id(thing) not in within:
        for step, entry in _entries(thing):
            if not isinstance(entry, float | int):
                yield from values_in(entry, f"{path}.{step}", (*within, id(thing)))


def _best_paths(body: Body) -> dict[int, str]:
    """For each layer and declaration that a path reaches, by the thing's identity."""
    makers = {key: maker for key, (_, maker) in body.layers.items()} | {id(d.thing): d.maker for d in body.declarations}
    paths: dict[int, str] = {}
    seen: set[tuple[int, int]] = set()
    # The best path first: whether it starts at a loop's variable, its borrowed steps, and its order of binding.
    queue: list[tuple[bool, int, tuple[int, ...], str, Any, Holder | None]] = [
        (name in body.loop_variables, 0, (place,), name, thing, None)
        for place, (name, thing) in enumerate(body.items())
    ]
    heapq.heapify(queue)
    while queue:
        is_looped, borrowed, order, path, thing, holder = heapq.heappop(queue)
        holder = thing if isinstance(thing, Holder) else holder
        if (id(thing), id(holder)) in seen:
            continue
        seen.add((id(thing), id(holder)))
        paths.setdefault(id(thing), path)
        for place, (step, entry) in enumerate(_entries(thing)):
            if id(entry) in makers or isinstance(entry, (Holder, *_CONTAINERS)):
                is_borrowed = holder is not None and makers.get(id(entry), holder) is not holder
                rank = is_looped, borrowed + is_borrowed, (*order, place)
                heapq.heappush(queue, (*rank, f"{path}.{step}", entry, holder))
    return paths


def name_by_paths(body: Body) -> None:
    """Names the declarations that have no name of their own, and the values that layers hold."""
    unnamed = [declaration for declaration in body.declarations if not declaration.name]
    paths = _best_paths(body) if unnamed or body.attributes else {}
    for node, (layer, attribute) in body.attributes.items():
        if id(layer) not in paths:
            continue
        if is_stock(layer):  # Its line is the user's call, which also holds the input, so that keeps its own name.
            body.names[node] = f"{paths[id(layer)]}.{attribute}"
        else:
            body.rename(node, f"{paths[id(layer)]}.{attribute}")
    for declaration in unnamed:
        if id(declaration.thing) in paths:
            _give_name(declaration, paths[id(declaration.thing)], body)
    for declaration in unnamed:
        if declaration.stem and not declaration.name:
            _give_name(declaration, _generated_name(declaration, paths, body), body)
    for declaration in body.declarations:
        if declaration.name:
            _name_its_nodes(declaration, body)


def _generated_name(declaration: Declaration, paths: dict[int, str], body: Body) -> str:
    """Each layer counts its own, so that a change to one part of a model renames nothing in the others."""
    maker = declaration.maker
    while maker is not None and id(maker) not in paths:
        maker = body.layers.get(id(maker), (maker, None))[1]
    stem = declaration.stem if maker is None else f"{paths[id(maker)]}.{declaration.stem}"
    taken = {*body.assigned_at, *body.names.values()}
    return next(name for count in itertools.count(1) if (name := f"{stem}_{count}") not in taken)


def _give_name(declaration: Declaration, name: str, body: Body) -> None:
    thing, source = declaration.thing, declaration.source._replace(name=name)
    if earlier := body.declared.get(as_python_reads(name)):
        rule = f"`{name}` is already the {earlier.role} of line {earlier.source.line}"
        raise ModelError(rule, "choose keys and names that give each a path of its own", source)
    declaration.name, declaration.source = name, source
    body.declared[as_python_reads(name)], body.assigned_at[name] = declaration, source
    if isinstance(thing, Size):
        thing.label = name


def _name_its_nodes(declaration: Declaration, body: Body) -> None:
    """They may have been recorded under a loop's variable, or a state's `.next` before the state had its name."""
    thing, name = declaration.thing, declaration.name
    if isinstance(thing, Value):
        body.record(thing.node, declaration.source)
        # A lag is its state's node, and keeps the name that the user gave it.
        if declaration.role is not Role.OUTPUT and declaration.stem != LAG:
            body.rename(thing.node, name)
    for part, old in list(thing.set_at.items()) if declaration.role is Role.STATE else ():
        thing.set_at[part] = old._replace(name=f"{name}.{part}")
        if body.sources.get(node := thing.parts[part].node) is old:
            body.rename(node, f"{name}.{part}")
