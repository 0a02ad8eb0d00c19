"""`sg.grad` inside a model."""

import numpy as np
import pytest
from expectations import assert_agrees, compiled, estimated, with_slopes
from scipy.special import expit

import symgrad as sg


def test_descent_is_differentiated_through(backend):
    class Descent(sg.Model):
        K = sg.size()
        A, rate, x = sg.param(K, K), sg.param(), sg.state(K)
        x.init = 1
        hidden = A @ x
        energy = sg.sum(sg.log(1 + sg.exp(hidden)))
        x.next = x - rate * sg.grad(energy, x)
        loss = sg.sum(x.final**2)

    def reference(A, rate):
        x = np.ones(2)
        for _ in range(3):
            x = x - rate * A.T @ expit(A @ x)
        return x @ x

    params = {"A": np.array([[0.5, -0.3], [0.2, 0.9]]), "rate": 0.4}
    assert_agrees(compiled(Descent, backend).gradient(params, steps=3), with_slopes(reference, params))


def test_what_a_gradient_can_be_taken_for():
    class Slopes(sg.Model):
        w, x = sg.param(2), sg.data()
        grown = sg.exp(x)
        for_a_parameter = sg.output(sg.grad(x * sg.sum(w**2), w))
        for_an_entry = sg.output(sg.grad(sg.sum(w**3), w[1]))
        for_a_line = sg.output(sg.grad(sg.log(1 + grown), grown))
        stable = sg.output(sg.grad(sg.log(1 + sg.exp(800 * x)), x))
        second = sg.output(sg.grad(sg.grad(x**4, x), x))

    x = np.array([1.0, 2])
    outputs = compiled(Slopes).forward({"w": np.array([3.0, 4])}, x=x).outputs
    want = {"for_a_parameter": [[6, 8], [12, 16]], "for_an_entry": [48, 48], "for_a_line": expit(-x)}
    for name, value in {**want, "stable": [800, 800], "second": 12 * x**2}.items():
        np.testing.assert_allclose(outputs[name], value)


def test_a_constant_gradient_is_counted_at_each_step():
    class Linear(sg.Model):
        w, y = sg.param(), sg.series()
        loss = sg.grad(w * y, y)

    assert_agrees(compiled(Linear).gradient({"w": 2.0}, y=np.ones(5)), {"loss": 10, "w": 5})


def test_langevin_steps():
    class Langevin(sg.Model):
        k, x = sg.param(), sg.state()
        kick = sg.normal(x - sg.grad(k * x**2 / 2, x) / 10, var=0.2)
        x.next = kick
        loss = x.final**2

    want = with_slopes(lambda k: 0.2 * sum((1 - k / 10) ** (2 * t) for t in range(6)), {"k": 2.0})
    assert_agrees(estimated(Langevin, {"k": 2.0}, steps=6), want)


@pytest.mark.parametrize(
    ("f", "says"),
    [
        (lambda w, y, xi, h: sg.grad(w * np.ones(2), w), "differentiates a scalar"),
        (lambda w, y, xi, h: sg.grad(w**2, y), "not computed from"),
        (lambda w, y, xi, h: sg.grad(y + -w, -w), "only negated"),
        (lambda w, y, xi, h: sg.grad(sg.sum_over_time(w * y), w), "reduction over time"),
        (lambda w, y, xi, h: sg.grad(w * h.final, w), r"`\.final`"),
        (lambda w, y, xi, h: sg.grad(xi**2, w), "through a draw"),
    ],
)
def test_mistakes(f, says):
    with pytest.raises(sg.ModelError, match=says):

        class Mistaken(sg.Model):
            w, y, h = sg.param(), sg.series(), sg.state()
            xi = sg.normal(w, std=1)
            h.next = h + w
            loss = f(w, y, xi, h)

        sg.derive(Mistaken)
