"""Rewrites a model with draws and inner gradients into plain equations, before it is differentiated.

An estimator that does not follow the samples cuts their derivative with `stop_gradient`, and adds to a result
"estimator_term". The gradient is that of the loss plus that term, whose own value means nothing.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ...ir import STATE, Equations, Level, Node, Recurrence, Role, Specification, role_of, substituted
from ...ir.operations import (
    GRADIENT,
    LAW,
    NORMAL,
    UNIFORM,
    estimator_of,
    first,
    is_discrete_draw,
    is_draw,
    step_number,
    total,
)
from ...ir.operations.arrays import sum_of
from ...ir.operations.elementwise import add, multiply, stop_gradient, subtract, where
from ..analysis.dependences import Landscape
from ..analysis.singularities import Singularities
from ..analysis.smoothness import kinks
from ..derivatives.crossings import crosses_zero
from ..derivatives.inner_gradients import without_gradients
from . import choice
from .choice import INTEGRATED, Choices, draws_of, shift_advice
from .closed_forms import ClosedForms
from .differences import DIFFERENCES, differenced_draw, with_loss_held
from .expectation import Expectation
from .gaussians import gaussian_of, is_a_stack, with_own_distances
from .hazards import Hazard
from .law import Law
from .laws import law_of
from .leaps import leap_counts
from .pooled_scores import POOLED_SCORES, of_others
from .price import price_term
from .quadrature import WEIGHT, Marginal, Quadrature
from .scores import ScoreTerm, Weighing, score_term, weighing_steps
from .surrogates import softened_loss


class Estimated(NamedTuple):
    """`model` gives the values, each draw following its noise. `equations` give the derivatives too.

    Both have a result "check:<key>" for each of the model's checks. `theorems` names the claims that were used.
    `model` has a result "baseline:<name>" for each input of that name, which is its mean over other samples.
    `equations` also have a result "leap:<k>" for each of the `hazards` that samples must be seen to cross.
    """

    model: Specification
    equations: Equations
    theorems: list[str]
    hazards: Sequence[Hazard] = ()


def is_plain(equations: Equations) -> bool:
    return not any(is_draw(node) or node.op is GRADIENT for node in equations.order())


def integrated(model: Specification) -> tuple[Specification, list[str]]:
    """The model with only the draws that are sampled, and the claims that were used."""
    choice.check_feeding(model)
    written, laws = model.equations, [x for x in model.equations.order() if is_draw(x)]
    theorems = [f"law-{node.attributes[1]}" for node in laws]
    theorems += ["law-stacks"] if any(map(is_a_stack, laws)) else []
    model = with_checks(model, [(node, *fault) for node in laws for fault in _faults(node)])
    model = model.with_equations(without_gradients(model.equations))
    for estimator in ("exact", "quadrature"):
        if draws := [draw for draw in draws_of(model, model.equations.order()) if estimator_of(draw) == estimator]:
            expectation = ClosedForms(draws) if estimator == "exact" else Quadrature(draws, model.equations)
            averaged = model.with_equations(expectation.applied(model))
            model = with_checks(averaged, _bare_jumps(model, expectation))
            theorems.append(f"estimator-{estimator}")
    model = model.with_equations(at_their_levels(model.equations, written))
    if "estimator-quadrature" in theorems:
        model = model.with_equations(_weighted(model.equations))
    if differenced_draw(model):
        return with_loss_held(model), [*theorems, DIFFERENCES]
    return model, theorems


def chosen_estimators(model: Specification, charted: set[Node], is_wary: bool) -> tuple[dict[str, str], bool]:
    """What would be chosen for each draw that the loss reads, by name, and whether a score would be taken in vain."""
    if "loss" not in model.equations.results:
        return {}, False
    model, _ = integrated(model)
    landscape = Landscape(model.equations, model.equations.results["loss"])
    estimators = choice.choose(model, landscape, charted, is_wary)
    in_vain = choice.is_scored_in_vain(model, landscape, estimators, charted)
    return {draw.leaf.name: estimator for draw, estimator in estimators.items()}, in_vain


def estimate(
    model: Specification,
    advice: Callable[[str], str] = shift_advice,
    charted: set[Node] | None = None,
    weighing: Weighing = weighing_steps,
    others: Callable[[Node], Node] = of_others,
) -> Estimated:
    written, (model, theorems) = model.equations, integrated(model)
    choices = choice.choose_estimators(model, advice, charted or set())
    sampled = {draw: estimator for draw, estimator in choices.estimators.items() if draw.leaf.role is Role.NOISE}
    scored = [draw for draw, estimator in sampled.items() if estimator == "score" and draw in choices.moving]
    no_density = (
        'has no variance in some direction, so "score" finds no density. "auto" takes that where the loss may jump: '
        'give the draw some variance, smooth the jump, or ask for "reparam" if it is a pole that is out of reach'
    )
    degenerate = [(draw, test, no_density) for draw in scored for test in law_of(draw).degeneracies()]
    model = with_checks(model, degenerate + choices.faults)
    used = {} if DIFFERENCES in theorems else sampled
    theorems += [_theorem(x, estimator) for x, estimator in used.items() if x in scored or not is_discrete_draw(x)]
    # Price's theorem needs no other loss, but is refused where none would serve.
    losses = {x: softened_loss(model, x, own) for x, own in sampled.items() if own != "reparam" and x in choices.moving}
    scores = {draw: _where_kept(model, draw, law_of(draw).score()) for draw in scored}
    score = score_term(model.equations, scores, weighing, losses, others) if scored else None
    theorems += ["estimator-weights"] if score and score.is_partial else []
    theorems += [POOLED_SCORES] if score and score.is_pooled else []
    values = model.equations.with_results(model.equations.results | (score.baselines if score else {}))
    values = dataclasses.replace(values, recurrences=values.recurrences | (score.recurrences if score else {}))
    values = values.rewrite(with_own_distances(lambda node: _law(node).sample() if is_draw(node) else None))
    values = at_their_levels(values, written)
    # Only derivatives suffer from these.
    followed = [draw for draw, estimator in sampled.items() if estimator == "reparam" and draw.attributes[1] == "var"]
    no_slope = 'has a variance of 0, where "reparam" cannot take its slope: give `std=`, or use "price"'
    zeros = [(draw, test, no_slope) for draw in followed if (test := crosses_zero(draw.operands[1]))]
    model = with_checks(model, zeros)
    watched = with_leap_counts(model.equations, choices.hazards)
    return Estimated(
        dataclasses.replace(model, equations=values, undifferentiable=choices.undifferentiable),
        at_their_levels(_estimating(watched, choices, score), written),
        list(dict.fromkeys(theorems)),
        choices.hazards,
    )


def _where_kept(model: Specification, draw: Node, score: Node) -> Node:
    """A sample that a substep throws away changes no loss, so its score would add only variance."""
    is_kept = model.options.get("kept_draws", {}).get(draw.leaf.name)
    return where(is_kept, score, 0) if is_kept else score


def with_leap_counts(equations: Equations, hazards: Sequence[Hazard]) -> Equations:
    for k, hazard in enumerate(hazards):
        if place := hazard.place:
            counts, equations = (place, equations) if isinstance(place, Node) else leap_counts(equations, place)
            equations = equations.with_results(equations.results | {Role.LEAP.of(k): counts})
    return equations


def _theorem(draw: Node, estimator: str) -> str:
    return f"estimator-{'discrete' if is_discrete_draw(draw) else 'uniform' if draw.op is UNIFORM else estimator}"


def _law(draw: Node) -> Law:
    return Marginal(draw) if draw.leaf.role is Role.RULE else law_of(draw)


def _faults(node: Node) -> list[tuple[Node, str]]:
    faults = list(law_of(node).faults())
    if node.op is NORMAL and node.attributes[1:] == ("var", "quadrature"):
        problem = 'has a variance of 0, where "quadrature" cannot take its slope'
        faults += [(test, problem) for test in law_of(node).degeneracies()]
    return faults


def _bare_jumps(model: Specification, forms: Expectation) -> list[tuple[Node, Node, str]]:
    """An "exact" draw with no variance leaves a jump or a kink as it is, where no other estimator would see it."""
    if not isinstance(forms, ClosedForms):
        return []
    equations = model.equations
    draws, landscape = draws_of(model, equations.order()), Landscape(equations, equations.results["loss"])
    others, varying = {draw for draw in draws if draw not in forms.draws}, equations.dependents(forms.draws)
    if others and not any(Singularities(landscape, varying).jumps()):
        others = {draw for draw in others if estimator_of(draw) == "price" and any(kinks(landscape, varying))}
    means = {draw: gaussian_of(draw).mean for draw in draws if estimator_of(draw) in INTEGRATED}
    problem = 'has a variance of 0 at a jump or kink that another draw can cross, so "exact" would lose its slope'
    return [
        (next(draw for draw in forms.draws if draw in forms.draws_in(gap)), substituted(is_bare, means), problem)
        for is_bare, gap in forms.bare_steps
        if forms.draws_in(gap) and others.intersection(equations.order([gap]))
    ]


def with_checks(model: Specification, faults: list[tuple[Node, Node, str]]) -> Specification:
    checks, results = dict(model.checks), dict(model.equations.results)
    shown = model.equations.order(x for key, x in results.items() if role_of(key) in (Role.OUTPUT, Role.FINAL))
    names = {node.leaf.name for node in shown if is_draw(node) or node.op is LAW}
    for draw, test, problem in faults:
        if (message := f"the draw {draw.leaf.name} {problem}") not in checks.values():
            # A call that leaves out the inputs of the loss skips the checks named "loss…".
            checks[f"{'' if draw.leaf.name in names else 'loss_law'}{len(checks)}"] = message
        key = Role.CHECK.of(next(own for own in checks if checks[own] == message))
        count = total(sum_of(where(test, 1, 0)), test.level, Level.CALL)
        results[key] = add(results[key], count) if results.get(key, count) is not count else count
    return dataclasses.replace(model, checks=checks, equations=model.equations.with_results(results))


def at_their_levels(equations: Equations, written: Equations) -> Equations:
    """A result that was written for each step is still counted at each, though its expectation may be constant."""
    for key, node in written.results.items():
        if (clock := node.level.clock) and not equations.results[key].level.clock:
            equations = equations.with_result(key, add(equations.results[key], multiply(0, step_number(clock))))
    return equations


def _weighted(equations: Equations) -> Equations:
    """The results are summed over the points of the rule."""
    summed = (key for key in equations.results if key != "penalty" and role_of(key) is not Role.CHECK)
    return equations.with_results(equations.results | {key: multiply(WEIGHT, equations.results[key]) for key in summed})


def loss_of_a_row(equations: Equations) -> Node:
    return total(equations.results["loss"], equations.results["loss"].level, Level.ROW)


def _estimating(equations: Equations, choices: Choices, score: ScoreTerm | None) -> Equations:
    # An integer has no slope to cut.
    cut = {x: own for x, own in choices.estimators.items() if own in ("score", "price") and not is_discrete_draw(x)}
    terms, recurrences, names = [], dict(equations.recurrences), dict(equations.names)
    for draw in (draw for draw, estimator in cut.items() if estimator == "price" and draw in choices.moving):
        term, added = price_term(equations, draw)
        terms.append(term)
        recurrences |= added
    if score:
        terms.append(score.node)
        recurrences |= score.recurrences
    results = equations.results | ({"estimator_term": functools.reduce(add, terms)} if terms else {})
    equations = _with_followed_outputs(Equations(results, recurrences, names, equations.sources), cut)

    # The draws are known by their noise, as a stable form may have changed their arguments.
    by_noise = {draw.leaf: estimator for draw, estimator in cut.items() if draw.leaf.role is Role.NOISE}

    def replacement(node: Node) -> Node | None:
        if not is_draw(node):
            return None
        law, estimator = _law(node), by_noise.get(node.leaf, estimator_of(node))
        if estimator == "price" and node.leaf in by_noise:
            return add(gaussian_of(node).mean, stop_gradient(gaussian_of(node).deviation()))
        is_held = estimator == "score" and (node.leaf in by_noise or node.leaf.role is Role.RULE)
        return law.held_sample() if is_held else law.sample()

    return equations.rewrite(with_own_distances(replacement))


def _with_followed_outputs(equations: Equations, cut: dict[Node, str]) -> Equations:
    """An output is differentiated along its samples, so it reads copies of the cut draws and the states they feed."""
    fed = equations.dependents(cut)
    outputs = {key: node for key, node in equations.results.items() if role_of(key) is Role.OUTPUT and node in fed}
    if not outputs:
        return equations
    states = [node for node in fed if node.op is STATE and not node.dtype.is_integer]
    copies = {state: STATE.like(state, Role.FOLLOWED, f"{state.leaf.key}_followed") for state in states}

    def followed(node: Node, operands: list[Node]) -> Node:
        new = copies.get(node) or node.op.build(operands, node.attributes)
        return law_of(new).sample() if node in cut else new

    apart = equations.with_results(outputs).rebuild(followed)
    recurrences = dict(equations.recurrences)
    for state in (state for state in equations.recurrences if copies.get(state) in apart.recurrences):
        # A copy starts from the state's first value, so that the gradient for the start passes through the state.
        rule = apart.recurrences[copies[state]]
        start = add(subtract(first(state), equations.recurrences[state].init), rule.init)
        recurrences[copies[state]] = Recurrence(start, rule.next)
    return Equations(equations.results | apart.results, recurrences, equations.names, equations.sources)
