"""What each line of a model reads within a step, and the times that a call may give."""

import numpy as np
import pytest
from modules import built, imported
from ode_references import assert_gradient, slopes

import symgrad as sg
from symgrad.checking import check
from symgrad.proofs.derivation import model_latex


def controlled(scheme):
    class Controlled(sg.Model, scheme=scheme):
        k, gain, dose, x, u = sg.param(), sg.param(), sg.series(), sg.state(), sg.state()
        x.init, x.jump, x.d = 1, dose - x / 2, (u - k * x) * sg.dt
        u.next = gain * (x - x.next) + sg.dt * sg.time
        before = sg.output(x + sg.time)
        each = x * sg.time * sg.dt + (x.next - dose) ** 2 + x * u
        loss = sg.sum_over_time(each) + sg.max_over_time(-x.next) + sg.first(x.next) + sg.mean_over_time(dose * x)

    return Controlled


def controlled_loss(k, gain, doses, times):
    x, u, loss, ends, mean = 1.0, 0.0, 0.0, [], 0.0
    for dose, t, h in zip(doses, times, np.diff(times), strict=False):
        gap, decay = x / 2 + dose - u / k, np.exp(-k * h)
        after = u / k + gap * decay
        loss += u / k * (t * h + h**2 / 2) + gap * ((t + 1 / k) - (t + h + 1 / k) * decay) / k
        loss, mean = loss + (after - dose) ** 2 + x * u, mean + dose * x / len(doses)
        x, u = after, gain * (x - after) + h * t
        ends.append(after)
    return loss - min(ends) + ends[0] + mean


PARAMS = {"k": 0.8, "gain": 0.3}
DOSES, TIMES = [[2.0, 0, 1, 3], [1.0, 4]], [[1, 1.5, 1.5, 3, 3.2], [-2, 0, 0.5]]


@pytest.mark.parametrize(
    ("scheme", "options", "rel"),
    [
        ("dopri5", {}, 1e-6),
        ("rk4", {"substeps": 40}, 1e-6),
        pytest.param("euler", {"substeps": 2000}, 3e-3, marks=pytest.mark.slow),
    ],
)
def test_jumps_rates_discrete_states_and_reductions_each_read_their_own_moment(scheme, options, rel):
    def loss(k, gain):
        return sum(controlled_loss(k, gain, *own) for own in zip(DOSES, TIMES, strict=True))

    module = built(controlled(scheme), "numpy" if scheme == "rk4" else "numba")
    result = module.gradient(PARAMS, dose=DOSES, times=TIMES, wrt=[*PARAMS, "dose"], **options)
    assert_gradient(result, loss, PARAMS, rel)
    expected = slopes(lambda d: controlled_loss(0.8, 0.3, [1, d], TIMES[1]), {"d": 4})["d"]
    assert result.grad["dose"][1, 1:] == pytest.approx([expected, 0, 0], rel=rel)
    assert result.state["time"].tolist() == [3.2, 0.5]
    before = module.forward(PARAMS, dose=DOSES, times=TIMES, **options).outputs["before"]
    assert before[1] == pytest.approx([-1, 1.5 * np.exp(-1.6), 0, 0], rel=rel)


class Decay(sg.Model, scheme="rk4"):
    k, x, seen = sg.param(), sg.state(), sg.series()
    x.init, x.d = 1, -k * x * sg.dt
    loss = (x.next - seen) ** 2


class Adaptive(sg.Model):
    k, x = sg.param(), sg.state()
    x.init, x.d = 1, -k * x * sg.dt
    loss = x.final


def test_the_ways_to_give_times_agree():
    module, seen = built(Decay, "numpy"), np.array([[1.0, 2, 3], [4, 5, 6]])

    def loss(**call):
        return module.gradient({"k": 0.5}, substeps=3, **{"seen": seen} | call).loss

    assert loss(duration=3) == loss(times=[0, 1, 2, 3]) == loss(times=np.arange(4) + 7) == loss(duration=[3, 3])
    assert loss(duration=[3, 6]) == loss(times=[[0, 1, 2, 3], [0, 2, 4, 6]]) != loss(duration=3)
    ragged = loss(seen=[[1, 2, 3], [4]], times=[[0, 1, 2, 3], [0, 1]])
    assert ragged == loss(times=[[0, 1, 2, 3], [0, 1, np.nan, -5]], lengths=[3, 1]) == loss(duration=3, lengths=[3, 1])
    first = module.forward({"k": 0.5}, seen=[1], times=[0, 1], substeps=3)
    rest = module.forward({"k": 0.5}, seen=[2, 3], times=[1, 2, 3], substeps=3, state=first.state)
    assert first.loss + rest.loss == pytest.approx(loss(seen=seen[0], duration=3), rel=1e-14)
    assert rest.state["time"] == 3
    assert built(Adaptive, "numpy").gradient({"k": 1}, times=[4.0]).state == {"x": 1, "time": 4}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ({}, "needs duration=.* or times="),
        ({"times": [0, 1, 2], "duration": 2}, "leave duration out"),
        ({"times": [1, 2]}, "one entry more"),
        ({"times": [0, 2, 1]}, r"must not decrease, and times\[2\] is 1 after times\[1\] is 2"),
        ({"times": [0, 1, np.inf]}, r"must be finite, and times\[2\] is inf"),
        ({"times": 3}, r"times must have the shape \(batch, steps \+ 1\) or"),
        ({"times": np.array(["2020", "2021", "2022"], "datetime64[D]")}, "divide by a unit"),
        ({"times": [[0, 1, 2], [0, 1]], "seen": [[1, 2, 3], [1, 2]]}, "one entry more"),
        ({"times": [0, 1, 2], "state": {"time": 5}}, r"state\['time'\] is 5, and times starts at 0"),
        ({"duration": [1, -1]}, "finite and not negative"),
        ({"duration": [1, 2], "lengths": [2, 1], "steps": 2}, "give times="),
        ({"duration": 1, "substeps": 0}, "substeps must be"),
        ({"duration": 1, "tolerance": 1e-6}, "takes fixed steps"),
    ],
)
def test_a_mistake_in_the_times_is_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        built(Decay, "numpy").gradient({"k": 1}, **{"seen": [1, 2]} | call)


def test_an_adaptive_scheme_refuses_what_it_cannot_keep_to():
    module = built(Adaptive, "numpy")
    with pytest.raises(TypeError, match="chooses its own substeps"):
        module.gradient({"k": 1}, duration=1, steps=1, substeps=4)
    with pytest.raises(ValueError, match="tolerance must be from 1e-13"):
        module.gradient({"k": 1}, duration=1, steps=1, tolerance=1e-16)


class Reverting(sg.Model):
    k, s, kick, x, dW = sg.param(), sg.param(), sg.series(), sg.state(), sg.wiener()
    x.init, x.jump, x.d = 1, kick, -k * x * sg.dt + s * dW
    loss = x.next**2 + 0 * kick + x**2 * sg.dt


def test_an_sde_takes_times_and_substeps_as_finer_steps(backend):
    module, params, sampling = built(Reverting, backend), {"k": 1.5, "s": 0.8}, {"samples": 64, "seed": 3}
    even = module.gradient(params, kick=[1, 0, 0, 2, 0, 0], duration=3, **sampling)
    uneven = module.gradient(params, kick=[1, 0, 0, 2, 0, 0], times=np.arange(7) / 2, **sampling)
    assert (uneven.loss, uneven.grad["k"]) == pytest.approx((even.loss, float(even.grad["k"])), rel=1e-12)
    cut = module.gradient(params, kick=[1, 2], duration=3, substeps=3, **sampling)
    np.testing.assert_allclose(cut.state["x"], even.state["x"], rtol=1e-12)
    with pytest.raises(ValueError, match="substeps draw their own"):
        module.gradient(params, kick=[1, 2], duration=3, substeps=3, noise={"dW": np.zeros((4, 2))})


def test_substeps_add_no_variance_to_a_score():
    class Counted(sg.Model, scheme="rk4"):
        rate, seen, x = sg.param(), sg.series(), sg.state()
        arrived = sg.poisson(rate, per_step=True)
        x.jump, x.d = arrived, -x * sg.dt
        counted = sg.poisson(rate, per_step=True)
        loss = (x.next + counted - seen) ** 2

    call = {"seen": [1, 2], "duration": 1, "samples": 4000, "seed": 0, "stderr": True}
    few, many = (built(Counted, "numpy").gradient({"rate": 1}, substeps=n, **call) for n in (1, 12))
    assert many.stderr["rate"] < 1.3 * few.stderr["rate"]
    assert abs(many.grad["rate"] - few.grad["rate"]) < 5 * few.stderr["rate"]


@pytest.mark.slow
def test_a_draw_of_each_step_is_held_through_its_substeps():
    class Shaken(sg.Model, scheme="rk4"):
        rate, s, x, y = sg.param(), sg.param(), sg.state(), sg.state()
        count, push = sg.poisson(rate * sg.dt, per_step=True), sg.normal(0, std=s, per_step=True)
        x.jump, x.d, y.d = count, push * sg.dt, count * sg.dt
        loss = x.final**2 + y.final

    def loss(rate, s):
        return 3 * rate + 9 * rate**2 + 5 * s**2 + 5 * rate

    params = {"rate": 0.7, "s": 0.5}
    result = built(Shaken).gradient(params, times=[0, 1, 3], substeps=4, samples=400_000, seed=0, stderr=True)
    for name, expected in ({"loss": loss(**params)} | slopes(loss, params)).items():
        found = result.loss if name == "loss" else result.grad[name]
        assert abs(found - expected) < 4 * result.stderr[name] < 0.05 * expected


@pytest.mark.slow
@pytest.mark.parametrize("batch", [(), (2,)])
def test_each_sample_of_a_random_rate_has_its_own_substeps(backend, batch):
    class Population(sg.Model):
        m, seen, x = sg.param(), sg.series(), sg.state()
        log_k = sg.normal(m, std=1)
        x.init, x.d = 1, -sg.exp(log_k) * x * sg.dt
        level, echo = sg.output(x.next), sg.output(2 * seen)
        loss = seen * x.next

    rng, times = np.random.default_rng(0), np.array([0, 0.5, 0.5, 2])
    noise, seen = rng.normal(size=(*batch, 5)), rng.normal(size=(*batch, 3))
    module, call = built(Population, backend), {"seen": seen, "times": times, "noise": {"log_k": noise}}
    levels = np.exp(-np.exp(0.2 + noise)[..., None] * times[1:])
    outputs = module.forward({"m": 0.2}, **call).outputs
    np.testing.assert_allclose(outputs["level"], levels, rtol=1e-6)
    np.testing.assert_allclose(outputs["echo"], 2 * seen)
    for stderr in (False, True):
        grad = module.gradient({"m": 0.2}, wrt=["m", "seen"], stderr=stderr, **call).grad
        assert grad["m"] == pytest.approx((seen * (levels * np.log(levels)).mean(-2)).sum(), rel=1e-6)
        np.testing.assert_allclose(grad["seen"], levels.mean(-2), rtol=1e-6)


@pytest.mark.slow
def test_a_path_may_start_from_an_earlier_pass_and_read_a_reversed_state(backend):
    class Latent(sg.Model):
        w, seen, h, x = sg.param(), sg.series(), sg.state(reverse=True), sg.state()
        h.next = w * h + seen
        x.init, x.d = h.final, (h - x * sg.mean_over_time(seen)) * sg.dt
        loss = x.final

    def loss(w):
        ahead, x = [2 * w + 3, 2, 0], (2 * w + 3) * w + 1
        for h, length in zip(ahead, (1, 0.5, 2), strict=True):
            x = h / 2 + (x - h / 2) * np.exp(-2 * length) if length != 2 else x * np.exp(-2 * 0.1)
        return x

    result = built(Latent, backend).gradient({"w": 0.6}, seen=[1, 3, 2], times=[0, 1, 1.5, 1.6])
    assert_gradient(result, loss, {"w": 0.6})


def test_a_control_is_held_by_a_jump_and_not_by_reading_its_next():
    class Unheld(sg.Model):
        gain, x, u = sg.param(), sg.state(), sg.state()
        u.next = -gain * x
        x.init, x.d = 1, u.next * sg.dt
        loss = x.final

    class Held(sg.Model, scheme="rk4"):
        gain, x, u = sg.param(), sg.state(), sg.state()
        u.jump = -gain * x - u
        x.init, x.d = 1, u * sg.dt
        loss = x.final

    with pytest.raises(sg.ModelError, match=r"u.jump = value - u"):
        sg.compile(Unheld)
    result = built(Held, "numpy").gradient({"gain": 0.3}, duration=2, steps=2, substeps=3)
    assert_gradient(result, lambda gain: (1 - gain) ** 2, {"gain": 0.3})


def test_mistakes_in_a_model_are_named():
    with pytest.raises(sg.ModelError, match=r"`.next` is already set"):

        class Discrete(sg.Model):
            x = sg.state()
            x.next = x
            x.jump = 1

    with pytest.raises(sg.ModelError, match=r"`.next` was read before `.jump` was set"):

        class Late(sg.Model):
            x = sg.state()
            x.d = x * sg.dt
            y = sg.output(x.next)
            x.jump = 1

    with pytest.raises(sg.ModelError, match="a jump comes as the step begins"):

        class Noisy(sg.Model):
            x, dW = sg.state(), sg.wiener()
            x.jump = dW

    with pytest.raises(sg.ModelError, match="is a scheme for ODEs"):

        class Random(sg.Model, scheme="rk4"):
            x, dW = sg.state(), sg.wiener()
            x.d = dW

    with pytest.raises(sg.ModelError, match="`times` is an option"):

        class Named(sg.Model):
            x, times = sg.state(), sg.series()
            x.d = times * sg.dt

    class Ordinary(sg.Model):
        times = sg.series()
        loss = times**2

    assert built(Ordinary, "numpy").forward({}, times=[1, 2]).loss == 5


@pytest.mark.slow
def test_a_generated_module_stands_alone_and_passes_its_check(tmp_path):
    model = controlled("dopri5")
    result = imported(sg.generate(model, tmp_path)).gradient(PARAMS, dose=DOSES[0], times=TIMES[0])
    assert result.loss == pytest.approx(controlled_loss(0.8, 0.3, DOSES[0], TIMES[0]), rel=1e-7)
    assert check(model).passed
    assert "scheme-dopri5" in (page := str(sg.derive(model))) and "one substep" in page
    assert "jump" in model_latex(model.__specification__)


@pytest.mark.slow
def test_an_objective_with_fixed_substeps_has_a_kernel():
    f = built(Decay).objective({"k": 0.5}, seen=[[1, 2], [3]], times=[[0, 1, 3], [0, 2]], substeps=5)
    assert (f.kernel(f.x0, grad := np.empty(1)), grad[0]) == pytest.approx((f(f.x0)[0], f(f.x0)[1][0]), rel=1e-14)
    with pytest.raises(AttributeError, match='scheme="rk4"'):
        _ = built(Adaptive).objective({"k": 0.5}, duration=1, steps=1).kernel


@pytest.mark.parametrize("start", [-1, 0])
def test_a_path_that_is_resumed_with_its_seed_has_new_noise(start):
    class Walk(sg.Model, times="any"):
        x, dW = sg.state(), sg.wiener()
        x.d = dW

    module, options = sg.compile(Walk, "numpy"), {"samples": 4000, "seed": 0}
    first = module.forward({}, times=[start, start + 1], **options)
    second = module.forward({}, times=[start + 1, start + 2], state=first.state, **options)
    assert np.var(second.state["x"]) == pytest.approx(2, rel=0.1)


def test_a_shared_series_that_is_never_read_has_no_gradient_on_unequal_meshes():
    class Unread(sg.Model):
        rate, unread, push, x = sg.data(), sg.series(2), sg.series(), sg.state()
        k = sg.param()
        x.init, x.d = 1, (push - k * rate * x**2) * sg.dt
        loss = x.final

    module, inputs = built(Unread, "numpy"), {"unread": np.ones((3, 2)), "push": np.ones(3), "duration": 1}
    whole, *parts = (
        module.gradient({"k": 1}, rate=rate, **inputs, wrt=("unread", "push")).grad for rate in ([2, 30], 2, 30)
    )
    np.testing.assert_array_equal(whole["unread"], np.zeros((3, 2)))
    np.testing.assert_allclose(whole["push"], parts[0]["push"] + parts[1]["push"], rtol=1e-12)
