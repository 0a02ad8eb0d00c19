"""The claim that the examples' cotangents may be averaged before they reach the states that they have in common."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import sympy as sp

from ...calculus.common_states import COMMON_STATES, with_common_states
from ...calculus.entry_points import common_gradient
from ...ir import Node, Role
from ...ir.operations.elementwise import multiply
from ...ir.operations.pools import for_each_example, sample_mean
from ...language.declarations import param, series, state
from ...language.functions import sum_over_time
from ...language.model import Model, specification_of
from ..algebra.exact import Evaluation
from ..checker import Claim, Step


def _proof(mean: Callable[[Node], Node]) -> Iterator[Step]:
    class Filter(Model):
        """a matrix that the loss and another state both read"""

        T, q, y = param(2, 2), param(), series()
        P, a = state(2, 2), state()
        P.init = q * T
        P.next = T @ P + q
        a.next = a * P[0, 1] + y
        loss = sum_over_time(y * P[1, 1] * P.next[1, 0] + q * P[0, 0]) + a.final**2 * P.final[0, 0]

    model = specification_of(Filter)
    marked = with_common_states(model.equations)
    assert marked is not None
    run = common_gradient(model, marked).rewrite(lambda x: mean(*x.operands) if x.op is for_each_example else None)
    lengths, parameters = (2, 2), model.declared(Role.PARAM)
    loss = sp.Add(*Evaluation(model.equations.recurrences, lengths).everywhere(model.equations.results["loss"]))
    entries = [entry for node in parameters.values() for entry in Evaluation().everywhere(node)]
    values = Evaluation(run.recurrences, lengths)
    found = [slope for name in parameters for slope in values.everywhere(run.results[Role.GRAD.of(name)])]
    yield Step(
        "It is the gradient of the sum over examples.", found, list(map(loss.diff, entries)), Filter.__doc__ or ""
    )


def common_states_claim() -> Claim:
    return Claim(
        name=COMMON_STATES,
        title="States that read no data are differentiated once for all examples",
        statement=[r"\sum_{r=1}^{R} J^\top \bar{g}_r = R \, J^\top \left(\frac{1}{R} \sum_{r=1}^{R} \bar{g}_r\right)"],
        hypotheses=["The examples take the same steps, and those states have the same start in all of them."],
        scope="generic parameters and data; 2 examples of 2 steps",
        formula=sample_mean,
        proof=_proof,
        mutants={"a sum in place of the mean": lambda x: multiply(2, sample_mean(x))},
    )
