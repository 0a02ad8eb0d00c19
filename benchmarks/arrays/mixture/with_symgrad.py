from __future__ import annotations

import symgrad as sg

from ...harness.suite import Forms
from ...harness.symgrad_forms import gradient_forms, module_of
from .problem import Mixture


class FullCovariances(sg.Model):
    K, D = sg.size(), sg.size()
    weight, mean, R, x = sg.param(K), sg.param(K, D), sg.param(K, D, D), sg.data(D)

    C = R @ R.transpose(0, 2, 1) + sg.eye(D)
    white = sg.solve(sg.cholesky(C), (x - mean)[..., None])
    loss = -sg.logsumexp(sg.log_softmax(weight) - (sg.sum(white**2, axis=(1, 2)) + sg.logdet(C)) / 2)


def forms(case: Mixture) -> Forms:
    return gradient_forms(module_of(FullCovariances, "float32"), case.params(), x=case.data())
