"""The Hessian of a sampled model times a direction, as the gradient of a second model whose loss is the first's slope.

Both derivatives follow the samples of a draw in which the loss has a continuous slope. At a kink the second takes the
score, and at a jump or for a discrete draw both do.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterable
from typing import NamedTuple

from ...errors import ModelError, Source
from ...ir import INPUT, Equations, Level, Node, Role, Specification, role_of, substituted
from ...ir.operations import NORMAL, WIENER, arrays, estimator_of, is_discrete_draw, is_draw, total
from ...ir.operations.elementwise import add, scale, stop_gradient, subtract
from ..analysis.dependences import Landscape
from ..diffusions.paths import has_paths, simulate
from ..draws import choice
from ..draws.estimators import Estimated, at_their_levels, integrated, with_checks, with_leap_counts
from ..draws.gaussians import gaussian_of
from ..draws.hazards import EDGE, Hazard
from ..draws.laws import law_of
from ..draws.pooled_scores import POOLED_SCORES
from ..draws.scores import score_term, weighing_steps
from ..entry_points import PENALTY_WEIGHT, Derived, derive_entry_points, forward_entry_point
from ..stable import stabilise
from . import gradual
from .holds import Holds, held_draws, holds_of
from .slopes import Slopes, renamed_baselines, slopes_of, with_plain_marks

#: The estimators that a model may keep for its second derivatives. The others follow the samples as "reparam" does.
_KEPT = ("auto", "reparam", "score", *choice.INTEGRATED)
#: What the gradient's messages say, and what holds for second derivatives.
_REWORDED = {
    "the gradient for": "the second derivatives for",
    "with a mask or `sg.where`": "with a logit of -∞",
    '; or give a Gaussian draw or a Wiener process the estimator "difference"': "",
    '; or give it the estimator "difference"': "",
}


class Curvature(NamedTuple):
    """`second` has the entry points, unless all parameters are refused. `first` lets its loss be tested as a slope."""

    refusals: dict[str, str]
    second: Derived | None = None
    first: Derived | None = None


def _with_estimators(model: Specification, estimator_for: Callable[[Node], str]) -> Specification:
    def replacement(node: Node) -> Node | None:
        if node.op not in (NORMAL, WIENER):
            return None
        return node.op.build(node.operands, (*node.attributes[:2], estimator_for(node), *node.attributes[3:]))

    return model.with_equations(model.equations.rewrite(replacement))


def _chosen(model: Specification, charted: set[Node], is_wary: bool) -> tuple[dict[str, str], bool]:
    """For `simulate`, which draws the next states in the place of each dW that has "score" here."""
    model, _ = integrated(model)
    landscape = Landscape(model.equations, model.equations.results["loss"])
    held = held_draws(landscape, choice.choose(model, landscape, charted), charted)
    return {draw.leaf.name: "score" for draw in held}, False


def _shift_advice(name: str) -> str:
    return (
        f"let `{name}` act through the draw's mean or scale, as in `z = sg.normal(sg.log({name}), …)` and "
        f"`sg.relu(sg.exp(z) - 1)`"
    )


def _path_advice(obstacles: list[str]) -> Callable[[str], str]:
    if obstacles:
        return lambda name: f"give the steps the density that the score needs: now {obstacles[0]}"
    return lambda name: (
        f"let `{name}` act only on the start, drift or diffusion of states that have noise, as in "
        f"`x.init = sg.log({name})` and `sg.relu(sg.exp(x.final) - 1)`; average or compare `x.next`, which "
        "leaves the start out"
    )


class SecondOrder:
    """The rewrite of draws and SDEs that makes the second model. It keeps what it finds on the way."""

    def __init__(self, holding: Callable[..., Holds] = holds_of) -> None:
        self.holding, self.wieners = holding, dict[str, str]()
        self.refusals: dict[str, ModelError] = {}

    def __call__(self, model: Specification) -> Estimated:
        model = _with_estimators(model, lambda x: own if (own := estimator_of(x)) in _KEPT else "auto")
        if not has_paths(model.equations):
            return self.estimate(model, _shift_advice, set())
        self.wieners = {x.leaf.name: estimator_of(x) for x in model.equations.order() if x.op is WIENER}
        model = _with_estimators(model, lambda x: "auto" if x.op is WIENER else estimator_of(x))
        return simulate(model, _chosen, self.estimate, _path_advice)

    def _as_declared(self, draw: Node) -> str:
        """A draw of next states has "score" only as the second derivative may need that."""
        name = draw.leaf.name
        own = {self.wieners.get(member) for member in ([name] if name in self.wieners else name.split(", "))}
        return estimator_of(draw) if None in own else next((x for x in ("score", "reparam") if x in own), "auto")

    def estimate(self, model: Specification, advice: Callable[[str], str], charted: set[Node]) -> Estimated:
        written = model.equations
        results = {k: x for k, x in written.results.items() if role_of(k) not in (Role.OUTPUT, Role.FINAL)}
        model = _with_estimators(model.with_equations(written.with_results(results)), self._as_declared)
        model, theorems = integrated(model)
        holds = self.holding(model, advice if self.wieners else _shift_advice, charted)
        self.refusals = holds.refusals
        if self.refusals.keys() >= model.declared(Role.PARAM).keys():
            raise next(iter(self.refusals.values()))
        self.slopes = slopes = slopes_of(model, holds)
        model, hazards = _with_edge_checks(with_checks(model, holds.faults), holds.hazards)
        model = _with_root_checks(model, slopes.at_edges)
        own, base = slopes.slopes, model.equations
        second = Equations(base.results | own.results, base.recurrences | own.recurrences, base.names, base.sources)
        values, equations, of_score = _estimated(second, holds, slopes, hazards)
        inputs = {name: "" for name in model.leaves if name not in model.declared(Role.PARAM)}
        model = dataclasses.replace(model, equations=values, undifferentiable=inputs)
        return Estimated(model, equations, list(dict.fromkeys(theorems + _theorems(holds) + of_score)), hazards)


def _theorems(holds: Holds) -> list[str]:
    found = [f"density-{draw.attributes[1]}" for draw in holds.second] + ([] if holds.second else ["hessian-smooth"])
    for draw in holds.moving:
        kind = "jump" if draw in holds.first else "kink" if draw in holds.second else "smooth"
        found.append(f"hessian-{'discrete' if is_discrete_draw(draw) else kind}")
    return sorted(found + ["hessian-steps" for draw in holds.second if draw.level.clock])


def _with_edge_checks(model: Specification, hazards: Iterable[Hazard]) -> tuple[Specification, list[Hazard]]:
    """A chance of 0 may have no slope and still bend, so none may be moved at all."""
    checks, results, others = dict(model.checks), dict(model.equations.results), []
    for k, hazard in enumerate(hazards):
        message = functools.reduce(lambda text, pair: text.replace(*pair), _REWORDED.items(), hazard.message)
        if hazard.kind != EDGE:
            others.append(hazard._replace(message=message))
        for name in hazard.names if hazard.kind == EDGE else ():
            assert isinstance(hazard.place, Node)
            checks[key := f"edge{k}:{name}"] = message.replace("{name}", name)
            results[Role.CHECK.of(key)] = total(arrays.entry(hazard.place, 0, 1), Level.ROW, Level.CALL)
    return dataclasses.replace(model, checks=checks, equations=model.equations.with_results(results)), others


def _with_root_checks(model: Specification, counts: dict[Source, Node]) -> Specification:
    checks, results = dict(model.checks), dict(model.equations.results)
    rule = "a root here is at 0, or at another end of its domain, where its second derivatives are not known"
    for k, (line, count) in enumerate(counts.items()):
        error = ModelError(rule, "move the parameters off that point, or give `std=` for a `var=`", line)
        checks[f"root{k}"], results[Role.CHECK.of(f"root{k}")] = error.for_a_module(), count
    return dataclasses.replace(model, checks=checks, equations=model.equations.with_results(results))


def _score(draw: Node, holds: Holds) -> Node:
    if draw not in holds.gradual:
        return law_of(draw).score()
    law = gaussian_of(draw)
    return gradual.score(law, law.score(), stop_gradient(law.precise_deviation()))


def _estimated(
    second: Equations, holds: Holds, slopes: Slopes, hazards: list[Hazard]
) -> tuple[Equations, Equations, list[str]]:
    """The equations for values, with the baselines, those that give the derivatives too, and the weights' claims."""
    theorems = []
    equations, baselines, inputs = with_leap_counts(second, hazards), dict(slopes.baselines), dict[Node, Node]()
    if holds.second:
        scores = {draw: _score(draw, holds) for draw in holds.second}
        losses = dict.fromkeys(scores, second.results["loss"])
        score = score_term(second, scores, weighing_steps, losses)
        theorems += ["estimator-weights"] if score.is_partial else []
        theorems += [POOLED_SCORES] if score.is_pooled else []
        inputs, own = renamed_baselines(score, "_of_bend")
        # One pilot run finds all, so these leave out the first scores, which wait for baselines of their own.
        earlier = {x: baselines[x.leaf.key] for x in second.order() if x.op is INPUT and x.leaf.key in baselines}
        baselines |= {key: substituted(node, earlier) for key, node in own.items()}
        results, recurrences = {"estimator_term": score.node}, equations.recurrences | score.recurrences
        equations = dataclasses.replace(equations, results=equations.results | results, recurrences=recurrences)
    held, slow = ({draw.leaf for draw in draws} for draws in (holds.second, holds.gradual))

    def drawn(node: Node) -> Node | None:
        if not is_draw(node):
            return inputs.get(node)
        if node.leaf not in slow:
            return law_of(node).held_sample() if node.leaf in held else law_of(node).sample()
        motion = gradual.motion(law := gaussian_of(node), law.deviation())
        return add(law.held_sample(), subtract(motion, stop_gradient(motion)))

    values = dataclasses.replace(equations, results=second.results | baselines).rewrite(_sampled)
    return at_their_levels(values, second), at_their_levels(equations.rewrite(drawn), second), theorems


def _sampled(node: Node) -> Node | None:
    return law_of(node).sample() if is_draw(node) else None


def _for_testing(model: Specification, slopes: Slopes) -> Derived:
    """The first model with its estimators' slopes, whose "pushforward" is the loss of the second."""
    held = slopes.sloped.rewrite(lambda node: law_of(node).held_sample() if is_draw(node) else None)
    sloped, tangents = at_their_levels(with_plain_marks(held), slopes.sloped), slopes.slopes.rewrite(_sampled)
    results = {Role.SCORE.of("loss"): tangents.results["loss"]}
    if penalty := tangents.results.get("penalty"):
        results[Role.TANGENT.of("penalty")] = scale(PENALTY_WEIGHT, penalty)
    written = forward_entry_point(sloped)
    entry_points = {"forward": forward_entry_point(stabilise(sloped)[0]), "pushforward": tangents.with_results(results)}
    return Derived(model.with_equations(sloped), written, entry_points, [], written, [], (), Equations({}), {})


def curvature_of(model: Specification, holding: Callable[..., Holds] = holds_of) -> Curvature:
    """For a model that has a loss, parameters and sampled draws."""
    rewrite = SecondOrder(holding)
    try:
        derived = derive_entry_points(model, second_order=rewrite)
    except ModelError as error:
        own = {name: own.for_a_module() for name, own in rewrite.refusals.items()}
        return Curvature(dict.fromkeys(model.declared(Role.PARAM), error.for_a_module()) | own)
    derived = dataclasses.replace(
        derived, identities=list(dict.fromkeys(rewrite.slopes.identities + derived.identities))
    )
    refusals = {name: error.for_a_module() for name, error in rewrite.refusals.items()}
    return Curvature(refusals, derived, _for_testing(derived.model, rewrite.slopes))
