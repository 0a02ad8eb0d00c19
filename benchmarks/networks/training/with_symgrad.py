"""Each timed call is a whole `sg.fit`, so it also pays for copying the parameters and making their moments."""

from __future__ import annotations

import functools

import symgrad as sg
from symgrad.layers import LSTM

from ...harness.suite import Form, Forms
from ...harness.symgrad_forms import module_of
from .problem import RATE, WEIGHT_DECAY, Training


class Embedded(sg.Model):
    N, H, K = sg.size(), sg.size(), sg.size()
    E, R, c = sg.param(N, H), sg.param(K, H), sg.param(K)
    word, label = sg.series(index=N), sg.series(index=K)
    loss = -sg.log_softmax(R @ E[word] + c)[label]


class Words(sg.Model):
    N, H, K = sg.size(), sg.size(), sg.size()
    E, R, c, cell = sg.param(N, H), sg.param(K, H), sg.param(K), LSTM(H, H)
    word, label = sg.series(index=N), sg.series(index=K)
    loss = -sg.log_softmax(R @ cell(E[word]) + c)[label]


def forms(case: Training) -> Forms:
    batches = [{"word": word.T.copy(), "label": label.T.copy()} for word, label in zip(*case.batches(), strict=True)]
    options = {"method": "adamw", "rate": RATE, "weight_decay": WEIGHT_DECAY, "progress": False}
    module = module_of(Words if case.has_cell else Embedded, "float32")
    run = functools.partial(sg.fit, module, case.params(), batches, **options)
    return {"fit": lambda: Form(run, lambda fit: case.answer(fit.losses, fit.params), is_cold=True)}
