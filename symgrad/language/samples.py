"""Reductions over the samples of an example, and the rules on what they may read and feed."""

from __future__ import annotations

from typing import Any

from ..errors import ModelError, checks_arguments
from ..ir import Node, Specification
from ..ir.equations import components
from ..ir.operations import ADVANCE, NORMAL, WIENER, estimator_of, is_draw
from ..ir.operations.elementwise import add, log
from ..ir.operations.pools import SAMPLE_COUNT, is_pool, sample_log_mean_exp, sample_mean
from ..ir.operations.timeline import read_at_this_step
from .conversion import as_node
from .functions import public_value
from .values import Value, entry_by_entry

samples = public_value("samples", SAMPLE_COUNT)


@checks_arguments
@entry_by_entry
def mean_over_samples(x: Any) -> Value:
    """The mean of x over the samples of each example, entry by entry and step by step.

    The loss may be any function of it, and it may meet values that have samples, as in a variance.
    """
    return Value(sample_mean(as_node(x)))


@checks_arguments
@entry_by_entry
def logsumexp_over_samples(x: Any) -> Value:
    """log Σ exp(x) over the samples of each example, entry by entry and step by step. It does not overflow."""
    return Value(add(sample_log_mean_exp(as_node(x)), log(SAMPLE_COUNT)))


def check_pools(model: Specification) -> None:
    equations, order = model.equations, model.equations.order()
    if not (pools := [node for node in order if is_pool(node) or node is SAMPLE_COUNT]):
        return

    def refusal(node: Node, rule: str, fix: str) -> ModelError:
        return ModelError(rule, fix, equations.source_of(node, model.declared_at[""]))

    draws = [node for node in order if is_draw(node) or node.op is WIENER]
    pooled = set(equations.order(pools))
    for draw in (draw for draw in draws if draw.op is NORMAL):
        estimator = estimator_of(draw)
        if estimator in ("price", "quadrature") or (estimator == "exact" and draw in pooled):
            raise refusal(
                draw,
                f'the estimator "{estimator}" needs a loss that each sample has by itself, and this model reduces '
                "over samples or reads their number",
                'give this draw the estimator "auto"',
            )
    if all(draw.op is NORMAL and estimator_of(draw) == "exact" for draw in draws):
        raise refusal(pools[0], "this needs samples, and the model's results read no sampled draw", "draw one")
    on_cycles = {node for group in components(equations) if group[1:] for node in group}
    for pool in filter(on_cycles.__contains__, pools):
        raise refusal(
            pool,
            "a reduction over samples feeds a state that it depends on, so all samples would have to be held at once",
            "hold the particles in a state of their own, as a vector, and reduce that with `sg.mean`",
        )
    in_increments = {x for node in order if node.op is ADVANCE for x in read_at_this_step(node.operands[1])}
    for pool in (pool for pool in pools if pool in in_increments and pool.level.clock):
        raise refusal(
            pool,
            "a `.d` cannot read a reduction over samples that varies in time, which has no value within a step",
            "read it in the loss, or in a state with a `.next`",
        )
