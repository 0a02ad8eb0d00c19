"""A pullback along the samples is refused just where an output jumps in a draw."""

import numpy as np
import pytest
from expectations import compiled, step

import symgrad as sg


@pytest.mark.parametrize(
    ("f", "slope"),
    [
        (lambda x: x * sg.Heaviside(x), lambda x: x > 0),
        (lambda x: x * (x > 0), lambda x: x > 0),
        (lambda x: sg.sign(x) * abs(x) ** 1.5, lambda x: 1.5 * abs(x) ** 0.5),
        (lambda x: sg.atan2(1, x), lambda x: -1 / (1 + x * x)),
    ],
)
def test_a_jump_that_is_mended_does_not_stop_a_pullback(f, slope):
    class Continuous(sg.Model):
        mu = sg.param()
        x = sg.normal(mu, std=1)
        y, seen = sg.output(f(x)), sg.output(+x)

    result, pullback = compiled(Continuous).vjp({"mu": 0.3}, samples=100, seed=0)
    assert pullback({"y": np.ones(100)})["mu"] == pytest.approx(slope(result.outputs["seen"]).sum())


class Payoffs(sg.Model):
    mu, size = sg.param(), sg.param()
    x = sg.normal(mu, std=1)
    digital, angle, call = sg.output(size * step(x)), sg.output(sg.atan(1 / x)), sg.output(sg.relu(x))


def test_a_pullback_is_refused_just_where_it_would_miss_a_jump(backend):
    module, ones, params = compiled(Payoffs, backend), np.full(1000, 1e-3), {"mu": 0.3, "size": 2}
    result, pullback = module.vjp(params, samples=1000, seed=0)
    share = result.outputs["digital"].mean() / 2
    assert pullback({"call": ones, "digital": 0 * ones})["mu"] == pytest.approx(share)
    for name in "digital", "angle":
        with pytest.raises(ValueError, match=f"output `{name}` jumps.*mu moves"):
            pullback({name: ones})
    assert module.vjp(params, samples=1000, seed=0, wrt="size")[1]({"digital": ones})["size"] == pytest.approx(share)


def test_a_pullback_sees_a_jump_that_a_state_carries():
    class Counted(sg.Model):
        a = sg.param()
        x, above, dW = sg.state(), sg.state(), sg.wiener()
        x.d, above.d = a * sg.dt + dW, step(x) * sg.dt
        time_above = sg.output(above.final)

    with pytest.raises(ValueError, match="output `time_above` jumps"):
        compiled(Counted).vjp({"a": 0}, duration=1, steps=3, samples=8, seed=0)[1]({"time_above": np.ones(8)})
