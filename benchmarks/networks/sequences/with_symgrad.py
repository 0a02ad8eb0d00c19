from __future__ import annotations

import symgrad as sg
from symgrad.layers import LSTM

from ...harness.suite import Forms
from ...harness.symgrad_forms import gradient_forms, module_of
from . import problem


class Tagger(sg.Model):
    N, D, H, K = sg.size(), sg.size(), sg.size(), sg.size()
    E, V = sg.param(N, D), sg.param(K, 2 * H)
    word, label = sg.series(index=N), sg.series(index=K)
    ahead, back = [LSTM(D, H), LSTM(2 * H, H)], [LSTM(D, H, reverse=True), LSTM(2 * H, H, reverse=True)]

    features = E[word]
    for k in range(2):
        features = sg.concat(ahead[k](features), back[k](features))
    loss = -sg.log_softmax(V @ features)[label]


class Translator(sg.Model):
    N, D, H, source = sg.size(), sg.size(), sg.size(), sg.clock()
    E, F, M, V = sg.param(N, D), sg.param(N, D), sg.param(H, 4 * H), sg.param(N, H)
    word, label = sg.series(index=N, clock=source), sg.series(index=N)
    ahead, back, writer = LSTM(D, H, clock=source), LSTM(D, H, clock=source, reverse=True), LSTM(D, 2 * H)

    memory = sg.stack_over_time(sg.concat(ahead(E[word]), back(E[word])))
    writer.h.init = sg.concat(ahead.h.final, back.h.final)
    query = writer(sg.lag(F[label]))
    context = sg.softmax(memory @ query) @ memory
    loss = -sg.log_softmax(V @ sg.tanh(M @ sg.concat(query, context)))[label]


def forms(case: problem.Sentences) -> Forms:
    (source, target), is_tagger = case.texts(), isinstance(case, problem.Tagger)
    lengths = source.lengths if is_tagger else {"source": source.lengths, "time": target.lengths}
    inputs = {"word": source.words.T.copy(), "label": target.words.T.copy(), "lengths": lengths}
    return gradient_forms(module_of(Tagger if is_tagger else Translator, "float32"), case.params(), **inputs)
