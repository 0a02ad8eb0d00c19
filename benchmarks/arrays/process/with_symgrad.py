from __future__ import annotations

import symgrad as sg

from ...harness.suite import Forms
from ...harness.symgrad_forms import gradient_forms, module_of
from .problem import Process


class GaussianProcess(sg.Model):
    N, D = sg.size(), sg.size()
    length, amplitude, noise = sg.param(D), sg.param(), sg.param()
    X, y = sg.data(N, D), sg.data(N)

    Z = X / length
    squares = sg.sum((Z[:, None, :] - Z[None, :, :]) ** 2, axis=-1)
    K = amplitude**2 * sg.exp(-squares / 2) + noise**2 * sg.eye(N)
    loss = (y @ sg.solve(K, y) + sg.logdet(K)) / 2


def forms(case: Process) -> Forms:
    X, y = case.data()
    return gradient_forms(module_of(GaussianProcess, "float64"), case.params(), X=X, y=y)
