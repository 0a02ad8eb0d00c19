"""The options, the states and the messages of a model with several clocks."""

import numpy as np
import pandas as pd
import pytest
from harness.clocked import Attending, NoisyClocks, assert_has, examples_of
from modules import built
from symgrad.templates.support.interface.clocks import neighbourly_order

import symgrad as sg


class Sums(sg.Model):
    """It has no default clock."""

    left, right, a = sg.clock(), sg.clock(), sg.param(init=1)
    x, y, u, v = sg.series(clock=left), sg.series(clock=right), sg.state(clock=left), sg.state(clock=right)

    u.next, v.next = u + a * x, v + y * right.time
    ratio = sg.output(v.next + left.steps)
    loss = u.final * v.final


class Counted(sg.Model):
    """No series gives the steps of one clock."""

    inner = sg.clock()
    x, n = sg.series(), sg.state(clock=inner)

    n.next = n + inner.time % 3
    y = sg.output(x * n.final)


class Averaged(sg.Model):
    source, a = sg.clock(), sg.param()
    x, y = sg.series(clock=source), sg.series()

    doubled, term = sg.output(a * x), sg.output(a / sg.steps * sg.sum_over_time(x) * y)
    loss = term


class Tallied(sg.Model):
    """Its indices and its state have axes of the example's own length."""

    table, picks, x, so_far = sg.param(3), sg.data(sg.steps, index=3), sg.series(), sg.state(sg.steps)

    so_far.next = so_far + x * table[picks]


class Filled(sg.Model):
    x = sg.series()

    rest = sg.output(sg.ones(4 - sg.steps) * sg.sum_over_time(x))


X, Y = np.array([[1.0, 2, 3], [4, 5, 6]]), np.array([[1.0, 1, 1, 1], [2, 2, 2, 2]])


def sums(dtype="float64", **inputs):
    return built(Sums, "numpy", dtype).forward({"a": 1}, **{"x": X, "y": Y} | inputs)


def test_a_clock_left_out_has_full_lengths():
    result = sums(lengths={"left": [1, 2]})
    assert result.loss == 1 * 6 + 9 * 12
    assert_has(result.state, {"left": [1, 2], "right": [4, 4]})
    assert set(result.state) == {"u", "v", "left", "right"}
    assert sums(lengths={"left": [1, 2], "right": None}).loss == result.loss
    assert sums(lengths={}).loss == sums().loss == 6 * 6 + 15 * 12


def test_an_example_counts_unless_it_is_empty_on_every_clock():
    start = {"u": 1.0, "v": 1.0}
    assert sums(lengths={"left": [0, 0], "right": [2, 0]}, state=start).loss == 1 * 2
    assert sums(x=X[:, :0], state=start).loss == 7 + 13


@pytest.mark.parametrize("empty", [{"lengths": {"time": [4, 0]}}, {"y": Y[:, :0]}])
def test_an_example_with_no_steps_on_the_clock_of_the_loss_adds_nothing_to_a_gradient(empty):
    module, inputs, slope = built(Averaged, "numpy"), {"x": X, "y": Y} | empty, 6 * ("lengths" in empty)
    result, pullback = module.vjp({"a": 2}, **inputs)
    assert result.loss == 2 * slope and result.outputs["doubled"].tolist() == (2 * X).tolist()
    assert module.gradient({"a": 2}, **inputs).grad["a"] == slope
    assert pullback({"loss": 1, "term": np.ones(inputs["y"].shape)})["a"] == 2 * slope
    assert pullback({"doubled": np.ones(X.shape)})["a"] == X.sum()


def test_lists_of_series_give_the_lengths_of_their_own_clock():
    result = sums(x=[[1], [4, 5]], y=[[1, 1, 1], [2, 2]], steps={"right": 4})
    assert_has(result.outputs, {"ratio": [[1, 2, 4, 0], [2, 4, 0, 0]]})
    assert sums(x=[[1], [4, 5]], lengths={"right": [3, 2]}).loss == result.loss == 3 + 9 * 2


def test_cotangents_may_be_lists_on_their_own_clock():
    _, pullback = built(Sums, "numpy").vjp({"a": 1}, x=X, y=[[1, 1, 1], [2, 2]], wrt="y")
    assert_has(pullback({"ratio": [[1, 1, 1], [0, 1]]}), {"y": [[0, 2, 2], [0, 1, 0]]})


def test_each_clock_resumes_from_its_own_time():
    first = sums(x=X[:, :1], y=Y[:, :3])
    assert_has(sums(x=X[:, 1:], y=Y[:, 3:], state=first.state).state, sums().state)


def test_labels_are_compared_only_within_a_clock():
    days, hours = pd.date_range("2020", periods=3), pd.date_range("2021", periods=3, freq="h")
    assert sums(x=pd.Series(X[0], days), y=pd.Series(Y[0, :3], hours)).loss == 6 * 3
    _, pullback = built(Sums, "numpy").vjp({"a": 1}, x=pd.Series(X[0], days), y=pd.Series(Y[0, :3], hours))
    pullback({"ratio": pd.Series(X[0], hours)})
    with pytest.raises(ValueError, match="disagree"):
        pullback({"ratio": pd.Series(X[0], days)})


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"lengths": [1, 2]}, r"several clocks.*lengths=\{'left': ..., 'right': ...\}"),
        ({"steps": 3}, r"several clocks.*steps=\{'left': ..., 'right': ...\}"),
        ({"lengths": {"time": [1, 2]}}, r"lengths has the key 'time'.*\['left', 'right'\]"),
        ({"lengths": {"left": [1, 4]}}, r"lengths\['left'\] must hold whole numbers in range\(4\)"),
        ({"lengths": {"left": [1, 2, 3]}}, r"lengths\['left'\] has 3 examples"),
        ({"lengths": {"right": Y > 0}}, r"lengths\['right'\] must hold .* mask"),
        ({"steps": {"right": 3}}, "3 steps on the clock 'right', and y has 4"),
        ({"state": {"time": 3}}, "state has the key 'time'"),
        ({"x": X[0], "lengths": {"left": [1, 2]}}, r"end to end.*steps=\{'left': 3\}"),
        ({"dtype": "float32", "state": {"right": 2**24}}, r"state\['right'\] reaches .* right.time"),
    ],
)
def test_a_mistake_names_its_clock(inputs, message):
    with pytest.raises((TypeError, ValueError), match=message):
        sums(**inputs)


def test_a_clock_with_no_series_takes_its_steps_or_its_lengths():
    module = built(Counted, "numpy")
    assert_has(module.forward({}, x=X, steps={"inner": 5}).outputs, {"y": 4 * X})
    assert_has(module.forward({}, x=X, lengths={"inner": [2, 3]}).outputs, {"y": [[1], [3]] * X})
    assert_has(module.forward({}, x=X, steps={"inner": 1}, state={"inner": 2**53 + 3}).outputs, {"y": 2 * X})
    with pytest.raises(TypeError, match=r"pass steps=\{'inner': ...\}"):
        module.forward({}, x=X)
    with pytest.raises(ValueError, match=r"state\['inner'\] must hold whole numbers"):
        module.forward({}, x=X, steps={"inner": 1}, state={"inner": 0.5})


def test_draws_on_each_clock_are_given_and_resumed():
    module, rng = built(NoisyClocks, "numpy"), np.random.default_rng(0)
    params, inputs = module.init(N=1, seed=0), {"x": X[..., None], "y": Y, "lengths": {"source": [2, 3]}}
    noise = {"start": rng.normal(size=(1, 1)), "kick": rng.normal(size=(1, 3, 1)), "jolt": rng.normal(size=(1, 4))}
    w, u = params["W"].item(), params["W"].item() + noise["start"].item() / 2
    for x, kick in zip(X[0, :2], noise["kick"].flat, strict=False):
        u = np.tanh(w * u + x + kick / 2)
    assert module.forward(params, **inputs, noise=noise).state["u"][0] == pytest.approx(u)
    starts = [{}, {"source": 5}, {"time": 5}, {"source": 5, "time": 5}]
    assert len({module.forward(params, **inputs, samples=2, seed=0, state=state).loss for state in starts}) == 4


def attend(lengths=(4, 2, 3), **changes):
    module, own = built(Attending, "numpy"), {"source": [4, 2, 3], "time": [2, 2, 1]}
    params, inputs = examples_of(module, own, {"source": 4, "time": 2})
    return module.forward(params, **inputs | changes, lengths=own | {"source": list(lengths)})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"lengths": (4, 0, 3)}, "example 1 has no steps on the clock 'source'"),
        ({"x": np.zeros((3, 0, 2)), "prior": np.zeros((3, 0))}, "no steps on the clock 'source'"),
        ({"lengths": (4, 2, 1)}, "in example 2, Attending cannot take source.steps = 1"),
        ({"pointer": [[3, 3], [1, 2], [0, 9]]}, r"pointer must hold whole numbers in range\(2\) for example 1"),
        ({"pointer": [0, 2]}, r"range\(2\) for example 1"),
        ({"pointer": [0, -1]}, "pointer must hold whole numbers"),
        ({"prior": np.zeros((3, 5))}, "5 steps on the clock 'source'"),
    ],
)
def test_each_example_must_fit_its_own_axes_in_every_call(changes, message):
    assert np.isfinite(attend().loss)
    with pytest.raises(ValueError, match=message):
        attend(**changes)


def test_a_state_and_indices_of_an_examples_own_length_are_padded():
    module, inputs = built(Tallied, "numpy"), {"x": X, "picks": [[0, 2, 2**40], [1, -7, 9]], "lengths": [2, 1]}
    state = module.forward({"table": [1, 2, 3]}, **inputs).state
    assert_has(state, {"so_far": [[3, 9, 0], [8, 0, 0]]})
    state["so_far"][1, 1:] = np.nan
    assert_has(module.forward({"table": [1, 2, 3]}, **inputs, state=state).state, {"so_far": [[6, 18, 0], [16, 0, 0]]})


def test_an_output_must_fit_the_room_that_the_padded_steps_give():
    module = built(Filled, "numpy")
    assert_has(module.forward({}, x=X[:, :2]).outputs, {"rest": [[3, 3], [9, 9]]})
    with pytest.raises(ValueError, match="an axis of rest has the length 2 in example 1, which is more than the 1"):
        module.forward({}, x=X, lengths=[3, 2])


def test_neighbours_are_alike_on_every_clock():
    lengths = np.random.default_rng(0).integers(1, 100, (1024, 2))
    lengths[[3, 500]] = 0
    order = neighbourly_order(lengths, lengths.any(1))
    assert sorted(order) == list(range(1024)) and set(order[-2:]) == {3, 500}
    # In the order of either clock alone, the other fills about half of a group.
    assert (lengths.mean(0) / lengths[order].reshape(-1, 16, 2).max(1).mean(0) > 0.85).all()
