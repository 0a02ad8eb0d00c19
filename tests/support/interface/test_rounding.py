"""A module refuses what its dtype would really lose, and rounds ordinary data."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from harness.given import DOORS, Gaps, Regression, Walk, on_numpy

EPOCH, STEPS = 1_700_000_000, np.arange(50)
NOISE = np.random.default_rng(0).normal(size=20_000)


def gaps(t, dtype="float32", **options):
    return on_numpy(Gaps, dtype).forward({"a": 1}, t=t, **options).loss


LOST = {
    "seconds": EPOCH + STEPS,
    "unsigned": (EPOCH + STEPS).astype(np.uint32),
    "a_range": range(EPOCH, EPOCH + 50),
    "one_id": [3, 2**24 + 1],
    "a_negative_id": np.array([3, -(2**24) - 1]),
    "an_id_among_floats": [0.5, 2**24 + 1],
    "an_id_beside_a_missing_one": pd.Series([3, None, 2**24 + 1], dtype="Int64"),
    "ids_as_floats": np.array([3, np.nan, 2**24, 2**24 + 1]),
    "seconds_as_floats": EPOCH + 0.5 * STEPS,
    "days_as_whole_floats": EPOCH + 1 + 86_400.0 * np.arange(3000),
    "irregular_over_years": EPOCH + np.cumsum(3000 * np.abs(NOISE)),
    "julian_dates": 2_459_000.5 + np.cumsum(np.abs(NOISE)),
    "years_in_hours": 2020 + np.arange(20_000) / 8760,
    "a_large_offset": 1e6 + NOISE[:50],
    "a_collapse": 1 + 1e-9 * STEPS,
    "overflow": np.array([1, -1e39]),
    "a_huge_integer": [0, 2**200],
    "underflow": 1e-50 * STEPS,
    "unequal_series": [EPOCH + 0.5 * STEPS, EPOCH + 0.5 * STEPS[:3]],
}


@pytest.mark.parametrize("case", LOST)
def test_what_float32_would_lose(case):
    with pytest.raises(ValueError, match=r'^t .*float32.*dtype="float64"'):
        gaps(LOST[case])
    assert not np.isinf(gaps(LOST[case], "float64"))


KEPT = {
    "noise": NOISE,
    "large_noise": 1e12 * NOISE,
    "small_noise": 1e-15 * NOISE,
    "prices": 100 + 0.01 * np.cumsum(NOISE),
    "kelvins": 300 + np.sin(np.arange(20_000) / 1000),
    "a_fine_grid": np.linspace(0, 1, 20_000),
    "years_in_months": 1990 + np.arange(360) / 12,
    "volumes": np.round(np.exp(18 + NOISE[:100])),
    "a_constant": np.full(5, 0.1),
    "a_constant_but_for_rounding": np.array([0.3, 0.1 + 0.2, 0.3]),
    "a_round_constant": np.full(5, 1e12),
    "some_tiny_probabilities": np.array([0.5, 1e-60, 1e-300]),
    "two_near_values": np.array([0.5, 0.5 + 1e-8]),
    "exact_integers": np.array([2**24, -(2**24), 2**40, -(2**63)]),
    "infinities": np.array([0.1, np.inf, np.nan]),
    "zeros": np.zeros(3),
    "nothing": np.zeros(0),
}


@pytest.mark.parametrize("case", KEPT)
def test_ordinary_data_is_rounded(case):
    module, t = on_numpy(Regression, "float32"), KEPT[case]
    got = module.forward({"w": [1, 0]}, x=np.c_[t, np.zeros_like(t)]).outputs["fitted"]
    np.testing.assert_array_equal(got, t.astype(np.float32))
    np.testing.assert_array_equal(gaps(t[:2000]), gaps(t[:2000].astype(np.float32)))


@pytest.mark.parametrize("door", DOORS)
@pytest.mark.parametrize("stamps", [EPOCH + STEPS, EPOCH + 0.5 * STEPS])
def test_every_door_names_the_column(door, stamps):
    inputs = {"x": pd.DataFrame({"b": NOISE[:50], "stamp": stamps}), "y": NOISE[:50]}
    with pytest.raises(ValueError, match=r"column 'stamp' of x .*float32"):
        DOORS[door](on_numpy(Regression, "float32"), {"w": [1, 2]}, inputs)


def test_two_columns_whose_difference_would_be_lost():
    module, params = on_numpy(Regression, "float32"), {"w": np.array([1, 0], np.float32)}
    start, other = EPOCH + 1e7 * NOISE[:50], NOISE[50:100]
    with pytest.raises(ValueError, match=r"column 0 of x and y differ by about 30, and float32"):
        module.forward(params, x=np.c_[start, other], y=start + 30)
    with pytest.raises(ValueError, match=r"column 'start' of x and the column 'end' of x differ"):
        module.forward(params, x=pd.DataFrame({"end": start + 30, "start": start}))
    assert module.forward(params, x=np.c_[start, start + 1e7 * other], y=start).loss == 0


def test_the_fixes_work():
    assert gaps(LOST["seconds"] - EPOCH) == gaps(LOST["seconds"], "float64") == 49
    assert gaps(LOST["seconds"].astype(np.float32)) == 0


@pytest.mark.parametrize("padding", [1e300, 2**31 - 1, np.nan])
def test_padding_may_be_anything_and_hides_nothing(padding):
    assert gaps(np.array([[0, 1, 3], [2, 4, padding]]), lengths=[3, 2]) == 9
    with pytest.raises(ValueError, match="float32"):
        gaps(np.array([[1e6, 1e6 + 0.01, 1e6 + 0.02], [1e6, 0, padding]]), lengths=[3, 1])


def test_parameters_states_noise_and_cotangents():
    module, t = on_numpy(Gaps, "float32"), np.zeros(2, np.float32)
    for call in [
        lambda: module.forward({"a": 1e39}, t=t),
        lambda: module.forward({"a": 2**24 + 1}, t=t),
        lambda: module.forward({"a": 1}, t=t, state={"before": EPOCH + 1}),
        lambda: module.vjp({"a": 1}, t=t)[1]({"loss": 1e39}),
        lambda: on_numpy(Walk, "float32").forward({"a": 1}, y=t, noise={"kick": [[0, 1e39]]}),
    ]:
        with pytest.raises(ValueError, match="float32"):
            call()
    # An optimiser's first step may leave its parameters this close together.
    assert on_numpy(Regression, "float32").forward({"w": [1e4, 1e4 + 1e-9]}, x=[1, 1], y=2e4).loss == 0


NANOSECONDS = [EPOCH * 10**9, EPOCH * 10**9 + 1]


@pytest.mark.parametrize(
    "t",
    [
        NANOSECONDS,
        np.array(NANOSECONDS, np.uint64),
        [*NANOSECONDS, 0.5],
        [-1, 2**63 + 1],
        [0, 10**30 + 1],
        [0, 2**2000],
        [np.array(NANOSECONDS), np.ones(2)],
        [np.array(NANOSECONDS), np.ones(3)],
        list(map(Decimal, NANOSECONDS)),
        pd.Series([*NANOSECONDS, None], dtype="Int64"),
        pd.array([*NANOSECONDS, None], dtype="Int64"),
        pd.Series([*NANOSECONDS, None], dtype=object).astype("category"),
        pl.Series([*NANOSECONDS, None]),
        pa.chunked_array([NANOSECONDS, [None]], pa.int64()),
        pl.DataFrame({"a": NANOSECONDS, "b": [0.5, 1.0]}),
    ],
    ids=lambda t: type(t).__name__,
)
def test_integers_that_float64_cannot_hold(t):
    with pytest.raises(ValueError, match=r"t has the integer \d+, which float64 cannot hold"):
        gaps(t, "float64")
