from __future__ import annotations

import symgrad as sg

from ...harness.suite import Forms
from ...harness.symgrad_forms import answer_of, gradient_forms, module_of
from .problem import Bound


class Weighted(sg.Model):
    D, H, K = sg.size(), sg.size(), sg.size()
    A, a, M, m = sg.param(H, D), sg.param(H), sg.param(2 * K, H), sg.param(2 * K)
    G, g, E, e = sg.param(H, K), sg.param(H), sg.param(D, H), sg.param(D)
    v = sg.data(D)

    mean, log_std = sg.split(M @ sg.relu(A @ v + a) + m, 2)
    xi, prior = sg.normal(mean, std=sg.exp(log_std)), sg.normal(0, std=1)
    logits = E @ sg.relu(G @ xi + g) + e
    weight = sg.log_density(prior, at=xi) - sg.log_density(xi) + sg.sum(v * logits - sg.softplus(logits))
    loss = sg.log(sg.samples) - sg.logsumexp_over_samples(weight)


def forms(case: Bound) -> Forms:
    module, params, v = module_of(Weighted, "float32"), case.params(), case.data()
    shared = answer_of(module.gradient(params, v=v, noise={"xi": case.noise()}))
    return gradient_forms(module, params, lambda _: shared, v=v, samples=case.samples, seed=0)
