"""What a rate of dropout that only a call can know asks of that call."""

from __future__ import annotations

import dataclasses

from ..errors import ModelError
from ..ir import Level, Node, Role, Specification
from ..ir.operations import is_hidden, total
from ..ir.operations.arrays import sum_of
from ..ir.operations.elementwise import less_equal, logical_and, where
from ..ir.operations.masks import rates_among
from .diffusions.path_checks import only_for_loss


def with_rate_checks(model: Specification) -> Specification:
    """Counts the rates that are no probabilities, so that a call raises."""
    equations, checks = model.equations, dict(model.checks)
    for number, (noise, p) in enumerate(rates_among(equations.order()).items()):
        if model.settings[noise.leaf.name]["is_rate_known"]:
            continue
        # A call that leaves out the inputs of the loss skips the checks named "loss…".
        key = f"{'loss_' if noise in only_for_loss(model.equations) else ''}rate{number}"
        count = total(sum_of(where(logical_and(less_equal(0, p), less_equal(p, 1)), 0, 1)), p.level, Level.CALL)
        equations = equations.with_results(equations.results | {Role.CHECK.of(key): count})
        checks[key] = _refusal(model, noise, "this rate of dropout is not between 0 and 1", "give a probability")
    return dataclasses.replace(model, checks=checks, equations=equations)


def moving_a_rate(model: Specification) -> dict[str, str]:
    """The inputs and states that no gradient can be taken for, each with the reason. Masks jump as a rate moves."""
    reasons = {}
    for noise, p in rates_among(model.equations.order()).items():
        read = model.equations.upstream([p], lambda node, position: not is_hidden(node, position))
        for name in (name for name, leaf in model.leaves.items() if leaf in read):
            rule = f"`{name}` moves this rate of dropout, whose masks jump with it, so its gradient would be biased"
            reasons[name] = _refusal(
                model, noise, rule, "leave it out of `wrt`, or hold the rate with `sg.stop_gradient`"
            )
    return reasons


def _refusal(model: Specification, noise: Node, rule: str, fix: str) -> str:
    return ModelError(rule, fix, model.declared_at[noise.leaf.name]).for_a_module()
