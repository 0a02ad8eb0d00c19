"""The maximum over axes, and the operations that subtract it to stay finite: logsumexp, softmax and its log."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import sympy

from ..bounds import Bounds
from ..facts import Levels, Smoothness
from ..graph import Node, Operation
from ..numbers import Numbers
from ..shapes import Shape
from .arrays import Reduction, spread, sum_of
from .elementwise import Times, absolute, add, divide, equal, exp, less, log, maximum, multiply, scale, subtract, where

# mypy: disable-error-code="override"


def _repeated(reduced: Node, like: Node) -> Node:
    """`reduced`, stretched back along the axes that the operation `like` works on."""
    return spread(reduced, like.operands[0].shape, like.attributes[0])


def _summed(x: Node, like: Node) -> Node:
    return _repeated(sum_of(x, like.attributes[0]), like)


class _Max(Reduction):
    """Entries that tie share the slope equally."""

    smoothness = Smoothness.KINK
    discards = keeps_integers = keeps_range = True

    def bounds(self, node: Node, own: Bounds) -> Bounds:
        return own

    def meaning(self, numbers: Numbers, x: Any, axes: tuple[int, ...]) -> Any:
        return functools.reduce(numbers.function(maximum).reduce, axes[::-1], x)

    @staticmethod
    def _winners(node: Node) -> tuple[Node, Node]:
        wins = equal(node.operands[0], _repeated(node, node))
        return wins, sum_of(where(wins, 1, 0), node.attributes[0])

    def adjoint(self, node: Node, cotangent: Node, position: int) -> Node:
        wins, count = self._winners(node)
        return where(wins, _repeated(divide(cotangent, count), node), 0)

    def tangent(self, node: Node, tangent: Node, position: int) -> Node:
        wins, count = self._winners(node)
        return divide(sum_of(where(wins, tangent, 0), node.attributes[0]), count)


def _shifted(node: Node) -> tuple[Node, Node, Node]:
    """A finite shift, the operand less that shift, and the sum of the exponentials of that."""
    (x,), (axes,) = node.operands, node.attributes
    largest = max_of(x, axes)
    shift = where(less(absolute(largest), sympy.oo), largest, 0)
    centred = subtract(x, _repeated(shift, node))
    return shift, centred, sum_of(exp(centred), axes)


class _LogSumExp(Reduction):
    sums_exponentials = True

    def meaning(self, numbers: Numbers, x: Any, axes: tuple[int, ...]) -> Any:
        shift = numbers.shift(x, axes)
        return (numbers.function(log)(numbers.function(exp)(x - shift).sum(axes, keepdims=True)) + shift).squeeze(axes)

    def expansion(self, node: Node) -> Node:
        shift, _, total = _shifted(node)
        return add(log(total), shift)

    def adjoint(self, node: Node, cotangent: Node, position: int) -> Node:
        # Where every entry is -inf the softmax is NaN, and a cotangent of 0 must still give 0.
        return scale(_repeated(cotangent, node), softmax.build(node.operands, node.attributes))

    def tangent(self, node: Node, tangent: Node, position: int) -> Node:
        shares = where(
            _repeated(equal(absolute(node), sympy.oo), node), 0, softmax.build(node.operands, node.attributes)
        )
        return sum_of(multiply(tangent, shares), node.attributes[0])


class _Normaliser(Operation):
    def __call__(self, x: Node, axes: Sequence[int]) -> Node:
        return self.build([x], (tuple(axes),))

    def shape(self, x: Node, axes: tuple[int, ...]) -> Shape:
        return x.shape


class _Softmax(_Normaliser):
    def meaning(self, numbers: Numbers, x: Any, axes: tuple[int, ...]) -> Any:
        weights = numbers.function(exp)(x - numbers.shift(x, axes))
        return weights / weights.sum(axes, keepdims=True)

    def expansion(self, node: Node) -> Node:
        _, centred, total = _shifted(node)
        return multiply(exp(centred), _repeated(divide(1, total), node))

    def adjoint(self, node: Node, cotangent: Node, position: int, times: Times = multiply) -> Node:
        return times(node, subtract(cotangent, _summed(times(node, cotangent), node)))

    # The Jacobian is symmetric.
    tangent = adjoint  # type: ignore[assignment]


class _LogSoftmax(_Normaliser):
    def meaning(self, numbers: Numbers, x: Any, axes: tuple[int, ...]) -> Any:
        return x - np.expand_dims(logsumexp.meaning(numbers, x, axes), axes)

    def expansion(self, node: Node) -> Node:
        _, centred, total = _shifted(node)
        return subtract(centred, _repeated(log(total), node))

    def adjoint(self, node: Node, cotangent: Node, position: int) -> Node:
        return subtract(cotangent, multiply(softmax.build(node.operands, node.attributes), _summed(cotangent, node)))

    def tangent(self, node: Node, tangent: Node, position: int) -> Node:
        return subtract(tangent, _summed(multiply(softmax.build(node.operands, node.attributes), tangent), node))


max_of, logsumexp = _Max("max"), _LogSumExp("logsumexp")
softmax, log_softmax = _Softmax("softmax"), _LogSoftmax("log_softmax")
# An entry of -inf is left out.
softmax.levels_off = Levels.TWICE
logsumexp.levels_off = log_softmax.levels_off = Levels.ONCE
