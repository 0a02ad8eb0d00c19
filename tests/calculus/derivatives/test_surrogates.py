"""`sg.surrogate` has the value of one expression and the derivatives of another."""

import numpy as np
import pytest
from modules import built
from scipy.special import expit

import symgrad as sg
from symgrad.checking import check
from symgrad.ir.operations import surrogate
from symgrad.proofs.verify import VerificationError


class Bare(sg.Model):
    a, x, soft = sg.param(), sg.data(), sg.data()
    y = sg.output(sg.surrogate(x, like=a * soft))
    loss = y


class Rounded(sg.Model):
    w, x = sg.param(3), sg.data(3)
    level = sg.surrogate(sg.floor(w + 0.5), like=sg.sin(w))
    loss = (level @ x) ** 3


class Spiking(sg.Model):
    w, decay, x, v = sg.param(), sg.param(), sg.series(), sg.state()
    charged = decay * v + w * x
    spike = sg.surrogate(charged > 1, like=sg.sigmoid(4 * (charged - 1)))
    v.next = charged * (1 - spike)
    loss = (sg.sum_over_time(spike) - 2) ** 2 + v.final**2


@pytest.mark.parametrize("backend", ["numpy", "numba"])
def test_the_value_is_exact_whatever_gives_the_slope(backend):
    x, soft = [0.1, 1e-300, -0.0, 3, 7, np.inf], [1e17, 1, 5, np.inf, np.nan, 2]
    y = built(Bare, backend).forward({"a": 3}, x=x, soft=soft).outputs["y"]
    assert y.tobytes() == np.array(x).tobytes()
    grad = built(Bare, backend).gradient({"a": 3}, x=x[:3], soft=soft[:3], wrt=("a", "x", "soft")).grad
    assert (grad["a"], *grad["x"], *grad["soft"]) == (1e17 + 6, 0, 0, 0, 3, 3, 3)


def test_second_derivatives():
    w, x = np.array([0.7, -1.2, 2.4]), np.array([1.0, 0.5, 0.25])
    module, total, slope = built(Rounded, "numpy"), np.round(w) @ x, np.cos(w) * x
    result = module.gradient({"w": w}, x=x)
    assert result.loss == total**3
    np.testing.assert_allclose(result.grad["w"], 3 * total**2 * slope)
    bends = 6 * total * np.outer(slope, slope) - 3 * total**2 * np.diag(np.sin(w) * x)
    np.testing.assert_allclose(module.hessian({"w": w}, x=x), bends)


@pytest.mark.parametrize("wrt", [("w", "decay"), ("w", "decay", "x")], ids=["forward mode", "reverse mode"])
def test_a_spiking_neuron(wrt):
    x, v, dv, count, dcount = [0.9, 0.8, 0.1, 1.7, 0.6, 0.9, 0.3], 0, np.zeros(2), 0, np.zeros(2)
    for now in x:
        charged, dcharged = 0.8 * v + 1.1 * now, 0.8 * dv + [now, v]
        spike, dspike = charged > 1, 4 * expit(4 * charged - 4) * expit(4 - 4 * charged) * dcharged
        v, dv = charged * (1 - spike), dcharged * (1 - spike) - charged * dspike
        count, dcount = count + spike, dcount + dspike
    result = built(Spiking, "numpy").gradient({"w": 1.1, "decay": 0.8}, x=x, wrt=wrt)
    assert count == 3 and result.loss == pytest.approx(1 + v**2)
    np.testing.assert_allclose([result.grad["w"], result.grad["decay"]], 2 * dcount + 2 * v * dv)


def test_a_gradient_inside_the_model():
    class Force(sg.Model):
        a = sg.param()
        energy = sg.surrogate(sg.sign(a), like=a**3) ** 2
        loss = sg.grad(energy, a)

    result = built(Force, "numpy").gradient({"a": -2})
    assert (result.loss, result.grad["a"]) == (2 * -1 * 12, 2 * 12**2 + 2 * -1 * -12)


def test_a_constant_value_keeps_the_axes_of_its_slope():
    class Ones(sg.Model):
        a, x = sg.param(2), sg.series()
        y = sg.output(sg.surrogate(1, like=a * x))
        loss = sg.sum(y)

    result = built(Ones, "numpy").gradient({"a": [1, 2]}, x=[[1, 2, 3], [4, 5, 6]], lengths=[3, 1])
    assert (result.loss, *result.grad["a"]) == (8, 10, 10)


def test_signs_and_stable_forms_are_those_of_the_value():
    class Signs(sg.Model):
        a, b = sg.param(), sg.param()
        loss = sg.log(1 + sg.surrogate(b, like=sg.exp(a))) + sg.Abs(sg.surrogate(-2, like=sg.exp(a)))

    result = built(Signs, "numpy").gradient({"a": 0, "b": 3})
    assert (result.loss, result.grad["a"], result.grad["b"]) == pytest.approx((np.log(4) + 2, 1 / 4 - 1, 0))


def test_a_missing_value_in_the_slope_is_discarded():
    class Missing(sg.Model):
        w, y = sg.param(), sg.series()
        loss = sg.where(sg.isnan(y), 0, sg.surrogate(1, like=w * y) ** 2)

    result = built(Missing, "numpy").gradient({"w": 2}, y=[1, np.nan, 3])
    assert (result.loss, result.grad["w"]) == (2, 8)


class FarOff(sg.Model):
    w = sg.param(3)
    loss = sg.sum(sg.surrogate(sg.floor(w), like=sg.sqrt(w - 5000)) ** 2)


def test_the_slope_is_tested_within_its_own_domain():
    np.testing.assert_allclose(built(FarOff, "numpy").gradient({"w": [5001, 5004, 5016]}).grad["w"], [5001, 2502, 1254])
    assert check(FarOff, "numpy").passed


@pytest.mark.parametrize("partials", [(1, 0), (1, 1), (0, 2)])
def test_a_wrong_slope_fails_verification(monkeypatch, partials):
    class Wrong(sg.Model):
        a = sg.param()
        loss = sg.surrogate(sg.exp(a), like=a**2) ** 2

    monkeypatch.setattr(surrogate, "own_partials", partials)
    with pytest.raises(VerificationError, match="surrogate"):
        sg.compile(Wrong, backend="numpy")


def test_the_line_is_marked_as_assumed():
    lines = str(sg.derive(Spiking)).splitlines()
    assumed = [line.split()[1] for line in lines if line.startswith("  assumed")]
    assert "spike[t]" in assumed and "δcharged[t]" in assumed and "charged[t]" not in assumed
    doc = built(Spiking, "numpy").__doc__
    assert [line.split()[0] for line in doc.splitlines() if line.endswith("[assumed]")] == ["spike[t]"]
    assert "surrogate-slope: assumed" in doc and "derivative-surrogate: proved" in doc


def test_the_slope_is_given_by_keyword():
    with pytest.raises(sg.ModelError, match="like=soft"):

        class Unnamed(sg.Model):
            a = sg.param()
            loss = sg.surrogate(sg.sign(a), a)


def test_a_scheme_does_not_take_a_declared_slope_for_the_true_one():
    with pytest.raises(sg.ModelError, match="through a `surrogate`"):

        class Kicked(sg.Model, scheme="milstein"):
            x, dW = sg.state(), sg.wiener()
            x.d = sg.surrogate(sg.cos(x), like=x) * dW
            loss = x.final

        sg.compile(Kicked)
