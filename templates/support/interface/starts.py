"""The value that a parameter starts from."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .description import Field

#: Beside a huge bound, a start keeps this share of it away, which float32 can still tell from nothing.
LEAST_SHARE_OF_BOUND = 2**-10
#: The share of its room that a random start fills, so that no entry lies close to a bound.
SHARE_OF_ROOM = 0.9


def broadcast_setting(name: str, keyword: str, numbers: Any, shape: tuple[int, ...]) -> np.ndarray:
    try:
        return np.broadcast_to(numbers, shape)
    except ValueError:
        raise ValueError(f"{name} has the shape {shape}, and its {keyword}= has {np.shape(numbers)}") from None


def starting_value(name: str, field: Field, shape: tuple[int, ...], dtype: np.dtype, generator: Any) -> np.ndarray:
    """What was declared, or else Glorot uniform for two axes or more and 0 for the rest, moved inside the bounds."""
    # Further axes count as a window, as in a convolution's kernel of shape (out, in, *window).
    glorot = math.sqrt(6 / (sum(shape[:2]) * math.prod(shape[2:]))) if len(shape) >= 2 else 0
    if field.init is not None:
        start = broadcast_setting(name, "init", field.init, shape)
    else:
        start = generator.uniform(-glorot, glorot, shape) if glorot else np.zeros(shape)
    if field.lower is None and field.upper is None:
        return start.astype(dtype)
    lower = np.asarray(-np.inf if field.lower is None else field.lower)
    upper = np.asarray(np.inf if field.upper is None else field.upper)
    broadcast_setting(name, "lower", lower, shape)
    broadcast_setting(name, "upper", upper, shape)
    if field.init is None:
        start = moved_inside(start, glorot, lower, upper)
    # Rounding must not cross a bound.
    nearest = start.astype(dtype)
    inward = np.where(nearest < lower, np.inf, np.where(nearest > upper, -np.inf, nearest))
    return np.asarray(np.nextafter(nearest, np.where(lower < upper, inward, nearest).astype(dtype)))


def moved_inside(start: np.ndarray, reach: float, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """`start` lies within `reach` of 0. Where the bounds cut into that range, it takes the nearest one inside them."""
    room = np.maximum(reach or 1, LEAST_SHARE_OF_BOUND * np.abs(np.clip(0, lower, upper)))
    room = np.minimum(room, upper / 2 - lower / 2)
    moved = np.clip(0, lower + room, upper - room) + SHARE_OF_ROOM * room * start / (reach or 1)
    return np.where((lower < -reach) & (reach < upper), start, moved)
