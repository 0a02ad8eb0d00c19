from __future__ import annotations

import symgrad as sg

from ...harness.suite import Forms
from ...harness.symgrad_forms import gradient_forms, module_of
from .problem import Heads


def forms(case: Heads) -> Forms:
    class DeltaRule(sg.Model):
        D, N, K = sg.size(), sg.size(), sg.size()
        Q, P, V, B = sg.param(N, K, D), sg.param(N, K, D), sg.param(N, K, D), sg.param(N, D)
        x, S = sg.series(D), sg.state(N, K, K)

        k = P @ x / sg.norm(P @ x, axis=-1, keepdims=True)
        change = sg.sigmoid(B @ x)[:, None] * (V @ x - sg.einsum("nij,nj->ni", S, k))
        S.next = S + change[:, :, None] * k[:, None, :]
        loss = sg.sum(sg.tanh(sg.einsum("nij,nj->ni", S.next, Q @ x)) ** 2)

    return gradient_forms(module_of(DeltaRule, "float32"), case.params(), x=case.data())
