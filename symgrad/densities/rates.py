"""Finite volumes: the Fokker–Planck equation as the rates at which mass jumps between neighbouring cells.

With D = σσᵀ/2 the flux is h p − div(D p), in central differences. Mixed derivatives are jumps along the diagonals. What
leaves one cell enters another, so mass is conserved, and no rate is negative, so no density is.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.sparse


class Rates(NamedTuple):
    """dp/dt = gains @ flows @ p, for p flat: the net flow between each pair of neighbours, and what each cell gains.

    Where central differences would give a negative rate, the least diffusion that prevents it is added. `added[k]` is
    its share, in each cell, of all the diffusion along axis k. Where that is not 0 the scheme is not second order.
    """

    gains: scipy.sparse.csr_array
    flows: scipy.sparse.csr_array
    added: np.ndarray

    def matrix(self) -> scipy.sparse.csc_array:
        return (self.gains @ self.flows).tocsc()

    def change(self, p: np.ndarray) -> np.ndarray:
        """The flows are formed first, so that their rounding moves mass and does not make any."""
        return self.gains @ (self.flows @ p)


def volumes(axes: Sequence[np.ndarray]) -> np.ndarray:
    """Cells meet halfway between their centres, and a wall is half a spacing beyond the last centre."""
    return functools.reduce(np.multiply.outer, map(np.gradient, axes))


def rates(axes: Sequence[np.ndarray], drift: np.ndarray, covariance: np.ndarray) -> Rates:
    """`drift[i]` and `covariance[i, j]` hold h and σσᵀ at the cells' centres."""
    volume, D = volumes(axes), covariance / 2
    cells = np.arange(volume.size).reshape(volume.shape)
    pairs, added = [], np.zeros((len(axes), *volume.shape))
    diagonal = _on_diagonals(axes, D) if len(axes) == 2 else np.zeros_like(volume)
    for k in range(len(axes)):
        # These views put axis k first.
        order = [k, *range(k), *range(k + 1, len(axes))]
        line, share = cells.transpose(order), added[k].transpose(order)
        h, D_k = np.swapaxes(drift[order], 1, k + 1), np.swapaxes(D[np.ix_(order, order)], 2, k + 2)
        up, down, genuine = _along_first_axis([axes[i] for i in order], h, D_k, diagonal.transpose(order))
        extra = np.maximum(0, -np.minimum(up, down))
        pairs.append((line[:-1], line[1:], up + extra, down + extra))
        share[1:] = _ratio(extra, extra + genuine)
        share[:-1] = np.maximum(share[:-1], share[1:])
    if len(axes) == 2:
        before, after = slice(-1), slice(1, None)
        for sign, start, end in ((1, (before, before), (after, after)), (-1, (before, after), (after, before))):
            flow = (diagonal + sign * D[0, 1]) / 2
            pairs.append((cells[start], cells[end], flow[start], flow[end]))

    first, second, forth, back = (np.concatenate([x.ravel() for x in parts]) for parts in zip(*pairs, strict=True))
    places, shape = (np.tile(np.arange(len(first)), 2), np.concatenate([first, second])), (len(first), volume.size)
    flows = scipy.sparse.csr_array((np.concatenate([forth, -back]), places), shape=shape)
    flows.eliminate_zeros()
    shares = np.repeat([-1, 1], len(first)) / volume.ravel()[places[1]]
    gains = scipy.sparse.csr_array((shares, places[::-1]), shape=shape[::-1])
    return Rates(gains, flows, added.reshape(len(axes), -1))


def _on_diagonals(axes: Sequence[np.ndarray], D: np.ndarray) -> np.ndarray:
    """The flow along both diagonals together, which the axes give up. It must be at least |D₁₂|."""
    if D[0, 1].min() >= 0 or D[0, 1].max() <= 0:
        return np.abs(D[0, 1])
    # The kink of |D₁₂| would cost an order, so it is rounded off with a part of what both axes can spare.
    aspect = np.diff(axes[1]).mean() / np.diff(axes[0]).mean()
    return np.hypot(D[0, 1], _ratio(D[0, 0] * D[1, 1], D[0, 0] * aspect + D[1, 1] / aspect) / 2)


def _along_first_axis(
    axes: Sequence[np.ndarray], h: np.ndarray, D: np.ndarray, diagonal: np.ndarray
) -> tuple[np.ndarray, ...]:
    """For each face: the flows up and down for a unit of density, and the part that is this axis's own noise."""
    if len(axes) == 1:
        gaps, carried, spread, own = np.diff(axes[0]), h[0], D[0, 0], D[0, 0]
    else:
        gaps, widths = np.diff(axes[0])[:, None], np.gradient(axes[1])
        # Between the last centre and a wall nothing flows towards the wall. That eliminates the derivative across it.
        at_wall = np.isin(np.arange(len(widths)), (0, len(widths) - 1))
        strips, tilt = at_wall * widths / 2, _ratio(D[0, 1], D[1, 1])
        tilt_along, tilt_across = np.gradient(tilt, *axes)
        carried = widths * h[0] - strips * (tilt * h[1] + tilt_along * D[0, 1] + tilt_across * D[1, 1])
        spread = widths * D[0, 0] - strips * tilt * D[0, 1]
        # The floor keeps rounding from counting as added diffusion where the noise has rank one.
        own = widths * np.maximum(D[0, 0] - tilt * D[0, 1], 1e-6 * D[0, 0])
        diagonal = diagonal * np.where(at_wall, 0.5, 1)
    up = spread[:-1] / gaps - diagonal[:-1] + carried[:-1] / 2
    down = spread[1:] / gaps - diagonal[1:] - carried[1:] / 2
    return up, down, (own[:-1] + own[1:]) / (2 * gaps)


def _ratio(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.divide(a, b, out=np.zeros_like(a), where=b > 0)
