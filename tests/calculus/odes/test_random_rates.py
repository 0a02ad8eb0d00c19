"""The substeps of each sample are found for the draws that it then runs on."""

import numpy as np
import pytest
from modules import built, imported

import symgrad as sg


class Decay(sg.Model):
    mu, start, x = sg.param(), sg.data(), sg.state()
    rate = sg.output(sg.exp(sg.normal(mu, std=1)))
    x.init = start
    x.d = -rate * x * sg.dt
    end = sg.output(x.final)
    loss = sg.logsumexp_over_samples(x.final)


@pytest.mark.parametrize("most_terms", [2**20, 100])
def test_each_sample_of_a_batch_meets_the_tolerance(most_terms):
    module, inputs = imported(built(Decay, "numpy").__file__), {"start": np.ones(12), "samples": 30, "seed": 0}
    module.MOST_TERMS = most_terms
    outputs = module.forward({"mu": 1}, times=[0, 1], **inputs).outputs
    ends = np.exp(-outputs["rate"])
    np.testing.assert_allclose(outputs["end"], ends, atol=1e-7)
    want = ((-outputs["rate"] * ends * np.exp(ends)).sum(1) / np.exp(ends).sum(1)).sum()
    assert module.gradient({"mu": 1}, times=[0, 1], **inputs).grad["mu"] == pytest.approx(want, rel=1e-6)


def test_the_pilot_of_differences_has_fewer_samples():
    class Mean(sg.Model):
        k, x = sg.param(), sg.state()
        x.init = sg.normal(1, std=0.1, estimator="difference")
        x.d = -k * x * sg.dt
        loss = sg.mean_over_samples(x.final) ** 2

    result = sg.compile(Mean, "numpy").gradient({"k": 0.5}, times=[0, 1], samples=64, seed=0)
    assert result.grad["k"] == pytest.approx(-2 * result.loss, rel=0.02)
