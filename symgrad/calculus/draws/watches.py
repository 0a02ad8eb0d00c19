"""Adds to the entry points of a sampled model the sums by which a call judges its own gradient.

They come after verification, and change no other result. A model with no hazards gets none.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

from ...ir import INPUT, Equations, Level, Node, Role, constant, parsed, reachable
from ...ir.operations import arrays, product, total
from ...ir.operations.elementwise import absolute, add, multiply, not_equal, sqrt, where
from ...ir.operations.pools import for_each_example, sample_mean
from ..entry_points import LOSS_WEIGHT, Derived
from .edges import missed_slopes
from .hazards import EDGE, JUMP, LEAP, SWAMP, Hazard

_GRADIENTS = ("gradient", "per_example", "tangent", "pullback", "pullback_without_loss")


class Watch(NamedTuple):
    """As the module has it. `kind` is a hazard's, or "swamp each" where each example has a sum of its own."""

    kind: str
    names: tuple[str, ...]
    message: str


def with_watches(derived: Derived) -> tuple[Derived, dict[str, Watch]]:
    """Each watch is a result "watch:<key>" of four numbers for a row."""
    derived = _with_edge_checks(derived)
    entry_points, watches = dict(derived.entry_points), {}
    for name in (name for name in _GRADIENTS if name in entry_points and derived.hazards):
        entry_point, results = entry_points[name], {}
        for k, (watch, numbers) in enumerate(dict.fromkeys(_watches(derived, name))):
            key = Role.WATCH.of(f"{name}.{k}")
            watches[key], results[key] = watch, numbers
        recurrences = derived.leaps.recurrences | entry_point.recurrences
        entry_points[name] = dataclasses.replace(
            entry_point, results=entry_point.results | results, recurrences=recurrences
        )
    return dataclasses.replace(derived, entry_points=entry_points), watches


def _with_edge_checks(derived: Derived) -> Derived:
    """Each is a result "check:edge<k>:<name>", which a call heeds only if that name is in `wrt`."""
    entry_points, checks = dict(derived.entry_points), dict(derived.model.checks)
    for k, hazard in ((k, hazard) for k, hazard in enumerate(derived.hazards) if hazard.kind == EDGE):
        tests = missed_slopes(derived.model, derived.leaps, Role.LEAP.of(k), hazard.names)
        checks |= {f"edge{k}:{leaf}": hazard.message.replace("{name}", leaf) for leaf in tests.results}
        for name in (name for name in _GRADIENTS if name in entry_points):
            if (is_asked := _is_asked(hazard, name, derived)) is None:
                continue
            entry_point = entry_points[name]
            counts = {
                Role.CHECK.of(f"edge{k}:{leaf}"): where(test, is_asked, 0) for leaf, test in tests.results.items()
            }
            recurrences = tests.recurrences | entry_point.recurrences
            entry_points[name] = dataclasses.replace(
                entry_point, results=entry_point.results | counts, recurrences=recurrences
            )
    model = dataclasses.replace(derived.model, checks=checks)
    return dataclasses.replace(derived, model=model, entry_points=entry_points)


def _watches(derived: Derived, name: str) -> Iterator[tuple[Watch, Node]]:
    entry_point = derived.entry_points[name]
    infinite_slopes: dict[str, Hazard] = {}
    for k, hazard in enumerate(derived.hazards):
        if hazard.kind == EDGE or (is_asked := _is_asked(hazard, name, derived)) is None:
            continue
        if hazard.kind == SWAMP:
            infinite_slopes = dict.fromkeys(hazard.names, hazard) | infinite_slopes
        elif hazard.kind == JUMP:
            counts = arrays.stack(list(map(constant, (1, 1, 0, 0))))
            yield Watch(LEAP, hazard.names, hazard.message), multiply(is_asked, counts)
        else:
            counts = derived.leaps.results[Role.LEAP.of(k)]
            yield Watch(hazard.kind, hazard.names, hazard.message), multiply(is_asked, counts)
    for leaf, hazard in infinite_slopes.items():
        gradient = entry_point.results.get(Role.GRAD.of(leaf))
        for kind, size in [*_path_sizes(gradient), *_sizes_in_means(derived, entry_point, gradient)]:
            yield Watch(kind, (leaf,), hazard.message), _moments(size)


def _is_asked(hazard: Hazard, entry_point: str, derived: Derived) -> Node | None:
    """1 for a row whose gradient holds that of the hazard's result, and 0 otherwise. None if no row's does."""
    if hazard.result == "loss":
        if entry_point == "pullback":
            return where(not_equal(LOSS_WEIGHT, 0), 1, 0)
        return None if entry_point.startswith("pullback") else constant(1)
    if not entry_point.startswith("pullback"):
        return None
    output = derived.model.equations.results[hazard.result]
    level = output.level | Level.ROW
    cotangent = INPUT(Role.COTANGENT, parsed(hazard.result)[1], output.shape, level)
    return where(not_equal(total(arrays.sum_of(absolute(cotangent)), level, Level.ROW), 0), 1, 0)


def _path_sizes(gradient: Node | None) -> Iterator[tuple[str, Node]]:
    """The size of a row's part in each sum over rows that goes into a gradient."""
    if gradient is None:
        return
    if gradient.level is not Level.CALL:
        yield f"{SWAMP} each", _size_in_a_row(gradient, gradient.level)
        return
    for node in reachable([gradient], lambda node: () if node.op is total else node.operands):
        if node.op is total:
            yield SWAMP, _size_in_a_row(node.operands[0], node.attributes[0])


def _sizes_in_means(derived: Derived, entry_point: Equations, gradient: Node | None) -> Iterator[tuple[str, Node]]:
    """A mean of slopes over samples hides from all later sums which paths it came from."""
    values = {*derived.objective.order(), *derived.entry_points["forward"].order()}
    for node in entry_point.order([gradient]) if gradient else ():
        if node.op in (sample_mean, for_each_example) and node not in values:
            yield SWAMP, _size_in_a_row(node.operands[0], node.level)


def _size_in_a_row(term: Node, level: Level) -> Node:
    return total(_size(term), level, Level.ROW) if term.rank else absolute(total(term, level, Level.ROW))


def _size(term: Node) -> Node:
    """The sum of its entries' sizes, or a bound on that which forms no matrix."""
    if term.op is product and term.rank == sum(factor.rank for factor in term.operands):
        return multiply(*map(_size, term.operands))
    if term.op is add and term.rank > 1:
        return add(*map(_size, term.operands))
    return _size(term.operands[0]) if term.op is arrays.scatter else arrays.sum_of(absolute(term))


def _moments(size: Node) -> Node:
    """Its powers 0, 1/4, 1/2 and 2. The low ones tell the size of an ordinary path, whatever the largest is."""
    return arrays.stack([where(not_equal(size, 0), 1, 0), sqrt(sqrt(size)), sqrt(size), multiply(size, size)])
