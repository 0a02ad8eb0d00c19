"""Gaussian draws and their divergence. They are nodes until an estimator replaces them."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

from ...errors import ModelError
from ..graph import INPUT, Leaf, Node, Operation
from ..shapes import Shape, broadcast_shapes, show
from ..types import Level, Role, joined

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


class _Normal(Operation):
    """Its operands are the mean and the scales. Its attributes are its noise's leaf, its form and its estimator."""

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

    def level(self, operands: Sequence[Node], attributes: tuple[Any, ...]) -> Level:
        return attributes[0].level | super().level(operands, attributes)


class _Divergence(Operation):
    """It has the operands and attributes of its draw, and does not depend on the value drawn."""

    def shape(self, *arguments: Any) -> Shape:
        return ()

    def level(self, operands: Sequence[Node], attributes: tuple[Any, ...]) -> Level:
        return Level.STEP if attributes[0].level is Level.STEP else super().level(operands, attributes)


NORMAL, DIVERGENCE = _Normal("normal"), _Divergence("kl")


def estimator_of(draw: Node) -> str:
    return draw.attributes[2]


def uniform_noise(name: str, shape: Shape, level: Level) -> Node:
    """Independent numbers that are uniform on (0, 1), for each point of `level`."""
    return INPUT.build((), (Leaf(Role.NOISE, name, shape, level, is_uniform=True),))
