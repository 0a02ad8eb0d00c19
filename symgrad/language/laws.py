"""What a model can ask of a draw's law. A draw that serves only as a law is never drawn."""

from __future__ import annotations

from typing import Any

from ..errors import ModelError, checks_arguments
from ..ir import Node, Shape, show
from ..ir.operations import DIVERGENCE, LAW, LOG_DENSITY, NORMAL, is_draw
from ..ir.operations.draws import CATEGORICAL
from ..ir.operations.elementwise import is_condition, where
from ..ir.operations.integers import within
from ..ir.shapes import broadcast_shapes
from .conversion import as_node, as_node_for
from .values import Value


def _law(draw: Node) -> Node:
    return LAW.build(draw.operands, draw.attributes)


def _joint_shape(function: str, first: Node, second: Node, *draws: Node) -> Shape:
    """One of the two may repeat to fill the other. Both would give a table of all pairs, which nobody means to sum."""
    try:
        shape = broadcast_shapes(first.shape, second.shape)
    except ModelError:
        shape = None
    vectors = [draw for draw in draws if draw.attributes[1] in ("cov", "factor", "precision")]
    if shape is None or shape not in (first.shape, second.shape) or any(x.shape[-1] != shape[-1] for x in vectors):
        raise ModelError(
            f"`sg.{function}` is given the shapes {show(first.shape)} and {show(second.shape)}",
            "give equal shapes, or one that broadcasts to the other",
        )
    return shape


@checks_arguments
def log_density(draw: Any, at: Any = None) -> Value:
    """The log density of a draw's law, given earlier draws, at a value or by default at the draw itself.

    It is summed over the entries, and `at` or the law may broadcast to the other. For a discrete law it is the log
    probability, and outside the support it is -∞. A draw that nothing reads but as a law is never drawn:
    `sg.log_density(sg.normal(mu, std=s), at=y)` is a log-likelihood, and needs no samples.
    """
    if not is_draw(node := as_node(draw)):
        raise ModelError(
            "`sg.log_density` takes a draw, and this is another kind of value",
            "give it the name of an `sg.normal`, `uniform`, `bernoulli`, `categorical` or `poisson`, and the value "
            "as `at=`",
        )
    point = node if at is None else as_node_for(node.shape, at)
    point = where(point, 1, 0) if is_condition(point) else point
    if node.op is CATEGORICAL:
        if not point.dtype.is_integer:
            raise ModelError(
                "a categorical law has its probabilities at integers, and `at=` is a real number",
                "give the place itself, and declare an input with `index=K`",
            )
        point = within(point, node.operands[0].shape[-1])
    _joint_shape("log_density", node, point, node)
    return Value(LOG_DENSITY.build([_law(node), point]))


@checks_arguments
def kl(draw: Any, other: Any = None) -> Value:
    """The divergence KL(draw ‖ other) between the laws of two Gaussian draws, given earlier draws, in closed form.

    Without `other` it is from N(0, I). It is summed over the entries, and one law may broadcast to the other.
    A draw that nothing reads but as a law is never drawn.
    """
    draws = [as_node(x) for x in ([draw] if other is None else [draw, other])]
    if any(node.op is not NORMAL for node in draws):
        raise ModelError(
            "`sg.kl` takes a Gaussian draw, or two, and this is another kind of value",
            "give it the names of `sg.normal`s; for other laws, `sg.log_density(q) - sg.log_density(p, at=q)` has the "
            "divergence as its mean",
        )
    _joint_shape("kl", draws[0], draws[-1], *draws)
    return Value(DIVERGENCE.build(list(map(_law, draws))))
