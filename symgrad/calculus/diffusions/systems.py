"""A model's stochastic differential equations, taken apart into drift and noise, in Itô's sense."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Container, Iterable, Mapping
from typing import TypeVar

import numpy as np
import sympy

from ...errors import ModelError, Source
from ...ir import Equations, Level, Role, Specification, between, reachable, topological_order
from ...ir.graph import TABLE, Node, constant, constant_value
from ...ir.operations import (
    ADVANCE,
    DT,
    GEOMETRIC,
    STEP_LENGTH,
    WIENER,
    arrays,
    elementwise,
    is_draw,
    is_stratonovich,
)
from ...ir.operations.arrays import gather, is_broadcast
from ...ir.operations.elementwise import Elementwise, add, multiply
from ...ir.operations.increments import INTEGRAL, PRODUCTS, Order, linear_positions, orders_in
from ...ir.operations.manifolds import BROWNIAN, Manifold, whole_of
from ...ir.operations.mesh import SUBSTEP
from ...ir.operations.surrogates import is_hidden
from ...ir.operations.timeline import Fold
from ...ir.shapes import as_ints
from ..analysis.dependences import Landscape
from ..analysis.singularities import Singularities
from ..derivatives.forward import propagate
from ..derivatives.inner_gradients import without_gradients
from ..stable.exponents import is_shift
from ..surfaces.holding import Surface, without_surfaces

#: A value for some of the states or the increments. The others have 0.
VectorField = dict[Node, Node]
UNIT = constant(1)
_Key = TypeVar("_Key")


@dataclasses.dataclass(frozen=True)
class System:
    """dx = drift dt + noise(dW), for each state x that has a `.d`. Its nodes hold no `sg.grad`, and belong to `model`.

    `metric` is that of `Metric.brownian`, if the increments came from one. `claims` are what the metrics rest on,
    and `charted` all the values that they are made of or give.
    """

    model: Specification
    increments: VectorField
    manifolds: list[Manifold]
    metric: Manifold | None
    claims: list[str]
    charted: set[Node]
    surfaces: list[Surface]

    @property
    def states(self) -> list[Node]:
        return list(self.increments)

    @functools.cached_property
    def wieners(self) -> list[Node]:
        """In the order declared."""
        found = {node.leaf.name: node for node in topological_order(self.increments.values()) if node.op is WIENER}
        return [found[name] for name in self.model.settings if name in found]

    @property
    def length(self) -> Node:
        """Of one turn of the scheme."""
        return SUBSTEP if self.model.options.get("mesh") else STEP_LENGTH

    @functools.cached_property
    def jumped(self) -> VectorField:
        """The states that have a jump, once it is added."""
        advances = (self.model.equations.recurrences[state].next for state in self.states)
        return {x: add(x, *jumps) for x, _, *jumps in (own.operands for own in advances) if jumps}

    @functools.cached_property
    def integrands(self) -> VectorField:
        """The rate of each `INTEGRAL`."""
        marks = (node for node in self.model.equations.order() if node.op is INTEGRAL)
        return {node: _part(node.operands[0], {DT: UNIT}) or arrays.zeros(node.shape) for node in marks}

    def line_of(self, state: Node) -> Source:
        equations, name = self.model.equations, state.leaf.name
        source = equations.source_of(equations.recurrences[state].next, self.model.declared_at[name])
        return source._replace(name=f"{name}.d")

    def moved_by(self, values: VectorField) -> VectorField:
        """The increments, with `dt` and each dW replaced by a value."""
        parts = {state: _part(increment, values) for state, increment in self.increments.items()}
        return {state: part for state, part in parts.items() if part}

    @functools.cached_property
    def drift(self) -> VectorField:
        """Itô's drift, of every state."""
        corrections = [halved(self.mean_bend(wiener)) for wiener in self.wieners if is_stratonovich(wiener)]
        drift = summed([self.moved_by({DT: UNIT}), *corrections])
        return {state: drift.get(state) or arrays.zeros(state.shape) for state in self.states}

    def columns(self, wieners: Iterable[Node] | None = None) -> list[VectorField]:
        """The diffusion matrix: for each entry of each dW, how it moves the states. The noise needs a fixed shape."""
        return [self.moved_by({w: unit}) for w in wieners or self.wieners for unit in self._units(w)]

    def bend(self, noise: VectorField, along: VectorField) -> VectorField:
        """How the increments that `noise` gives change when the states move as the noise `along` moves them."""
        parts, direction = self.moved_by(noise), self.moved_by(along)
        for state, part in parts.items():
            require_smooth(self.model.equations, part, direction, "this diffusion", self.line_of(state))
        # A fold of another pass does not move within a step.
        order = [node for node in topological_order(parts.values()) if not isinstance(node.op, Fold)]
        tangents = propagate(order, direction)
        return {state: tangents[part] for state, part in parts.items() if part in tangents}

    def mean_bend(self, wiener: Node) -> VectorField:
        """Σⱼ (σⱼ·∇) σⱼ over the columns σⱼ of one dW: the mean of its bend along itself, for each unit of time."""
        bend = self.bend({wiener: wiener}, {wiener: wiener})
        is_diagonal = all(is_entrywise(part, wiener) for part in bend.values())
        units = [arrays.broadcast(UNIT, wiener.shape)] if is_diagonal else self._units(wiener)
        return summed(self.bend({wiener: unit}, {wiener: unit}) for unit in units)

    def _units(self, wiener: Node) -> list[Node]:
        if sizes := sorted(map(str, sympy.Mul(*wiener.shape).free_symbols)):
            raise ModelError(
                f"`{wiener.leaf.name}` does not act entry by entry, so each of its entries needs a term of its own "
                f"here, and the size {sizes[0]} is not fixed",
                f"make it an int, or fix it with `--size {sizes[0]}=…` or `sizes=`",
                self.model.declared_at[wiener.leaf.name],
            )
        rows = np.eye(math.prod(as_ints(wiener.shape))).tolist()
        return [TABLE.build([], (wiener.shape, tuple(row))) for row in rows] if wiener.rank else [UNIT]


def ito_system(model: Specification) -> System:
    """The model's SDEs. It has no states if none has a `.d`."""
    written, surfaces = without_surfaces(model.equations)
    marks = [node for node in written.order() if node.op is GEOMETRIC]
    advances = [rule.next for state, rule in written.recurrences.items() if _advances(rule.next, state)]
    # These ride along as results, so that they are rewritten with the rest.
    kept = {Role.VARIABLE.of(k): node for k, node in enumerate(dict.fromkeys(x for m in marks for x in m.operands))}
    equations = written.with_results(written.results | kept)
    equations = equations.rewrite(lambda node: node.operands[0] if node.op is GEOMETRIC else None)
    needed = [*(equations.recurrences[a.operands[0]].next for a in advances), *map(equations.results.get, kept)]
    equations = without_gradients(equations, among=set(topological_order(filter(None, needed))))
    became = {node: equations.results[key] for key, node in kept.items()}
    equations = equations.with_results({key: equations.results[key] for key in written.results})

    manifolds = {mark: Manifold.of(mark.attributes[0], *(became[x] for x in mark.operands[1:])) for mark in marks}
    for mark, manifold in manifolds.items():
        source = written.source_of(mark, model.declared_at[""])
        require_smooth(equations, manifold.matrix, map(whole_of, manifold.coordinates), "this metric", source)
    brownian = {manifold for mark, manifold in manifolds.items() if BROWNIAN in mark.attributes[1]}
    return System(
        model.with_equations(equations),
        {a.operands[0]: equations.recurrences[a.operands[0]].next.operands[1] for a in advances},
        list(dict.fromkeys(manifolds.values())),
        brownian.pop() if len(brownian) == 1 else None,
        list(dict.fromkeys(claim for mark in marks for claim in mark.attributes[1])),
        set(topological_order(became.values())),
        surfaces,
    )


def _advances(leaving: Node, state: Node) -> bool:
    return leaving.op is ADVANCE and leaving.operands[0] is state


def require_smooth(
    equations: Equations,
    root: Node,
    states: Iterable[Node],
    what: str,
    source: Source,
    fix: str = "make it continuous, or write Itô's drift yourself and keep Euler's scheme",
) -> None:
    """Refuse a value whose slope in the states would miss some of its change."""
    varying = Equations({"root": root}).dependents(states, lambda node, _: not isinstance(node.op, Fold))
    hidden = [n for n in varying if (is_hidden(n, 0) or is_draw(n)) and not is_shift(n)]
    if faults := hidden or [fault.node for fault in Singularities(Landscape(equations, root), varying).jumps()]:
        raise ModelError(
            f"{what} must be differentiated in the states, and it reads them through a "
            f"`{min(node.op.name for node in faults)}`, whose slope would miss some of the change",
            fix,
            source,
        )


def is_steady(node: Node) -> bool:
    """Whether it stays as it is within a step, whatever it reads."""
    return isinstance(node.op, Fold) or is_draw(node)


def within_the_step(roots: Iterable[Node], through: Container[Node] = ()) -> list[Node]:
    """What the roots read, operands first, short of the folds and of the draws that are not to be passed `through`."""

    def is_closed(node: Node) -> bool:
        return is_steady(node) and node not in through

    read = reachable(roots := list(roots), lambda node: () if is_closed(node) else node.operands)
    return topological_order(roots, known=set(filter(is_closed, read)))


def moved(values: Mapping[_Key, Node], places: VectorField, through: Container[Node] = ()) -> dict[_Key, Node]:
    """The values with some nodes replaced, within the step."""
    new = dict(places)
    for node in within_the_step(values.values(), through) if places else ():
        if node not in new and any(x in new for x in node.operands):
            new[node] = node.op.build([new.get(x, x) for x in node.operands], node.attributes)
    return {key: new.get(node, node) for key, node in values.items()}


def is_entrywise(root: Node, x: Node) -> bool:
    """Whether each entry of `root` reads only the same entry of `x`."""
    return all(isinstance(node.op, Elementwise) and node.shape == x.shape for node in between(x, root))


def summed(fields: Iterable[Mapping[Node, Node]]) -> VectorField:
    result: VectorField = {}
    for field in fields:
        result |= {state: add(result[state], term) if state in result else term for state, term in field.items()}
    return result


def scaled(field: VectorField, factor: Node) -> VectorField:
    return {state: times(term, factor) for state, term in field.items() if term is not arrays.zeros(term.shape)}


def halved(field: VectorField) -> VectorField:
    return scaled(field, constant(sympy.S.Half))


def times(a: Node, b: Node) -> Node:
    """The product, with the factors that are constant in time joined first, so that this is done before the loop."""
    (steady_a, moving_a), (steady_b, moving_b) = _factors(a), _factors(b)
    if UNIT in (steady_a, steady_b):
        return multiply(a, b)
    return multiply(multiply(steady_a, steady_b), multiply(moving_a, moving_b))


def _factors(node: Node) -> tuple[Node, Node]:
    if node.level is not Level.STEP:
        return node, UNIT
    for steady, moving in (node.operands, node.operands[::-1]) if node.op is multiply else ():
        if steady.level is not Level.STEP:
            return steady, moving
    return UNIT, node


def _part(increment: Node, values: VectorField) -> Node | None:
    """None stands for 0, so that the terms which are left out cost nothing."""
    orders, parts = orders_in(increment), dict(values)
    for node in orders:
        positions = linear_positions(node, orders)
        kept = [k for k in positions if node.operands[k] in parts]
        if not kept or orders[node] is not Order.LINEAR or _has_zero_factor(node):
            continue
        operands = [parts.get(x) or arrays.zeros(x.shape) if k in positions else x for k, x in enumerate(node.operands)]
        if node.op is multiply:
            parts[node] = times(*operands)
        elif node.op in (add, elementwise.subtract) and len(kept) == 1:
            is_negated = node.op is elementwise.subtract and kept == [1]
            parts[node] = arrays.broadcast(multiply(-1 if is_negated else 1, operands[kept[0]]), node.shape)
        elif [x.op for x in operands] == [TABLE] and node.op is gather and not is_broadcast(node):
            shape, entries = operands[0].attributes
            picked = np.reshape(entries, as_ints(shape))[as_ints(node.attributes[0]).places()].ravel().tolist()
            if any(picked):
                parts[node] = TABLE.build([], (node.shape, tuple(picked))) if node.rank else constant(picked[0])
        else:
            parts[node] = node.op.build(operands, node.attributes)
    return parts.get(increment)


def _has_zero_factor(node: Node) -> bool:
    return node.op in PRODUCTS and any(constant_value(arrays.unstretched(x)) == 0 for x in node.operands)
