"""Labels that agree change nothing. Those that show a misalignment are refused."""

import dask.dataframe
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from harness.given import DOORS, FILTER_PARAMS, Filter, Gaps, Regression, Walk, fitted, on_numpy

import symgrad as sg

X = pd.DataFrame({"a": [3.0, 1, 2], "b": [0.0, 1, 0]}, index=[10, 11, 12])
Y, W = pd.Series([1.0, 4, 2], X.index), pd.Series([1.0, 2], X.columns)
DAYS = pd.date_range("2020", periods=4)
PANEL = np.random.default_rng(0).normal(size=(4, 3))


@pytest.mark.parametrize("door", DOORS)
def test_every_door_compares_labels(door):
    def call(w=W, x=X, y=Y):
        return DOORS[door](on_numpy(Regression), {"w": w}, {"x": x, "y": y})

    np.testing.assert_array_equal(call(), call(W.to_numpy(), X.to_numpy(), Y.to_numpy()))
    with pytest.raises(ValueError, match="index of x and the index of y disagree, with 11 against 12 at position 1"):
        call(y=Y.sort_values())
    with pytest.raises(ValueError, match="index of w and the columns of x disagree"):
        call(x=X[["b", "a"]])


def regression(w=W, x=X, y=Y):
    return on_numpy(Regression).forward({"w": w}, x=x, y=y).loss


def labelled(table, *dims):
    return xr.DataArray(table.to_numpy(), dict(zip(dims, table.axes, strict=True)), dims)


@pytest.mark.parametrize(
    "changed",
    [
        {"y": Y.set_axis([11, 12, 13])},
        {"y": Y.reset_index(drop=True)},
        {"y": Y.set_axis(pd.Index([10, None, 12], dtype="Int64"))},
        {"y": dask.dataframe.from_pandas(Y[::-1], sort=False)},
        {"x": X.set_axis(list("pqr")), "y": Y.set_axis(list("stu"))},
        {"x": X.set_axis(DAYS[:3]), "y": Y.set_axis(DAYS[1:])},
        {"x": X.set_axis(["a", "c"], axis=1)},
        {"x": pl.DataFrame({"b": [0, 1, 0], "a": [3, 1, 2]})},
        {"x": pa.table({"b": [0, 1, 0], "a": [3, 1, 2]})},
        {"x": X[["b", "a"]].to_records(index=False)},
        {"x": labelled(X[::-1], "unit", "feature")},
        {"w": labelled(W[::-1], "feature")},
        {"w": [1, 2], "x": [X.iloc[0], X.iloc[1], X.iloc[2][::-1]]},
    ],
)
def test_labels_that_disagree(changed):
    with pytest.raises(ValueError, match=r"disagree.*to_numpy"):
        regression(**changed)


@pytest.mark.parametrize(
    "changed",
    [
        {"x": X.to_numpy(), "y": Y.set_axis([3, 1, 2])},
        {"w": W.set_axis(["beta1", "beta2"])},
        {"w": W.reset_index(drop=True)},
        {"y": Y.set_axis([10.0, 11.0, 12.0])},
        {"x": X.set_axis(DAYS[:3]), "y": Y.reset_index(drop=True)},
        {"x": X.set_axis([1, np.nan, 2]), "y": Y.set_axis([1, np.nan, 2])},
        {"x": X.set_axis(DAYS[:3].tz_localize("UTC")), "y": Y.set_axis(DAYS[:3].tz_localize("UTC").tz_convert("CET"))},
        {"x": labelled(X, "unit", "feature"), "y": xr.DataArray(Y.to_numpy(), dims="unit")},
        {"x": [row for _, row in X.iterrows()]},
    ],
)
def test_labels_that_agree_or_say_nothing(changed):
    assert regression(**changed) == 4 + 1 + 0


class Instruments(sg.Model):
    N, D = sg.size(), sg.size()
    beta, x, z, y = sg.param(D + 1), sg.data(N, D), sg.data(N, D), sg.data(N)
    loss = sg.sum((z.T @ (y - beta[0] - x @ beta[1:])) ** 2)


def test_labels_on_a_values_own_axes():
    def loss(beta=("const", "a", "b"), z=("b", "c"), y=Y):
        params = {"beta": pd.Series([1, 2, 3], beta)}
        return on_numpy(Instruments).forward(params, x=X, z=X.set_axis(z, axis=1), y=y).loss

    assert loss() == np.sum((X.T @ (Y - 1 - X @ [2, 3])) ** 2)
    for changed in [{"y": Y[::-1]}, {"y": Y.set_axis([11, 12, 13])}, {"z": ["b", "a"]}, {"beta": ["const", "b", "a"]}]:
        with pytest.raises(ValueError, match="disagree"):
            loss(**changed)


def test_lengths_states_and_cotangents_are_compared_with_the_inputs():
    module, t = on_numpy(Gaps), pd.DataFrame(PANEL.T, list("pqr"), DAYS)
    own = pd.Series([4, 2, 3], t.index)
    for option in (lambda given: {"lengths": given}, lambda given: {"state": {"before": given}}):
        want = module.forward({"a": 1}, t=PANEL.T, **option([4, 2, 3])).loss
        assert module.forward({"a": 1}, t=t, **option(own)).loss == want
        with pytest.raises(ValueError, match=r"index of t and the index of (lengths|state\['before'\])"):
            module.forward({"a": 1}, t=t, **option(own.sort_values()))
    pullback = on_numpy(Regression).vjp({"w": W}, x=X)[1]
    assert pullback({"fitted": Y})["w"].tolist() == (Y @ X).tolist()
    with pytest.raises(ValueError, match="index of x and the index of the cotangent of fitted"):
        pullback({"fitted": Y[::-1]})


def test_noise_is_compared_with_the_inputs():
    module, y, noise = on_numpy(Walk), pd.Series(1.0, DAYS), pd.DataFrame(PANEL.T, columns=DAYS)
    want = np.mean(np.sum((1 - PANEL.cumsum(0)) ** 2, 0))
    assert module.forward({"a": 0}, y=y, noise={"kick": noise}).loss == pytest.approx(want)
    with pytest.raises(ValueError, match=r"noise\['kick'\] disagree"):
        module.forward({"a": 0}, y=y.shift(1, freq="D"), noise={"kick": noise})
    with pytest.raises(ValueError, match=r"noise\['kick'\] counts time"):
        module.forward({"a": 0}, y=np.ones(3), noise={"kick": noise.T})


def gaps(t, **options):
    return on_numpy(Gaps).forward({"a": 1}, t=t, **options).loss


@pytest.mark.parametrize(
    "index",
    [
        DAYS,
        DAYS.tz_localize("UTC"),
        DAYS.to_period(),
        DAYS - DAYS[0],
        DAYS.date,
        DAYS.astype(str),
        DAYS.strftime("%m/%d/%Y"),
        pd.Index([1990, 1991, 1992, 1993], name="Year"),
        pd.MultiIndex.from_product([[1990], [1, 2, 3, 4]], names=["year", "quarter"]),
    ],
)
def test_a_table_whose_rows_are_dates_must_be_turned(index):
    table = pd.DataFrame(PANEL, index, list("pqr"))
    with pytest.raises(ValueError, match=r"index of t counts time.* t\.T "):
        gaps(table)
    assert gaps(table.T) == pytest.approx(np.sum(np.diff(PANEL, axis=0) ** 2))


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table])
def test_named_columns_are_not_taken_for_steps(library):
    table = library(dict(zip(["gold", "oil", "wheat"], PANEL.T, strict=True)))
    with pytest.raises(ValueError, match=r"steps in time.*'gold'.*np.asarray\(t\).T"):
        gaps(table)
    assert gaps(np.asarray(table).T) == gaps(PANEL.T)
    numbered = library(dict(zip(["t1", "t2", "t3"], PANEL.T, strict=True)))
    assert gaps(table, lengths=[3] * 4) == gaps(numbered) == gaps(PANEL)


def test_days_may_be_the_examples_where_something_shows_it():
    table, want = pd.DataFrame(PANEL, DAYS), gaps(PANEL)
    assert gaps(table.rename_axis(columns="hour")) == gaps(table, lengths=[3] * 4) == want
    with pytest.raises(ValueError, match="counts time"):
        gaps(table[:3], lengths=[3] * 3)


def test_named_dimensions_must_be_in_the_order_of_the_axes():
    assert gaps(xr.DataArray(PANEL, dims=["station", "time"])) == gaps(PANEL)
    for t in (xr.DataArray(PANEL, dims=["time", "station"]), xr.DataArray(PANEL, {"at": DAYS}, ["at", "station"])):
        with pytest.raises(ValueError, match="counts time"):
            gaps(t)
    square = xr.DataArray(np.ones((3, 3), int), dims=["i", "j"])
    with pytest.raises(ValueError, match=r"read as the examples.*as the steps"):
        on_numpy(Filter).forward(FILTER_PARAMS, x=np.ones((3, 2)), y=square, kind=square.T, gain=1)
    with pytest.raises(ValueError, match=r"'unit' of y would be read as the examples.*axis of size 2"):
        regression(x=xr.DataArray(np.eye(2), dims=["feature", "unit"]), y=xr.DataArray([1, 2], dims="unit"))


def test_dates_must_run_forward():
    series = pd.Series(PANEL[:, 0], DAYS)
    for t in (
        series[::-1],
        pd.concat([series, series]),
        series.set_axis(DAYS.astype(str))[::-1],
        [series, series[::-1]],
    ):
        with pytest.raises(ValueError, match=r"forward in time.*sort_index"):
            gaps(t)
    assert gaps(series.set_axis(DAYS[[0, 1, 1, 2]])) == gaps(PANEL[:, 0])


def test_a_long_table_of_several_series_must_be_split():
    long = pd.DataFrame(PANEL, DAYS, list("pqr")).stack()
    for t in (long, long.swaplevel().sort_index(), pd.DataFrame(PANEL).stack()):
        with pytest.raises(ValueError, match="groupby"):
            gaps(t)
    assert gaps([part for _, part in long.groupby(level=1)]) == gaps(PANEL.T)
    quarters = pd.MultiIndex.from_product([[1990, 1991, 1992], [1, 2, 3, 4]], names=["year", "quarter"])
    assert gaps(long.set_axis(quarters)) == gaps(PANEL.ravel())


def filtered(x, y, gain=1.0):
    return on_numpy(Filter).forward(FILTER_PARAMS, x=x, y=y, kind=np.zeros(4, int), gain=gain).loss


def test_each_example_in_a_list_has_labels_of_its_own():
    early = pd.DataFrame(PANEL, DAYS, ["a", "b", "y"])
    late = early.shift(7, freq="D")[:3]
    x, y = [early[["a", "b"]], late[["a", "b"]]], [early.y, late.y]
    assert filtered(x, y) == filtered([own.to_numpy() for own in x], [own.to_numpy() for own in y])
    with pytest.raises(ValueError, match=r"index of x\[1\] and the index of y\[1\]"):
        filtered(x, [early.y, early.y[:3]])
    with pytest.raises(ValueError, match=r"columns of x\[0\] and the columns of x\[1\]"):
        filtered([x[0], late[["b", "a"]]], y)
    with pytest.raises(ValueError, match=r"index of x and the index of y\[1\]"):
        filtered(x[0], y)


def test_a_column_of_a_series_is_not_taken_for_examples():
    table = pd.DataFrame(PANEL, DAYS, ["a", "b", "y"])
    with pytest.raises(ValueError, match=r"read as the steps, and the index of gain.* as the examples"):
        filtered(table[["a", "b"]], table.y, gain=table.a)


def test_wide_tables_may_name_their_steps_apart():
    y, kind = pd.DataFrame(PANEL.T).add_prefix("y"), pd.DataFrame(np.ones((3, 4), int)).add_prefix("kind")
    got, want = (
        on_numpy(Filter).forward(FILTER_PARAMS, x=np.ones((4, 2)), y=form(y), kind=form(kind), gain=1).loss
        for form in (pd.DataFrame, np.asarray)
    )
    assert got == want


def test_batches_must_agree_with_each_other():
    with pytest.raises(ValueError, match="first batch's columns of x and the columns of x"):
        fitted(on_numpy(Regression), {"w": [1, 2]}, [{"x": X, "y": Y}, {"x": X[["b", "a"]], "y": Y}])
    t = pd.DataFrame(PANEL.T, list("pqr"))
    batches = [{"t": t}, {"t": t[::-1]}]
    assert fitted(on_numpy(Gaps), {"a": 1}, batches) == fitted(on_numpy(Gaps), {"a": 1}, [{"t": PANEL.T}] * 2)
    with pytest.raises(ValueError, match="first batch's index of t"):
        fitted(on_numpy(Gaps), {"a": 1}, batches, carry_state=True)
