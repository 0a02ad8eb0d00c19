"""Finite volumes: the Fokker–Planck equation as the rates at which mass jumps between neighbouring cells.

With D = σσᵀ/2 the flux is h p − div(D p), in central differences. Mixed derivatives are jumps along the diagonals. What
leaves one cell enters another, so mass is conserved, and no rate is negative, so no density is.

A state with no noise is the exception. No linear scheme for it is both second order and free of negative rates
(Godunov), so it keeps the order, and the solver judges the negative values that result.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np
import scipy.sparse

#: Flows from the cells of the first term to those of the second. Each is a sum of weights times cells' densities.
Links = list[tuple[np.ndarray, np.ndarray]]


@dataclasses.dataclass(frozen=True)
class Rates:
    """dp/dt = gains @ flows @ p, for p flat: the net flow between each pair of neighbours, and what each cell gains.

    Where central differences would give a negative rate, the least diffusion that prevents it is added. `added[k]` is
    its share, in each cell, of all the diffusion along axis k. Where that is not 0 the scheme is not second order.
    """

    gains: scipy.sparse.csr_array
    flows: scipy.sparse.csr_array
    added: np.ndarray

    def matrix(self) -> scipy.sparse.csc_array:
        return (self.gains @ self.flows).tocsc()

    @functools.cached_property
    def leaving(self) -> np.ndarray:
        """The rate at which mass leaves each cell."""
        return -(self.gains @ self.flows).diagonal()

    def change(self, p: np.ndarray) -> np.ndarray:
        """The flows are formed first, so that their rounding moves mass and does not make any."""
        return self.gains @ (self.flows @ p)


def volumes(axes: Sequence[np.ndarray]) -> np.ndarray:
    """Cells meet halfway between their centres, and a wall is half a spacing beyond the last centre."""
    return functools.reduce(np.multiply.outer, map(np.gradient, axes))


def rates(
    axes: Sequence[np.ndarray],
    drift: np.ndarray,
    covariance: np.ndarray,
    excess: float = 1,
    earlier: Rates | None = None,
) -> Rates:
    """`drift[i]` and `covariance[i, j]` hold h and σσᵀ at the cells' centres. `excess` multiplies what is added.

    `earlier` rates on the same grid lend their gains, which do not depend on the coefficients.
    """
    volume, D = volumes(axes), covariance / 2
    cells = np.arange(volume.size).reshape(volume.shape)
    links, added = [], np.zeros((len(axes), *volume.shape))
    diagonal = _on_diagonals(axes, D) if len(axes) == 2 else np.zeros_like(volume)
    for k in range(len(axes)):
        # These views put axis k first.
        order = [k, *range(k), *range(k + 1, len(axes))]
        line, share = cells.transpose(order), added[k].transpose(order)
        h, D_k = np.swapaxes(drift[order], 1, k + 1), np.swapaxes(D[np.ix_(order, order)], 2, k + 2)
        if not D[k, k].any():
            links.append(_carried([axes[i] for i in order], h[0], line))
            share[[0, -1]] = h[0][[0, -1]] != 0
            continue
        up, down, genuine = _along_first_axis([axes[i] for i in order], h, D_k, diagonal.transpose(order))
        extra = excess * np.maximum(0, -np.minimum(up, down))
        links.append([(line[:-1], up + extra), (line[1:], -down - extra)])
        share[1:] = _ratio(extra, extra + genuine)
        share[:-1] = np.maximum(share[:-1], share[1:])
    if len(axes) == 2:
        before, after = slice(-1), slice(1, None)
        for sign, start, end in ((1, (before, before), (after, after)), (-1, (before, after), (after, before))):
            flow = (diagonal + sign * D[0, 1]) / 2
            links.append([(cells[start], flow[start]), (cells[end], -flow[end])])

    gains = earlier.gains if earlier else _gains(links, volume)
    return Rates(gains, _as_rows(links, volume.size), added.reshape(len(axes), -1))


def _gains(links: Sequence[Links], volume: np.ndarray) -> scipy.sparse.csr_array:
    ends = [
        [(first, -1 / volume.flat[first]), (second, 1 / volume.flat[second])] for (first, _), (second, _), *_ in links
    ]
    return _as_rows(ends, volume.size).T.tocsr()


def _as_rows(links: Sequence[Links], cells: int) -> scipy.sparse.csr_array:
    """A row for each pair of neighbours."""
    columns, weights = (
        np.concatenate([np.stack([term[part] for term in terms], -1).ravel() for terms in links]) for part in (0, 1)
    )
    counts = np.repeat([len(terms) for terms in links], [terms[0][0].size for terms in links])
    rows = scipy.sparse.csr_array((weights, columns, np.append(0, counts.cumsum())), shape=(len(counts), cells))
    rows.sum_duplicates()
    rows.eliminate_zeros()
    return rows


def _carried(axes: Sequence[np.ndarray], h: np.ndarray, line: np.ndarray) -> Links:
    """The flows along a first axis that has no noise: the drift times the density at the face.

    That density comes from the two cells at the face and the next one upstream, which damps what the grid cannot
    resolve. Next to a wall it is the upstream cell's.
    """
    x = np.broadcast_to(axes[0].reshape(-1, *[1] * (h.ndim - 1)), h.shape)
    speed = (h[:-1] + h[1:]) / 2 * (np.gradient(axes[1]) if len(axes) == 2 else 1)
    face, forward = np.indices(speed.shape)[0], speed > 0
    at_wall = (face == 0) | (face == len(speed) - 1)
    far = np.clip(np.where(forward, face - 1, face + 2), 0, len(speed))
    gap, from_first = np.diff(x, axis=0), np.take_along_axis(x, far, 0) - x[:-1]
    from_first = np.where(at_wall, -gap, from_first)
    # The mean of the two, less gap² / 3 times the second divided difference: on even cells the slope is third order.
    bend = gap**2 / 3
    first = np.where(at_wall, forward, 0.5 - bend / (gap * from_first))
    beyond = np.where(at_wall, 0, -bend / (from_first * (from_first - gap)))
    return [
        (line[:-1], speed * first),
        (line[1:], speed * (1 - first - beyond)),
        (np.take_along_axis(line, far, 0), speed * beyond),
    ]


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
