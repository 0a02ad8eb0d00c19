"""From a model's derived equations to a page, and the rules behind the module and behind each backward line."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

from ...calculus.derivatives.reverse import Seed, adjoint_state, carries_derivative
from ...calculus.entry_points import PENALTY_WEIGHT, Derived, differentiable, gradients_of, output_seeds
from ...ir import INPUT, STATE, Equations, Level, Node, Role, constant
from ...ir.operations import arrays, elementwise, final
from ...ir.operations.masks import TRAINING
from ..rules.grounds import RECURSION, rules_of_cotangents, rules_of_entry_points, rules_of_passes
from ..rules.shifts import with_shifts
from .forms import LOSS, Label
from .lines import Page
from .tidying import folded, tidied


def rules_of_module(derived: Derived) -> set[str]:
    equations = derived.objective
    moved = equations.dependents(differentiable(derived.model).values(), carries_derivative)
    of_passes = rules_of_passes(derived.model, equations)
    of_cotangents = rules_of_cotangents(equations, derived.identities, of_passes, moved, moved)
    of_second = rules_of_module(derived.second) if derived.second else ()
    return rules_of_entry_points(derived).union(derived.theorems, of_second, *of_cotangents.values())


def laid_out(derived: Derived) -> tuple[Page, dict[Label, set[str]]]:
    """The page, and the rules that give each of its backward lines."""
    model, equations = with_shifts(derived.model, _without_plumbing(derived.objective))
    equations = folded(equations)
    loss = equations.results.get("loss")
    seeds = [Seed(loss, constant(1), Level.CALL)] if loss else output_seeds(equations)
    whole, cotangents, gradients = gradients_of(model, equations, seeds)

    results = {key: node for key, node in equations.results.items() if key != "loss"} | ({LOSS: loss} if loss else {})
    named = Equations(results, whole.recurrences, equations.names)
    shown, became = tidied(named, [*cotangents.values(), *gradients.values()])
    # Layers declare their states among their parameters.
    names = sorted(gradients, key=lambda name: model.leaves[name].leaf.role is Role.STATE)
    slopes = {model.leaves[name]: became[gradients[name]] for name in names}
    page = Page(model, shown, _of_one_value(cotangents, became), slopes)

    def has_a_line(node: Node) -> bool:
        own, label = page.labels.get(became[node]), page.labels.get(became[cotangents[node]])
        return own is not None and label == own._replace(kind="cotangent")

    lined = {node for node in equations.order() if node in cotangents and has_a_line(node)}
    of_passes = rules_of_passes(model, equations)
    rules = rules_of_cotangents(equations, derived.identities, of_passes, cotangents, lined)
    by_label = {page.labels[became[cotangents[node]]]: rules[node] for node in lined}
    for node in differentiable(model).values():
        if node.op is not STATE:
            by_label[page.gradient_for(node)] = rules[node]
        elif (carry := adjoint_state(node)) in shown.recurrences:
            by_label[page.gradient_for(node)] = recursion = {RECURSION, *of_passes.get(node, ())}
            by_label[page.leaving(carry)] = rules[node] | recursion
            by_label[page.start_of(carry)] = rules[final(node)] | recursion
    return page, _with_temporaries(page, {label: {*own, *derived.theorems} for label, own in by_label.items()})


def _of_one_value(cotangents: Mapping[Node, Node], became: Mapping[Node, Node]) -> dict[Node, Node]:
    """The cotangents on the page. Where values with different ones have merged, none is that of the whole."""
    found = defaultdict(set)
    for node in cotangents.keys() & became.keys():
        found[became[node]].add(became[cotangents[node]])
    return {node: own.pop() for node, own in found.items() if len(own) == 1}


def _without_plumbing(equations: Equations) -> Equations:
    """Those of a plain call in training: states start at their `.init`, the clock at 0, and the penalty counts once."""

    def plain(node: Node) -> Node | None:
        if node in (PENALTY_WEIGHT, TRAINING):
            return constant(1)
        if node.op is INPUT and node.leaf.role is Role.START:
            return arrays.zeros(node.shape)
        choice = arrays.unstretched(node)
        tested = choice.operands[0].operands[:1] if choice.op is elementwise.where else ()
        if tested and tested[0].op is INPUT and tested[0].leaf.role is Role.GIVEN:
            return arrays.broadcast(choice.operands[2], node.shape)
        return None

    return equations.rewrite(plain)


def _with_temporaries(page: Page, rules: dict[Label, set[str]]) -> dict[Label, set[str]]:
    """The rules of every backward line. One that only abbreviates has those of the lines that read it."""
    lines = page.backward + page.gradients
    found = {line.left: set(rules.get(line.left, ())) for line in lines}
    for line in reversed(lines):
        for label in map(page.labels.__getitem__, page.read_by(line)):
            if label in found and label not in rules:
                found[label] |= found[line.left]
    return found
