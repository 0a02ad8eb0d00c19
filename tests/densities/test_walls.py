"""Periodic and absorbing walls, against densities that are known exactly."""

import numpy as np
import pytest
import sympy as sp
from grids import assert_second_order, centres, scalar
from modules import built
from scipy.integrate import cumulative_trapezoid

import symgrad as sg

PI = np.pi


def line(model, walls, axis, law, duration=1):
    def case(n):
        x = axis(n)
        p = sg.density(model, {}, grid={"x": x}, initial=law(x, 0), duration=duration, walls={"x": walls})
        if walls == "periodic":
            assert p @ np.gradient(x) == pytest.approx(law(x, 0) @ np.gradient(x), rel=1e-12)
        return p, law(x, duration)

    return case


def stretched(high):
    """Its spacing at one wall is over twice that at the other."""

    def axis(n):
        x = np.exp(centres(0, 1, n))
        return (x - (1.5 * x[0] - 0.5 * x[1])) * high / np.gradient(x).sum()

    return axis


@pytest.mark.parametrize("axis", [lambda n: centres(0, 2 * PI, n), stretched(2 * PI)], ids=["even", "stretched"])
def test_a_wave_goes_round_a_circle(axis):
    model = scalar(lambda x: 2, lambda x: 1)
    case = line(model, "periodic", axis, lambda x, t: 1 + np.exp(-t / 2) * np.cos(x - 2 * t))
    assert_second_order(case, [100, 200], 6e-4)


@pytest.mark.parametrize("sense", [1, -1])
def test_an_angle_with_no_noise_goes_round(sense):
    def law(x, t):
        """The angle a, with tan(a / 2) = tan(x / 2) / √3, turns evenly."""
        angle = 2 * np.arctan(np.tan(x / 2) / np.sqrt(3)) - sense * np.sqrt(3) * t
        return (2 + np.cos(angle)) / (2 + np.cos(x))

    model = scalar(lambda x: sense * (2 + sp.cos(x)), lambda x: 0)
    assert_second_order(line(model, "periodic", lambda n: centres(0, 2 * PI, n), law), [200, 400], 1e-4)


@pytest.mark.parametrize("axis", [lambda n: centres(0, PI, n), stretched(PI)], ids=["even", "stretched"])
@pytest.mark.parametrize("duration", [1, 100])
def test_what_survives_absorbing_walls_is_accurate_however_little_it_is(axis, duration):
    case = line(
        scalar(lambda x: 1, lambda x: 1), "absorbing", axis, lambda x, t: np.exp(x - t) * np.sin(x), duration=duration
    )
    assert_second_order(case, [100, 200], {1: 3e-4, 100: 7e-3}[duration])


def test_walls_take_all_the_mass_in_the_end():
    x = centres(0, PI, 20)
    options = {"grid": {"x": x}, "initial": np.sin(x), "walls": {"x": "absorbing"}}
    assert not sg.density(scalar(lambda x: 0, lambda x: 1), {}, duration=1e30, **options).any()


def test_one_wall_absorbs_and_the_other_reflects():
    model, walls = scalar(lambda x: 0, lambda x: 1), ("reflecting", "absorbing")
    case = line(model, walls, lambda n: centres(0, PI / 2, n), lambda x, t: np.exp(-t / 2) * np.cos(x))
    assert_second_order(case, [20, 40], 1e-4)


@pytest.mark.parametrize("inflow", [0, 0.4])
def test_noise_that_vanishes_at_an_absorbing_wall_leaves_a_density_there(inflow):
    model = scalar(lambda x: inflow - x, lambda x: sp.sqrt(2 * x))
    case = line(model, "absorbing", lambda n: centres(0, 24, n), lambda x, t: np.exp((inflow - 1) * t - x))
    errors = np.array([(abs(p - truth).max(), abs(p.sum() / truth.sum() - 1)) for p, truth in map(case, [800, 1600])])
    print(errors, orders := np.log2(errors[0] / errors[1]))
    assert (errors[1] < [5e-3, 1e-3]).all() and (orders > [0.9, 1.4]).all()


@pytest.mark.parametrize("sense", [1, -1])
def test_a_state_with_no_noise_flows_out(sense):
    def law(x, t):
        return np.exp(-t - (x * np.exp(-t) - sense) ** 2)

    model = scalar(lambda x: x, lambda x: 0)
    assert_second_order(line(model, "absorbing", lambda n: centres(-2, 2, n), law), [100, 200], 2e-4)


def test_a_slow_escape_has_kramers_rate():
    x, fine = centres(0, 4.5, 900), np.linspace(0, 4.5, 100_001)
    weight = np.exp(-(fine**2))
    mean_time = np.trapezoid(2 * cumulative_trapezoid(weight, fine, initial=0) / weight, fine)
    options = {"grid": {"x": x}, "initial": np.exp(-(x**2)), "walls": {"x": ("reflecting", "absorbing")}}
    p = sg.density(scalar(lambda x: -x, lambda x: 1), {}, duration=3 * mean_time, **options)
    assert p.sum() / options["initial"].sum() == pytest.approx(np.exp(-3), rel=0.01)


class Sheared(sg.Model):
    """x - ρ y and y move independently."""

    rho, x, y, dW = sg.param(), sg.state(), sg.state(), sg.wiener(2)
    x.d, y.d = rho * dW[1] + sp.sqrt(1 - rho**2) * dW[0], dW[1]


@pytest.mark.parametrize(("rho", "order"), [(0.4, "xy"), (-0.4, "yx")])
@pytest.mark.parametrize("kind", ["periodic", "absorbing", "reflecting"])
def test_correlated_noise_on_a_cylinder(kind, rho, order):
    def law(x, y, t):
        wave = np.exp(-(1 - rho**2) * t / 2) * np.cos(x - rho * y)
        if kind == "absorbing":
            return np.exp(-t / 2) * np.sin(y) * (1 + wave)
        if kind == "reflecting":
            return 1 + np.exp(-t / 2) * np.cos(y) * wave
        return 1 + np.exp(-(5 + 4 * rho) * t / 2) * np.cos(x + 2 * y)

    def case(n):
        grid = {"x": centres(0, 2 * PI, 2 * n), "y": centres(0, PI, n)}
        mesh = np.meshgrid(grid["x"], grid["y"], indexing="ij" if order == "xy" else "xy")
        options = {"grid": {name: grid[name] for name in order}, "walls": {"x": "periodic", "y": kind}}
        return sg.density(Sheared, {"rho": rho}, initial=law(*mesh, 0), duration=0.5, **options), law(*mesh, 0.5)

    assert_second_order(case, [10, 20], 4e-3)


FIELD = [1.5, -1.0, 0.5]


class InAChart(sg.Model):
    theta, phi, dW = sg.state(), sg.state(), sg.wiener(2)
    g = sg.Metric([theta, phi], [[1, 0], [0, sp.sin(theta) ** 2]])
    height = sp.sin(theta) * (FIELD[0] * sp.cos(phi) + FIELD[1] * sp.sin(phi)) + FIELD[2] * sp.cos(theta)
    climb = g.inverse @ sg.concat(sg.grad(height, theta), sg.grad(height, phi))
    theta.d, phi.d = climb / 2 * sg.dt + g.brownian(dW)


class InSpace(sg.Model):
    x, dW = sg.state(3), sg.wiener(3)
    sphere = sg.Surface(x, x @ x - 1)
    x.d = sphere.project(FIELD) / 2 * sg.dt + sphere.brownian(dW)
    end = sg.output(x.final)


def test_the_density_on_a_whole_sphere_is_that_of_paths_on_the_surface():
    """The mass starts around the meridian where the angle wraps, and spreads over both poles."""
    grid, paths, rng = {"theta": centres(0, PI, 24), "phi": centres(-PI, PI, 48)}, 100_000, np.random.default_rng(0)
    theta, phi = np.meshgrid(*grid.values(), indexing="ij")
    start = 3 * np.exp(-3 * np.sin(theta) * np.cos(phi)) / (4 * PI * np.sinh(3))
    p = sg.density(InAChart, {}, grid=grid, initial=start, duration=1, against="volume", walls={"phi": "periodic"})
    masses = (p * np.sin(theta)).reshape(6, 4, 8, 6).sum((1, 3)) * (PI / 24) ** 2

    along, angle = np.log(np.exp(-3) + 2 * np.sinh(3) * rng.random(paths)) / 3, rng.uniform(0, 2 * PI, paths)
    starts = np.stack([-along, *(np.sqrt(1 - along**2) * [np.cos(angle), np.sin(angle)])], axis=1)
    end = built(InSpace).forward({}, state={"x": starts}, duration=1, steps=100, samples=1, seed=0).outputs["end"][:, 0]
    angles = np.arccos(end[:, 2]), np.arctan2(end[:, 1], end[:, 0])
    counts = np.histogram2d(*angles, bins=(6, 8), range=[(0, PI), (-PI, PI)])[0]
    np.testing.assert_array_less(abs(counts / paths - masses), 4 * np.sqrt(masses / paths) + 0.01 * masses)


@pytest.mark.parametrize(("kind", "at"), [("periodic", 0), ("periodic", 1), ("absorbing", 0.005), ("absorbing", 0.995)])
def test_a_narrow_barrier_beyond_the_last_centre_is_refused(kind, at):
    model = scalar(lambda x: 0, lambda x: 1 - 0.99 * sp.exp(-(((x - at) / 0.001) ** 2)))
    with pytest.raises(ValueError, match="narrower than the cells"):
        sg.density(model, {}, grid={"x": centres(0, 1, 40)}, initial=np.ones(40), duration=0.1, walls={"x": kind})


@pytest.mark.parametrize(
    ("walls", "error", "words"),
    [
        ("periodic", TypeError, "must be a dict"),
        ({"y": "periodic"}, ValueError, "names 'y'"),
        ({"x": "open"}, ValueError, "one of 'reflecting', 'periodic', 'absorbing'"),
        ({"x": ["absorbing"]}, ValueError, "or a pair"),
        ({"x": ("periodic", "absorbing")}, ValueError, "joins both ends"),
        ({"x": "periodic"}, ValueError, "endpoint=False"),
    ],
)
def test_mistakes(walls, error, words):
    options = {"grid": {"x": np.linspace(-PI, PI, 9)}, "initial": np.ones(9), "duration": 1}
    with pytest.raises(error, match=words):
        sg.density(scalar(lambda x: 0, lambda x: 1), {}, walls=walls, **options)


def test_data_may_still_be_called_walls():
    class Named(sg.Model):
        walls, x, dW = sg.data(), sg.state(), sg.wiener()
        x.d = walls * dW

    x = centres(0, PI, 50)
    p = sg.density(Named, {}, grid={"x": x}, initial=1 + np.cos(x), duration=1, walls=2)
    np.testing.assert_allclose(p, 1 + np.exp(-2) * np.cos(x), atol=1e-3)


def test_a_state_on_a_surface_has_no_density():
    with pytest.raises(sg.ModelError, match="held on a surface"):
        sg.fokker_planck(InSpace)
