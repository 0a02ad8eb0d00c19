"""Truncated BPTT: a sampled gradient's state, and the models whose series must not be cut."""

import pickle
import tracemalloc

import numpy as np
import pytest
from modules import built

import symgrad as sg
from symgrad.calculus.analysis.cuts import obstacle_to_cutting
from symgrad.calculus.entry_points import derive_entry_points
from symgrad.language.model import specification_of
from symgrad.models.garch import Garch


class Walk(sg.Model):
    a, x, h, total = sg.param(init=0.5), sg.series(), sg.state(), sg.state()
    kick = sg.normal(a, std=1, per_step=True)
    h.next, total.next = h + kick, total + x
    loss = (h.next - x) ** 2


@pytest.mark.parametrize("options", [{}, {"stderr": True}, {"per_example": True}, {"lengths": [3, 0]}], ids=str)
def test_a_sampled_gradient_gives_the_state_of_forward(backend, options):
    module, inputs = built(Walk, backend), {"x": np.ones((2, 3)), "samples": 5, "seed": 1, "lengths": [3, 2]} | options
    found = module.gradient(module.init(), **inputs).state
    inputs.pop("per_example", None)
    expected = module.forward(module.init(), **inputs).state
    assert found["h"].shape == (2, 5) and list(found) == list(expected)
    for name, array in expected.items():
        np.testing.assert_allclose(found[name], array, rtol=1e-12, strict=True)


def test_a_large_state_takes_no_memory_until_it_is_read():
    module = built(Walk)
    params, inputs = module.init(), {"x": np.ones((1, 3)), "samples": 10**6, "seed": 1, "lengths": [3]}
    expected = module.forward(params, **inputs).state["h"]
    module.gradient(params, **inputs)
    tracemalloc.start()
    result = module.gradient(params, **inputs)
    shown, peak = repr(result), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    pickled = pickle.dumps(result)
    assert peak < expected.nbytes / 8 and "state" in shown and len(pickled) < 10**5
    params["a"][...] = 100
    for own in (result, pickle.loads(pickled)):
        np.testing.assert_allclose(own.state["h"], expected, atol=1e-12)


def test_each_sample_goes_on_from_its_own_state():
    noise, x = np.random.default_rng(0).standard_normal((2, 4, 6)), np.ones((2, 6))
    batches = [{"x": x[:, k : k + 3], "noise": {"kick": noise[..., k : k + 3]}} for k in (0, 3)]
    losses = sg.fit(built(Walk, "numpy"), {"a": 0.5}, batches, carry_state=True, rate=0, progress=False).losses
    terms = (np.cumsum(noise + 0.5, axis=-1) - 1) ** 2
    np.testing.assert_allclose(losses, [terms[..., :3].mean(), terms[..., 3:].mean()])


def test_what_is_drawn_once_for_a_series_stays_until_the_epoch_ends(tmp_path):
    class Level(sg.Model):
        a, x = sg.param(init=0.5), sg.series()
        level = sg.normal(a, std=1)
        loss = sg.exp(level - x)

    module, batches = built(Level, "numpy"), [{"x": [1, 2]}] * 3
    options = {"samples": 2, "seed": 0, "rate": 0, "carry_state": True, "progress": False}
    losses = sg.fit(module, module.init(), batches, epochs=2, **options).losses
    assert losses == [losses[0]] * 3 + [losses[3]] * 3 and losses[0] != losses[3]
    part = sg.fit(module, module.init(), batches, updates=4, **options)
    assert sg.fit(module, None, batches, resume=part, **options).losses == losses


class Backward(sg.Model):
    a, x, h = sg.param(), sg.series(), sg.state(reverse=True)
    h.next = a * h + x
    loss = h**2


class Centred(sg.Model):
    a, x = sg.param(), sg.series()
    mean = sg.mean_over_time(x)
    loss = (a * (x - mean)) ** 2


class Chained(sg.Model):
    a, x, h, g = sg.param(), sg.series(), sg.state(), sg.state()
    h.next, g.next = a * h + x, a * g
    g.init = h.final
    loss = g**2


class Pooled(sg.Model):
    a, x = sg.param(), sg.series()
    memory = sg.stack_over_time(a * x)
    loss = sg.logsumexp(memory)


class Paced(sg.Model):
    a, x, h = sg.param(), sg.series(), sg.state()
    h.next = h + a * x / sg.steps
    loss = h**2


class Mixed(sg.Model):
    a, x = sg.param(), sg.series()
    level, kick = sg.normal(a, std=1), sg.normal(0, std=1, per_step=True)
    loss = sg.exp(level * kick - x)


class Held(sg.Model):
    """The fix for `Mixed`, with a loss that is a mean and an output that takes a second pass."""

    a, x, held = sg.param(), sg.series(), sg.state()
    level, kick = sg.normal(a, std=1), sg.normal(0, std=1, per_step=True)
    held.init, held.next = level, held
    loss = sg.mean_over_time(sg.exp(held * kick - x))
    centred = sg.output(x - sg.mean_over_time(x))


class Started(sg.Model):
    a, x, h = sg.param(), sg.series(), sg.state()
    h.init, h.next = sg.first(a * x), a * h + x
    loss = h**2


def obstacle(model):
    return obstacle_to_cutting(derive_entry_points(specification_of(model)).entry_points["forward"])


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (Backward, "`h` is reversed"),
        (Centred, "feeds another pass"),
        (Chained, "`g.init` feeds another pass"),
        (Pooled, "`memory` would hold the steps of one batch"),
        (Paced, "reads the number of steps"),
        (Mixed, "`level` is drawn once"),
    ],
)
def test_a_model_that_cutting_would_change_says_why(model, reason):
    assert reason in obstacle(model)


def test_other_models_may_be_cut():
    assert obstacle(Held) == obstacle(Walk) == obstacle(Started) == obstacle(Garch) == ""


def test_fit_refuses_to_carry_state_where_cutting_changes_the_model():
    with pytest.raises(ValueError, match=r"carry_state cannot cut the series of Centred: .* feeds another pass"):
        sg.fit(built(Centred, "numpy"), {"a": 1}, [{"x": [1, 2]}], carry_state=True)
