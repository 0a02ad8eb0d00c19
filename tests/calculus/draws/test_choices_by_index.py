"""An integer that depends on a draw is a jump: its slope is estimated, or refused."""

import numpy as np
import pytest
from scipy.stats import norm

import symgrad as sg

PARAMS = {"m": 0.3, "w": np.array([1.0, 3.0])}
CHOICES = {
    "index": lambda z, w: w[sg.where(z > 0, 1, 0)],
    "argmax": lambda z, w: w[sg.argmax([0, z])],
    "one_hot": lambda z, w: w @ sg.one_hot(z > 0, 2),
    "remainder": lambda z, w: w[((z > 0) + 2) % 2],
    "comparison of a step": lambda z, w: sg.where(sg.sign(z) > 0, w[1], w[0]),
}


def module_of(choice, estimator="auto", is_shifted_outside=False):
    class Chosen(sg.Model):
        m, w = sg.param(), sg.param(2)
        z = sg.normal(0 if is_shifted_outside else m, std=1, estimator=estimator)
        loss = CHOICES[choice](z + m if is_shifted_outside else z, w)

    return sg.compile(Chosen, backend="numpy")


@pytest.mark.parametrize("choice", CHOICES)
def test_the_slope_is_that_of_the_probability(choice):
    sampled = module_of(choice).gradient(PARAMS, samples=100_000, seed=0)
    assert sampled.grad["m"] == pytest.approx(2 * norm.pdf(0.3), abs=0.02)
    assert module_of(choice, "quadrature").gradient(PARAMS).grad["m"] == pytest.approx(2 * norm.pdf(0.3))


@pytest.mark.parametrize("choice", CHOICES)
def test_an_estimator_that_would_miss_the_jump_is_refused(choice):
    with pytest.raises(sg.ModelError, match="may jump"):
        module_of(choice, "reparam")
    with pytest.raises(sg.ModelError, match="`m` moves that jump"):
        module_of(choice, is_shifted_outside=True)


@pytest.mark.parametrize("choice", ["index", "argmax"])
def test_a_closed_form_does_not_take_the_index_at_the_mean(choice):
    with pytest.raises(sg.ModelError, match="an index that"):
        module_of(choice, "exact")


def test_a_path_chooses_and_a_sample_out_of_range_raises():
    class Ending(sg.Model):
        m, w, x, dW, limit = sg.param(), sg.param(2), sg.state(), sg.wiener(), sg.data()
        x.d = m * sg.dt + dW
        loss = w[sg.argmax([0, x.final]) + (x.final > limit)]

    module, options = sg.compile(Ending, backend="numpy"), {"steps": 2, "duration": 1, "samples": 100_000, "seed": 0}
    assert module.gradient(PARAMS, limit=50, **options).grad["m"] == pytest.approx(2 * norm.pdf(0.3), abs=0.02)
    with pytest.raises(ValueError, match="an index of w"):
        module.gradient(PARAMS, limit=3, **options)
