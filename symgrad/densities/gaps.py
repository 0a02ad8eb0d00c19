"""Looks between the centres for a feature of the coefficients that their values at the centres miss or overstate."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import sympy

from .bisection import UnresolvedError, bisected, in_batches
from .fields import Fields
from .walls import ABSORBING, Axis

#: The search stops at what could change the density by this share.
_NEGLIGIBLE = 1e-4
#: Points at which a resolved interval is read, besides its ends.
_INNER = np.array([0.25, 0.5, 0.75])
#: How far the search goes towards an absorbing wall, in spacings. A coefficient may have a pole on the wall itself.
_TOWARDS_A_WALL = 0.495


def hidden_features(
    fields: Fields, axes: Sequence[Axis], time: float, drift: np.ndarray, covariance: np.ndarray
) -> np.ndarray:
    """For each axis and cell, about how large a share of the density a narrow feature there could change."""
    hidden = np.zeros(drift.shape)
    for k, state in enumerate(fields.sde.states):
        spacing, (cells, places) = axes[k].widths.reshape(-1, *[1] * (drift.ndim - 2 - k)), _searched(axes[k])
        for key, entry in fields.sde.moments().items():
            if state not in fields.sde.lines.read_by([entry]):
                continue
            # The integral over a cell that would change the density by about its own size.
            i, j = key[0], key[-1]
            if len(key) == 1:
                unit = covariance[i, i] / 2 + abs(drift[i]) * spacing
            else:
                unit = np.sqrt(covariance[i, i] * covariance[j, j]) * spacing
            unit = np.moveaxis(unit, k, 0)[cells]
            found = _along(fields, k, places, entry, time, unit.reshape(len(cells), -1), key == (k, k))
            np.maximum.at(np.moveaxis(hidden[k], k, 0), cells, found.reshape(unit.shape))
    return hidden


def _searched(axis: Axis) -> tuple[np.ndarray, np.ndarray]:
    """Cells and places: the centres, and one more at each end that mass can cross."""
    cells, places = axis.unrolled(1, 1)
    (ends,) = (sides := axis.cells_at(ABSORBING)).nonzero()
    at, beyond = ends + (sides[ends] > 0), places[ends] + (_TOWARDS_A_WALL * sides * axis.widths)[ends]
    return np.insert(cells, at, ends), np.insert(places, at, beyond)


@np.errstate(all="ignore")
def _along(
    fields: Fields, k: int, centres: np.ndarray, entry: sympy.Expr, time: float, unit: np.ndarray, divides: bool
) -> np.ndarray:
    """Arrays have axis k first, and any other second. The density is inverse to an entry that `divides`."""
    state, others = fields.sde.states[k], math.prod(fields.shape) // fields.shape[k]

    def gap_of(places: np.ndarray) -> np.ndarray:
        return np.minimum(centres.searchsorted(places, "right"), len(centres) - 1) - 1

    def fails(ends: np.ndarray) -> np.ndarray:
        (found,), gap = fields.enclosures([entry], state, ends, time), gap_of(ends[0])
        areas = found.doubt * (ends[1] - ends[0]).reshape(-1, *[1] * len(fields.shape))
        return (areas.reshape(len(gap), -1) > _NEGLIGIBLE * np.maximum(unit[gap], unit[gap + 1])).any(1)

    def values_at(places: np.ndarray) -> np.ndarray:
        found = fields.moved(entry, state, places[0], time)
        return np.broadcast_to(found.reshape(places.size, -1), (places.size, others)).T

    try:
        (starts, stops), _ = bisected(np.stack([centres[:-1], centres[1:]]), fails, others)
    except UnresolvedError:
        return np.ones(unit.shape)
    if len(starts) < len(centres):
        return np.zeros(unit.shape)
    inner = starts[:, None] + np.outer(stops - starts, _INNER)
    places = np.unique(np.concatenate([starts, inner.ravel(), centres]))
    values = in_batches(values_at, places[None], others).T
    firsts, gap = places.searchsorted(centres), gap_of(places)
    sampled, share = values[firsts], ((places - centres[gap]) / np.diff(centres)[gap])[:, None]
    chord = sampled[gap] * (1 - share) + sampled[gap + 1] * share
    missed = np.nan_to_num(abs(values - chord) * (np.fmax(chord / values, 1) if divides else 1), nan=np.inf)
    areas = np.add.reduceat(missed * np.gradient(places)[:, None], firsts[:-1])

    # Around each centre: how far the entry goes out and back between the neighbours, against how it moves beyond them.
    travel = np.add.reduceat(np.nan_to_num(abs(np.diff(values, axis=0)), nan=np.inf), firsts[:-1])
    travel, areas = (np.pad(part, ((1, 1), (0, 0))) for part in (travel, areas))
    padded, moves = (
        np.pad(part, ((n, n), (0, 0)), "edge") for n, part in ((1, sampled), (2, np.diff(sampled, axis=0)))
    )
    detour = (travel[:-1] + travel[1:] - abs(padded[2:] - padded[:-2])) / 2
    is_narrow = detour > 2 * (abs(moves[:-3]) + abs(moves[3:]))
    return np.where(is_narrow, np.nan_to_num(np.minimum((areas[:-1] + areas[1:]) / unit, 1)), 0)
