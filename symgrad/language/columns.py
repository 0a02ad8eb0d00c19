"""A SymPy column is a vector, and what is computed from columns and scalars remembers that it is a column.

That matters only where a vector and a column differ: beside a matrix, under `.T`, and with two indices.
A row is a matrix of shape (1, n), which remembers what it is only so that its transpose is a column.
"""

from __future__ import annotations

from typing import Any

import sympy

from .pending import OfAModel


def is_column(thing: Any) -> bool:
    if isinstance(thing, sympy.MatrixBase):
        return thing.cols == 1
    return isinstance(thing, OfAModel) and thing.is_column


def is_row(thing: Any) -> bool:
    if isinstance(thing, sympy.MatrixBase):
        return thing.rows == 1 != thing.cols
    return isinstance(thing, OfAModel) and thing.is_row


def like_a_column(new: Any, *origins: Any) -> Any:
    """A new value, marked as a column or a row if it has that shape and one of its `origins` is one."""
    if any(map(is_column, origins)) and new.node.rank == 1:
        vars(new)["is_column"] = True
    if any(map(is_row, origins)) and new.node.shape[:-1] == (1,):
        vars(new)["is_row"] = True
    return new


def turned(new: Any, origin: Any) -> Any:
    """A new value, marked as the transpose of its `origin`."""
    vars(new).update(is_column=is_row(origin), is_row=is_column(origin))
    return new
