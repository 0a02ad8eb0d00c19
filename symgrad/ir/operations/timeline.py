"""The operations along the axes that a model never shows: steps and rows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ..bounds import FURTHEST_START, MOST_STEPS, Bounds
from ..equations import Equations, reachable, substituted
from ..graph import INPUT, Node, Operation, Smoothness
from ..lengths import own_steps
from ..shapes import ONE, ZERO, Shape
from ..types import DEFAULT_CLOCK, Level, Role
from .arrays import broadcast, take
from .elementwise import divide, equal, scale, where

# mypy: disable-error-code="override"


class _Counter(Operation):
    """A scalar that the loops over a clock provide. It is an integer if it has `limits`."""

    def __init__(self, name: str, per_step: bool, limits: Bounds | None = None) -> None:
        super().__init__(name)
        self.per_step, self.limits, self.keeps_integers = per_step, limits, limits is not None

    def __call__(self, clock: str) -> Node:
        return self.build([], (clock,))

    def bounds(self, node: Node) -> Bounds:
        assert self.limits
        return self.limits

    def shape(self, clock: str) -> Shape:
        return ()

    def level(self, operands: Sequence[Node], attributes: tuple[Any, ...]) -> Level:
        return Level.on(*attributes) if self.per_step else Level.ROW


_STEPS, _STARTS = Bounds(ZERO, MOST_STEPS), Bounds(-FURTHEST_START, FURTHEST_START)
#: 0, 1, 2, … within this call, and how many steps the row has in it.
step_number, step_count = _Counter("step_number", True, _STEPS), _Counter("step_count", False, _STEPS)
#: `sg.time`, until a pass says how it advances, and where it resumes from. In an SDE it becomes a real number then.
time_on = _Counter("time", True, _STARTS.plus(_STEPS))


def start_time(clock: str) -> Node:
    return INPUT.integer(Role.START, clock, (), Level.ROW, _STARTS)


STEP_NUMBER, STEP_COUNT, TIME = (of(DEFAULT_CLOCK) for of in (step_number, step_count, time_on))
#: `sg.dt` belongs to a step, so that a loss which carries it is summed over steps. Its length is the call's.
DT = _Counter("dt", True)(DEFAULT_CLOCK)
STEP_LENGTH = INPUT(Role.STEP, "dt", (), Level.CALL)


class Fold(Operation):
    """Folds its operand over all the points of the level `over`, whether or not it varies there."""

    def __call__(self, x: Node, over: Level | None = None) -> Node:
        return self.build([x], (over or level_of_steps(x),))

    def shape(self, x: Node, *levels: Level) -> Shape:
        return x.shape

    def level(self, operands: Sequence[Node], attributes: tuple[Any, ...]) -> Level:
        return Level.ROW

    def level_folded(self, node: Node) -> Level:
        return node.attributes[0]


def level_of_steps(x: Node) -> Level:
    """That of its own clock, or else of the default one."""
    return x.level if x.level.clock else Level.STEP


def has_other_clocks(equations: Equations) -> bool:
    return any(node.level.clock not in ("", DEFAULT_CLOCK) for node in equations.order())


def read_at_this_step(root: Node) -> list[Node]:
    """What `root` reads, up to the states and the folds."""
    return reachable([root], lambda node: () if isinstance(node.op, Fold) else node.operands)


def replaced_at_this_step(root: Node, replacements: Mapping[Node, Node]) -> Node:
    """The folds that it reads stay as they are."""
    return substituted(root, replacements, lambda old, _: old if isinstance(old.op, Fold) else None)


class _Total(Fold):
    """The sum over the points of level `over` that make up one point of level `to`."""

    linear = True

    def __call__(self, x: Node, over: Level, to: Level) -> Node:
        return x if over <= to else self.build([x], (over, to))

    def level(self, operands: Sequence[Node], attributes: tuple[Any, ...]) -> Level:
        return attributes[1]

    def adjoint(self, node: Node, cotangent: Node, position: int) -> Node:
        return cotangent


class _First(Fold):
    linear = discards = keeps_integers = keeps_range = True

    def bounds(self, node: Node, own: Bounds) -> Bounds:
        return own.summed(ONE)

    def adjoint(self, node: Node, cotangent: Node, position: int) -> Node:
        return where(equal(step_number(self.level_folded(node).clock), 0), cotangent, 0)


class _Peak(Fold):
    """The maximum over time. Steps that tie share the slope equally."""

    smoothness, discards, keeps_range = Smoothness.KINK, True, True

    @staticmethod
    def _winners(node: Node) -> tuple[Node, Node]:
        wins = equal(node.operands[0], node)
        return wins, total(where(wins, 1, 0), node.attributes[0], Level.ROW)

    def adjoint(self, node: Node, cotangent: Node, position: int) -> Node:
        wins, count = self._winners(node)
        return where(wins, divide(cotangent, count), 0)

    def tangent(self, node: Node, tangent: Node, position: int) -> Node:
        wins, count = self._winners(node)
        # Over no steps it is -∞, and does not move.
        return scale(
            total(broadcast(where(wins, tangent, 0), node.shape), node.attributes[0], Level.ROW), divide(1, count)
        )


class _Stack(Fold):
    """All of a row's own steps, along a new first axis."""

    linear = keeps_integers = keeps_range = True

    def shape(self, x: Node, over: Level) -> Shape:
        return (own_steps(over.clock), *x.shape)

    def bounds(self, node: Node, own: Bounds) -> Bounds:
        return own

    def adjoint(self, node: Node, cotangent: Node, position: int) -> Node:
        return take(cotangent, step_number(self.level_folded(node).clock))


class _Final(Fold):
    """What a state is after the last step that it takes. Reverse mode starts the state's adjoint from it."""

    linear = keeps_integers = keeps_range = True

    def bounds(self, node: Node, own: Bounds) -> Bounds:
        return own

    def __call__(self, state: Node) -> Node:
        return self.build([state], (state.level,))


total, first, peak, final = _Total("total"), _First("first"), _Peak("peak"), _Final("final")
stack_over_time = _Stack("stack_over_time")


def sum_over_time(x: Node) -> Node:
    return total(x, level_of_steps(x), Level.ROW)
