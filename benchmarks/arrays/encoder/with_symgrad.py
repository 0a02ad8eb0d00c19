from __future__ import annotations

import symgrad as sg

from ...harness.suite import Forms
from ...harness.symgrad_forms import gradient_forms, module_of
from .problem import Encoder


def forms(case: Encoder) -> Forms:
    class Convolutional(sg.Model):
        C, F, G, Z = sg.size(), sg.size(), sg.size(), sg.size()
        A, a, B, b = sg.param(F, C, 3, 3), sg.param(F), sg.param(G, F, 3, 3), sg.param(G)
        x, y = sg.data(C, case.side, case.side), sg.data(Z)

        first = sg.relu(sg.conv(x, A, stride=2, padding=1) + a[:, None, None])
        features = sg.relu(sg.conv(first, B, stride=2, padding=1) + b[:, None, None]).reshape(-1)
        E, e = sg.param(Z, *features.shape), sg.param(Z)
        loss = sg.sum((E @ features + e - y) ** 2)

    x, y = case.data()
    return gradient_forms(module_of(Convolutional, "float32"), case.params(), x=x, y=y)
