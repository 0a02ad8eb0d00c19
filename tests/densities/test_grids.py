"""`sg.density` against densities that are known exactly. Each order is measured by halving the cells."""

import signal
import threading

import numpy as np
import pytest
from grids import assert_second_order, centres, scalar
from scipy.integrate import BDF
from scipy.linalg import expm, solve_continuous_lyapunov
from scipy.sparse.linalg import expm_multiply
from scipy.stats import lognorm, multivariate_normal, ncx2, norm

import symgrad as sg
from symgrad.densities.rates import rates, volumes
from symgrad.densities.walls import KINDS, Axis


class Reverting(sg.Model):
    k, s = sg.param(), sg.param()
    x, dW = sg.state(), sg.wiener()
    x.d = -k * x * sg.dt + s * dW


class Linear(sg.Model):
    N, M = sg.size(), sg.size()
    A, S = sg.param(N, N), sg.param(N, M)
    x, dW = sg.state(N), sg.wiener(M)
    x.d = A @ x * sg.dt + S @ dW


def line(model, axis, law, params=None):
    """The case that carries `law(x, 0)` to `law(x, 1)`."""

    def case(n):
        x = axis(n)
        p = sg.density(model, params or {}, grid={"x": x}, initial=law(x, 0), duration=1)
        assert p @ np.gradient(x) == pytest.approx(law(x, 0) @ np.gradient(x), rel=1e-12)
        return p, law(x, 1)

    return case


def reverting_law(x, t):
    return norm.pdf(x, np.exp(-t), np.sqrt(0.5 - 0.4 * np.exp(-2 * t)))


@pytest.mark.parametrize("warp", [lambda u: 5 * u, lambda u: np.sinh(2.3 * u)], ids=["even", "stretched"])
def test_the_order_holds_down_to_fine_grids_so_time_error_is_smaller(warp):
    case = line(Reverting, lambda n: warp(centres(-1.2, 1.2, n)), reverting_law, {"k": 1, "s": 1})
    assert_second_order(case, (250, 500, 1000, 2000, 4000), 3e-6)


def test_an_irregular_grid():
    def axis(n):
        return centres(-6, 6, n) + np.resize([0, 3, -2, 1, -3], n) / n

    assert_second_order(line(Reverting, axis, reverting_law, {"k": 1, "s": 1}), (200, 400, 800), 1e-4)


def test_walls_reflect_half_a_cell_beyond_the_last_centres():
    def law(x, t):
        # A steady state and the slowest mode, for the drift 0.2 and D = 0.08 on (0, 1).
        mode = np.exp(1.25 * x) * (np.cos(np.pi * x) + 1.25 / np.pi * np.sin(np.pi * x))
        return np.exp(2.5 * x) + 0.5 * mode * np.exp(-0.08 * (np.pi**2 + 1.25**2) * t)

    model = scalar(lambda x: 0.2, lambda x: 0.4)
    assert_second_order(line(model, lambda n: centres(0, 1, n), law), (20, 40, 80), 1e-4)


@pytest.mark.parametrize(("stratonovich", "growth"), [(False, 0.1 - 0.3**2 / 2), (True, 0.1)])
def test_noise_that_depends_on_the_state(stratonovich, growth):
    def law(x, t):
        return lognorm.pdf(x, np.sqrt(0.04 + 0.09 * t), scale=np.exp(growth * t))

    model = scalar(lambda x: 0.1 * x, lambda x: 0.3 * x, stratonovich)
    assert_second_order(line(model, lambda n: centres(0, 10, n), law), (200, 400, 800), 3e-4)


def test_noise_that_vanishes_at_a_wall():
    def law(x, t):
        scale = 0.25 * (1 - np.exp(-t - 0.3)) / 4
        return ncx2.pdf(x, 16, np.exp(-t - 0.3) / scale, scale=scale)

    model = scalar(lambda x: 1 - x, lambda x: sg.sqrt(x) / 2)
    assert_second_order(line(model, lambda n: centres(0, 6, n), law), (100, 200, 400), 2e-4)


def test_coefficients_that_vary_in_time():
    def law(x, t):
        return norm.pdf(x, np.sin(5 * t) / 5, np.sqrt(0.1 + ((1 + t) ** 3 - 1) / 12))

    model = scalar(lambda x: sg.cos(5 * sg.time), lambda x: (1 + sg.time) / 2)
    assert_second_order(line(model, lambda n: centres(-6, 6, n), law), (200, 400, 800), 1e-4)


def test_a_short_push_is_not_stepped_over():
    model = scalar(lambda x: sg.where((sg.time > 0.7) & (sg.time < 0.71), 10, 0), lambda x: 0.5)
    x = centres(-8, 8, 800)
    p = sg.density(model, {}, grid={"x": x}, initial=norm.pdf(x), duration=1)
    assert np.average(x, weights=p) == pytest.approx(0.1, abs=1e-4)


def test_a_kink_and_a_jump_reach_their_steady_law():
    model = scalar(lambda x: -sg.max([x, 2 * x]), lambda x: sg.where(x > 0, 2, 1))
    x = centres(-4, 6, 1000)
    p = sg.density(model, {}, grid={"x": x}, initial=np.ones(1000), duration=50)
    law = np.where(x > 0, np.exp(-(x**2) / 2) / 4, np.exp(-(x**2)))
    np.testing.assert_allclose(p, law / law.mean(), atol=1e-3)


def test_a_neural_drift_with_data_reaches_its_boltzmann_law():
    class Neural(sg.Model):
        H = sg.size()
        a, b, c = sg.param(H), sg.param(H), sg.param(H)
        heat = sg.data()
        x, dW = sg.state(), sg.wiener()
        energy = c @ sg.softplus(a * x + b) + x**2 + sg.relu(x) ** 3
        x.d = -sg.grad(energy, x) * sg.dt + sg.sqrt(2 * heat) * dW

    a, b, c = np.random.default_rng(0).normal(0, 0.5, (3, 16))
    x = centres(-3, 2, 500)
    p = sg.density(Neural, {"a": a, "b": b, "c": c}, heat=0.7, grid={"x": x}, initial=np.ones(500), duration=100)
    law = np.exp(-(np.logaddexp(0, np.outer(x, a) + b) @ c + x**2 + np.maximum(x, 0) ** 3) / 0.7)
    np.testing.assert_allclose(p, law / law.mean(), atol=1e-3)


@pytest.mark.parametrize(
    ("sign", "warp"), [pytest.param(1, lambda u: 4.5 * u, marks=pytest.mark.slow), (-1, lambda u: 4 * np.sinh(u))]
)
def test_correlated_noise_in_two_states(sign, warp):
    A, S = np.array([[-0.5, 0.3], [-0.2, -0.7]]), np.array([[0.9, 0.2, 0.1], [0.4 * sign, 0.1 * sign, 0.9]])
    steady, flow, mean, start = solve_continuous_lyapunov(A, -S @ S.T), expm(A / 2), [0.5, -0.3], 0.3 * np.eye(2)
    end = multivariate_normal(flow @ mean, steady + flow @ (start - steady) @ flow.T)

    def case(n):
        # The grid names the second state first.
        grid = {"x[1]": warp(centres(-1, 1, n)), "x[0]": warp(centres(-1, 1, n + n // 4))}
        points = np.stack(np.meshgrid(grid["x[0]"], grid["x[1]"]), -1)
        initial = multivariate_normal(mean, start).pdf(points)
        return sg.density(Linear, {"A": A, "S": S}, grid=grid, initial=initial, duration=0.5), end.pdf(points)

    assert_second_order(case, (40, 80, 160), 1e-3)


def test_walls_with_a_correlation_that_varies_and_changes_sign():
    class Tilted(sg.Model):
        x, y, dW = sg.state(), sg.state(), sg.wiener(2)
        rho = sg.sin(2 * x + y) / 2
        log_p = x - y + x * y
        slope_x, slope_y = sg.grad(log_p, x), sg.grad(log_p, y)
        # With this drift the flux of exp(log_p) is 0 everywhere.
        x.d = (slope_x + rho * slope_y + sg.grad(rho, y)) / 2 * sg.dt + dW[0]
        y.d = (rho * slope_x + slope_y + sg.grad(rho, x)) / 2 * sg.dt + rho * dW[0] + sg.sqrt(1 - rho**2) * dW[1]

    def case(n):
        x = centres(-1, 1, n)
        law = np.exp(x[:, None] - x + np.outer(x, x))
        p = sg.density(Tilted, {}, grid={"x": x, "y": x}, initial=np.ones((n, n)), duration=40)
        # In a corner the error gains a factor log n.
        assert np.abs(p - law / law.mean()).max() < 4 * np.log(n) / n**2 * p.max()
        return p[n // 4 : -n // 4], law[n // 4 : -n // 4] / law.mean()

    assert_second_order(case, (32, 64, 128), 1e-3)


def test_brownian_motion_on_the_sphere_against_its_volume():
    class Sphere(sg.Model):
        theta, phi, dW = sg.state(), sg.state(), sg.wiener(2)
        theta.d, phi.d = sg.Metric([theta, phi], [[1, 0], [0, sg.sin(theta) ** 2]]).brownian(dW)

    def case(n):
        theta, phi = centres(0, np.pi, n), centres(0, np.pi, n)
        # Two spherical harmonics with no flux through the walls, which decay as exp(-l (l + 1) t / 2).
        first, second = np.cos(theta)[:, None] / 2, np.outer(np.sin(theta) ** 2, np.cos(2 * phi)) / 2
        options = {"grid": {"theta": theta, "phi": phi}, "duration": 0.3, "against": "volume"}
        p = sg.density(Sphere, {}, initial=1 + first + second, **options)
        truth = 1 + first * np.exp(-0.3) + second * np.exp(-0.9)
        # At a pole the drift is infinite, and the error against volume gains a factor log n.
        assert np.abs(p - truth).max() < np.log(n) / n**2
        return p * np.sin(theta)[:, None], truth * np.sin(theta)[:, None]

    assert_second_order(case, (16, 32, 64), 1e-3)
    with pytest.raises(ValueError, match="chart at theta = 3"):
        sg.density(Sphere, {}, grid={"theta": centres(1, 4, 30)}, initial=np.ones(30), duration=1)


def kinetic(warp, duration, start=0.3):
    """Langevin dynamics with inertia: noise reaches the position only through the velocity."""
    A, S, mean, start = np.array([[0, 1], [-1, -0.5]]), np.array([[0], [1]]), [1, 0], start * np.eye(2)
    steady, flow = solve_continuous_lyapunov(A, -S @ S.T), expm(A * duration)
    end = multivariate_normal(flow @ mean, steady + flow @ (start - steady) @ flow.T)

    def case(n):
        grid = {"x[1]": centres(-5, 5, n), "x[0]": warp(centres(-1, 1, n + n // 4))}
        points, volume = np.stack(np.meshgrid(grid["x[0]"], grid["x[1]"]), -1), volumes(list(map(Axis, grid.values())))
        initial = multivariate_normal(mean, start).pdf(points)
        initial /= (initial * volume).sum()
        p = sg.density(Linear, {"A": A, "S": S}, grid=grid, initial=initial, duration=duration)
        assert (p * volume).sum() == pytest.approx(1, rel=1e-12)
        return p, end.pdf(points)

    return case


def test_a_position_with_inertia_and_no_noise():
    assert_second_order(kinetic(lambda u: 2 * np.sinh(1.7 * u), 0.5), (30, 60, 120), 2e-3)


@pytest.mark.parametrize(("duration", "start"), [(1e9, 0.3), (3, 1e-3)], ids=["at rest", "from a spike"])
def test_a_position_with_inertia_after_a_long_time_or_a_sharp_start(duration, start):
    p, truth = kinetic(lambda u: 5 * u, duration, start)(60)
    assert p.min() >= 0
    np.testing.assert_allclose(p, truth, atol=0.02 * truth.max())


def test_an_ode_carries_a_density():
    def law(x, t):
        return norm.pdf(x * np.exp(t / 2), 1, 0.5) * np.exp(t / 2)

    def rough(n):
        return centres(-4, 4, n) + np.resize([0, 3, -2, 1, -3], n) / n

    model = scalar(lambda x: -x / 2, lambda x: 0)
    assert_second_order(line(model, lambda n: np.sinh(centres(-2, 2, n)), law), (400, 800, 1600), 1e-4)
    # Where the drift is 0 nothing damps the first-order error of a spacing that jumps.
    for n in (400, 1600):
        error = np.abs(np.subtract(*line(model, rough, law)(n)))
        assert error.max() < 2 / n
        assert error[abs(rough(n)) > 0.5].max() < 200 / n**2


@pytest.mark.parametrize("second", KINDS)
@pytest.mark.parametrize("first", KINDS)
def test_the_rates_conserve_mass_and_are_not_negative_whatever_the_coefficients(first, second):
    generator = np.random.default_rng(0)
    axes = [Axis(np.cumsum(generator.uniform(0.1, 1, n)), (kind, kind)) for n, kind in ((6, first), (7, second))]
    sigma = generator.normal(size=(2, 2, 6, 7))
    found = rates(axes, generator.normal(0, 5, (2, 6, 7)), np.einsum("ik...,jk...->ij...", sigma, sigma))
    matrix = found.matrix().toarray()
    absorbed = np.array([found.absorbed(cell) for cell in np.eye(42)])
    np.testing.assert_allclose(volumes(axes).ravel() @ matrix, -absorbed, atol=1e-12)
    assert absorbed.min() == 0 and absorbed.any() == ("absorbing" in (first, second))
    assert (matrix - np.diag(np.diag(matrix))).min() == 0
    assert found.added.max() > 0.5


@pytest.mark.parametrize(("noise", "cells", "duration"), [(0, 400, 1e-3), (0, 6400, 1e-2), (1, 6400, 1e-4)])
def test_the_time_error_is_below_the_grid_error_however_little_happens(noise, cells, duration):
    x = centres(-4, 4, cells)
    start, truth = norm.pdf(x, 0, 0.5), norm.pdf(x, duration, np.sqrt(0.25 + noise * duration))
    p = sg.density(scalar(lambda x: 1, lambda x: noise), {}, grid={"x": x}, initial=start, duration=duration)
    matrix = rates([Axis(x)], np.ones((1, cells)), np.full((1, 1, cells), float(noise))).matrix()
    exact_in_time = expm_multiply(duration * matrix, start)
    assert abs(p - exact_in_time).max() < abs(exact_in_time - truth).max() / 4


def test_a_spike_is_carried_as_the_matrix_exponential_carries_it():
    x, spike = centres(-3, 3, 120), 20.0 * (np.arange(120) == 70)
    for duration in (0, 0.001, 0.1, 10):
        p = sg.density(Reverting, {"k": 1, "s": 1}, grid={"x": x}, initial=spike, duration=duration)
        want = expm(duration * rates([Axis(x)], -x[None], np.ones((1, 1, 120))).matrix().toarray()) @ spike
        np.testing.assert_allclose(p, want, atol=1e-5 * want.max())
        assert p.min() >= 0


@pytest.mark.parametrize(
    ("A", "S", "words"),
    [
        ([[1, 0], [0, 0]], [[0], [1]], r"wall of `x\[0\]`.* Widen"),
        ([[-3, 0], [0, 0]], [[0], [1]], "too sharp for this grid"),
        ([[0, 0], [0, 0]], [[1, 0], [0.5, 0.1]], "too correlated.* 1.96 : 1"),
        ([[-1, 0], [0, -1]], [[1, 0], [0, 0.1]], r"drift of `x\[1\]` outweighs its noise.* to below"),
    ],
)
def test_a_grid_that_cannot_be_second_order_is_refused_with_the_cause(A, S, words):
    x = centres(-4, 4, 30)
    initial = np.outer(norm.pdf(x), norm.pdf(x))
    with pytest.raises(ValueError, match=words):
        sg.density(Linear, {"A": A, "S": S}, grid={"x[0]": x, "x[1]": x}, initial=initial, duration=1)


def test_one_noise_for_two_states_is_right_on_cells_of_the_advised_shape():
    S = np.array([[1], [-0.5]])

    def case(n):
        grid = {"x[0]": centres(-6, 6, n), "x[1]": centres(-3, 3, n)}
        points, start = np.stack(np.meshgrid(*grid.values(), indexing="ij"), -1), np.diag([0.6, 0.2])
        initial, end = (multivariate_normal(cov=start + t * S @ S.T).pdf(points) for t in (0, 0.3))
        return sg.density(Linear, {"A": np.zeros((2, 2)), "S": S}, grid=grid, initial=initial, duration=0.3), end

    assert_second_order(case, (41, 81), 5e-3)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"grid": {"y": [0, 1, 2]}}, "grid names 'y'"),
        ({"grid": {"x": [0, 2, 1]}}, "increase"),
        ({"grid": {"x": [0, 1e-200, 2e-200]}}, "rescale"),
        ({"grid": {"x": [-1e308, 0, 1e308]}}, "rescale"),
        ({"grid": [0, 1, 2]}, "grid must be a dict"),
        ({"initial": [1, 1]}, "initial must have the grid's shape"),
        ({"initial": [1, -1, 1]}, "initial must be finite and not negative"),
        ({"duration": -1}, "duration"),
        ({"params": {"k": 1}}, "reads s, which is not given"),
        ({"params": {"k": [1, 2], "s": 1}}, "k must have the shape"),
        ({"params": {"k": np.nan, "s": 1}}, "the drift is not finite"),
        ({"against": "volume"}, "needs one `sg.Metric`"),
        ({"against": "metric"}, "against must be"),
        ({"model": scalar(lambda x: sg.where(sg.isnan(sg.sqrt(x - 1)), 1, 0), lambda x: 1)}, "cannot read `isnan`"),
        ({"model": scalar(lambda x: sg.argmax(sg.stack([x, 1])), lambda x: 1)}, "cannot read a computed index"),
        ({"model": scalar(lambda x: sg.stack([x, 1])[sg.where(x > 0, 1, 0)], lambda x: 1)}, "a computed index"),
        ({"steps": 3}, "'steps'"),
        ({"model": scalar(lambda x: 0, lambda x: sg.sqrt(x - 1))}, "diffusion is not finite at x = 0"),
        ({"model": Linear, "params": {"A": np.eye(2), "S": np.eye(2)}, "grid": {"x[0]": [0, 1, 2]}}, r"state x\[1\]"),
    ],
)
def test_a_bad_argument_is_named(change, words):
    call = {"model": Reverting, "params": {"k": 1, "s": 2}, "grid": {"x": [0, 1, 2]}, "initial": [1] * 3, "duration": 1}
    with pytest.raises((ValueError, TypeError, sg.ModelError), match=words):
        sg.density(**call | change)


@pytest.mark.parametrize("duration", [1e7, 1e11])
def test_a_very_long_run_reaches_the_stationary_law(duration):
    x = np.linspace(-4, 4, 401)
    p = sg.density(Reverting, {"k": 1, "s": 1}, grid={"x": x}, initial=norm.pdf(x, 1, 0.3), duration=duration)
    np.testing.assert_allclose(p, norm.pdf(x, 0, np.sqrt(0.5)), atol=3e-5)


def test_a_rare_escape_has_the_rate_of_kramers_or_raises():
    x = np.linspace(-1.5, 1.5, 1000)

    def escaped(height):
        energy, model = height * (x**2 - 1) ** 2, scalar(lambda x: 4 * height * x * (1 - x**2), lambda x: 2**0.5)
        wait = np.exp(energy[abs(x) < 1]).sum() * np.exp(-energy[x < 0]).sum() * (x[1] - x[0]) ** 2
        p = sg.density(model, {}, grid={"x": x}, initial=norm.pdf(x, -1, 0.05), duration=wait / 2)
        return p[x > 0].sum() / p.sum()

    assert escaped(25) == pytest.approx((1 - np.exp(-1)) / 2, rel=0.02)
    with pytest.raises(ValueError, match="rounding"):
        escaped(45)


def test_a_long_run_with_a_steady_current_ends():
    x, params = np.linspace(-3, 3, 41), {"A": [[-1, 1], [-1, -1]], "S": np.eye(2)}
    options = {"grid": {"x[0]": x, "x[1]": x}, "initial": np.ones((41, 41))}
    soon, late = (sg.density(Linear, params, duration=duration, **options) for duration in (30, 1e12))
    np.testing.assert_allclose(late, soon, atol=1e-5)
    with pytest.raises(ValueError, match="rounding"):
        sg.density(Linear, params, duration=1e30, **options)


def test_a_grid_that_cannot_fit_in_memory_is_refused_at_once():
    x = np.arange(10**6)
    options = {"grid": {"x[0]": x, "x[1]": x}, "initial": np.broadcast_to(1.0, (10**6, 10**6)), "duration": 1}
    with pytest.raises(MemoryError, match=r"1000000 × 1000000 cells would need .* GiB"):
        sg.density(Linear, {"A": np.eye(2), "S": np.eye(2)}, **options)


def test_ctrl_c_does_not_wait_for_a_factorisation_and_ends_the_solver(monkeypatch):
    interrupted, solvers = threading.Event(), []

    def deaf_step(solver):
        solvers.append(threading.current_thread())
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        assert interrupted.wait(60)
        return step(solver)

    step, x = BDF.step, centres(-3, 3, 50)
    monkeypatch.setattr(BDF, "step", deaf_step)
    with pytest.raises(KeyboardInterrupt):
        sg.density(Reverting, {"k": 1, "s": 1}, grid={"x": x}, initial=norm.pdf(x), duration=1)
    interrupted.set()
    assert solvers[0] is not threading.current_thread()
    solvers[0].join(60)
    assert len(solvers) == 1
