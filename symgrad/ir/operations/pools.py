"""The operations along the samples of one example. Their value is the same in all of those samples, unless they say."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import sympy

from ..equations import Equations
from ..facts import Levels
from ..graph import Node, Operation
from ..numbers import POINTS, Numbers
from ..shapes import Shape
from ..types import Level
from .elementwise import absolute, equal, exp, log, scale, subtract, where

# mypy: disable-error-code="override"


class OnSamples(Operation):
    keeps_range = True

    def __call__(self, x: Node) -> Node:
        return self.build([x])

    def build(self, operands: Sequence[Node], attributes: tuple[Any, ...] = ()) -> Node:
        return operands[0] if operands[0].level is Level.CALL else super().build(operands, attributes)

    def shape(self, x: Node) -> Shape:
        return x.shape


class Pool(OnSamples):
    """`meaning` gets the samples of one example, at one step, as the points of its operand."""


class _Mean(Pool):
    linear = True

    def meaning(self, numbers: Numbers, x: Any) -> Any:
        return x.sum(POINTS, keepdims=True) / x.shape[POINTS]

    def adjoint(self, node: Node, cotangent: Node, position: int) -> Node:
        return self(cotangent)


def _log_mean_exp(numbers: Numbers, x: Any) -> Any:
    shift = numbers.shift(x, (x.ndim + POINTS,))
    return numbers.function(log)(sample_mean.meaning(numbers, numbers.function(exp)(x - shift))) + shift


class _LogMeanExp(Pool):
    levels_off, sums_exponentials = Levels.ONCE, True

    def meaning(self, numbers: Numbers, x: Any) -> Any:
        return _log_mean_exp(numbers, x)

    def adjoint(self, node: Node, cotangent: Node, position: int) -> Node:
        # Where every sample is -inf the weights are NaN, and a cotangent of 0 must still give 0.
        return scale(sample_mean(cotangent), weights_of(node))

    def tangent(self, node: Node, tangent: Node, position: int) -> Node:
        return sample_mean(scale(where(equal(absolute(node), sympy.oo), 0, weights_of(node)), tangent))


def weights_of(pooled: Node) -> Node:
    """Each sample's share in a `sample_log_mean_exp`. Their mean is 1."""
    return exp(subtract(pooled.operands[0], pooled))


class _OfOthers(Pool):
    """For each sample, the `sample_log_mean_exp` of the others, or 0 if there are none. Only a baseline reads it."""

    keeps_range = False

    def meaning(self, numbers: Numbers, x: Any) -> Any:
        if (count := x.shape[POINTS]) == 1:
            return numbers.array(np.zeros(x.shape, int))
        return np.concatenate([_log_mean_exp(numbers, np.delete(x, k, POINTS)) for k in range(count)], POINTS)

    def passes_derivative(self, position: int) -> bool:
        return False


class _ForEachExample(OnSamples):
    """Its operand, which all samples share. A kernel computes that once, and takes the mean of its cotangents first."""

    linear = True

    def meaning(self, numbers: Numbers, x: Any) -> Any:
        return x

    def adjoint(self, node: Node, cotangent: Node, position: int) -> Node:
        return self(cotangent)


class _SampleCount(Operation):
    def shape(self) -> Shape:
        return ()


sample_mean, sample_log_mean_exp = _Mean("mean_over_samples"), _LogMeanExp("logmeanexp_over_samples")
log_mean_exp_of_others, for_each_example = _OfOthers("logmeanexp_over_others"), _ForEachExample("for_each_example")
SAMPLE_COUNT = _SampleCount("samples").build([])


def is_pool(node: Node) -> bool:
    return isinstance(node.op, Pool)


def has_pools(equations: Equations) -> bool:
    """Whether a sample's results depend on the call's other samples, or on their number."""
    return any(is_pool(node) or node is SAMPLE_COUNT for node in equations.order())


def differing(equations: Equations, origins: Iterable[Node]) -> set[Node]:
    """What differs between the samples of an example, if the `origins` do."""
    alike = (sample_mean, sample_log_mean_exp, for_each_example)
    return equations.dependents(origins, lambda node, _: node.op not in alike)
