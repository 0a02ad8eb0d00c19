"""A reference interpreter of equations, in arbitrary precision.

It knows only what each operation means. It uses no derivative rule, no expansion and no kernel.
"""

from __future__ import annotations

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import sympy

from ...ir.equations import Equations
from ...ir.graph import INPUT, STATE, TABLE, Node, constant
from ...ir.operations import elementwise, timeline
from ...ir.operations.arrays import gather
from ...ir.operations.linalg import Factorisation
from ...ir.operations.softmax import max_of
from ...ir.shapes import with_lengths
from ...ir.types import Level, Role, role_of
from . import precise

#: The values of the nodes at one point of a level, with those of the coarser levels.
Frame = dict[Node, Any]
_FOLDS: dict[str, Callable[[Any, Any], Any]] = {"total": np.add, "first": lambda a, b: a, "peak": precise.maximum}


@dataclasses.dataclass(frozen=True)
class Point:
    """Where equations are evaluated: the sizes, the steps in each row, and an array for each leaf's key.

    An array has the axes (row, step, *shape), less those that its level lacks. Steps past a row's length are not
    read. `shortened` gives other lengths to use for long axes and the positions in them.
    """

    sizes: Mapping[sympy.Symbol, int]
    lengths: tuple[int, ...]
    inputs: Mapping[str, Any]
    shortened: Mapping[int, int] = dataclasses.field(default_factory=dict)

    def resolved(self, attribute: Any) -> Any:
        """A length, a shape or the attributes of an array operation, with ints for lengths."""
        sizes = tuple(self.sizes.items())
        return with_lengths(attribute, lambda length: self.shortened.get(whole := _whole(length, sizes), whole))

    def array_shape(self, node: Node, level: Level | None = None) -> tuple[int, ...]:
        outer = (len(self.lengths), max(self.lengths, default=0))
        return outer[: (node.level if level is None else level).depth] + self.resolved(node.shape)

    @property
    def has_starts(self) -> bool:
        """Whether the caller says where the states or the clock start."""
        return any(np.any(value) for key, value in self.inputs.items() if role_of(key) in (Role.GIVEN, Role.START))

    def with_inputs(self, inputs: Mapping[str, Any]) -> Point:
        return dataclasses.replace(self, inputs={**self.inputs, **inputs})


@functools.lru_cache(maxsize=4096)
def _whole(length: sympy.Expr, sizes: tuple[tuple[sympy.Symbol, int], ...]) -> int:
    return int(length.xreplace(dict(sizes)))


def evaluate(equations: Equations, point: Point, bits: int = precise.BITS) -> dict[str, np.ndarray]:
    """Each result, as an array of `gmpy2.mpfr` laid out like an input of its level."""
    evaluation = Interpreter(equations).run(point, bits)
    return {key: evaluation.array(node) for key, node in equations.results.items()}


class Evaluation:
    """The value of every node at every row and step."""

    def __init__(self, point: Point) -> None:
        self.point = point
        #: For each level, its frames by position: (), (row,) or (row, step).
        self.frames: dict[Level, dict[tuple[int, ...], Frame]] = {
            Level.CALL: {(): {}},
            Level.ROW: {(row,): {} for row in range(len(point.lengths))},
            Level.STEP: {(row, step): {} for row, length in enumerate(point.lengths) for step in range(length)},
        }

    def array(self, node: Node, level: Level | None = None) -> np.ndarray:
        """`node` at each point of `level`, by default its own, and 0 past a row's length."""
        level = node.level if level is None else level
        result = np.full(self.point.array_shape(node, level), precise.ZERO, object)
        for position, frame in self.frames[level].items():
            result[position] = frame[node]
        return result

    def entries(self, node: Node, level: Level | None = None) -> list[Any]:
        """Every number that `node` takes, at each point of `level` if that is given."""
        values = [frame[node] for frame in self.frames[node.level if level is None else level].values()]
        return [number for value in values for number in value.flat] if node.shape else values

    def within(self, position: tuple[int, ...], level: Level) -> list[Frame]:
        """The frames of `level` that make up one position of a coarser level, in order."""
        return [frame for inner, frame in self.frames[level].items() if inner[: len(position)] == position]


class Interpreter:
    """Equations, put in order once so that they can be run at many points."""

    def __init__(self, equations: Equations) -> None:
        self.equations, self.order = equations, equations.order()
        sweep_of = _sweeps(equations, self.order)
        self.sweeps: list[list[Node]] = [[] for _ in range(1 + max(sweep_of.values(), default=0))]
        for node in self.order:
            self.sweeps[sweep_of[node]].append(node)

    def run(self, point: Point, bits: int = precise.BITS, exponent: int = precise.EXPONENT) -> Evaluation:
        evaluation = Evaluation(point)
        with precise.precision(bits, exponent):
            for number, nodes in enumerate(self.sweeps):
                for node in nodes:
                    if node.level is not Level.STEP:
                        self._outside_loop(node, evaluation)
                self._loop([node for node in nodes if node.level is Level.STEP], bool(number % 2), evaluation)
        return evaluation

    def _outside_loop(self, node: Node, evaluation: Evaluation) -> None:
        point = evaluation.point
        function = None if isinstance(node.op, timeline.Fold) else _function(node, point)
        for position, frame in evaluation.frames[node.level].items():
            if isinstance(node.op, timeline.Fold):
                value = self._fold(node, frame, evaluation.within(position, node.op.level_folded(node)), point)
            else:
                value = function(*map(frame.__getitem__, node.operands)) if function else _given(node, position, point)
            for finer in (frames for level, frames in evaluation.frames.items() if level >= node.level):
                for inner, inner_frame in finer.items():
                    if inner[: len(position)] == position:
                        inner_frame[node] = value

    def _loop(self, nodes: list[Node], backward: bool, evaluation: Evaluation) -> None:
        point = evaluation.point
        rules = {node: self.equations.recurrences[node] for node in nodes if node.op is STATE}
        body = [(node, _function(node, point)) for node in nodes if node.op is not STATE]
        for row, length in enumerate(point.lengths):
            states = {state: evaluation.frames[Level.ROW][row,][rule.init] for state, rule in rules.items()}
            for step in reversed(range(length)) if backward else range(length):
                frame = evaluation.frames[Level.STEP][row, step]
                frame.update(states)
                read = frame.__getitem__
                for node, function in body:
                    frame[node] = function(*map(read, node.operands)) if function else _given(node, (row, step), point)
                states = {state: frame[rule.next] for state, rule in rules.items()}

    def _fold(self, node: Node, outer: Frame, frames: list[Frame], point: Point) -> Any:
        (operand,) = node.operands
        if node.op is timeline.final:
            rule = self.equations.recurrences[operand]
            return frames[0 if rule.backward else -1][rule.next] if frames else outer[rule.init]
        if not frames:
            return np.full(point.resolved(node.shape), precise.ZERO, object)[()]
        return functools.reduce(_FOLDS[node.op.name], [frame[operand] for frame in frames])


def _sweeps(equations: Equations, order: list[Node]) -> dict[Node, int]:
    """The earliest pass over time in which each node can be computed. Even passes go forward, odd ones backward."""
    users = defaultdict(list)
    for node in order:
        for origin in equations.origins(node):
            users[origin].append(node)
    sweep = dict.fromkeys(order, 0)
    pending = [node for node in order if node.op is STATE or isinstance(node.op, timeline.Fold)]
    limit = 2 * len(pending)
    for node in pending:
        if node.op is STATE:
            rule = equations.recurrences[node]
            earliest = max(sweep[rule.init], sweep[rule.next])
            earliest += (earliest + rule.backward) % 2
        else:
            earliest = max(sweep[operand] for operand in node.operands) + isinstance(node.op, timeline.Fold)
        if earliest > limit:
            raise ValueError("a state depends on what exists only after its own last step")
        if earliest > sweep[node]:
            sweep[node] = earliest
            pending += users[node]
    return sweep


def _given(node: Node, position: tuple[int, ...], point: Point) -> Any:
    """A value that comes from the point itself."""
    if node.op is INPUT:
        return precise.numbers(np.asarray(point.inputs[node.leaf.key])[position])
    return precise.numbers(point.lengths[position[0]] if node is timeline.STEP_COUNT else position[1])


def _function(node: Node, point: Point) -> Callable[..., Any] | None:
    """What gives `node` from its operands, for one row and step. None for what the point gives."""
    op = node.op
    if isinstance(op, elementwise.Elementwise):
        return precise.function(op, bool(node.shape))
    if op is INPUT or node in (timeline.STEP_NUMBER, timeline.STEP_COUNT, timeline.TIME):
        return None
    if op is constant:
        number = precise.exact(node.attributes[0], point.sizes)
        return lambda: number
    if op is TABLE:
        whole = np.reshape(node.attributes[1], [int(length) for length in node.shape])
        table = precise.numbers(whole[tuple(map(slice, point.resolved(node.shape)))])
        return lambda: table
    if op is max_of:
        # NumPy's maximum of objects would drop a NaN.
        return lambda x: functools.reduce(lambda y, axis: precise.maximum.reduce(y, axis), node.attributes[0][::-1], x)
    if definition := definition_of(node):
        return _composed(*definition, point)
    attributes = (*point.resolved(node.attributes), *[precise.apply] * isinstance(op, Factorisation))
    if op is gather:
        return lambda *operands: np.asarray(op.meaning(*operands, *attributes))[()]
    return lambda *operands: precise.numbers(op.meaning(*operands, *attributes))


def definition_of(node: Node) -> tuple[Node, tuple[Node, ...]] | None:
    """For an operation with no meaning of its own, its textbook form and the operands of that."""
    if not node.op.definition_in_graph(node):
        return None
    # On its own operands a definition may simplify, and then read what they are made from.
    operands = tuple(INPUT(Role.VARIABLE, str(k), x.shape, Level.CALL) for k, x in enumerate(node.operands))
    return node.op.definition_in_graph(node.op.build(operands, node.attributes)), operands  # type: ignore[return-value]


def _composed(part: Node, operands: tuple[Node, ...], point: Point) -> Callable[..., Any]:
    """`part` of a definition, as a function of the operands of what it defines."""
    if part in operands:
        return lambda *values: values[operands.index(part)]
    function, arguments = _function(part, point), [_composed(inner, operands, point) for inner in part.operands]
    assert function is not None
    return lambda *values: function(*(argument(*values) for argument in arguments))
