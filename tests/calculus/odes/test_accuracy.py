"""The schemes have their orders, and the adaptive ones meet their tolerance or say why they cannot."""

import numpy as np
import pytest
import scipy.linalg
from modules import built, held_to, imported
from ode_references import ON_BOTH, assert_gradient, slopes, solved

import symgrad as sg


def forced(scheme):
    class Forced(sg.Model, scheme=scheme):
        a, x, v = sg.param(), sg.state(), sg.state()
        x.init, x.d, v.d = 1, v * sg.dt, (sg.sin(sg.time) - a**2 * x - x**2 / 4) * sg.dt
        loss = sg.sum_over_time(x * sg.time * sg.dt) + x.final

    return Forced


def forced_loss(a):
    return solved(lambda t, z: (z[1], np.sin(t) - a**2 * z[0] - z[0] ** 2 / 4, z[0] * t), [1, 0, 0], [0, 2])[
        0, ::2
    ].sum()


EXACT = {a: (forced_loss(a), slopes(forced_loss, {"a": a}, 1e-3)["a"]) for a in (4, 5, 6)}


@pytest.mark.parametrize(
    ("scheme", "order", "steps"),
    [
        *[("euler", 1, 160), ("rk4", 4, 160), ("dopri5", 5, 160)],
        *(pytest.param(*own, marks=pytest.mark.slow) for own in [("rosenbrock", 4, 160), ("rk8", 8, 16)]),
    ],
)
def test_the_measured_order_of_the_value_and_of_the_gradient(scheme, order, steps):
    module = imported(built(forced(scheme), "numpy").__file__)
    # So that an adaptive scheme takes each step whole.
    module.adaptive_mesh = lambda _, __, *call: module.even_mesh(*call)

    def error(steps):
        """The largest at several parameters, as its leading term passes through 0 at some."""
        results = (module.gradient({"a": a}, duration=2, steps=steps) for a in EXACT)
        return abs(np.array([[own.loss, own.grad["a"]] for own in results]) - [*EXACT.values()]).max(0)

    coarse, fine = error(steps), error(2 * steps)
    print(scheme, measured := np.log2(coarse / fine))
    # At order 8, rounding sets in before the higher terms have died out.
    assert (measured > order - 0.35).all() and (order == 8 or (measured < order + 0.35).all())


class Cycle(sg.Model):
    a, b, hares, lynxes, seen = sg.param(), sg.param(), sg.state(), sg.state(), sg.series()
    hares.init, lynxes.init = 3, 1
    hares.d, lynxes.d = (a - lynxes) * hares * sg.dt, (b * hares - 1) * lynxes * sg.dt
    counted = sg.output(hares.next)
    loss = (hares.next - seen) ** 2


PARAMS, TIMES, SEEN = {"a": 1.2, "b": 0.6}, np.array([0, 0.1, 2.5, 2.5, 9]), np.array([3.0, 1, 1, 2])


def hares_at(a, b, times=TIMES):
    return solved(lambda t, z: ((a - z[1]) * z[0], (b * z[0] - 1) * z[1]), [3, 1], times)[:, 0]


def cycle_loss(a, b):
    return ((hares_at(a, b) - SEEN) ** 2).sum()


@pytest.mark.parametrize("tolerance", [1e-4, 1e-7, 1e-10])
def test_the_error_follows_the_tolerance(tolerance):
    result = built(Cycle).gradient(PARAMS, seen=SEEN, times=TIMES, tolerance=tolerance)
    assert_gradient(result, cycle_loss, PARAMS, rel=100 * tolerance, step=3e-4)


@ON_BOTH
def test_every_kind_of_derivative_runs_on_the_mesh(backend):
    module, call = built(Cycle, backend), {"seen": SEEN, "times": TIMES}
    jacobian, expected = module.jacobian(PARAMS, "counted", **call), slopes(hares_at, PARAMS)
    scores, residuals = module.jacobian(PARAMS, "loss", **call), 2 * (hares_at(**PARAMS) - SEEN)
    pulled = module.vjp(PARAMS, **call)[1]({"counted": residuals})
    for name in PARAMS:
        np.testing.assert_allclose(jacobian[name], expected[name], rtol=1e-5)
        np.testing.assert_allclose(scores[name], residuals * expected[name], rtol=1e-5)
        np.testing.assert_allclose(pulled[name], residuals @ expected[name], rtol=1e-5)
    np.testing.assert_allclose(module.gradient(PARAMS, wrt="seen", **call).grad["seen"], -residuals, rtol=1e-5)
    bends = slopes(lambda **own: np.array([*module.gradient(own, tolerance=1e-12, **call).grad.values()]), PARAMS)
    np.testing.assert_allclose(module.hessian(PARAMS, **call), [*bends.values()], rtol=1e-5)


@pytest.mark.parametrize("layout", ["rows", pytest.param("steps", marks=pytest.mark.slow)])
def test_each_lane_has_its_own_substeps_and_no_call_depends_on_an_earlier_one(layout):
    module, rng = held_to(built(Cycle), layout), np.random.default_rng(0)
    lengths = rng.integers(0, 5, 37)
    times = [np.cumsum(rng.exponential(10.0 ** (k % 3 - 2) * 3, n + 1)) for k, n in enumerate(lengths)]
    seen = [SEEN[:n] for n in lengths]
    first = module.gradient(PARAMS, seen=seen, times=times, per_example=True, wrt=["a", "seen"])
    counted = module.forward(PARAMS, seen=seen, times=times).outputs["counted"]
    for k in (0, 1, 2, 20, 35, int(np.argmin(lengths))):
        alone = module.gradient(PARAMS, seen=seen[k], times=times[k], wrt=["a", "seen"])
        np.testing.assert_allclose(first.grad["a"][k], alone.grad["a"], rtol=1e-11)
        np.testing.assert_allclose(first.grad["seen"][k], np.pad(alone.grad["seen"], (0, 4 - lengths[k])), rtol=1e-11)
        np.testing.assert_allclose(2 * (counted[k, : lengths[k]] - seen[k]), -alone.grad["seen"], rtol=1e-5)
        assert first.state["time"][k] == times[k][-1]
    module.gradient({"a": 9.0, "b": 0.6}, seen=seen, times=times, per_example=True, wrt=["a", "seen"])
    again = module.gradient(PARAMS, seen=seen, times=times, per_example=True, wrt=["a", "seen"])
    assert again.loss == first.loss and (again.grad["a"] == first.grad["a"]).all()


class Resting(sg.Model):
    a, k, x = sg.param(), sg.param(), sg.state()
    x.d = (a * sg.sin(2 * np.pi * sg.time) - k * x) * sg.dt
    loss = x.final


@ON_BOTH
def test_the_gradient_is_accurate_where_the_value_is_at_rest(backend):
    """Every stage of one step over 90 periods would also meet a zero of the forcing."""
    module, w = built(Resting, backend), 2 * np.pi
    end = 90 if backend == "numba" else 5
    result = module.gradient({"a": 0, "k": 0.3}, duration=end, steps=1, wrt=["a", "x"])
    assert result.grad["a"] == pytest.approx(w * (np.exp(-0.3 * end) - 1) / (w**2 + 0.09), rel=1e-6)
    assert result.grad["x"] == pytest.approx(np.exp(-0.3 * end), rel=1e-5, abs=0)


@pytest.mark.parametrize("size", [0, 1e6])
def test_the_slopes_of_a_large_matrix_are_resolved_where_its_terms_vanish_or_cancel(size):
    class Mixed(sg.Model):
        N = sg.size()
        W, rates, x, phase = sg.param(N, N), sg.data(N), sg.state(N), sg.state(N)
        phase.d, x.d = rates * sg.dt, (W @ sg.sin(phase) + 1) * sg.dt
        loss = sg.sum(x.final)

    rates, W = np.array([7.0, 7.0]), size * np.array([[1.0, -1], [1, -1]])
    result = built(Mixed, "numpy").gradient({"W": W}, rates=rates, duration=2, steps=1, tolerance=1e-6)
    np.testing.assert_allclose(result.grad["W"], np.full((2, 2), (1 - np.cos(14)) / 7), rtol=1e-4)


class Power(sg.Model):
    k, n, start, x = sg.param(), sg.param(), sg.data(), sg.state()
    x.init, x.d = start, k * x**n * sg.dt
    loss = sg.log(x.final)


@pytest.mark.parametrize("start", [1e-12, 1, 1e12])
def test_accuracy_is_relative_in_any_unit_and_far_down_a_decay(start):
    result = built(Power).gradient({"k": -4, "n": 1}, start=start, duration=10, steps=1)
    assert (result.loss - np.log(start), result.grad["k"]) == pytest.approx((-40, 10), rel=1e-6)


@ON_BOTH
def test_a_blow_up_is_refused_with_its_place(backend):
    module = built(Power, backend)
    with pytest.raises(ValueError, match=r"past t = (0\.5|0\.4999\d*|0\.5000\d*) in example 1.*blows up"):
        module.gradient({"k": 1, "n": 2}, start=[0.1, 2], duration=2, steps=3)
    with pytest.raises(ValueError, match=r"past t = 0,.*not finite"):
        module.gradient({"k": np.nan, "n": 2}, start=1, duration=2, steps=3)


def reactions(scheme):
    class Reactions(sg.Model, scheme=scheme):
        k, x, y, z = sg.param(), sg.state(), sg.state(), sg.state()
        x.init = 1
        slow, fast = k * x - 1e4 * y * z, 3e7 * y**2
        x.d, y.d, z.d = -slow * sg.dt, (slow - fast) * sg.dt, fast * sg.dt
        loss = x.final

    return Reactions


@pytest.mark.parametrize("scheme", ["dopri5", pytest.param("rk8", marks=pytest.mark.slow)])
def test_stiffness_under_an_explicit_scheme_names_the_other(scheme):
    with pytest.raises(ValueError, match=r'stiff at t = .*scheme="rosenbrock"'):
        built(reactions(scheme)).gradient({"k": 0.04}, duration=4000, steps=1)


@pytest.mark.slow
def test_a_stiff_system_of_open_size_with_an_integral(backend):
    class Linear(sg.Model, scheme="rosenbrock"):
        N = sg.size()
        A, c, x = sg.param(N, N), sg.param(), sg.state(N)
        x.init, x.d = 1, A @ x * sg.dt
        loss = c * sg.sum(x) * sg.dt

    def loss(A):
        return 2 * np.linalg.solve(A, scipy.linalg.expm(3 * A) - np.eye(len(A))).sum()

    rng = np.random.default_rng(1)
    A, direction = rng.normal(size=(11, 11)) / 4 - np.diag(np.logspace(0, 6, 11)), rng.normal(size=(11, 11))
    result = built(Linear, backend).gradient({"A": A, "c": 2}, duration=3, steps=2, tolerance=1e-7)
    assert result.loss == pytest.approx(loss(A), rel=1e-6)
    expected = slopes(lambda s: loss(A + s * direction), {"s": 0})["s"]
    assert (result.grad["A"] * direction).sum() == pytest.approx(expected, rel=1e-5)


@pytest.mark.slow
def test_what_starts_from_nothing_and_an_integrand_that_is_all_error():
    class Chain(sg.Model):
        k, x, y = sg.param(), sg.state(8), sg.state()
        x.init = [1, 0, 0, 0, 0, 0, 0, 0]
        x.d, y.d = k * (sg.concat(0, x[:-1]) - x) * sg.dt, k * sg.time**7 * sg.dt
        loss = sg.sum_over_time(1e6 * (x[0] - sg.exp(-1.5 * sg.time)) ** 2 * sg.dt) + x.final[-1] + y.final

    result = built(Chain).gradient({"k": 1.5}, duration=2, steps=1)
    last = 3**7 * np.exp(-3) / 5040
    assert (result.loss, result.grad["k"]) == pytest.approx((last + 48, last * (7 / 1.5 - 2) + 32), rel=1e-3)


@pytest.mark.slow
def test_float32_meets_its_own_tolerance():
    result = built(Cycle, "numba", "float32").gradient(PARAMS, seen=SEEN, times=TIMES + 1e9)
    assert_gradient(result, cycle_loss, PARAMS, rel=1e-3)


@pytest.mark.slow
def test_the_eighth_order_keeps_to_its_tolerance_across_a_kink_wherever_that_lies():
    class Brake(sg.Model, scheme="rk8"):
        a, k, limit, x = sg.param(), sg.param(), sg.data(), sg.state()
        x.d = (a - k * sg.Max(x - limit, 0)) * sg.dt
        loss = x.final

    limits = np.linspace(0.05, 3.5, 300)
    left = 2 - limits / 2
    expected = -2 * (1 - np.exp(-left)) + 2 * left * np.exp(-left)
    for tolerance in (1e-5, 1e-8):
        call = {"limit": limits, "duration": 2, "steps": 1, "tolerance": tolerance, "per_example": True}
        grad = built(Brake).gradient({"a": 2, "k": 1}, **call).grad
        np.testing.assert_allclose(grad["k"], expected, atol=100 * tolerance, rtol=0)
        np.testing.assert_allclose(grad["a"], 1 - (1 - limits / 2) * np.exp(-left), atol=100 * tolerance, rtol=0)


def test_a_jump_in_the_states_is_refused_and_of_a_kink_only_the_hessian():
    class Thermostat(sg.Model):
        a, x = sg.param(), sg.state()
        x.d = sg.where(x > 1, -a, a) * sg.dt
        loss = x.final

    class Brake(sg.Model):
        a, x = sg.param(), sg.state()
        x.d = (a - sg.where(x > 1, x - 1, 0)) * sg.dt
        loss = x.final

    with pytest.raises(sg.ModelError, match=r"`x.d`: this rate jumps where the states cross"):
        sg.compile(Thermostat)
    result = built(Brake, "numpy").gradient({"a": 2}, duration=2, steps=1)
    assert_gradient(result, lambda a: 1 + a * (1 - np.exp(1 / a - 2)), {"a": 2}, rel=1e-5)
    assert built(Brake, "numpy").hessian({"a": 0.4}, duration=2, steps=1) == 0
    with pytest.raises(ValueError, match="cross a kink"):
        built(Brake, "numpy").hessian({"a": 2}, duration=2, steps=1)
