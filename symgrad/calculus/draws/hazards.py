"""What could make a sampled gradient wrong, and can be known only from the samples of a call."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ...errors import ModelError
from ...ir import INPUT, STATE, Node, Role, Smoothness, Specification, parsed, role_of
from ...ir.operations import NORMAL, is_continuous_draw, is_discrete_draw, is_draw
from ..analysis.dependences import Landscape, nodes_of
from ..analysis.singularities import Singularities, Singularity
from ..analysis.smoothness import is_affine
from .cancelling import cancelling_kinks
from .edges import at_edges
from .leaps import side_counts

#: A jump that is always refused; a place that a sample and its twin must be seen to cross; a turn that the samples of
#: an example must be seen to lie on both sides of; kinks whose slopes may cancel; a slope that may swamp a sum; and the
#: chance of an outcome that may be 0.
JUMP, LEAP, STRADDLE, CANCEL, SWAMP, EDGE = "jump", "leap", "straddle", "cancel", "swamp", "edge"


class Hazard(NamedTuple):
    """It bears on the gradient of one `result`, the loss or an output, for these `names`."""

    kind: str
    result: str
    names: tuple[str, ...]
    message: str
    #: The singularity of a leap, or else the numbers that a row adds to the watch.
    place: Singularity | Node | None = None


class Movers:
    """Which parameters, inputs and starting values move a value, other than through the `cuts`."""

    def __init__(self, model: Specification, landscape: Landscape, cuts: set[Node]) -> None:
        self.landscape, self.cuts = landscape, cuts
        inputs = [node for node in landscape.nodes if node.op is INPUT and node.leaf.index is None]
        roles = (Role.PARAM, Role.DATA, Role.SERIES, Role.START)
        by_name = {node.leaf.name: node for node in inputs if node.leaf.role in roles}
        self.leaves = {name: by_name[name] for name in model.leaves if name in by_name}

    @functools.cached_property
    def _moved(self) -> dict[str, set[Node]]:
        return {name: nodes_of(self.landscape.moved([leaf], self.cuts)) for name, leaf in self.leaves.items()}

    def of(self, values: Iterable[Node]) -> tuple[str, ...]:
        """The values may be made from those of the landscape."""
        parts = self.landscape.parts_of(values)
        return tuple(name for name, moved in self._moved.items() if not moved.isdisjoint(parts))


def hazards_of(
    model: Specification, estimators: dict[Node, str], charted: set[Node], order: int = 1
) -> Iterator[Hazard]:
    """For the derivatives of this `order`. An output follows its samples, whatever the `estimators` of the loss."""
    for key, root in model.equations.results.items():
        if key != "loss" and role_of(key) is not Role.OUTPUT:
            continue
        landscape = Landscape(model.equations, root)
        draws = [node for node in landscape.nodes if is_draw(node) and node.leaf.role is Role.NOISE]
        taken = {
            kind: {draw for draw in draws if key == "loss" and estimators[draw] == kind} for kind in ("score", "price")
        }
        movers, varying = Movers(model, landscape, taken["score"]), nodes_of(landscape.varied(draws))
        met = Singularities(landscape, varying, charted, order)
        priced = varying if order > 1 else nodes_of(landscape.reached(taken["price"]))

        def hazard(
            kind: str, node: Node, places: list[Node], found: Singularity | Node | None = None
        ) -> Iterator[Hazard]:
            if names := movers.of(places):  # noqa: B023
                yield Hazard(kind, key, names, _message(model, kind, key, node), found)  # noqa: B023

        for node, switch in () if key == "loss" else met.jumps():
            yield from hazard(JUMP, node, [switch])
        for draw in filter(is_discrete_draw, draws):
            if key != "loss":
                yield from hazard(JUMP, draw, list(draw.operands))
            elif edges := at_edges(draw, landscape):
                yield from hazard(EDGE, draw, *edges)
        for state in _compounding(landscape, set(filter(is_continuous_draw, draws)) - taken["score"]):
            yield from hazard(SWAMP, state, [state])
        straddled = dict(met.turns_of_paths())
        for node, operand in straddled.items():
            yield from hazard(STRADDLE, node, [operand], side_counts(operand))
        for node, number, sizes in cancelling_kinks(landscape, varying):
            yield from hazard(CANCEL, node, [number], sizes)
        for found in met:
            if found.node in straddled and found.breakpoint.power is None:
                continue
            if found.breaks is Smoothness.JUMP or (found.breaks is Smoothness.KINK and found.node in priced):
                yield from hazard(LEAP, found.node, found.zero.gaps, found)
            if found.is_unbounded:
                yield from hazard(SWAMP, found.node, [found.breakpoint.operand])


def _compounding(landscape: Landscape, draws: set[Node]) -> Iterator[Node]:
    """The states that bend a draw again at each step, with no new noise to blur it. Their slope has no bound."""
    once, anew = (
        nodes_of(landscape.reached(d for d in draws if bool(d.level.clock) is per_step)) for per_step in (False, True)
    )
    for state in (node for node in landscape.nodes if node.op is STATE and node in once and node not in anew):
        own = nodes_of(landscape.reached([state]))
        if not is_affine(landscape.equations.recurrences[state].next, own):
            yield state


def _message(model: Specification, kind: str, key: str, node: Node) -> str:
    """The module fills in {name}."""
    output, operation = parsed(key)[1] if role_of(key) else "", "sqrt" if node.op is NORMAL else node.op.name
    if node.op is STATE:
        rule = (
            f"a few paths swamp the gradient for {{name}}: the steps of `{node.leaf.name}` drive close paths far apart"
        )
        fix = (
            'take fewer steps; give the draw the estimator "score" and let {name} act through its mean or scale; or '
            'give it the estimator "difference"'
        )
    elif kind == SWAMP:
        rule = (
            f"a few paths swamp the gradient for {{name}}: they come close to where the slope of this `{operation}` "
            "is unbounded"
        )
        fix = (
            "keep its operand clear of that place, as `sqrt(Max(v, 0) + floor)` does with a floor that is not tiny; "
            'leave {name} out of `wrt`; or give a Gaussian draw or a Wiener process the estimator "difference"'
        )
        fix += f", and write what you do with `{output}` in the `loss`" if output else ""
    elif kind == EDGE:
        rule = (
            f"an outcome of the draw `{node.leaf.name}` has a chance of 0 or next to it, which {{name}} moves, so no "
            "sample shows what that outcome adds to the gradient for {name}"
        )
        fix = (
            "keep the probability or the rate clear of that edge, as `logits=` and `sg.exp` do; rule the outcome out "
            "with a mask or `sg.where`; or leave {name} out of `wrt`"
        )
    elif output and is_discrete_draw(node):
        rule = (
            f"the output `{output}` jumps with the draw `{node.leaf.name}`, and {{name}} moves its law, so a pullback "
            "along the samples would miss the slope of their mean"
        )
        fix = (
            f"write what you do with `{output}` in the `loss`, where the draw takes the score; give it a slope with "
            "`sg.surrogate`; or hold it with `sg.stop_gradient`"
        )
    elif output:
        rule = (
            f"the output `{output}` jumps in a draw at this `{operation}`, and {{name}} moves the draw across that "
            "jump, so a pullback along the samples would miss the slope of their mean"
        )
        fix = (
            f'write what you do with `{output}` in the `loss`, where "auto" sees the jump; smooth the jump; or hold '
            "it with `sg.stop_gradient`"
        )
    else:
        rule = (
            f"the samples pass over a pole or a sharp turn of this `{operation}`, too narrow for them to meet, so "
            "the gradient for {name} would be biased"
        )
        fix = (
            'widen the turn, or keep the draw clear of it; or give the draw the estimator "score", and let {name} '
            "act through its mean or scale alone"
        )
    node = model.equations.recurrences[node].next if node.op is STATE else node
    default = model.declared_at[output or "loss"]
    return ModelError(rule, fix, model.equations.source_of(node, default)).for_a_module()
