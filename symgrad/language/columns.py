"""A SymPy column is a vector, and what is computed from columns and scalars remembers that it is a column.

That matters only where a vector and a column differ: beside a matrix, under `.T`, and with two indices.
"""

from __future__ import annotations

from typing import Any

import sympy

from .pending import OfAModel


def is_column(thing: Any) -> bool:
    if isinstance(thing, sympy.MatrixBase):
        return thing.cols == 1
    return isinstance(thing, OfAModel) and thing.is_column


def like_a_column(new: Any, *origins: Any) -> Any:
    """A new value, marked as a column if it is a vector and one of its `origins` is a column."""
    if any(map(is_column, origins)) and new.node.rank == 1:
        vars(new)["is_column"] = True
    return new
