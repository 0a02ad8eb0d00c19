"""The interpreter of equations, for any kind of number.

It knows only what each operation means. It uses no derivative rule, no expansion and no kernel.
"""

from __future__ import annotations

import copy
import functools
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .equations import Equations, Recurrence, reachable, topological_order
from .graph import INPUT, TABLE, Node, constant
from .lengths import clocks_in
from .numbers import HIDDEN, POINTS, VARIANTS, Numbers
from .operations import timeline
from .operations.elementwise import Elementwise, maximum
from .operations.pools import SAMPLE_COUNT, is_pool
from .points import Point, Steps, steps_of
from .types import DType, Level

Function = Callable[..., np.ndarray]


class Evaluation:
    """The values of nodes at one point. `variants` replaces some inputs by arrays with one more axis, at the end."""

    def __init__(
        self,
        numbers: Numbers,
        point: Point,
        recurrences: Mapping[Node, Recurrence] = {},
        variants: Mapping[str, np.ndarray] = {},
    ) -> None:
        self.numbers, self.point, self.recurrences, self.variants = numbers, point, recurrences, variants
        #: Each has the axes (*shape, point of its level, variant).
        self.values: dict[Node, np.ndarray] = {}

    def steps_at(self, level: Level) -> Steps:
        return steps_of(self.point.lengths_on(level.clock))

    def value(self, node: Node) -> np.ndarray:
        """Computed now, if it has not been."""
        if node not in self.values:
            self.compute(_sweeps(topological_order([node], self.recurrences, self.values), self.recurrences))
        return self.values[node]

    def at_level(self, node: Node, level: Level | None = None) -> np.ndarray:
        """`node` at each point of `level`, by default its own."""
        value = self.value(node)
        if level is None or level is node.level:
            return value
        if node.level is Level.ROW:
            return value.take(self.steps_at(level).row, POINTS)
        return value.repeat(len(self.point.lengths if level is Level.ROW else self.steps_at(level).row), POINTS)

    def entries(self, node: Node, level: Level | None = None) -> np.ndarray:
        """Every number of the first variant, point by point."""
        value = self.at_level(node, level)[..., 0]
        return value.transpose(-1, *range(value.ndim - 1)).ravel()

    def is_finite(self, node: Node) -> bool:
        return bool(np.all(abs(self.value(node)) < np.inf))

    def array(self, node: Node, level: Level | None = None) -> np.ndarray:
        """The first variant, laid out like an input, with 0 past a row's length."""
        level = node.level if level is None else level
        value = self.at_level(node, level)
        if level.clock:
            longest = max(self.point.lengths_on(level.clock), default=0)
            value = self._taken(value, self.steps_at(level).position[:, :longest].ravel())
        return np.moveaxis(value[..., 0], -1, 0).reshape(self.point.array_shape(node, level))

    def operands(self, node: Node) -> list[np.ndarray]:
        """With hidden axes that broadcast against one another."""
        if node.level.clock and len(self.point.lengths) > 1:
            return [self.at_level(x, node.level) if x.level is Level.ROW else self.values[x] for x in node.operands]
        return [self.values[x] for x in node.operands]

    def function(self, node: Node) -> Function:
        """What gives `node` from its operands."""
        op = node.op
        if isinstance(op, Elementwise):
            return self.numbers.function(op)
        if isinstance(op, timeline.Fold):
            return lambda _: self._folded(node)
        if is_pool(node):
            return functools.partial(self._pooled, node)
        if node is SAMPLE_COUNT:
            return lambda: self.numbers.array(np.full((1, 1), self.point.samples or len(self.point.lengths)))
        if op in (INPUT, constant, TABLE, timeline.step_number, timeline.step_count, timeline.time_on):
            return functools.partial(self._given, node)
        attributes = self.point.attributes(node)
        return lambda *operands: op.meaning(self.numbers, *operands, *attributes)

    def compute(self, sweeps: Sequence[_Sweep]) -> None:
        with self.numbers.arithmetic():
            for before, states, looped, after in sweeps:
                self._at_once(before)
                if states:
                    self._scan(states, {node: self._in_rows(node) for node in looped})
                self._at_once(after)

    def _at_once(self, nodes: list[Node]) -> None:
        for node in nodes:
            rows = self.steps_at(node.level).row if node.level.clock else np.arange(len(self.point.lengths))
            value = self._in_rows(node)(rows, *self.operands(node))
            # What only an example's own steps tie to its row is the same in all rows.
            is_shared = node.level is Level.ROW and not any(x.level for x in node.operands) and value.shape[POINTS] == 1
            self.values[node] = value.repeat(len(self.point.lengths), POINTS) if is_shared else value

    def _rounding(self, node: Node) -> Function:
        return (self.numbers.exactly if node.dtype.is_integer else self.numbers.rounding)(self.function(node))

    def _in_rows(self, node: Node) -> Function:
        """What gives `node` from the row of each point, and its operands.

        Ragged stacks are cut to each row's own length, so no meaning ever sees padding. The result is padded with 0.
        """
        if not (self.point.groups and _has_own_steps(node)) or _waits(node):
            function = self._rounding(node)
            return lambda _, *operands: function(*operands)
        is_given, cases = node.op is INPUT, list[tuple[np.ndarray, Any, Function]]()
        for members, point in self.point.groups:
            (alike := copy.copy(self)).point = point
            cuts = [
                tuple(map(slice, point.resolved(x.shape))) for x in (node, *([node] if is_given else node.operands))
            ]
            cases.append((members, cuts, np.asarray if is_given else alike._rounding(node)))
        shape = self.point.padded(node.shape)

        def padded(rows: np.ndarray, *operands: np.ndarray) -> np.ndarray:
            operands, parts = (self._rounding(node)(),) if is_given else operands, []
            for members, (place, *cuts), function in cases:
                if len(at := np.flatnonzero(members[rows])):
                    own = (x[(*cut, at if x.shape[POINTS] > 1 else [0])] for x, cut in zip(operands, cuts, strict=True))
                    parts.append(((*place, at), function(*own)))
            blank = np.zeros((*shape, len(rows), max((part.shape[VARIANTS] for _, part in parts), default=1)), int)
            result = blank.astype(bool) if node.dtype is DType.CONDITION else self.numbers.array(blank)
            for entries, part in parts:
                result = result.astype(part.dtype, copy=False) if part.dtype == np.int64 else result
                result[entries] = part
            return result

        return padded

    def _scan(self, states: list[Node], body: dict[Node, Function]) -> None:
        rules = [self.recurrences[state] for state in states]
        read = {x for node in body for x in node.operands}.union(rule.next for rule in rules).difference(states, body)
        order, frames = -1 if rules[0].backward else 1, list[dict[Node, np.ndarray]]()
        starts = [self.at_level(rule.init, Level.ROW) for rule in rules]
        current = [start[..., :0, :] for start in starts]
        steps = self.steps_at(level := states[0].level)
        for span in steps.spans[::order]:
            rows = steps.row[span]
            places: dict[Level, Any] = {Level.CALL: slice(None), Level.ROW: rows, level: span}
            frame = {node: self.values[node][..., places[node.level], :] for node in read}
            for state, value, start in zip(states, current, starts, strict=True):
                # Going forward rows drop out, and going backward they join in.
                joining = rows[value.shape[POINTS] :]
                frame[state] = _joined([value, start[..., joining, :]]) if len(joining) else value[..., : len(rows), :]
            for node, function in body.items():
                frame[node] = function(rows, *map(frame.__getitem__, node.operands))
            current = [frame[x] if x.level else frame[x].repeat(len(rows), POINTS) for _, x, _ in rules]
            frames.append(frame)
        for node in (*states, *body):
            self.values[node] = _joined([frame[node] for frame in frames[::order]])

    def _given(self, node: Node) -> np.ndarray:
        numbers, point = self.numbers, self.point
        if node.op is constant:
            return np.array([[numbers.constant(node.attributes[0], point.sizes)]])
        if node.op is TABLE:
            return numbers.array(np.expand_dims(point.attributes(node)[0], HIDDEN))
        if node.op is timeline.step_count:
            return numbers.array(np.array(point.lengths_on(*node.attributes))[:, None])
        steps = self.steps_at(node.level)
        if node.op is not INPUT:
            return numbers.array(steps.step[:, None])
        key = node.leaf.key
        value = self.variants[key] if key in self.variants else np.asarray(point.inputs[key])[..., None]
        if node.level and len(value) == 1:
            # All rows may share an input.
            value = value.repeat(len(point.lengths), 0)
        if node.level is not Level.ROW:
            value = value[steps.row, steps.step] if node.level else value[None]
        return numbers.array(value.transpose(*range(1, value.ndim - 1), 0, -1))

    def _taken(self, value: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """Some of its points, and 0 for the position -1."""
        zero = self.numbers.array(np.zeros((*value.shape[:POINTS], 1, 1), int))
        return _joined([value, zero]).take(positions, POINTS)

    def _pooled(self, node: Node, value: np.ndarray) -> np.ndarray:
        """At each step, the samples of an example are those of its rows that take that step."""
        count = len(self.point.lengths)
        steps = self.steps_at(node.level) if node.level.clock else None
        row, step = (steps.row, steps.step) if steps else (np.arange(count), 0)
        places = step * count + row // (self.point.samples or count)
        result = value.astype(float if value.dtype.kind == "i" else value.dtype)
        for place in np.unique(places):
            result[..., places == place, :] = node.op.meaning(self.numbers, result[..., places == place, :])
        return result

    def _folded(self, node: Node) -> np.ndarray:
        (x,), over = node.operands, node.attributes[0]
        position = self.steps_at(over).position
        last = position.max(1)
        if node.op is timeline.final:
            init, leaving, backward = self.recurrences[x]
            left = self._taken(self.at_level(leaving, over), position[:, 0] if backward else last)
            return np.where(last[:, None] < 0, self.values[init], left)
        value = self.at_level(x, over)
        if node.op is timeline.stack_over_time:
            return np.moveaxis(self._taken(value, position), POINTS, 0)
        if node.op is timeline.first:
            return self._taken(value, position[:, 0])
        if node.op is timeline.peak:
            repeated = self._taken(value, np.where(position < 0, last[:, None], position))
            largest = self.numbers.function(maximum).reduce(repeated, POINTS)
            return np.where(last[:, None] < 0, self.numbers.array(np.full(1, -np.inf)), largest)
        return self._taken(value, position if node.level else np.arange(-1, value.shape[POINTS])[None]).sum(POINTS)


def _has_own_steps(node: Node) -> bool:
    lengths = (length for part in (node, *node.operands) for length in part.shape)
    return bool(clocks_in(*lengths, *node.op.lengths_read(node.attributes)))


def _joined(parts: list[np.ndarray]) -> np.ndarray:
    """The points of one after those of another."""
    count = max(part.shape[VARIANTS] for part in parts)
    return np.concatenate([x if x.shape[VARIANTS] == count else x.repeat(count, VARIANTS) for x in parts], POINTS)


class Interpreter:
    """Equations, put in order once so that they can be run at many points."""

    def __init__(self, equations: Equations, kind: Callable[..., Numbers]) -> None:
        self.equations, self.order, self.kind = equations, equations.order(), kind
        self.sweeps = _sweeps(self.order, equations.recurrences)

    def run(self, point: Point, *precision: Any, variants: Mapping[str, np.ndarray] = {}) -> Evaluation:
        """`precision` is what its kind of number is made with."""
        evaluation = Evaluation(self.kind(*precision), point, self.equations.recurrences, variants)
        evaluation.compute(self.sweeps)
        return evaluation


class _Sweep(NamedTuple):
    """A pass over time: what its states do not reach, the states, what lies between them, and the rest."""

    before: list[Node]
    states: list[Node]
    looped: list[Node]
    after: list[Node]


def _sweeps(order: list[Node], recurrences: Mapping[Node, Recurrence]) -> list[_Sweep]:
    groups, sweeps = defaultdict(list), []
    for node, number in _earliest_sweeps(order, recurrences).items():
        groups[number].append(node)
    for _, nodes in sorted(groups.items()):
        fed = set(states := [node for node in nodes if node in recurrences])
        for node in nodes:
            if not fed.isdisjoint(node.operands):
                fed.add(node)
        read = defaultdict[Node, tuple[Node, ...]](tuple, {node: node.operands for node in fed})
        feeding = set(reachable((recurrences[state].next for state in states), read.__getitem__))
        reached = [node for node in nodes if node in fed and node.operands]
        looped, after = [x for x in reached if x in feeding], [x for x in reached if x not in feeding]
        sweeps.append(_Sweep([node for node in nodes if node not in fed], states, looped, after))
    return sweeps


def _waits(node: Node) -> bool:
    """Whether it needs its operand at all points."""
    return isinstance(node.op, timeline.Fold) or is_pool(node)


def _earliest_sweeps(order: list[Node], recurrences: Mapping[Node, Recurrence]) -> dict[Node, int]:
    """Passes take turns: forward and backward on the first clock, then on the second, and so on."""
    clocks = sorted({node.level.clock for node in order if node in recurrences})
    users = defaultdict(list)
    for node in order:
        for origin in recurrences[node][:2] if node in recurrences else node.operands:
            users[origin].append(node)
    sweep = dict.fromkeys(order, 0)
    pending = [node for node in order if node in recurrences or _waits(node)]
    limit = 2 * max(len(clocks), 1) * len(pending)
    for node in pending:
        if rule := recurrences.get(node):
            earliest = max(sweep.get(rule.init, 0), sweep.get(rule.next, 0))
            earliest += (2 * clocks.index(node.level.clock) + rule.backward - earliest) % (2 * len(clocks))
        else:
            earliest = max(sweep.get(x, 0) for x in node.operands) + _waits(node)
        if earliest > limit:
            raise ValueError("a state depends on what exists only after its own last step")
        if earliest > sweep[node]:
            sweep[node] = earliest
            pending += users[node]
    return sweep
