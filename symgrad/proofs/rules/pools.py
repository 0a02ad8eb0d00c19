"""The claim that a score is weighed without bias where the loss reduces over samples.

As in `outcomes.py`, the compiler's gradient is summed over every outcome: here, of all the samples together.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

from ...calculus.draws.pooled_scores import POOLED_SCORES, of_others
from ...ir import Node
from ...language.declarations import param, state
from ...language.draws import bernoulli, normal
from ...language.model import Model
from ...language.samples import logsumexp_over_samples, mean_over_samples
from ..checker import Claim, Step
from .outcomes import unbiased


def _proof(others: Callable[[Node], Node]) -> Iterator[Step]:
    class Calibration(Model):
        """a function of a mean"""

        a, b = param(), param()
        loss = (mean_over_samples(b * bernoulli(a)) - a) ** 3

    class Bound(Model):
        """a log-sum-exp"""

        a, b = param(), param()
        loss = logsumexp_over_samples(b * bernoulli(a))

    class Variance(Model):
        """a mean within a mean, and a draw that is followed"""

        a, b = param(), param()
        x = bernoulli(a) * normal(b, std=1)
        loss = b * mean_over_samples((x - mean_over_samples(x)) ** 2)

    class Crowd(Model):
        """a mean that feeds a state, beside a term of each sample's own"""

        a, b, h = param(), param(), state()
        coin = bernoulli(a)
        h.next = b * h + mean_over_samples(coin)
        loss = h.final**2 + b * coin

    cases = [(Calibration, 1), (Calibration, 3), (Bound, 1), (Bound, 3), (Variance, 2), (Crowd, 2)]
    return (unbiased(model, samples, others=others) for model, samples in cases)


def pools_claim() -> Claim:
    return Claim(
        name=POOLED_SCORES,
        title="The score of one sample among those that are reduced over",
        statement=[
            r"\nabla \, \mathbb{E}[F] = \mathbb{E}\left[\nabla F + \sum_r (F - b_r) \, \nabla s_r\right]"
            r" \text{ where } b_r \text{ does not read sample } r"
        ],
        hypotheses=["The samples are independent."],
        assumes=["The moments of a standard normal."],
        scope="generic parameters and baselines; up to 3 samples",
        formula=of_others,
        proof=_proof,
        mutants={"a baseline that reads its own sample": lambda pool: pool},
    )
