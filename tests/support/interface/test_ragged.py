"""A list of unequal series is a padded batch with its lengths."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from harness.given import DOORS, FILTER_PARAMS, Filter, Gaps, Regression, Walk, fitted, on_numpy, unequal_series
from harness.references import assert_same_result
from modules import built

LISTED, PADDED = unequal_series()


def loss(inputs):
    return on_numpy(Filter).forward(FILTER_PARAMS, **inputs).loss


@pytest.mark.parametrize("door", DOORS)
def test_every_door_takes_the_lengths_of_a_list(door):
    got, want = (DOORS[door](on_numpy(Filter), FILTER_PARAMS, inputs) for inputs in (LISTED, PADDED))
    np.testing.assert_array_equal(got, want)


def test_a_list_gives_the_sum_over_its_series(backend):
    result = built(Gaps, backend).gradient({"a": 1}, t=[[1, 3], [], [2, 3, 6]], wrt="t")
    assert (result.loss, result.grad["t"].tolist()) == (14, [[-4, 4, 0], [0, 0, 0], [-2, -4, 6]])
    assert result.state["time"].tolist() == [2, 0, 3]


def as_lists(parts):
    return [part.tolist() for part in parts]


@pytest.mark.parametrize(
    "form",
    [
        tuple,
        as_lists,
        pd.Series,
        lambda parts: np.array([*parts, None], object)[:-1],
        lambda parts: pl.Series(as_lists(parts)),
        lambda parts: pa.array(as_lists(parts)),
        lambda parts: [pl.DataFrame(part, orient="row") if part.ndim == 2 else pl.Series(part) for part in parts],
    ],
)
def test_any_container_of_series(form):
    assert loss(LISTED | {name: form(LISTED[name]) for name in ("x", "y", "kind")}) == loss(PADDED)


def test_an_example_may_be_empty():
    listed, padded = unequal_series((0, 2, 1))
    assert loss(listed | {"x": [[], *listed["x"][1:]]}) == loss(padded)


def test_a_list_goes_with_padded_arrays_and_shorter_lengths():
    wide = np.c_[PADDED["y"], np.full(3, np.nan)]
    assert loss(LISTED | {"y": wide, "lengths": PADDED["lengths"]}) == loss(LISTED | {"steps": 6}) == loss(PADDED)
    assert loss(LISTED | {"y": PADDED["y"]}) == loss(PADDED)
    assert loss(LISTED | {"y": PADDED["y"].tolist(), "lengths": PADDED["lengths"]}) == loss(PADDED)
    assert loss(LISTED | {"lengths": [2, 1, 0]}) == loss(PADDED | {"lengths": [2, 1, 0]})


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"y": LISTED["y"][::-1]}, r"y\[0\] has 4 steps, and x\[0\] has 3"),
        ({"y": list(PADDED["y"])}, r"y\[0\] has 4 steps, and x\[0\] has 3"),
        ({"y": LISTED["y"][:2]}, "y has 2 examples, and x has 3"),
        ({"y": PADDED["y"][:, :3]}, "y has 3 steps"),
        ({"y": np.ones((3, 5))}, "y has 5 steps, and the longest example of x has 4.*lengths="),
        ({"lengths": [3, 2, 4]}, r"x\[1\] has 1 steps, and the call's lengths ask 2"),
        ({"steps": 3}, "steps"),
        ({"x": [np.ones((3, 2)), np.ones((1, 3)), np.ones((4, 2))]}, r"x\[1\] has the shape \(1, 3\)"),
        ({"y": [np.ones(3), 1.0, np.ones(4)]}, r"y\[1\] has the shape \(\)"),
        ({"x": [[1, 2], [3]]}, "x must be rectangular"),
    ],
)
def test_series_that_do_not_agree(changed, message):
    with pytest.raises(ValueError, match=message):
        loss(LISTED | changed)


def test_only_a_series_may_be_unequal():
    with pytest.raises(ValueError, match="x must be rectangular"):
        on_numpy(Regression).forward({"w": [1, 2]}, x=[[1, 2], [3]])


def test_cotangents_may_be_unequal_as_the_series_are():
    pullback = on_numpy(Filter).vjp(FILTER_PARAMS, **LISTED)[1]
    np.testing.assert_equal(pullback({"path": LISTED["y"]}), pullback({"path": PADDED["y"]}))
    with pytest.raises(ValueError, match=r"cotangent of path\[2\] has 3 steps"):
        pullback({"path": LISTED["y"][::-1]})


def test_noise_may_be_unequal_as_the_series_are():
    module, noise = on_numpy(Walk), np.random.default_rng(1).normal(size=(3, 2, 4))
    parts = [own[:, :n] for own, n in zip(noise, PADDED["lengths"], strict=True)]
    want = module.gradient({"a": 1}, y=PADDED["y"], lengths=PADDED["lengths"], noise={"kick": noise})
    assert_same_result(module.gradient({"a": 1}, y=LISTED["y"], noise={"kick": parts}), want, 0)


@pytest.mark.parametrize("door", DOORS)
def test_series_end_to_end_are_refused_and_both_fixes_work(door):
    def call(**inputs):
        return DOORS[door](on_numpy(Filter), FILTER_PARAMS, inputs | {"gain": PADDED["gain"]})

    joined, lengths = {name: np.concatenate(LISTED[name]) for name in ("x", "y", "kind")}, PADDED["lengths"]
    with pytest.raises(ValueError, match=r"np.split\(x, np.cumsum\(lengths\)\[:-1\]\).*steps=8"):
        call(**joined, lengths=lengths)
    split = {name: np.split(array, np.cumsum(lengths)[:-1]) for name, array in joined.items()}
    np.testing.assert_array_equal(call(**split), call(**PADDED))
    repeated = {name: np.stack([array] * 3) for name, array in joined.items()}
    np.testing.assert_allclose(call(**joined, lengths=lengths, steps=8), call(**repeated, lengths=lengths), 1e-12)


def test_a_minibatch_of_a_shared_series_is_not_taken_for_series_end_to_end():
    t, options = np.array([0.0, 1, 3, 6]), {"lengths": [2] * 4, "batch_size": 2}
    shared, repeated = (fitted(on_numpy(Gaps), {"a": 1}, t=own, **options) for own in (t, np.stack([t] * 4)))
    assert shared == repeated
