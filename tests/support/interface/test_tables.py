"""Tables and columns of pandas, polars, pyarrow and NumPy give their numbers, or an error that names the column."""

import datetime
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from harness.given import DOORS, FILTER_PARAMS, Filter, Gaps, Regression, on_numpy, unequal_series
from modules import printed

import symgrad as sg

TABLES = {
    "pandas": pd.DataFrame,
    "nullable": lambda columns: pd.DataFrame(columns).convert_dtypes(),
    "pandas_on_arrow": lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
    "categorical": lambda columns: pd.DataFrame(columns).astype("category"),
    "objects": lambda columns: pd.DataFrame(columns, dtype=object),
    "polars": pl.DataFrame,
    "struct": lambda columns: pl.DataFrame(columns).to_struct(),
    "arrow": pa.table,
    "record_batch": pa.record_batch,
    "dictionary": lambda columns: pa.table({name: pa.array(own).dictionary_encode() for name, own in columns.items()}),
    "records": lambda columns: pd.DataFrame(columns).to_records(index=False),
}
NUMBERS = {"integers": [5, 7, 9], "floats": [0.5, 7.0, 9.0], "flags": [True, False, True]}
NUMBERS["decimals"] = [Decimal("0.5"), Decimal("7.0"), Decimal("9.0")]
NOT_NUMBERS = {
    "dates": [datetime.date(2020, 1, 1)] * 2,
    "dates:": [datetime.datetime(2020, 1, 1, tzinfo=datetime.UTC), None],
    "durations": [datetime.timedelta(days=1)] * 2,
    "times": [datetime.time(9)] * 2,
    "text": ["1", "2"],
}


def first_column(x):
    return on_numpy(Regression).forward({"w": [1, 0]}, x=x).outputs["fitted"]


@pytest.mark.parametrize("table", TABLES)
@pytest.mark.parametrize("kind", NUMBERS)
def test_a_table_gives_its_numbers_and_nan_where_one_is_missing(table, kind):
    first, _, last = column = NUMBERS[kind]
    for own in (column, [first, None, last]):
        want = [np.nan if entry is None else float(entry) for entry in own]
        np.testing.assert_array_equal(first_column(TABLES[table]({"a": own, "b": [1, 2, 3]})), want)


@pytest.mark.parametrize("table", TABLES)
@pytest.mark.parametrize("kind", NOT_NUMBERS)
def test_a_column_of_dates_or_text_is_named(table, kind):
    with pytest.raises(TypeError, match=f"column 'when' of x .*{kind}"):
        first_column(TABLES[table]({"b": [0.5, 1.0], "when": NOT_NUMBERS[kind]}))


@pytest.mark.parametrize("door", DOORS)
def test_every_door_reads_a_table_by_columns(door):
    module, params, columns = on_numpy(Regression), {"w": [1, 2]}, {"a": [True, False, True], "b": [0.5, 1, 2.0]}
    got = DOORS[door](module, params, {"x": pl.DataFrame(columns), "y": pa.array([1, 2, 3])})
    np.testing.assert_array_equal(got, DOORS[door](module, params, {"x": np.c_[*columns.values()], "y": [1, 2, 3]}))
    with pytest.raises(TypeError, match="'day'"):
        DOORS[door](module, params, {"x": pl.DataFrame({"day": NOT_NUMBERS["dates"], "b": [1, 2]}), "y": [1, 2]})


NANOSECONDS = np.array([1, 2], "timedelta64[ns]")
TIMES = {
    "numpy_dates": np.array(["2020-01-01"], "datetime64[ns]"),
    "numpy_durations": NANOSECONDS,
    "durations_as_objects": np.array([NANOSECONDS[0], 1.0], object),
    "durations_beside_floats": [NANOSECONDS, np.ones(2)],
    "python_dates": NOT_NUMBERS["dates"],
    "index": pd.date_range("2020", periods=2, tz="UTC"),
    "periods": pd.Series(pd.period_range("2020", periods=2, freq="M")),
    "not_a_time": [1.0, pd.NaT],
    "polars_durations": pl.Series(NOT_NUMBERS["durations"]),
    "polars_lists": pl.Series([NOT_NUMBERS["dates"]] * 2),
    "arrow_times": pa.chunked_array([NOT_NUMBERS["times"]]),
    "a_list_of_tables": [pl.DataFrame({"day": NOT_NUMBERS["dates"], "b": [1.0, 2.0]})] * 2,
}


@pytest.mark.parametrize("case", TIMES)
def test_time_is_no_number_without_a_unit(case):
    with pytest.raises(TypeError, match=r"t must hold real numbers, and got (dates|times).*timedelta64"):
        on_numpy(Gaps).forward({"a": 1}, t=TIMES[case])


@pytest.mark.parametrize(
    "option", [{"steps": NANOSECONDS[1]}, {"lengths": NANOSECONDS}, {"state": {"time": pd.Timestamp("2020")}}], ids=str
)
def test_no_option_takes_time_for_a_number(option):
    with pytest.raises(TypeError, match=next(iter(option))):
        on_numpy(Gaps).forward({"a": 1}, t=np.ones((2, 2)), **option)


def test_a_duration_needs_a_unit():
    class Drift(sg.Model):
        a, x = sg.param(), sg.state()
        x.d = a * sg.dt

    with pytest.raises(TypeError, match="duration"):
        on_numpy(Drift).forward({"a": 1}, steps=2, duration=NANOSECONDS[1])


def test_python_objects_that_are_numbers_or_missing():
    x = [[Fraction(1, 4), np.True_], [None, 0], [pd.NA, 0], [2**70, np.float16(1)], [Decimal("NaN"), 0]]
    np.testing.assert_array_equal(first_column(x), [0.25, np.nan, np.nan, 2.0**70, np.nan])


def test_an_index_may_be_nullable_or_categorical_but_not_missing():
    module, inputs = on_numpy(Filter), {"x": np.ones((3, 2)), "y": np.ones(3), "gain": 1}
    want = module.forward(FILTER_PARAMS, kind=[2, 1, 2], **inputs).loss
    for dtype in ("Int8", "category"):
        assert module.forward(FILTER_PARAMS, kind=pd.Series([2, 1, 2], dtype=dtype), **inputs).loss == want
        with pytest.raises(ValueError, match=r"kind .* nan at \(1,\)"):
            module.forward(FILTER_PARAMS, kind=pd.Series([2, None, 2], dtype=dtype), **inputs)
    with pytest.raises(TypeError, match=r"kind .* codes"):
        module.forward(FILTER_PARAMS, kind=pl.Series(["a", "b", "a"], dtype=pl.Categorical), **inputs)


@pytest.mark.parametrize(
    ("x", "fix"), [(scipy.sparse.eye_array(2), "toarray"), (pl.LazyFrame({"a": [1], "b": [2]}), "collect")]
)
def test_what_is_not_yet_an_array_is_told_how_to_become_one(x, fix):
    with pytest.raises(TypeError, match=fix):
        first_column(x)


def test_fit_converts_its_inputs_once():
    class Counted:
        calls = 0

        def __array__(self, dtype=None, copy=None):
            Counted.calls += 1
            return np.ones(3)

    inputs = unequal_series()[1] | {"gain": Counted()}
    sg.fit(on_numpy(Filter), FILTER_PARAMS, updates=5, progress=False, **inputs)
    assert Counted.calls == 1


def test_a_module_imports_no_library_of_tables():
    program = """
        import runpy, sys
        print(runpy.run_path(sys.argv[1])["forward"]({"w": (1, 2)}, x=[[1, None]], y=range(1)).loss)
        print({"pandas", "polars", "pyarrow", "xarray"} & set(sys.modules))
    """
    assert printed(program, on_numpy(Regression).__file__).split() == ["nan", "set()"]
