"""The operations along the axes that a model never shows: steps and rows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..bounds import FURTHEST_START, MOST_STEPS, Bounds
from ..graph import INPUT, Node, Operation, Smoothness
from ..shapes import ONE, ZERO, Shape
from ..types import Level, Role
from .arrays import broadcast
from .elementwise import divide, equal, where

# mypy: disable-error-code="override"


class _Counter(Operation):
    """A scalar that the loops themselves provide. It is an integer if it has `limits`."""

    def __init__(self, name: str, level: Level, limits: Bounds | None = None) -> None:
        super().__init__(name)
        self.own_level, self.limits, self.keeps_integers = level, limits, limits is not None

    def bounds(self, node: Node) -> Bounds:
        assert self.limits
        return self.limits

    def shape(self) -> Shape:
        return ()

    def level(self, operands: Sequence[Node], attributes: tuple[Any, ...]) -> Level:
        return self.own_level


_STEPS, _STARTS = Bounds(ZERO, MOST_STEPS), Bounds(-FURTHEST_START, FURTHEST_START)
#: 0, 1, 2, … within this call, and how many steps the row has in it.
STEP_NUMBER = _Counter("step_number", Level.STEP, _STEPS).build([])
STEP_COUNT = _Counter("step_count", Level.ROW, _STEPS).build([])
#: `sg.time`, until a pass says how it advances, and where it resumes from. In an SDE it becomes a real number then.
TIME = _Counter("time", Level.STEP, _STARTS.plus(_STEPS)).build([])
START_TIME = INPUT.integer(Role.START, "time", (), Level.ROW, _STARTS)
#: `sg.dt` belongs to a step, so that a loss which carries it is summed over steps. Its length is the call's.
DT = _Counter("dt", Level.STEP).build([])
STEP_LENGTH = INPUT(Role.STEP, "dt", (), Level.CALL)


class Fold(Operation):
    """Folds its operand over all the points of a finer level, whether or not it varies there."""

    def __call__(self, x: Node) -> Node:
        return self.build([x])

    def shape(self, x: Node, *levels: Level) -> Shape:
        return x.shape

    def level(self, operands: Sequence[Node], attributes: tuple[Any, ...]) -> Level:
        return Level.ROW

    def level_folded(self, node: Node) -> Level:
        return Level.STEP


class _Total(Fold):
    """The sum over the points of level `over` that make up one point of level `to`."""

    linear = True

    def __call__(self, x: Node, over: Level, to: Level) -> Node:
        return x if over <= to else self.build([x], (over, to))

    def level(self, operands: Sequence[Node], attributes: tuple[Any, ...]) -> Level:
        return attributes[1]

    def level_folded(self, node: Node) -> Level:
        return node.attributes[0]

    def adjoint(self, node: Node, cotangent: Node, position: int) -> Node:
        return cotangent


class _First(Fold):
    linear = discards = keeps_integers = True

    def bounds(self, node: Node, own: Bounds) -> Bounds:
        return own.summed(ONE)

    def adjoint(self, node: Node, cotangent: Node, position: int) -> Node:
        return where(equal(STEP_NUMBER, 0), cotangent, 0)


class _Peak(Fold):
    """The maximum over time. Steps that tie share the slope equally."""

    smoothness, discards = Smoothness.KINK, True

    @staticmethod
    def _winners(node: Node) -> tuple[Node, Node]:
        wins = equal(node.operands[0], node)
        return wins, sum_over_time(where(wins, 1, 0))

    def adjoint(self, node: Node, cotangent: Node, position: int) -> Node:
        wins, count = self._winners(node)
        return where(wins, divide(cotangent, count), 0)

    def tangent(self, node: Node, tangent: Node, position: int) -> Node:
        wins, count = self._winners(node)
        return divide(sum_over_time(broadcast(where(wins, tangent, 0), node.shape)), count)


class _Final(Fold):
    """What a state is after the last step that it takes. Reverse mode starts the state's adjoint from it."""

    linear = keeps_integers = True

    def bounds(self, node: Node, own: Bounds) -> Bounds:
        return own


total, first, peak, final = _Total("total"), _First("first"), _Peak("peak"), _Final("final")


def sum_over_time(x: Node) -> Node:
    return total(x, Level.STEP, Level.ROW)
