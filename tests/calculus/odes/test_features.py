"""An adaptive scheme meets every narrow feature of its rates, in time or in a state, however it is written."""

import numpy as np
import pytest
import sympy
from modules import built
from scipy import special

import symgrad as sg
from symgrad.calculus.odes import mesher

PI = np.pi
#: Functions of t with a centre c and a width w, and their integrals from 0 to 100.
PULSES = {
    "a bell": (lambda t, c, w: sg.exp(-(t - c) * (t - c + w) / w**2), lambda c, w: w * np.sqrt(PI) * np.exp(0.25)),
    "two logistic steps": (
        lambda t, c, w: 1 / (1 + sg.exp((c - t) / w)) - 1 / (1 + sg.exp((c - t) / w + 3)),
        lambda c, w: 3 * w,
    ),
    "a daily peak": (
        lambda t, c, w: sg.exp((sg.cos((t - c) * PI / 12.5) - 1) / w),
        lambda c, w: 100 * special.ive(0, 1 / w),
    ),
    "a rational peak": (lambda t, c, w: 1 / (1 + ((t - c) / w) ** 2) ** 3, lambda c, w: 3 * PI * w / 8),
    "a power of a wave": (
        lambda t, c, w: (sg.sin((t - c) * PI / 100) ** 2) ** (1 / w),
        lambda c, w: 100 * special.beta(1 / w + 0.5, 0.5) / PI,
    ),
    "a plateau": (lambda t, c, w: sg.exp(-(((t - c) / w) ** 100)), lambda c, w: 2 * w * special.gamma(1.01)),
    "a transit at the start": (lambda t, c, w: sg.exp(5 * sg.log(t / w) - t / w), lambda c, w: 120 * w),
    "two decays": (lambda t, c, w: sg.exp(-t / w) - sg.exp(-2 * t / w), lambda c, w: w / 2),
    "a brief winner": (
        lambda t, c, w: sg.softmax(sg.stack([(c - t) / w, 0 * t, (t - c) / w]))[1],
        lambda c, w: 2 * PI * w / np.sqrt(27),
    ),
    "a tent": (lambda t, c, w: sympy.Max(1 - abs(t - c) / w, 0), lambda c, w: w),
    "a cap": (lambda t, c, w: sympy.Max(1 - ((t - c) / w) ** 2, 0), lambda c, w: 4 * w / 3),
    "two ramps": (
        lambda t, c, w: sg.clip((t - c) / w, 0, 1) - sg.clip((t - c) / w - 2, 0, 1),
        lambda c, w: 2 * w,
    ),
}
#: A part of these is infinite at the start, so they have no Jacobian there.
INFINITE_PARTS = "a transit at the start", "a plateau"
QUICK = {
    ("a daily peak", "time", "dopri5"),
    ("two ramps", "state", "dopri5"),
    ("a rational peak", "state", "rosenbrock"),
}


def tank(kind, reads, scheme="dopri5"):
    class Tank(sg.Model, scheme=scheme):
        a, c, w, x, clock = sg.param(), sg.data(), sg.data(), sg.state(), sg.state()
        clock.d = sg.dt
        x.init, x.d = 1, a * PULSES[kind][0](sg.time if reads == "time" else clock, c, w) / w * sg.dt
        loss = x.final

    return Tank


def shares_found(module, kind, count=40):
    """Of the pulse's integral, for pulses of many widths in one step."""
    rng = np.random.default_rng(0)
    c, w = rng.uniform(20, 80, count), 10 ** rng.uniform(-5, -1, count)
    found = module.gradient({"a": 2}, c=c, w=w, duration=100, steps=1, per_example=True).grad["a"]
    return found * w / PULSES[kind][1](c, w)


@pytest.mark.parametrize(
    ("kind", "reads", "scheme"),
    [
        case if case in QUICK else pytest.param(*case, marks=pytest.mark.slow)
        for kind in PULSES
        for case in ((kind, reads, scheme) for reads in ("time", "state") for scheme in ("dopri5", "rk8", "rosenbrock"))
        if not (kind in INFINITE_PARTS and case[2] == "rosenbrock")
    ],
)
def test_no_pulse_is_missed(kind, reads, scheme):
    has_kinks_in_a_state = reads == "state" and kind in ("a tent", "a cap", "two ramps")
    found = shares_found(built(tank(kind, reads, scheme)), kind)
    np.testing.assert_allclose(found, 1, rtol=1e-4 if has_kinks_in_a_state else 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("kind", INFINITE_PARTS)
def test_a_jacobian_that_is_not_finite_is_refused(kind):
    with pytest.raises(ValueError, match='under "rosenbrock" its slope'):
        shares_found(built(tank(kind, "state", "rosenbrock")), kind)


@pytest.mark.slow
def test_a_pulse_that_the_times_cannot_resolve_is_refused():
    class Brief(sg.Model, dtype="float32"):
        a, w, x = sg.param(), sg.data(), sg.state()
        x.d = (a * sg.exp(-(((sg.time - 47.1) / w) ** 2)) / w + sg.where(sg.time < 1, 1, 0)) * sg.dt
        loss = x.final

    module = sg.compile(Brief)
    for times in [0, 100], [0, 47.09, 100]:
        assert module.gradient({"a": 1}, w=1e-2, times=times).loss == pytest.approx(1 + np.sqrt(PI), rel=1e-3)
        for w in 1e-5, 1e-6, 1e-9:
            with pytest.raises(ValueError, match=r"too briefly .* near t = 47\.(1|09)"):
                module.gradient({"a": 1}, w=w, times=times)


def test_a_steep_ramp_in_a_state_has_its_slope_and_a_jump_that_no_comparison_shows_is_refused():
    class Threshold(sg.Model):
        c, ramp, jump, x = sg.param(), sg.data(), sg.data(), sg.state()
        x.d = (1 + ramp * sg.clip(1e9 * (x - c), 0, 1) + jump * (x - c) / (abs(x - c) + 1e-100)) * sg.dt
        loss = x.final

    module, call = built(Threshold), {"duration": 3, "steps": 1}
    with pytest.raises(ValueError, match=r"jumps.* near t = 2\.6"):
        module.gradient({"c": 1.3}, ramp=0, jump=0.5, **call)
    assert module.gradient({"c": 1.3}, ramp=1, jump=0, **call).grad["c"] == pytest.approx(-1, rel=1e-4)


@pytest.mark.slow
def test_a_hessian_is_accurate_across_a_kink_in_the_rates_slope():
    class Drag(sg.Model):
        a, x, v = sg.param(), sg.state(), sg.state()
        x.init, x.d, v.d = 1, v * sg.dt, (-a * x - 0.3 * v * abs(v)) * sg.dt
        loss = x.final

    module, call = built(Drag), {"duration": 8, "steps": 1}
    ahead, behind = (module.gradient({"a": 1 + h}, tolerance=1e-13, **call).grad["a"] for h in (1e-4, -1e-4))
    assert module.hessian({"a": 1}, **call)[0, 0] == pytest.approx((ahead - behind) / 2e-4, rel=1e-6)


@pytest.mark.slow
def test_the_slope_for_the_onset_of_a_pulse_is_right_or_refused():
    class Onset(sg.Model):
        c, k, x = sg.param(), sg.data(), sg.state()
        z = sympy.Max(k * (sg.time - c), 0)
        x.d = (k * z * sg.exp(-z) - 0.02 * x) * sg.dt
        loss = x.final

    result = built(Onset).gradient({"c": 50}, k=1e4, duration=100, steps=1)
    assert result.grad["c"] == pytest.approx(0.02 * result.loss, abs=3e-5)
    for dtype, k in ("float64", 1e6), ("float32", 100):
        with pytest.raises(ValueError, match="too briefly"):
            built(Onset, "numba", dtype).gradient({"c": 50}, k=k, duration=100, steps=1)


def test_a_parameter_that_is_nan_is_named():
    with pytest.raises(ValueError, match=r"There is a NaN in a$"):
        built(tank("a daily peak", "time")).gradient({"a": np.nan}, c=50, w=1, duration=100, steps=1)


@pytest.mark.parametrize(
    "inflow",
    [
        lambda u: sg.atan(1 / u),
        pytest.param(lambda u: sg.atan(sg.tan(u + PI / 2)), marks=pytest.mark.slow),
        pytest.param(lambda u: sg.exp(-((1e-6 / u) ** 2)), marks=pytest.mark.slow),
        pytest.param(lambda u: 1 / (1 + 1e-9 * u**-2), marks=pytest.mark.slow),
    ],
)
def test_a_pole_that_a_function_hides_is_not_passed(inflow):
    class Bearing(sg.Model):
        c, x = sg.param(), sg.state()
        x.init, x.d = 1, inflow(sg.time - c) * sg.dt
        loss = x.final

    for c in 0.5, 0.731:
        with pytest.raises(ValueError, match=f"past t = {c}"):
            built(Bearing).gradient({"c": c}, duration=1, steps=1)


def test_the_error_estimate_alone_misses_them(monkeypatch):
    monkeypatch.setattr(mesher, "strains_of", lambda *_: [])
    assert np.median(shares_found(sg.compile(tank("a bell", "time"), backend="numpy"), "a bell", 5)) < 1e-3


def test_a_pole_that_cancels_is_passed_and_a_branch_that_is_not_taken_costs_nothing():
    class Gate(sg.Model):
        a, v, x = sg.param(), sg.state(), sg.state()
        v.init, v.d = -1, sg.dt
        burst = sg.where(sg.time < 0, sg.sin(1e12 * sg.time), 0)
        gate, same = v / (1 - sg.exp(-v)), 1 / (1 - sg.exp(-v)) * v
        x.d = (a * (gate * sg.exp(gate - same) - v / 2) + burst) * sg.dt
        loss = x.final

    # The integral of (v / 2) coth(v / 2) from -1 to 1.
    exact = 2 * sum(special.bernoulli(20)[n] / special.factorial(n + 1) for n in range(0, 21, 2))
    assert built(Gate, "numpy").gradient({"a": 2}, duration=2, steps=1).grad["a"] == pytest.approx(exact, rel=1e-7)
