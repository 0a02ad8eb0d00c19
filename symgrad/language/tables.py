"""Reads a constant array from nested lists."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np


def numbers_in(entries: Any) -> tuple[tuple[int, ...], list[float]] | None:
    """The shape and the entries, if these are numbers in evenly nested lists."""
    shape: tuple[int, ...] = ()
    flat = [entries]
    while flat and all(isinstance(row, list | tuple | range) and len(row) == len(flat[0]) for row in flat):
        shape += (len(flat[0]),)
        flat = [part.tolist() if isinstance(part, np.ndarray) else part for row in flat for part in row]
    return (shape, list(map(_entry, flat))) if all(isinstance(number, numbers.Real) for number in flat) else None


def _entry(number: Any) -> float:
    """A float, unless that would round an integer."""
    return int(number) if isinstance(number, numbers.Integral) and float(number) != int(number) else float(number)
