"""What the tables and labelled arrays of other libraries hold. None of those libraries is imported here."""

from __future__ import annotations

import sys
from typing import Any, NamedTuple

import numpy as np


class AxisLabels(NamedTuple):
    """`word` is what its library calls the labels, and `title` the name that the axis has, if any."""

    word: str
    values: Any
    title: Any = None


def is_from(given: Any, library: str, *classes: str) -> bool:
    """Nobody holds an object of a library that has not been imported."""
    module = sys.modules.get(library)
    return module is not None and isinstance(given, tuple(getattr(module, name, ()) for name in classes))


def is_column(given: Any) -> bool:
    return (
        is_from(given, "pandas", "Series", "Index")
        or is_from(given, "pandas.api.extensions", "ExtensionArray")
        or is_from(given, "polars", "Series")
        or is_from(given, "pyarrow", "Array", "ChunkedArray")
    )


def in_memory(given: Any) -> Any:
    """A lazy table has its labels only once it is computed."""
    return given.compute() if is_from(given, "dask.dataframe", "DataFrame", "Series") else given


def is_missing(entry: Any) -> bool:
    return entry is None or entry is getattr(sys.modules.get("pandas"), "NA", None)


def column_names(given: Any) -> Any:
    """None for what is not a table."""
    if isinstance(given, np.ndarray):
        return given.dtype.names if given.ndim == 1 else None
    if is_from(given, "pandas", "DataFrame") or is_from(given, "polars", "DataFrame"):
        return given.columns
    if is_from(given, "pyarrow", "Table", "RecordBatch"):
        return given.column_names
    return given.struct.fields if is_from(given, "polars", "Series") and hasattr(given.dtype, "fields") else None


def columns_of(table: Any) -> list[Any]:
    if is_from(table, "pandas", "DataFrame"):
        return [column for _, column in table.items()]
    if is_from(table, "pyarrow", "Table", "RecordBatch"):
        return table.columns
    table = table.struct.unnest() if is_from(table, "polars", "Series") else table
    return [table[name] for name in column_names(table)]


def is_one_block(table: Any) -> bool:
    """Whether all of its columns have one NumPy type of number."""
    types = set(table.dtypes) if is_from(table, "pandas", "DataFrame") else ()
    return len(types) == 1 and all(isinstance(own, np.dtype) and own.kind in "fiub" for own in types)


def column_values(column: Any) -> np.ndarray:
    # In chunks, pyarrow gives a missing category as another one.
    return np.asarray(column.combine_chunks() if is_from(column, "pyarrow", "ChunkedArray") else column)


def integers_of(column: Any) -> list[Any]:
    """The entries of a column of integers, which NumPy rounds to floats if one of them is missing."""
    if hasattr(column, "to_pylist"):
        return column.to_pylist() if "int" in str(column.type) else []
    return list(column) if "float" not in str(column.dtype).lower() else []


def listed_parts(given: Any) -> Any:
    """The entries of a list, or of a column whose cells may hold arrays. None for anything else."""
    if isinstance(given, list | tuple):
        return given
    if is_column(given) and column_names(given) is None:
        given = column_values(given)
    return given.tolist() if type(given) is np.ndarray and given.dtype == object and given.ndim == 1 else None


def axis_labels(given: Any) -> dict[int, AxisLabels]:
    """By the number of the axis."""
    if is_from(given, "pandas", "Series", "DataFrame"):
        labelled = zip(("index", "columns"), given.axes, strict=False)
        return {axis: AxisLabels(word, index, index.name) for axis, (word, index) in enumerate(labelled)}
    if (names := column_names(given)) is not None:
        return {1: AxisLabels("columns", list(names))}
    found = {}
    # As in xarray.
    dims = getattr(given, "dims", None)
    for axis, title in enumerate(dims if isinstance(dims, tuple | list) else ()):
        index = getattr(given, "indexes", {}).get(title)
        if index is None and title in getattr(given, "coords", ()):
            index = list(np.asarray(given.coords[title]))
        found[axis] = AxisLabels(f"dimension {title!r}", index, title)
    return found
