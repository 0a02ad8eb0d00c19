"""Writes out each `sg.log_density` and `sg.kl`. All later passes then see ordinary equations in the laws' arguments."""

from __future__ import annotations

from ...errors import ModelError
from ...ir import Node, Specification
from ...ir.operations import DIVERGENCE, FORMS, LAW, LOG_DENSITY, estimator_of, is_draw
from ...ir.shapes import broadcast_shapes
from .choice import INTEGRATED, declared_at
from .estimators import at_their_levels, with_checks
from .gaussians import gaussian_of, is_a_stack
from .laws import law_of


def closed_form(node: Node) -> Node | None:
    if node.op is LOG_DENSITY:
        return law_of(node.operands[0]).log_density(node.operands[1])
    if node.op is not DIVERGENCE:
        return None
    shape = broadcast_shapes(*(law.shape for law in node.operands))
    first, *others = (gaussian_of(law, shape) for law in node.operands)
    return first.divergence_from(*others) if others else first.divergence()


def without_laws(model: Specification) -> tuple[Specification, list[str]]:
    """The model with checks of their arguments, and the claims that were used."""
    written, order = model.equations, model.equations.order()
    uses = [node for node in order if node.op in (LOG_DENSITY, DIVERGENCE)]
    if not uses:
        return model, []
    # A law that is drawn from is checked with its draw.
    drawn = {node.leaf for node in order if is_draw(node)}
    laws = [node for node in order if node.op is LAW]
    faults = [(law, *fault) for law in laws if law.leaf not in drawn for fault in law_of(law).density_faults()]
    dense = dict.fromkeys(law for node in uses if len(node.operands) == 2 for law in node.operands if law.op is LAW)
    problem = "has no spread in some direction, so it has no density"
    faults += [(law, test, problem) for law in dense for test in law_of(law).degeneracies()]
    model = with_checks(model, faults)
    _require_checkable(model, faults)
    theorems = [f"law-{law.attributes[1]}" for law in laws] + (["law-stacks"] if any(map(is_a_stack, laws)) else [])
    theorems += [_theorem(node) for node in uses if len(node.operands) == 2]
    return model.with_equations(at_their_levels(model.equations.rewrite(closed_form), written)), theorems


def _theorem(node: Node) -> str:
    form = node.operands[0].attributes[1]
    if node.op is LOG_DENSITY:
        return f"density-{form}"
    assert form in FORMS
    return f"divergence-{form}-{node.operands[1].attributes[1]}"


def _require_checkable(model: Specification, faults: list[tuple[Node, Node, str]]) -> None:
    for law, test, _ in faults:
        for draw in model.equations.order([test]):
            if is_draw(draw) and (estimator := estimator_of(draw)) in INTEGRATED:
                raise ModelError(
                    f'the "{estimator}" draw `{draw.leaf.name}` feeds the draw `{law.leaf.name}`, and has no samples '
                    "at which to check that law's arguments",
                    f"write them so that they are sure to be valid, as with `sg.exp`, or give `{draw.leaf.name}` the "
                    'estimator "auto"',
                    declared_at(model, draw),
                )
