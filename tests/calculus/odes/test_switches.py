"""An adaptive scheme finds what the equations show of time, and derivatives follow a switch that moves."""

import numpy as np
import pytest
import sympy
from modules import built
from ode_references import ON_BOTH, assert_gradient, slopes

import symgrad as sg

HUMP = 2 * np.arccos(0.99999)
INFLOWS = {
    "a brief window": (lambda t: sg.where((t > 61.3) & (t < 61.3001), 1e4, 0), 1),
    "a minute in each day": (lambda t: sg.where(t - 24 * sg.floor(t / 24) < 1 / 60, 60, 0), 5),
    "the crests of a wave": (lambda t: sg.where(sg.sin(t) > 0.99999, 1, 0), 16 * HUMP),
    "a narrow tent": (lambda t: sympy.Max(1 - 1000 * abs(t - 33), 0), 1e-3),
    "a narrow bell": (lambda t: sg.exp(-(((t - 70) / 1e-3) ** 2)), 1e-3 * np.sqrt(np.pi)),
    "a root that begins": (lambda t: sg.where(t > 99, sg.sqrt(t - 99), 0), 2 / 3),
    "a staircase": (lambda t: sg.floor(t / 30), 120),
}


@pytest.mark.parametrize(
    "kind", [kind if k in (0, 2) else pytest.param(kind, marks=pytest.mark.slow) for k, kind in enumerate(INFLOWS)]
)
def test_no_substep_steps_over(kind):
    inflow, total = INFLOWS[kind]

    class Tank(sg.Model):
        a, x = sg.param(), sg.state()
        x.init, x.d = 1, a * inflow(sg.time) * sg.dt
        loss = x.final

    result = built(Tank).gradient({"a": 2}, duration=100, steps=1)
    assert (result.loss - 1, result.grad["a"]) == pytest.approx((2 * total, total), rel=2e-5)


def infusion(scheme):
    class Infusion(sg.Model, scheme=scheme):
        k, begin, end, x = sg.param(), sg.param(), sg.param(), sg.state()
        x.d = (sg.where(sg.time > begin, 3, 0) - sg.where(sg.time > end, 2, 0) - k * x) * sg.dt
        loss = x.final**2

    return Infusion


def infused(k, begin, end):
    return ((3 * (1 - np.exp(-k * (6 - begin))) - 2 * (1 - np.exp(-k * (6 - end)))) / k) ** 2


@pytest.mark.parametrize(
    "scheme", ["dopri5", *(pytest.param(x, marks=pytest.mark.slow) for x in ("rk8", "rosenbrock"))]
)
@ON_BOTH
def test_derivatives_follow_switches_that_move_even_onto_each_other_or_a_step_s_end(scheme, backend):
    module, call = built(infusion(scheme), backend), {"times": [0, 2, 2, 6]}
    for begin, end in (0.7, 3.1), (3.1, 3.1), (2, 4), (0, 2):
        params = {"k": 0.4, "begin": begin, "end": end}
        assert_gradient(module.gradient(params, **call), infused, params)
    params = {"k": 0.4, "begin": 2.5, "end": 2.5}
    bends = slopes(lambda **own: np.array([*slopes(infused, own).values()]), params)
    np.testing.assert_allclose(module.hessian(params, **call), [*bends.values()], rtol=1e-5)


@pytest.mark.slow
def test_vectors_of_switches_that_repeat_curve_and_kink():
    class Regimen(sg.Model):
        lag, width, level, starts, x = sg.param(), sg.param(), sg.param(), sg.data(3), sg.state()
        t = sg.time - lag
        daily = sg.where(t - 2 * sg.floor(t / 2) < width, sg.time, 0)
        ramps = sg.sum(sympy.Max(sg.time - starts * width, 0))
        x.d = (daily + ramps + sg.where(sg.time**2 > level, 1, 0)) * sg.dt
        loss = x.final**2

    def loss(lag, width, level):
        daily = sum(((lag + 2 * n + width) ** 2 - (lag + 2 * n) ** 2) / 2 for n in range(3))
        return (daily + ((6 - np.array([1, 3, 3]) * width) ** 2).sum() / 2 + 6 - np.sqrt(level)) ** 2

    params, module = {"lag": 0.3, "width": 0.6, "level": 7.0}, built(Regimen)
    call = {"starts": [1, 3, 3], "duration": 6, "steps": 4}
    assert_gradient(module.gradient(params, **call), loss, params)
    bends = slopes(lambda **own: np.array([*slopes(loss, own).values()]), params, 1e-2)
    np.testing.assert_allclose(module.hessian(params, **call), [*bends.values()], rtol=1e-5)


def fed_by(inflow):
    class Fed(sg.Model):
        p, x, clock = sg.param(), sg.state(), sg.state()
        clock.d, x.d = sg.dt, inflow(sg.time, clock, p) * sg.dt
        loss = x.final

    return Fed


@pytest.mark.parametrize(
    ("name", "inflow"),
    [
        ("atan2", lambda t, _, p: sympy.atan2(sg.sin(t - p), sg.cos(t - p))),
        ("argmax", lambda t, _, p: 1.0 * sg.argmax(sg.stack([t, p + 0 * t]))),
    ],
)
def test_a_jump_in_time_that_is_no_switch_is_refused(name, inflow):
    with pytest.raises(sg.ModelError, match=f"the time takes `{name}` to another branch"):
        sg.compile(fed_by(inflow))


@pytest.mark.parametrize(
    ("inflow", "slope"),
    [
        (lambda t, _, p: sg.max(sg.stack([t, p + 0 * t])), 1.3),
        pytest.param(lambda t, _, p: sg.sqrt((t - p) ** 2), -2.4, marks=pytest.mark.slow),
        pytest.param(lambda _, clock, p: ((clock - p) ** 2) ** 0.5, -2.4, marks=pytest.mark.slow),
    ],
)
def test_a_kink_that_is_no_switch_has_a_gradient_and_refuses_a_hessian(inflow, slope):
    module, call = built(fed_by(inflow), "numpy"), {"duration": 5, "steps": 1}
    assert module.gradient({"p": 1.3}, **call).grad["p"] == pytest.approx(slope, rel=1e-5)
    with pytest.raises(ValueError, match="cross a kink"):
        module.hessian({"p": 1.3}, **call)
    assert module.hessian({"p": 6}, **call)[0, 0] == pytest.approx(0, abs=1e-9)
