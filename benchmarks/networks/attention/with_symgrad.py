from __future__ import annotations

import functools
from typing import Any

import symgrad as sg

from ...harness.suite import Forms
from ...harness.symgrad_forms import gradient_forms, module_of
from .problem import Attention


class SelfAttention(sg.Layer):
    def __init__(self, N: Any, K: Any) -> None:
        self.W, self.O = sg.param(3, N, K, N * K), sg.param(N * K, N * K)

    def __call__(self, x: Any) -> Any:
        query, key, value = self.W @ x
        scores = sg.einsum("nk,tnk->nt", query / sg.sqrt(query.shape[-1]), sg.stack_over_time(key))
        weights = sg.softmax(sg.where(sg.arange(sg.steps) <= sg.time, scores, -sg.oo))
        return x + self.O @ sg.einsum("nt,tnk->nk", weights, sg.stack_over_time(value)).reshape(-1)


@functools.cache
def model_of(depth: int) -> type[sg.Model]:
    class CausalAttention(sg.Model):
        N, K = sg.size(), sg.size()
        x, y = sg.series(N * K), sg.series(N * K)
        layers = []
        features = x
        for k in range(depth):
            layers.append(SelfAttention(N, K))
            features = layers[k](features)
        loss = sg.sum((features - y) ** 2)

    return CausalAttention


def forms(case: Attention) -> Forms:
    x, y = case.data()
    return gradient_forms(module_of(model_of(case.layers), "float32"), case.params(), x=x, y=y)
