"""Chooses the draws that stand still while their laws move, and refuses the second derivatives that would be biased.

A slope that follows the samples jumps where the loss has a kink. So the second derivative takes the score for every
draw that can cross a kink, as the first does for those that can cross a jump.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from ...errors import ModelError, Source
from ...ir import STATE, Node, Role, Smoothness, Specification, topological_order
from ...ir.operations import NORMAL, UNIFORM, Fold, elementwise, estimator_of, final, is_draw, is_hidden, surrogate
from ...ir.operations.pools import is_pool
from ..analysis.dependences import Landscape, nodes_of
from ..analysis.singularities import Singularities
from ..analysis.smoothness import Break, kinks
from ..analysis.zeros import NARROW
from ..derivatives.crossings import crosses_zero
from ..draws import choice
from ..draws.hazards import SWAMP, Hazard, Movers, hazards_of
from ..draws.laws import law_of
from ..surfaces.checks import read_by_returns


class Holds(NamedTuple):
    """The draws whose laws have a slope, and which of those take the score in the first and in the second derivative.

    The `gradual` ones are made at each step, and need to stand still only at the last.
    """

    moving: set[Node]
    first: list[Node]
    second: list[Node]
    gradual: set[Node]
    #: By name, why a parameter has no second derivatives.
    refusals: dict[str, ModelError]
    faults: list[tuple[Node, Node, str]]
    hazards: list[Hazard]


def _breaks(landscape: Landscape, varying: set[Node], charted: set[Node]) -> Iterator[Break]:
    """Where the loss or its slope may jump."""
    yield from Singularities(landscape, varying, charted).jumps()
    returns = charted.intersection(read_by_returns(landscape.equations))
    for node, switch in kinks(landscape, varying):
        if node in returns and node.op is elementwise.sqrt:
            # A step that reaches the foot of this root cannot return to its surface, and the call raises.
            continue
        # A step has no slope, so nothing would be seen to move it.
        is_step = switch is node and node.op.smoothness is Smoothness.JUMP
        yield Break(node, node.operands[0] if is_step else switch)


def _needs_holding(landscape: Landscape, varying: set[Node], charted: set[Node]) -> bool:
    """A corner that constants round too tightly for the samples is a kink to them."""
    corners = (own.zero for own in Singularities(landscape, varying, charted, order=2) if own.breaks is Smoothness.KINK)
    is_tight = (zero.width < NARROW and not (zero.has_width or zero.has_floor) for zero in corners)
    return any(_breaks(landscape, varying, charted)) or any(is_tight)


def held_draws(landscape: Landscape, estimators: dict[Node, str], charted: set[Node]) -> list[Node]:
    """They are judged last to first, as the mean over a held draw is smooth in all that its law reads."""
    held = {draw for draw, estimator in estimators.items() if estimator == "score"}
    for draw in reversed([x for x in estimators if x.op is NORMAL and x not in held]):
        if _needs_holding(landscape, nodes_of(landscape.varied([draw], held)), charted):
            held.add(draw)
    return [draw for draw in estimators if draw in held]


def _gradual(landscape: Landscape, held: list[Node], charted: set[Node]) -> set[Node]:
    """The held draws of a chain that is smooth up to its final states, which they alone make."""

    def is_made_by_draws(state: Node) -> bool:
        rule = landscape.equations.recurrences[state]
        parts = topological_order([rule.next], known=held)
        return not (rule.backward or any(x.op is STATE or is_draw(x) or isinstance(x.op, Fold) for x in parts))

    def is_smooth(draw: Node, chain: set[Node]) -> bool:
        varying = nodes_of(landscape.varied([draw], set(held) - chain, stops=ends))
        met = Singularities(landscape, varying, charted, order=2)
        return not (any(_breaks(landscape, varying, charted)) or any(met))

    ends = {x for x in landscape.nodes if x.op is final and is_made_by_draws(x.operands[0])}
    hidden = [x.operands[0] for x in landscape.nodes if is_hidden(x, 0)]
    # Whoever asks for the score may know of a step, or of paths that part, which the equations do not show.
    chain = {x for x in held if x.op is NORMAL and x.level.clock and estimator_of(x) != "score"}
    chain -= set(landscape.equations.order(hidden))
    while ends and (rough := {draw for draw in chain if not is_smooth(draw, chain)}):
        chain -= rough
    return chain & set(landscape.equations.order(ends))


def holds_of(model: Specification, advice: Callable[[str], str], charted: set[Node]) -> Holds:
    """The model has only a loss, a penalty and checks. `advice` is the fix for a name that moves a kink."""
    choices = choice.choose_estimators(model, advice, charted)
    landscape, estimators = Landscape(model.equations, model.equations.results["loss"]), choices.estimators
    held = held_draws(landscape, estimators, charted)
    movers, everywhere = Movers(model, landscape, set(held)), Movers(model, landscape, set())
    parameters = {name: leaf for name, leaf in movers.leaves.items() if leaf.leaf.role is Role.PARAM}
    moving = nodes_of(landscape.moved(parameters.values(), ())) & estimators.keys()
    second = [draw for draw in held if draw in moving]
    first = [draw for draw in second if estimators[draw] == "score"]

    refusals = dict(_moved_kinks(model, movers, parameters, estimators, advice, charted))
    for draw in second:
        for error in _obstacles(model, landscape, draw, is_scored_first=draw in first):
            refusals = dict.fromkeys(parameters.keys() & set(everywhere.of([draw])), error) | refusals

    faults = [(x, test, _no_density(model, x)) for x in second for test in law_of(x).degeneracies()]
    followed = [draw for draw in estimators if draw in moving and draw not in second]
    no_slope = "has a variance of 0, where its root has no second derivative: give `std=`"
    for draw in (draw for draw in followed if draw.attributes[1] == "var"):
        faults += [(draw, test, no_slope) for test in [crosses_zero(draw.operands[1])] if test]
    for draw in (draw for draw in estimators if draw not in held):
        faults += [(draw, *fault) for fault in choice.missing_floors(model, landscape, draw, "its second derivatives")]

    again = {draw: "score" if draw in held else "reparam" for draw in estimators}
    hazards = [*choices.hazards, *hazards_of(model, again, charted, order=2)]
    hazards += _vanishing_scales(model, landscape, everywhere, second)
    gradual = _gradual(landscape, held, charted) & moving
    return Holds(moving, first, second, gradual, refusals, choices.faults + faults, list(dict.fromkeys(hazards)))


def _no_density(model: Specification, draw: Node) -> str:
    rule = "this takes the score, as it can cross a kink or a jump"
    error = ModelError(
        rule, "keep its scale above 0, and in an SDE each step's length", choice.declared_at(model, draw)
    )
    return f"has no variance in some direction, so no density for its second derivatives.\n{error.for_a_module()}"


def _line(model: Specification, node: Node) -> Source:
    return model.equations.source_of(node, model.declared_at["loss"])


def _moved_kinks(
    model: Specification,
    movers: Movers,
    parameters: dict[str, Node],
    estimators: dict[Node, str],
    advice: Callable[[str], str],
    charted: set[Node],
) -> Iterator[tuple[str, ModelError]]:
    """No estimator sees a kink move across the samples, and that is where the curvature lies."""
    landscape = movers.landscape
    breaks = list(_breaks(landscape, nodes_of(random := landscape.varied(estimators)), charted))
    for name, leaf in parameters.items() if breaks else ():
        both = nodes_of(random & landscape.moved([leaf], movers.cuts))
        if fault := next((own for own in breaks if not both.isdisjoint(landscape.parts_of([own.switch]))), None):
            is_uniform = all(x.op is UNIFORM for x in model.equations.order([fault.switch]) if x in estimators)
            rule = (
                f"a draw can cross the kink of this `{fault.node.op.name}`, and `{name}` moves that kink, so the "
                f"second derivatives for `{name}` would be biased"
            )
            fix = "a uniform draw has no score" if is_uniform else advice(name)
            fix += f"; or round the kink, as `sg.softplus` does; or leave `{name}` out of `wrt`"
            yield name, ModelError(rule, fix, _line(model, fault.node))


def _obstacles(model: Specification, landscape: Landscape, draw: Node, is_scored_first: bool) -> Iterator[ModelError]:
    """The score differentiates the values of a slope, and those do not keep to what a model declares of slopes."""
    fed = model.equations.dependents([draw])
    for node in (node for node in landscape.nodes if node in fed):
        if node.op is surrogate or (node.op is elementwise.stop_gradient and not is_scored_first):
            yield ModelError(
                f"`{draw.leaf.name}` takes the score for second derivatives, which would see through this "
                f"`sg.{node.op.name}`",
                "take them from a model without it",
                _line(model, node),
            )
        elif is_scored_first and is_pool(node):
            yield ModelError(
                f"the gradient takes the score for `{draw.leaf.name}`, and its weights in this reduction over samples "
                "have no derivative of their own",
                "smooth the jump, or take differences of `gradient`, with one seed and a large step",
                _line(model, node),
            )


def _vanishing_scales(model: Specification, landscape: Landscape, movers: Movers, held: list[Node]) -> Iterator[Hazard]:
    """A score goes as one over the scale, which an earlier draw may take to 0. A state seldom gets there."""
    for draw in (draw for draw in held if draw.op is NORMAL and draw.attributes[1] in ("std", "factor")):
        parts = topological_order([scale := draw.operands[1]])
        if any(map(is_draw, parts)) and all(x.op is not STATE for x in parts) and landscape.ranges.of(scale).holds(0):
            rule = f"a few paths swamp the gradient for {{name}}: the scale of `{draw.leaf.name}` comes close to 0"
            error = ModelError(rule, "give it a floor that is not tiny", choice.declared_at(model, draw))
            yield Hazard(SWAMP, "loss", movers.of([draw]), error.for_a_module())
