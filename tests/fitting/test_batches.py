"""Minibatches of unequal series, on one clock and on several."""

import numpy as np
import pytest
from modules import built

import symgrad as sg


class Reader(sg.Model):
    source, a = sg.clock(), sg.param(init=0.5)
    x, y = sg.series(2, clock=source), sg.series()
    loss = (a * sg.sum_over_time(sg.sum(x)) - y) ** 2


RNG = np.random.default_rng(0)
SOURCES, TARGETS = [RNG.normal(size=(n, 2)) for n in (1, 70, 3, 21)], [RNG.normal(size=n) for n in (50, 2, 4, 1)]
MEANS = [np.mean((0.5 * x.sum() - y) ** 2) for x, y in zip(SOURCES, TARGETS, strict=True)]


def steps_seen(module, monkeypatch):
    seen, run = [], module.INTERFACE.run
    monkeypatch.setattr(module.INTERFACE, "run", lambda plan, arrays: seen.append(plan.steps_on) or run(plan, arrays))
    return seen


def padded(parts):
    whole = np.full((len(parts), 80, *parts[0].shape[1:]), np.nan)
    for row, part in zip(whole, parts, strict=True):
        row[: len(part)] = part
    return whole


@pytest.mark.parametrize("is_padded", [False, True])
def test_a_batch_is_trimmed_on_each_clock_and_divided_by_the_steps_of_the_loss(monkeypatch, is_padded):
    module, inputs = built(Reader, "numpy"), {"x": SOURCES, "y": TARGETS}
    if is_padded:
        lengths = {"source": list(map(len, SOURCES)), "time": list(map(len, TARGETS))}
        inputs = {"x": padded(SOURCES), "y": padded(TARGETS), "lengths": lengths}
    seen = steps_seen(module, monkeypatch)
    fitted = sg.fit(module, module.init(), **inputs, batch_size=1, rate=0, validation=inputs, progress=False)
    np.testing.assert_allclose(sorted(fitted.losses), sorted(MEANS))
    np.testing.assert_allclose(fitted.validation_losses, np.average(MEANS, weights=list(map(len, TARGETS))))
    for steps, loss in zip(seen, fitted.losses, strict=False):
        example = np.abs(np.subtract(MEANS, loss)).argmin()
        for clock, series in [("source", SOURCES[example]), ("time", TARGETS[example])]:
            assert len(series) <= steps[clock] <= 1.25 * len(series)


def test_a_series_that_all_examples_share_is_trimmed_with_them():
    module, lengths = built(Reader, "numpy"), {"source": [1, 2, 3]}
    inputs = {"x": SOURCES[1], "y": TARGETS[2], "lengths": lengths}
    losses = sg.fit(module, module.init(), **inputs, batch_size=1, rate=0, progress=False).losses
    expected = [np.mean((0.5 * SOURCES[1][:n].sum() - TARGETS[2]) ** 2) for n in (1, 2, 3)]
    np.testing.assert_allclose(sorted(losses), sorted(expected))


def test_the_steps_of_an_sde_keep_their_length_in_every_batch():
    class Growth(sg.Model):
        a, x, y = sg.param(init=1), sg.state(), sg.series()
        x.d = a * sg.dt
        loss = (x - y) ** 2

    module, inputs = built(Growth, "numpy"), {"y": np.zeros((2, 8)), "lengths": [2, 8], "duration": 4}
    losses = sg.fit(module, module.init(), **inputs, batch_size=1, rate=0, progress=False).losses
    np.testing.assert_allclose(sorted(losses), [np.mean((np.arange(n) / 2) ** 2) for n in (2, 8)])
