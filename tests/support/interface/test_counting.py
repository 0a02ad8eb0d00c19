"""Float32 holds whole numbers up to 2**24. A model that counts further is right or is refused."""

import numpy as np
import pytest
from modules import built

import symgrad as sg

LAST = 2**24


class Positions(sg.Model):
    N = sg.size()
    y = sg.data(N)
    loss = sg.sum(sg.where(sg.Eq(sg.arange(N), N - 1), y, 0))


class Triangle(sg.Model):
    N = sg.size()
    y = sg.data(N)
    loss = sg.sum(sg.tril(y[None], N - 2))


class Rank(sg.Model):
    N = sg.size()
    y, pick = sg.data(N), sg.data(2, index=N)
    loss = pick[0] - pick[1] + y[0]


class Lookup(sg.Model):
    N = sg.size()
    y, pick = sg.data(N), sg.data(2, index=N)
    loss = y[pick[0]] - y[pick][1]


class LastStep(sg.Model):
    y = sg.series()
    loss = sg.where(sg.Eq(sg.time, sg.steps - 1), y, 0)


class Surplus(sg.Model):
    y = sg.series()
    loss = sg.first(y) * (sg.Max(sg.steps, 1) - LAST)


class Average(sg.Model):
    y = sg.series()
    loss = sg.mean_over_time(y) + sg.first(y)


def ones(length):
    return np.ones(length, np.float32)


@pytest.mark.parametrize(
    ("model", "inputs", "named", "at_the_limit"),
    [
        (Positions, {}, "sg.arange", 1),
        (Triangle, {}, "sg.tril", LAST - 1),
        (Rank, {"pick": [LAST - 1, LAST - 2]}, "the index pick", 2),
        (LastStep, {}, "sg.(time|steps)", 1),
        (Surplus, {}, "sg.steps", 0),
    ],
)
def test_counts_are_exact_up_to_the_limit_and_refused_past_it(backend, model, inputs, named, at_the_limit):
    module = built(model, backend, "float32")
    assert module.forward({}, y=ones(LAST), **inputs).loss == at_the_limit
    with pytest.raises(ValueError, match=f'{named}.* {LAST + 1}.*dtype="float64"'):
        module.forward({}, y=ones(LAST + 1), **inputs)


def test_float64_counts_on():
    assert built(Positions, "numpy").forward({}, y=ones(LAST + 2)).loss == 1


def test_an_index_that_only_picks_and_a_mean_have_no_limit(backend):
    y = ones(LAST + 3)
    assert built(Average, backend, "float32").forward({}, y=y).loss == pytest.approx(2, 1e-6)
    y[LAST + 1] = 5
    assert built(Lookup, backend, "float32").forward({}, y=y, pick=[LAST + 1, LAST]).loss == 4


class Clock(sg.Model):
    y = sg.series()
    now = sg.output(y * sg.time)


class Forced(sg.Model):
    x = sg.state()
    x.d = sg.sin(sg.time) * sg.dt


def test_a_clock_that_resumes_must_still_move():
    module = built(Clock, "numpy", "float32")
    now = module.forward({}, y=ones(3), state={"time": LAST - 3}).outputs["now"]
    assert now.tolist() == [LAST - 3, LAST - 2, LAST - 1]
    for start in (LAST, -LAST - 9, [0, 1_700_000_000]):
        with pytest.raises(ValueError, match=r"state\['time'\]"):
            module.forward({}, y=ones(3), state={"time": start})
    forced = built(Forced, "numpy", "float32")
    assert forced.forward({}, steps=1000, duration=np.pi, state={"time": np.pi}).state["x"] == pytest.approx(-2, 1e-4)
    with pytest.raises(ValueError, match=r"state\['time'\]"):
        forced.forward({}, steps=1000, duration=np.pi, state={"time": 1e8})


def test_a_clock_that_the_model_does_not_read_has_no_limit():
    assert built(Average, "numpy", "float32").forward({}, y=ones(3), state={"time": 2**40}).state["time"] == 2**40 + 3
