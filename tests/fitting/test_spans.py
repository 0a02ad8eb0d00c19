"""When the steps of a continuous model are, in training and in validation."""

import numpy as np
import pandas as pd
import pytest
from modules import built

import symgrad as sg


class Clock(sg.Model, scheme="euler", times="any"):
    speed, seen, x = sg.param(init=1), sg.series(), sg.state()
    x.d = speed * sg.dt
    loss = (x.next - seen) ** 2


class Distance(sg.Model, scheme="euler", times="any"):
    speed, goal, x = sg.param(init=1), sg.data(), sg.state()
    x.d = speed * sg.dt
    loss = (x.final - goal) ** 2


def validated(model, validation, **inputs):
    module = built(model, "numpy")
    return sg.fit(module, module.init(), rate=0, progress=False, validation=validation, **inputs).validation_losses


def test_validation_takes_a_duration_only_where_it_means_the_same():
    series = {"seen": np.zeros(4), "duration": 4}
    assert validated(Clock, {"seen": np.zeros(2), "duration": 2}, **series) == [(1 + 4) / 2]
    assert validated(Clock, {"seen": np.zeros(2), "times": [0, 1, 3]}, **series) == [(1 + 9) / 2]
    assert validated(Distance, {"goal": [0, 1]}, goal=[5, 5], duration=3, steps=1) == [(9 + 4) / 2]
    assert validated(Distance, {"goal": [0, 1], "times": [0, 2]}, goal=[5, 5], duration=3, steps=1) == [(4 + 1) / 2]
    with pytest.raises(TypeError, match="in validation, Clock needs duration="):
        validated(Clock, {"seen": np.zeros(2)}, **series)
    with pytest.raises(TypeError, match="in validation, Distance needs duration="):
        validated(Distance, {"goal": [0, 1]}, goal=[5, 5], duration=[3, 4], steps=1)


def test_a_table_of_times_must_list_the_examples_as_the_series_do():
    module = built(Clock, "numpy")
    seen = pd.DataFrame([[1, 2], [2, 4]], index=["Ada", "Bo"])
    times = pd.DataFrame([[0, 1, 2], [0, 2, 4]], index=["Ada", "Bo"])
    assert module.forward({"speed": 1}, seen=seen, times=times).loss == 0
    with pytest.raises(ValueError, match="the index of seen and the index of times disagree"):
        module.forward({"speed": 1}, seen=seen, times=times.iloc[::-1])


def test_time_stamps_that_float64_would_round_are_refused():
    with pytest.raises(ValueError, match=r"times has the integer 1700000000000000001, .* subtract an origin"):
        built(Clock, "numpy").forward({"speed": 1}, seen=[1, 2], times=17 * 10**17 + np.arange(3))
