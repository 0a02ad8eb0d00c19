"""`sg.Surface`, against laws that are known exactly."""

import numpy as np
import pytest
import sympy as sp
from expectations import with_slopes
from modules import built

import symgrad as sg
from symgrad.calculus.surfaces import normals, steps
from symgrad.checking import check
from symgrad.ir.operations.elementwise import multiply
from symgrad.proofs.verify import VerificationError


class Sphere(sg.Model):
    radius, pull, x, dW = sg.param(), sg.param(), sg.state(3), sg.wiener(3)
    M = sg.Surface(x, sp.Eq(x @ x, radius**2))
    x.init = [0, 0, radius]
    x.d = M.project(sg.grad(pull * x[2], x)) / 2 * sg.dt + M.brownian(dW)
    end = sg.output(x.final)
    loss = x.final[2] / radius


class Torus(sg.Model):
    """The constraint's gradient is uneven in length, which must not show in the law."""

    R, r, x, dW = sg.param(), sg.param(), sg.state(3), sg.wiener(3)
    x.init = [R + r, 0, 0]
    x.d = sg.Surface(x, (x @ x + R**2 - r**2) ** 2 - 4 * R**2 * (x[:2] @ x[:2])).brownian(dW)
    end = sg.output(x.final)
    loss = (sg.norm(x.final[:2]) - R) / r


class Circle(sg.Model):
    """Where a plane cuts a sphere."""

    height, speed, x0, x, dW = sg.param(), sg.param(), sg.data(3), sg.state(3), sg.wiener(3)
    x.init = x0
    x.d = sg.Surface(x, [x @ x - 1, x[2] - height]).brownian(speed * dW)
    loss = x.final[:2] @ x0[:2]


SLOW = pytest.mark.slow
FREE = {"radius": 1.2, "pull": 0}


def assert_near(result, loss, slopes, bias):
    for name, want in {"loss": loss, **slopes}.items():
        got = result.loss if name == "loss" else result.grad[name]
        assert result.stderr[name] < 0.02
        assert abs(got - want) < 4 * result.stderr[name] + bias, name


@pytest.mark.parametrize(("backend", "dtype"), [("numba", "float32"), pytest.param("numpy", "float64", marks=SLOW)])
def test_the_height_on_a_sphere_decays_at_the_rate_of_half_the_laplacian(backend, dtype):
    result = built(Sphere, backend, dtype).gradient(FREE, duration=1, steps=50, samples=8000, seed=0, stderr=True)
    decay = np.exp(-1 / 1.2**2)
    assert_near(result, decay, {"radius": 2 * decay / 1.2**3}, bias=0.01)


@SLOW
def test_the_weak_order_is_one():
    module, exact = built(Sphere, "numba", "float32"), np.exp(-1 / 1.2**2)
    errors = [module.forward(FREE, duration=1, steps=n, samples=4 * 10**6, seed=0).loss - exact for n in (16, 64)]
    print(errors, order := np.log2(errors[0] / errors[1]) / 2)
    assert order == pytest.approx(1, abs=0.15)


def test_langevin_dynamics_samples_the_law_of_von_mises_and_fisher():
    options = {"duration": 10, "steps": 1000, "samples": 20_000, "seed": 0, "stderr": True}
    result = built(Sphere, "numba", "float32").gradient({"radius": 1, "pull": 2}, **options)
    slope = 1 / 4 - 1 / np.sinh(2) ** 2
    assert_near(result, 1 / np.tanh(2) - 1 / 2, {"pull": slope, "radius": 2 * slope}, bias=0.005)


@pytest.mark.parametrize("radius", [1e-9, 1, 1e9])
def test_paths_stay_on_the_surface_for_any_duration_and_in_any_units(radius):
    module, params = built(Sphere, "numba", "float32"), {"radius": radius, "pull": 0}
    options = {"duration": 500 * radius**2, "steps": 50_000, "samples": 32, "seed": 0}
    end = module.forward(params, state=module.forward(params, **options).state, **options).outputs["end"]
    np.testing.assert_allclose(np.linalg.norm(end.astype(float), axis=1), radius, rtol=3e-7)
    assert end[:, 2].min() < -radius / 2


@SLOW
def test_the_law_on_a_torus_is_uniform_in_area():
    result = built(Torus).forward({"R": 1.5, "r": 1}, duration=12, steps=1200, samples=6000, seed=0)
    x = result.outputs["end"]
    np.testing.assert_allclose(np.hypot(np.hypot(x[:, 0], x[:, 1]) - 1.5, x[:, 2]), 1, rtol=1e-13)
    assert result.loss == pytest.approx(1 / (2 * 1.5), abs=0.03)


def test_gradients_reach_the_constraint_through_the_return():
    params, options = {"R": 1.5, "r": 1.0}, {"duration": 0.2, "steps": 20, "samples": 40, "seed": 0}
    found = built(Torus).gradient(params, **options).grad
    want = with_slopes(lambda **own: built(Torus).forward(own, **options).loss, params)
    for name in params:
        assert found[name] == pytest.approx(want[name], rel=1e-6)


@SLOW
def test_several_constraints_a_speed_and_examples_of_unequal_length():
    starts = np.array([[0.8, 0, 0.6], [0, -0.8, 0.6]])
    options = {"duration": 0.5, "steps": 40, "lengths": [40, 20], "samples": 2000, "seed": 0, "stderr": True}
    result = built(Circle, "numpy").gradient({"height": 0.6, "speed": 0.9}, x0=starts, **options)
    decays = np.exp(-(0.9**2) / (2 * 0.64) * (times := np.array([0.5, 0.25])))
    assert_near(result, 0.64 * decays.sum(), {"speed": -0.9 * times @ decays}, bias=0.01)


@pytest.mark.parametrize("way", ["stratonovich", pytest.param("outside", marks=SLOW), "not projected"])
def test_other_ways_to_write_it_give_the_same_law(way):
    class Other(sg.Model):
        s, x, dW = sg.param(), sg.state(3), sg.wiener(3, stratonovich=way == "stratonovich")
        M = sg.Surface(x, 1 - sg.sum(x**2))
        x.init = [0, 0, 1]
        if way == "stratonovich":
            x.d = M.project(s * dW)
        else:
            x.d = s * M.brownian(dW) + (5 * x * sg.dt if way == "not projected" else 0)
        end = sg.output(x.final[2])

    end = built(Other, "numpy").forward({"s": 0.7}, duration=1, steps=30, samples=4000, seed=0).outputs["end"]
    assert end.mean() == pytest.approx(np.exp(-0.49), abs=0.025)


def test_a_state_that_integrates_along_a_held_one_gets_its_whole_motion():
    class Copy(sg.Model):
        x, y, dW = sg.state(3), sg.state(3), sg.wiener(3)
        x.init = y.init = [0, 0, 1]
        x.d = sg.Surface(x, x @ x - 1).brownian(dW)
        y.d = x.d
        gap = sg.output(x.final - y.final)

    gap = built(Copy, "numpy").forward({}, duration=1, steps=400, samples=200, seed=0).outputs["gap"]
    assert abs(gap.mean(0)).max() < 0.01 and gap.std() < 0.05


@pytest.mark.parametrize(("scheme", "options"), [("dopri5", {}), pytest.param("rk4", {"substeps": 200}, marks=SLOW)])
def test_an_ode_on_a_surface_keeps_its_order_through_jumps_along_it(scheme, options):
    class Turning(sg.Model, scheme=scheme):
        speed, turn, x = sg.param(), sg.series(), sg.state(2)
        ahead = sg.concat(-x[1], x[0])
        x.init = [1, 0]
        x.jump = turn * ahead + (sp.sqrt(1 - sg.Min(turn**2, 1)) - 1) * x
        x.d = sg.Surface(x, x @ x - 1).project(speed * ahead + x) * sg.dt
        loss = x.final[0]

    module, options = built(Turning, "numpy"), options | {"times": [0, 1, 1.5, 4]}
    result, angle = module.gradient({"speed": 0.7}, turn=np.sin([1, 0, 0.5]), **options), 1.5 + 4 * 0.7
    np.testing.assert_allclose([result.loss, result.grad["speed"]], [np.cos(angle), -4 * np.sin(angle)], rtol=1e-7)
    with pytest.raises(ValueError, match="jump` leaves the surface"):
        module.forward({"speed": 0.7}, turn=[0, 2, 0], **options)
    with pytest.raises(ValueError, match="starts off its surface"):
        module.gradient({"speed": 0.7}, turn=[0, 0, 0], state={"x": [0, 0]}, **options)


def test_substeps_at_uneven_times():
    options = {"times": [0, 0.1, 0.1, 1], "substeps": 50, "samples": 8000, "seed": 0, "stderr": True}
    result, decay = built(Sphere, "numba", "float32").gradient(FREE, **options), np.exp(-1 / 1.2**2)
    assert_near(result, decay, {"radius": 2 * decay / 1.2**3}, bias=0.01)


@SLOW
def test_jumps_at_random_and_in_the_noise_of_another_state():
    class Flipping(sg.Model):
        rate, dose, y, x = sg.param(), sg.series(), sg.state(), sg.state(3)
        dW = sg.wiener(3, stratonovich=True)
        x.init, y.jump, y.d = [0, 0, 1], dose, -y * sg.dt
        x.jump = -2 * sg.bernoulli(p=rate * sg.dt, per_step=True) * x
        x.d = sg.Surface(x, x @ x - 1).project(y * dW)
        loss = x.final[2]

    options = {"dose": [1, 0], "times": [0, 0.5, 1], "substeps": 40, "samples": 200_000, "seed": 0, "stderr": True}
    decay = np.exp(-(1 - np.exp(-2)) / 2)
    assert_near(built(Flipping).gradient({"rate": 0.3}, **options), 0.49 * decay, {"rate": -1.4 * decay}, bias=0.005)


@SLOW
def test_second_derivatives():
    options = {"duration": 1, "steps": 200, "samples": 40_000, "seed": 0, "stderr": True}
    found, error = built(Sphere).hessian({"radius": 1, "pull": 0}, wrt=["radius"], **options)
    assert abs(found.item() + 2 * np.exp(-1)) < 4 * error.item() + 0.02 < 0.15


@SLOW
def test_a_determinant_is_held_though_its_slopes_can_cancel():
    class Special(sg.Model):
        A, dW = sg.state(2, 2), sg.wiener(2, 2)
        A.init = [[0, 1], [-1, 0]]
        A.d = sg.Surface(A, sg.logdet(A)).brownian(dW)

    A = built(Special, "numpy").forward({}, duration=0.01, steps=10, samples=500, seed=0).state["A"]
    np.testing.assert_allclose(np.linalg.det(A), 1, rtol=1e-14)


@pytest.mark.parametrize(
    ("model", "params", "options", "words"),
    [
        (Torus, {"R": 1.5, "r": 1}, {"state": {"x": [2.501, 0, 0]}}, "starts off its surface on at least 64 paths"),
        (Torus, {"R": 1.5, "r": 1}, {"duration": 100}, "cannot return to its surface"),
        (Torus, {"R": 1.5, "r": 0}, {}, "not independent at the start"),
        pytest.param(Circle, {"height": 1, "speed": 1}, {"x0": [0, 0, 1]}, "not independent at the", marks=SLOW),
        pytest.param(Circle, {"height": 0.5, "speed": 1}, {"x0": [0.8, 0, 0.6]}, "starts off its", marks=SLOW),
    ],
)
def test_paths_that_fail(model, params, options, words):
    module = built(model) if model is Torus else built(model, "numpy")
    with pytest.raises(ValueError, match=words):
        module.forward(params, **{"duration": 0.1, "steps": 10, "samples": 64, "seed": 0} | options)


HEAD = """
class Wrong(sg.Model):
    a, u, x, y, dW = sg.param(), sg.series(), sg.state(3), sg.state(3), sg.wiener(3)
    x.init = [0, 0, 1]; c = x @ x - 1; M = sg.Surface(x, c); y.next = y
"""
MISTAKES = {
    "sg.Surface(2 * x, c)": "one whole state",
    "sg.Surface(x, x - 1)": "fewer constraints",
    "sg.Surface(x, a - 1)": "does not read",
    "sg.Surface(x, x @ x < 1)": "takes equations",
    "sg.Surface(x, c - u)": "cannot move",
    "sg.Surface(x, c - sg.time)": "cannot move",
    "sg.Surface(x, x @ y)": "cannot move",
    "M.brownian(dW[:2])": "the state's shape",
    "M.brownian(x * dW)": "times a scalar",
    "x.next = x + M.project(y)": "only a `.d`",
    "x.d = M.brownian(dW) + sg.Surface(x, x[0]).brownian(dW)": "2 surfaces",
    "x.d = sg.Surface(x, sg.max(abs(x)) - 1).brownian(dW)": "edges and corners",
    "x.d = sg.Surface(x, [c, c / 3]).brownian(dW)": "not independent at any point",
    "x.d = sg.Surface(x, [c, sp.exp(c) - 1]).brownian(dW)": "not independent at any point",
    "x.d = M.project(dW); z = sg.state(3); z.d = x.d; out = sg.output(z)": "normal part",
    "x.d = (M.project(y) + x) * sg.dt; loss = a * y @ x.d": "normal part",
    "x.d = M.brownian(a * dW); penalty = a * a; out = sg.output(x); loss = x.final[2] > 0": "held on a surface",
}


@pytest.mark.parametrize("line", MISTAKES)
def test_mistakes(line):
    names, ending = {"sg": sg, "sp": sp}, "" if "loss" in line else "; loss = a * x[0] * u"
    with pytest.raises(sg.ModelError, match=MISTAKES[line]):
        exec(f"{HEAD}    {line}{ending}", names)
        sg.compile(names["Wrong"], backend="numpy")


def test_verification_reads_a_surface_for_itself(monkeypatch):
    whole = normals.Normals.tangent_part
    monkeypatch.setattr(normals.Normals, "tangent_part", lambda self, v: multiply(2, whole(self, v)))
    with pytest.raises(VerificationError, match="a rewrite before differentiation"):
        sg.compile(Sphere, backend="numpy")
    monkeypatch.undo()
    monkeypatch.setattr(steps, "returned", lambda surface, point: point)
    with pytest.raises(VerificationError, match="a rewrite before differentiation"):
        sg.compile(Sphere, backend="numpy")


@SLOW
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("model", [Sphere, Torus, Circle])
def test_check_finds_starts_on_the_surface(model, backend, dtype):
    report = check(model, backend, dtype)
    assert report.passed, report


@SLOW
def test_rotations():
    class Rotations(sg.Model):
        s, R, dW = sg.param(), sg.state(3, 3), sg.wiener(3, 3)
        off = R.T @ R - sg.eye(3)
        R.init = sg.eye(3)
        R.d = sg.Surface(R, [off[0], off[1, 1:], off[2, 2]]).brownian(s * dW)
        loss = sg.trace(R.final) / 3

    result = built(Rotations).gradient({"s": 1}, duration=1, steps=100, samples=4000, seed=0, stderr=True)
    assert_near(result, np.exp(-0.5), {"s": -np.exp(-0.5)}, bias=0.01)
