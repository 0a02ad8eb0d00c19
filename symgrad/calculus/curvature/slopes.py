"""An unbiased estimate of a model's slope along a direction, by forward mode, as a function of its draws.

What an estimator holds in this derivative must move in the next. So it is held by a mark, which is then taken off.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

from ...errors import Source
from ...ir import INPUT, Equations, Level, Node, Recurrence, Role, Specification, constant, substituted
from ...ir.operations import NORMAL, is_continuous_draw, is_draw, surrogate, total
from ...ir.operations.arrays import sum_of
from ...ir.operations.elementwise import add, divide, logical_and, logical_not, power, stop_gradient, subtract, where
from ...ir.operations.increments import PRODUCTS
from ..derivatives.forward import forward
from ..derivatives.one_sided import at_another_point, one_sided
from ..derivatives.singular_points import SingularPoints, carries_derivative
from ..draws.aside import with_draws_aside
from ..draws.estimators import at_their_levels, loss_of_a_row
from ..draws.gaussians import Gaussian, gaussian_of
from ..draws.laws import law_of
from ..draws.scores import ScoreTerm, score_term, weighing_steps
from ..stable import stabilise
from ..tangents import direction_of
from . import gradual
from .holds import Holds

_STILL = INPUT(Role.VARIABLE, "still", (), Level.CALL)


class Slopes(NamedTuple):
    """`slopes` has the tangents of the "loss" and the "penalty" of `sloped`. Both still hold the model's draws."""

    sloped: Equations
    slopes: Equations
    #: By key, what each baseline is the mean of.
    baselines: dict[str, Node]
    identities: list[str]
    #: For each line with roots, how many are at an end of their domain which a parameter moves them from.
    at_edges: dict[Source, Node]


def _hold(x: Node) -> Node:
    return surrogate(x, _STILL)


def _is_marked(node: Node) -> bool:
    """Whether it is held, or is a held draw that has been given a motion."""
    return node.op is surrogate and (node.operands[1] is _STILL or node.operands[0].operands[1:] == (_STILL,))


def without_marks(equations: Equations) -> Equations:
    return equations.rebuild(lambda node, operands: operands[0] if _is_marked(node) else None)


def with_plain_marks(equations: Equations) -> Equations:
    """The same values and slopes, with no input for the marks."""
    return equations.rewrite({_STILL: constant(0)}.get)


def renamed_baselines(score: ScoreTerm, ending: str) -> tuple[dict[Node, Node], dict[str, Node]]:
    """The new input for each baseline that the term reads, and what each is the mean of. The gradient has its own."""
    inputs = (x for x in Equations({"term": score.node}, score.recurrences).order() if x.op is INPUT)
    new = {x: INPUT.like(x, Role.BASELINE, x.leaf.name + ending) for x in inputs if x.leaf.key in score.baselines}
    return new, {key + ending: node for key, node in score.baselines.items()}


def _at_draw(law: Gaussian, value: Node, draw: Node) -> Node:
    """A function of the noise as one of the draw, which the next derivative will hold."""
    return substituted(value, {law.noise: _hold(law.whitened(subtract(draw, law.mean)))})


def _score(draw: Node, is_gradual: bool) -> Node:
    whole = law_of(draw).log_density(_hold(draw) if is_continuous_draw(draw) else draw)
    if not is_gradual:
        return whole
    law = gaussian_of(draw)
    return gradual.score(law, whole, _hold(_at_draw(law, law.precise_deviation(), draw)))


def _motion(draw: Node, moved: Node, holds: Holds) -> Node | None:
    """What a draw moves as, if it does. `moved` is the same draw on arguments that have their motions."""
    if draw not in holds.second:
        return law_of(moved).sample() if draw in holds.moving else None
    if draw in holds.first and draw not in holds.gradual:
        return None
    law = gaussian_of(moved)
    deviation = _at_draw(law, law.deviation(), draw)
    return gradual.motion(law, deviation) if draw in holds.first else add(law.mean, deviation)


def _with_score(equations: Equations, holds: Holds) -> tuple[Equations, dict[str, Node]]:
    """The loss of a row, with a term whose value means nothing and whose slope is that of the laws."""
    scores = {draw: _score(draw, draw in holds.gradual) for draw in holds.first}
    losses = dict.fromkeys(scores, equations.results["loss"])
    score = score_term(equations, scores, weighing_steps, losses)
    (inputs, baselines), own = renamed_baselines(score, "_of_slope"), set(equations.order())
    results = equations.results | {"loss": add(loss_of_a_row(equations), score.node)}
    scored = dataclasses.replace(equations, results=results, recurrences=equations.recurrences | score.recurrences)

    def replacement(node: Node, operands: list[Node]) -> Node | None:
        return _hold(operands[0]) if node.op is stop_gradient and node not in own else inputs.get(node)

    return scored.rebuild(replacement), baselines


def _with_motions(equations: Equations, holds: Holds) -> Equations:
    """The draws themselves stay as they are, for they have no slope of their own."""
    known: dict[Node, Node | None] = {}

    def replacement(node: Node, operands: list[Node]) -> Node | None:
        moved = node.op.build(operands, node.attributes)
        if not is_draw(node):
            return known.get(moved) or moved
        if (motion := _motion(node, moved, holds)) is None:
            return node
        drawn = surrogate(_hold(node), motion)
        if node.op is NORMAL and node not in holds.second:
            law = gaussian_of(moved)
            known[law.distance(subtract(drawn, law.mean))] = law.own_distance()
        return drawn

    rebuilt = equations.rebuild(replacement)
    return dataclasses.replace(rebuilt, recurrences=equations.recurrences | rebuilt.recurrences)


def slopes_of(model: Specification, holds: Holds) -> Slopes:
    parameters, identities, lines = list(model.declared(Role.PARAM).values()), list[str](), list[Source]()
    written = model.equations.with_results(
        {k: x for k, x in model.equations.results.items() if k in ("loss", "penalty")}
    )
    written, baselines = _with_score(written, holds) if holds.first else (written, {})
    sloped = _with_motions(written, holds)

    def differentiated(equations: Equations) -> Equations:
        stable, used = stabilise(equations)
        identities.extend(used)
        tangents = _tangents(one_sided(stable, parameters), {x: direction_of(x) for x in parameters})
        counts, recurrences = _at_edges(stable, parameters)
        lines.extend(stable.source_of(root, model.declared_at["loss"]) for root in counts)
        results = tangents.results | {str(k): count for k, count in enumerate(counts.values())}
        return without_marks(
            dataclasses.replace(tangents, results=results, recurrences=recurrences | tangents.recurrences)
        )

    slopes = with_draws_aside(sloped, differentiated)
    # The draws' own arguments may read states that the slopes do not.
    slopes = dataclasses.replace(slopes, recurrences=model.equations.recurrences | without_marks(slopes).recurrences)
    at_edges: dict[Source, Node] = {}
    for k, line in enumerate(lines):
        at_edges[line] = add(at_edges.get(line, 0), slopes.results.pop(str(k)))
    return Slopes(sloped, at_their_levels(slopes, written), baselines, identities, at_edges)


def _at_edges(equations: Equations, parameters: list[Node]) -> tuple[dict[Node, Node], dict[Node, Recurrence]]:
    """The first derivative takes 0 times the infinite slope there for 0, which has no slope for the second to find.

    A sum that a draw moves is there only by the chance of its rounding.
    """
    points = SingularPoints(
        equations, equations.dependents(parameters, carries_derivative), [equations.results["loss"]]
    )
    roots = {node: x for node, x in points.edges.items() if node.op.can_be_singular(node)}  # type: ignore[attr-defined]
    if not roots:
        return {}, {}
    random = equations.dependents(x for x in equations.order() if x.op is INPUT and x.leaf.role is Role.VARIABLE)
    (elsewhere, far), counts = at_another_point(equations, parameters, "far"), {}
    for root, x in roots.items():
        if x in points.clamps:
            x = next(own for own in x.operands if own is not points.clamps[x])
        if x not in random or x.op in (*PRODUCTS, divide, power):
            here, there = (root.op.at_edge(root.op.build([own, *root.operands[1:]])) for own in (x, far[x]))  # type: ignore[attr-defined]
            test = logical_and(here, logical_not(there))
            counts[root] = total(sum_of(where(test, 1, 0)), test.level, Level.CALL)
    return counts, elsewhere.recurrences


def _tangents(equations: Equations, directions: Mapping[Node, Node]) -> Equations:
    derived, tangents = forward(equations, directions, "along", finite=[equations.results["loss"]], has_slopes=True)
    return derived.with_results({key: tangents.get(node, constant(0)) for key, node in equations.results.items()})
