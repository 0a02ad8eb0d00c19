from __future__ import annotations

import symgrad as sg

from ..harness.suite import Forms
from ..harness.symgrad_forms import answer_of, gradient_forms, module_of
from .problem import Latent


def forms(case: Latent) -> Forms:
    class LatentGaussian(sg.Model):
        D, H, K = sg.size(), sg.size(), sg.size()
        A, a, M, m = sg.param(H, D), sg.param(H), sg.param(2 * K, H), sg.param(2 * K)
        G, g, E, e = sg.param(H, K), sg.param(H), sg.param(D, H), sg.param(D)
        v = sg.data(D)

        mean, log_std = sg.split(M @ sg.relu(A @ v + a) + m, 2)
        xi = sg.normal(mean, std=sg.exp(log_std))
        logits = E @ sg.relu(G @ xi + g) + e
        loss = sg.kl(xi) + sg.sum(sg.softplus(logits) - v * logits)

    module, params, v = module_of(LatentGaussian, "float32"), case.params(), case.data()
    shared = answer_of(module.gradient(params, v=v, noise={"xi": case.noise()[:, None]}))
    return gradient_forms(module, params, lambda _: shared, v=v, samples=1, seed=0)
