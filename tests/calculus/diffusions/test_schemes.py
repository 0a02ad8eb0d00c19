"""The schemes' orders, the two senses of noise, and how time and the loss are counted."""

import functools
import tracemalloc

import numpy as np
import pytest
import scipy.linalg
from expectations import assert_agrees, compiled, with_slopes
from modules import built

import symgrad as sg
from symgrad.calculus.entry_points import derive_entry_points
from symgrad.checking import check

COUNTS = np.array([16, 32, 64, 128])


def normals(*shape):
    return np.random.default_rng(0).standard_normal(shape)


def order_of(errors):
    return -np.polyfit(np.log(COUNTS), np.log(np.abs(errors)), 1)[0]


def refined(module, params, fine):
    """The final x on the same Brownian paths, for each number of steps."""
    for steps in COUNTS:
        eps = fine.reshape(len(fine), steps, -1, *fine.shape[2:]).sum(axis=2) * np.sqrt(steps / COUNTS[-1])
        yield module.forward(params, duration=1, noise={"dW": eps}).state["x"]


@functools.cache
def growth(scheme, stratonovich):
    """Geometric Brownian motion by each number of steps, and exactly."""

    class Growth(sg.Model, scheme=scheme):
        a, s = sg.param(), sg.param()
        x, dW = sg.state(), sg.wiener(stratonovich=stratonovich)
        x.init = 1
        x.d = a * x * sg.dt + s * x * dW

    fine, a, s = normals(50_000, COUNTS[-1]), 1.0, 0.8
    exact = np.exp(a + s * fine.sum(axis=1) / np.sqrt(COUNTS[-1]) - s**2 / 2)
    return list(refined(compiled(Growth), {"a": a - stratonovich * s**2 / 2, "s": s}, fine)), exact


@pytest.mark.parametrize("stratonovich", [False, True])
@pytest.mark.parametrize(("scheme", "strong"), [("euler", 0.5), ("milstein", 1)])
def test_strong_and_weak_order(scheme, strong, stratonovich):
    paths, exact = growth(scheme, stratonovich)
    orders = order_of([np.abs(x - exact).mean() for x in paths]), order_of([(x - exact).mean() for x in paths])
    print(f"{scheme}: strong {orders[0]:.2f}, weak {orders[1]:.2f}")
    assert orders == pytest.approx((strong, 1), abs=0.1)


@pytest.mark.parametrize("stratonovich", [False, True])
def test_milstein_keeps_its_order_with_commuting_noise_that_is_not_diagonal(stratonovich):
    class Basket(sg.Model, scheme="milstein"):
        S = sg.param(2, 3)
        x, dW = sg.state(2), sg.wiener(3, stratonovich=stratonovich)
        x.init = 1
        x.d = x * (S @ dW)

    S, fine = np.array([[0.3, 0.4, 0.1], [-0.2, 0.3, 0.5]]), normals(4000, COUNTS[-1], 3)
    exact = np.exp(fine.sum(axis=1) @ S.T / np.sqrt(COUNTS[-1]) - (not stratonovich) * (S**2).sum(axis=1) / 2)
    errors = [np.abs(x - exact).mean() for x in refined(compiled(Basket), {"S": S}, fine)]
    assert order_of(errors) == pytest.approx(1, abs=0.1)


def test_milstein_takes_diagonal_noise_of_any_size_without_a_matrix():
    class Many(sg.Model, scheme="milstein"):
        D = sg.size()
        s = sg.param(D)
        x, dW = sg.state(D), sg.wiener(D)
        x.init = 1
        x.d = s * sg.sin(x) * dW
        loss = sg.sum(x.final)

    s, eps = np.array([0.5, 1, 2]), normals(1, 1, 3)
    step = 1 + s * np.sin(1) * eps[0, 0] / 2 + s**2 * np.sin(1) * np.cos(1) * (eps[0, 0] ** 2 - 1) / 8
    np.testing.assert_allclose(compiled(Many).forward({"s": s}, duration=0.25, noise={"dW": eps}).state["x"][0], step)
    assert max(node.rank for node in derive_entry_points(Many.__specification__).entry_points["gradient"].order()) == 1


def test_a_single_noise_commutes_however_large_its_diffusion():
    class Wide(sg.Model, scheme="milstein"):
        A = sg.param(40, 3)
        x, dW = sg.state(3), sg.wiener(stratonovich=True)
        x.init = 1
        x.d = A.T @ (A @ x) * dW

    A = normals(40, 3) / 6
    move = 0.3 * A.T @ A
    found = compiled(Wide).forward({"A": A}, duration=1, noise={"dW": [[0.3]]}).state["x"][0]
    np.testing.assert_allclose(found, (np.eye(3) + move + move @ move / 2).sum(axis=1))


def test_stratonovich_noise_is_corrected_across_states_and_apart_from_ito_noise():
    class Turning(sg.Model):
        a, b = sg.param(), sg.param()
        x, y = sg.state(), sg.state()
        dW, dB = sg.wiener(stratonovich=True), sg.wiener()
        x.init = 1
        x.d = -a * y * dW + b * x * dB
        y.d = (a * x + y / 2) * dW
        loss = x.final + 2 * y.final

    def mean(a, b):
        B = np.array([[0, -a], [a, 0.5]])
        return [1, 2] @ np.linalg.matrix_power(np.eye(2) + B @ B / 2 / 20, 20)[:, 0]

    params = {"a": 0.9, "b": 0.5}
    result = compiled(Turning).gradient(params, duration=1, steps=20, samples=100_000, seed=0, stderr=True)
    assert_agrees(result, with_slopes(mean, params), precision=0.02)


class Network(sg.Model):
    D, M = sg.size(), sg.size()
    A, S = sg.param(D, D), sg.param(D, M)
    x, dW = sg.state(D), sg.wiener(M)
    x.init = 1
    x.d = (sg.tanh(A @ x) + sg.sin(sg.time)) * sg.dt + sg.cos(x) * (S @ dW)
    loss = sg.sum_over_time(sg.sum(x**2) * sg.dt) + sg.sum(x.final) * sg.sum_over_time(sg.dt)


def test_general_noise_with_path_and_final_losses_matches_a_plain_loop(backend):
    eps, dt = normals(7, 5, 2), 0.3

    def mean(A, S, x):
        x, loss = np.tile(x, (7, 1)), 0
        for k in range(5):
            loss += (x**2).sum() * dt
            x = x + (np.tanh(x @ A.T) + np.sin(k * dt)) * dt + np.cos(x) * (eps[:, k] @ S.T) * np.sqrt(dt)
        return (loss + x.sum() * 1.5) / 7

    params = {"A": normals(3, 3), "S": normals(3, 2)}
    result = built(Network, backend).gradient(params, duration=1.5, noise={"dW": eps}, wrt=("A", "S", "x"))
    assert_agrees(result, with_slopes(mean, params | {"x": np.ones(3)}))


def test_a_path_resumes_where_it_stopped():
    module, eps = built(Network, "numpy"), normals(4, 6, 2)
    params = {"A": normals(3, 3), "S": normals(3, 2)}
    whole = module.forward(params, duration=3, noise={"dW": eps[:1]})
    start = module.forward(params, duration=1, noise={"dW": eps[:1, :2]})
    rest = module.forward(params, duration=2, noise={"dW": eps[:1, 2:]}, state=start.state)
    np.testing.assert_allclose(rest.state["x"], whole.state["x"], rtol=1e-14)
    assert rest.state["time"] == 3


def test_forward_mode_serves_few_parameters():
    class Well(sg.Model):
        a, s = sg.param(), sg.param()
        x, dW = sg.state(2), sg.wiener(2)
        x.d = (a * x - x**3) * sg.dt + s * dW
        loss = sg.sum(x**2) * sg.dt

    assert hasattr(sg.compile(Well), "tangent_lanes")
    assert check(Well).passed


def test_an_ode_needs_no_samples_and_the_span_is_a_finite_value():
    class Spring(sg.Model):
        A, c = sg.param(2, 2), sg.param()
        x = sg.state(2)
        x.init = 1
        x.d = A @ x * sg.dt / sg.sum_over_time(sg.dt)
        loss = c * sg.dt

    A = np.array([[0, 1], [-2, -0.1]])
    result = compiled(Spring).gradient({"A": A, "c": 2}, duration=3, steps=2000)
    np.testing.assert_allclose(result.state["x"], scipy.linalg.expm(A).sum(axis=1), atol=2e-3)
    assert (result.loss, result.grad["c"]) == pytest.approx((6, 3))


def test_an_sde_mixes_with_series_stepped_states_and_other_increments():
    class Hedge(sg.Model):
        s, y = sg.param(), sg.series()
        x, gain, top, dW = sg.state(), sg.state(), sg.state(), sg.wiener()
        x.d = s * dW
        gain.d = y * x.d
        top.next = sg.Max(top, x.next)
        loss = (x.next - y) ** 2

    eps, y = normals(1, 8), np.arange(8.0)
    result, path = compiled(Hedge).forward({"s": 4}, y=y, duration=2, noise={"dW": eps}), np.cumsum(2 * eps)
    found = [result.loss, result.state["gain"][0], result.state["top"][0]]
    np.testing.assert_allclose(found, [((path - y) ** 2).sum(), 2 * eps[0] @ y, path.max()])


class Root(sg.Model):
    s, y = sg.param(), sg.data()
    x, dW = sg.state(), sg.wiener()
    x.init = 1
    x.d = s * sg.sqrt(x) * dW
    loss = sg.log(x.final - y)


def test_paths_that_are_not_finite_are_counted_and_raise(backend):
    module, eps = built(Root, backend), np.zeros((20, 4))
    assert module.gradient({"s": 1}, y=0, duration=1, noise={"dW": eps}).loss == 0
    eps[[3, 11, 19], 1] = -3
    for function in (module.forward, module.gradient, functools.partial(module.gradient, stderr=True)):
        with pytest.raises(ValueError, match="x is not finite at the end of at least 3 paths"):
            function({"s": 1}, y=0, duration=1, noise={"dW": eps})
    with pytest.raises(ValueError, match="loss is not finite on at least 3 paths"):
        module.gradient({"s": 1}, y=0.9, duration=1, noise={"dW": eps / 3})
    assert module.forward({"s": 0}, duration=1, noise={"dW": eps}).loss is None


def test_the_memory_of_a_gradient_does_not_grow_with_the_paths():
    module, params = built(Network), {"A": normals(3, 3), "S": normals(3, 2)}

    def peak(samples):
        tracemalloc.start()
        module.gradient(params, duration=1, steps=4, samples=samples, seed=0, threads=1)
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return used

    module.gradient(params, duration=1, steps=4, samples=10_000, threads=1)
    # One byte for each path would be 4 MB. Caches that grow now and then take up to 0.5 MB.
    assert peak(4_000_000) < peak(10_000) + 1_000_000


def test_a_resumed_path_does_not_repeat_its_noise(backend):
    class Brownian(sg.Model):
        x, dW = sg.state(), sg.wiener()
        x.d = dW
        loss = x.final**2

    module, state = built(Brownian, backend), None
    for time in (1, 2, 3):
        result, again = (
            module.forward({}, state=state, duration=1, steps=4, samples=10_000, seed=0, stderr=True) for _ in range(2)
        )
        assert_agrees(result, {"loss": time})
        assert result.loss == again.loss
        state = result.state
