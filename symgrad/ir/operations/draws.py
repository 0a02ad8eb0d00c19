"""Draws, their laws, and the densities and divergences of those. They are nodes until a rewrite replaces them."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

import sympy

from ...errors import ModelError
from ..bounds import Bounds
from ..graph import INPUT, OPERATIONS, Leaf, Node, Operation
from ..shapes import ZERO, Shape, broadcast_shapes, show
from ..types import DType, Level, Role, joined
from .elementwise import less, where
from .integers import MOST_COUNT

#: The keywords that give a scale. The first two give one for each entry.
FORMS = ("std", "var", "cov", "factor", "precision")


def _shape(mean: Node, scales: Sequence[Node], form: str) -> Shape:
    if form in ("std", "var"):
        return broadcast_shapes(mean.shape, scales[0].shape)
    if form == "precision":
        shape = broadcast_shapes(mean.shape, *(scale.shape for scale in scales))
        if len(shape) != 1:
            raise ModelError(
                f"`precision=(d, u)` draws a vector, and its arguments have the shape {show(shape)}",
                "give vectors, or use `var=`",
            )
        return shape
    matrix = scales[0].shape
    if len(matrix) < 2 or (form == "cov" and matrix[-2] != matrix[-1]):
        raise ModelError(
            f"`{form}=` needs a {'square ' if form == 'cov' else ''}matrix or a stack, and the shape is {show(matrix)}",
            "use `std=` or `var=` for independent entries",
        )
    # A column of means is not stretched along the vectors, which would turn it into a stack of them.
    if mean.shape in ((), (1,)) or mean.shape[-1] == matrix[-2]:
        with contextlib.suppress(ModelError):
            return broadcast_shapes(mean.shape, matrix[:-1])
    raise ModelError(
        f"the mean has the shape {show(mean.shape)}, and `{form}=` has {show(matrix)}",
        f"give a mean of shape {show(matrix[:-1])}",
    )


class Draw(Operation):
    """Its operands give its law. Its attributes are its noise's leaf, the form of its law, and its estimator.

    The mean over a discrete draw is a sum, so to the analysis of jumps its value is a constant.
    """

    is_discrete = False

    def level(self, operands: Sequence[Node], attributes: tuple[Any, ...]) -> Level:
        return attributes[0].level | super().level(operands, attributes)


class _Normal(Draw):
    """Its operands are the mean and the scales."""

    def __call__(
        self,
        name: str,
        mean: Node,
        scales: Sequence[Node],
        form: str,
        estimator: str,
        level: Level,
        role: Role = Role.NOISE,
    ) -> Node:
        """A draw that is made once for each point of `level`, or of its arguments' level if that is finer."""
        shape = _shape(mean, scales, form)
        level = joined([level, mean.level, *(scale.level for scale in scales)])
        noise = Leaf(role, name, shape[:-1] + scales[0].shape[-1:] if form == "factor" else shape, level)
        return self.build([mean, *scales], (noise, form, estimator))

    def shape(self, *arguments: Any) -> Shape:
        mean, *scales, _, form, _ = arguments
        return _shape(mean, scales, form)


class _Quantile(Draw):
    """A draw that takes one uniform number for each entry. Its law has one form, and one estimator."""

    def __call__(self, name: str, operands: Sequence[Node], level: Level) -> Node:
        level = joined([level, *(operand.level for operand in operands)])
        noise = uniform_noise(name, self.shape(*operands), level).leaf
        return self.build(operands, (noise, self.name, "score" if self.is_discrete else "reparam"))

    def shape(self, *arguments: Any) -> Shape:
        return broadcast_shapes(*(x.shape for x in arguments if isinstance(x, Node)))


class _Count(_Quantile):
    """An integer from 0 to `highest`."""

    is_discrete = True

    def __init__(self, name: str, highest: int = 0) -> None:
        super().__init__(name)
        self.highest = highest

    def dtype(self, operands: Sequence[Node], attributes: tuple[Any, ...]) -> DType:
        return DType.INTEGER

    def bounds(self, node: Node, *operands: Bounds) -> Bounds:
        return Bounds(ZERO, sympy.Integer(self.highest))


class _Categorical(_Count):
    """A place along the last axis of its chances."""

    def shape(self, *arguments: Any) -> Shape:
        return arguments[0].shape[:-1]

    def bounds(self, node: Node, *operands: Bounds) -> Bounds:
        return Bounds(ZERO, node.operands[0].shape[-1] - 1)


class _Law(Operation):
    """It has the operands, attributes and shape of its draw, and no value: nothing is drawn for it."""

    def shape(self, *arguments: Any) -> Shape:
        form = arguments[-2]
        return (NORMAL if form in FORMS else OPERATIONS[form]).shape(*arguments)

    def level(self, operands: Sequence[Node], attributes: tuple[Any, ...]) -> Level:
        return attributes[0].level if attributes[0].level.clock else super().level(operands, attributes)


class _OfLaws(Operation):
    """A scalar that has a closed form in the arguments of some laws."""

    def shape(self, *arguments: Any) -> Shape:
        return ()


NORMAL, LAW = _Normal("normal"), _Law("law")
#: Their operands are a law and a point, and one or two Gaussian laws. A missing second one is N(0, I).
LOG_DENSITY, DIVERGENCE = _OfLaws("log_density"), _OfLaws("kl")
#: Their operands are the two ends, the chance of 1, the chances of all places, and the rate.
UNIFORM, BERNOULLI = _Quantile("uniform"), _Count("bernoulli", 1)
CATEGORICAL, POISSON = _Categorical("categorical"), _Count("poisson", MOST_COUNT)
UNIFORM.keeps_range = True


def is_draw(node: Node) -> bool:
    return isinstance(node.op, Draw)


def is_discrete_draw(node: Node) -> bool:
    return isinstance(node.op, Draw) and node.op.is_discrete


def is_continuous_draw(node: Node) -> bool:
    return isinstance(node.op, Draw) and not node.op.is_discrete


def is_coin(node: Node) -> bool:
    """Whether it is what a Bernoulli draw becomes: 1 if uniform noise is below a chance, and else 0."""
    if node.op is not where or (test := node.operands[0]).op is not less:
        return False
    return test.operands[0].op is INPUT and test.operands[0].leaf.is_uniform and node is where(test, 1, 0)


def estimator_of(draw: Node) -> str:
    return draw.attributes[2]


def uniform_noise(name: str, shape: Shape, level: Level) -> Node:
    """Independent numbers that are uniform on (0, 1), for each point of `level`."""
    return INPUT.build((), (Leaf(Role.NOISE, name, shape, level, is_uniform=True),))
