"""Moves a continuous model onto a mesh, where each turn of the default clock is one substep.

A value of a step has three readings. Inside a `.d` or an integrated rate it follows the running states and time. A jump
and the law of a draw that the path reads are taken in the step's first substep. All else is taken in its last, from
what the states were in the first, and what the other substeps compute of it is thrown away.
"""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

import sympy

from ...errors import ModelError, Source
from ...ir import (
    STATE,
    Equations,
    Level,
    Node,
    Recurrence,
    Role,
    Specification,
    constant_value,
    role_of,
    topological_order,
)
from ...ir.operations import (
    ADVANCE,
    DT,
    GEOMETRIC,
    STEP_COUNT,
    STEP_NUMBER,
    TIME,
    final,
    first,
    is_draw,
    mesh,
    peak,
    product,
    total,
)
from ...ir.operations.arrays import zeros
from ...ir.operations.elementwise import (
    add,
    divide,
    equal,
    is_condition,
    logical_and,
    multiply,
    not_equal,
    power,
    where,
)
from ...ir.operations.increments import INTEGRAL
from ...ir.operations.integers import bounds_of
from ...ir.operations.integrals import with_integrals
from ...ir.operations.masks import is_mask
from ...ir.operations.pools import sample_mean
from ...ir.operations.timeline import read_at_this_step
from ...ir.types import DEFAULT_CLOCK
from ..derivatives.inner_gradients import without_gradients
from .systems import within_the_step

_FIRST, _LAST = not_equal(mesh.IS_FIRST, 0), not_equal(mesh.IS_LAST, 0)


class _Readings(NamedTuple):
    running: Node
    opening: Node
    closing: Node


def in_continuous_time(model: Specification) -> Specification:
    """With its integrals marked, where they differ from a sum, and on a mesh if it is to have one."""
    equations = model.equations
    has_jumps = any(node.op is ADVANCE and node.operands[2:] for node in equations.order())
    if not (has_mesh := mesh.has_mesh(equations, model.options)) and not has_jumps:
        return model
    equations = with_integrals(equations)
    rates = [node for node in equations.order() if node.op is INTEGRAL]
    equations = without_gradients(equations, among=set(topological_order(rates)))
    _require_steady_states(model.with_equations(equations))
    if not has_mesh:
        return model.with_equations(equations)
    rewrite = _Rewrite(equations, is_divisible=DEFAULT_CLOCK not in model.stacked_clocks)
    options = model.options | {"mesh": True, "kept_draws": rewrite.kept_draws if rewrite.is_divisible else {}}
    return dataclasses.replace(model, equations=rewrite.equations(), options=options)


def _require_steady_states(model: Specification) -> None:
    """A `.next` is one node with the expression that it was set to, so a rate would read it running."""
    equations = model.equations
    flows = [node for node in equations.order() if node.op in (ADVANCE, INTEGRAL)]
    running = {TIME, *(node.operands[0] for node in flows if node.op is ADVANCE)}
    for node in (read := within_the_step(node.operands[node.op is ADVANCE] for node in flows)):
        running |= set() if running.isdisjoint(node.operands) else {node}
    for name in model.options.get("next_is_read", ()):
        if (leaving := equations.recurrences[model.leaves[name]].next) in running and leaving in read:
            raise ModelError(
                f"a rate reads `{name}.next`, which would follow the path and not stay constant within the step",
                f"to hold a value from the step's start, write `{name}.jump = value - {name}` and read `{name}`",
                equations.source_of(leaving, model.declared_at[name]),
            )


def is_on_mesh(model: Specification) -> bool:
    return model.options.get("mesh", False)


def is_drawn_each_step(node: Node) -> bool:
    return (is_draw(node) or is_mask(node)) and node.level is Level.STEP


def _is_finite_along_the_path(term: Node) -> bool:
    """Whether it is, wherever it is at the step's end: it reads that end only through sums, products and choices."""
    read = within_the_step([term], through=set(topological_order([term])))
    ending = {node for node in read if node.op is ADVANCE or is_drawn_each_step(node)}
    for node in read:
        if node not in ending and not ending.isdisjoint(node.operands):
            exponent = constant_value(node.operands[1]) if node.op is power else None
            is_safe = node.op.is_cheap or node.op.linear or node.op is product or exponent in (2, 3, 4)
            if not (is_safe or (node.op is divide and node.operands[1] not in ending)):
                return False
            ending.add(node)
    return True


class _Rewrite:
    """A stack has an entry for each turn of the clock, so a model with one is not divisible into substeps."""

    def __init__(self, written: Equations, is_divisible: bool) -> None:
        self.written, self.is_divisible = written, is_divisible
        order = written.order()
        self.moving = {node.operands[0] for node in order if node.op is ADVANCE}
        flows = (node for node in order if node.op in (ADVANCE, INTEGRAL))
        self.read_by_path = {x for node in flows for x in read_at_this_step(node)}
        self.holders: dict[Node, Recurrence] = {}
        #: For each draw of a step, by name: whether this is the substep whose sample is not thrown away.
        self.kept_draws: dict[str, Node] = {}
        self.new: dict[Node, _Readings] = {}
        for node in order:
            self.new[node] = self._readings(node)

    def equations(self) -> Equations:
        written, recurrences = self.written, {}
        for state, (init, leaving, backward) in written.recurrences.items():
            if state in self.new:
                closing, is_discrete = self.new[leaving].closing, state.level is Level.STEP and state not in self.moving
                leaving = self._at_the_end(closing, state) if is_discrete else closing
                recurrences[state] = Recurrence(self.new[init].closing, leaving, backward)
        results = {key: self._result(key, node) for key, node in written.results.items()}
        names, sources = dict[Node, str](), dict[Node, Source]()
        for node, readings in self.new.items():
            for own in readings[::-1] if node in written.sources else ():
                sources.setdefault(own, written.sources[node])
        used = set(topological_order(results.values(), recurrences | self.holders))
        for node, name in written.names.items():
            kept = [own for own in self.new.get(node, ()) if own in used]
            names.setdefault(node if node in recurrences else (*kept, node)[0], name)
        holders = {state: rule for state, rule in self.holders.items() if state in used}
        return Equations(
            results, recurrences | holders, names, {x: sources[x] for x in names if x in sources} | sources
        )

    def _result(self, key: str, node: Node) -> Node:
        if node.level is not Level.STEP or is_condition(node):
            return self.new[node].closing
        return self._once(node) if role_of(key) is Role.OUTPUT else self._term(node)

    def _at_the_end(self, value: Node, otherwise: object) -> Node:
        return where(_LAST, value, otherwise) if self.is_divisible else value

    def _term(self, node: Node) -> Node:
        """What a substep adds to a sum over steps."""
        if node.op is INTEGRAL:
            return self.new[node].closing
        if node.op is add and node.operands[1].op is INTEGRAL:
            return add(*map(self._term, node.operands))
        return self._once(node)

    def _once(self, node: Node) -> Node:
        """It in a step's last substep, and else 0. A choice would have the gradient guard every stage before it."""
        value = self.new[node].closing
        if self.is_divisible and not node.dtype.is_integer and _is_finite_along_the_path(node):
            return multiply(mesh.IS_LAST, value)
        return self._at_the_end(value, 0)

    def _held(self, value: Node, backward: bool = False) -> Node:
        """What it was in the first substep that a pass meets of this step."""
        if not self.is_divisible:
            return value
        index = bounds_of(value).high + 1 if value.dtype.is_integer else None
        holder = STATE(Role.HELD, f"entering:{value.leaf.key}", value.shape, Level.STEP, index)
        held = where(_LAST if backward else _FIRST, value, holder)
        self.holders[holder] = Recurrence(zeros(value.shape), held, backward)
        return held

    def _readings(self, node: Node) -> _Readings:
        if node is DT or node is TIME:
            return _Readings(*((DT, mesh.LENGTH, mesh.LENGTH) if node is DT else (mesh.NOW, mesh.START, mesh.START)))
        if node in self.moving:
            return _Readings(node, node, self._held(node))
        if node.op is STATE and node.level is Level.STEP and self.written.recurrences[node].backward:
            held = self._held(node, backward=True)
            return _Readings(held, held, node)
        if is_drawn_each_step(node):
            self.kept_draws[node.leaf.name] = _FIRST if node in self.read_by_path else _LAST
            if node not in self.read_by_path:
                return _Readings(*[self._on(node, "closing")] * 3)
            held = self._held(drawn := self._on(node, "opening"))
            return _Readings(held, drawn, held)
        if single := self._single_reading(node):
            return _Readings(single, single, single)
        if node.op is sample_mean and node.level is Level.STEP:
            # A kernel adds nothing for the substeps whose mean is thrown away.
            running, opening, closing = self.new[node.operands[0]]
            return _Readings(*map(sample_mean, (running, opening, self._at_the_end(closing, 0))))
        if node.op is GEOMETRIC:
            # The metric is described in the states themselves.
            metric = [self.new[x].running for x in node.operands[1:]]
            return _Readings(*(GEOMETRIC.build([x, *metric], node.attributes) for x in self.new[node.operands[0]]))
        return _Readings(*(self._on(node, reading) for reading in _Readings._fields))

    def _on(self, node: Node, reading: str) -> Node:
        operands = tuple(getattr(self.new[x], reading) for x in node.operands)
        return node if operands == node.operands else node.op.build(operands, node.attributes)

    def _single_reading(self, node: Node) -> Node | None:
        if node.op is final:
            return node
        if node.op is INTEGRAL:
            return self._on(node, "running")
        if node.op is ADVANCE:
            state, increment, *jumps = node.operands
            jumps = [self.new[jump].opening for jump in jumps]
            jumps = [where(_FIRST, jump, 0) for jump in jumps] if self.is_divisible else jumps
            return ADVANCE.build([state, self.new[increment].running, *jumps], node.attributes)
        if not self.is_divisible:
            return None
        if node is STEP_COUNT or node is STEP_NUMBER:
            return mesh.COUNT if node is STEP_COUNT else mesh.NUMBER
        if node.op not in (total, peak, first) or node.attributes[0] is not Level.STEP:
            return None
        (x,) = node.operands
        if node.op is total:
            return total.build([self._term(x)], node.attributes)
        if node.op is peak:
            return peak.build([self._at_the_end(self.new[x].closing, -sympy.oo)], node.attributes)
        if any(y.op is ADVANCE or is_drawn_each_step(y) for y in read_at_this_step(x)):
            is_wanted = logical_and(_LAST, equal(mesh.NUMBER, 0))
            return total(where(is_wanted, self.new[x].closing, 0), Level.STEP, Level.ROW)
        return first.build([self.new[x].opening], node.attributes)
