"""The compiler's part in `estimator="difference"`: it holds the loss still, and the module adds that loss's slopes."""

from __future__ import annotations

from ...errors import ModelError
from ...ir import Node, Specification
from ...ir.operations import WIENER, estimator_of, is_draw
from ...ir.operations.elementwise import stop_gradient
from ...ir.operations.surrogates import is_hidden

#: The claim that such a module rests on.
DIFFERENCES = "estimator-difference"


def _read_by_loss(model: Specification) -> list[Node]:
    loss = model.equations.results.get("loss")
    return model.equations.order([loss]) if loss else []


def differenced_draw(model: Specification) -> Node | None:
    """One such draw in the loss is enough. Differences on the same noise serve all the other draws too."""
    draws = (node for node in _read_by_loss(model) if is_draw(node) or node.op is WIENER)
    return next((draw for draw in draws if estimator_of(draw) == "difference"), None)


def refuse_declared_slopes(model: Specification) -> None:
    """For the model as it was written."""
    draw = differenced_draw(model)
    for node in (node for node in _read_by_loss(model) if draw and is_hidden(node, 0)):
        assert draw
        raise ModelError(
            f'the draw `{draw.leaf.name}` has the estimator "difference", which sees only the values of the loss, and '
            f"so would ignore this `sg.{node.op.name}`",
            "take that out, and leave out of `wrt` what should have no gradient",
            model.equations.source_of(node, model.declared_at["loss"]),
        )


def with_loss_held(model: Specification) -> Specification:
    return model.with_equations(model.equations.with_result("loss", stop_gradient(model.equations.results["loss"])))
