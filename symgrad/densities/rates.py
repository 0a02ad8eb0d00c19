"""Finite volumes: the Fokker–Planck equation as the rates at which mass jumps between neighbouring cells.

With D = σσᵀ/2 the flux is h p − div(D p), in central differences. Mixed derivatives are jumps along the diagonals. What
leaves one cell enters another or an absorbing wall, and no rate is negative, so no density is.

A state with no noise is the exception. No linear scheme for it is both second order and free of negative rates
(Godunov), so it keeps the order, and the solver judges the negative values that result.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator, Sequence

import numpy as np
import scipy.sparse

from .walls import ABSORBING, REFLECTING, Axis

#: Flows from the cells of the first term to those of the second. Each is a sum of weights times cells' densities.
Links = list[tuple[np.ndarray, np.ndarray]]


@dataclasses.dataclass(frozen=True)
class Rates:
    """dp/dt = gains @ flows @ p, for p flat: the net flow between each pair of neighbours, and what each cell gains.

    Where central differences would give a negative rate, the least diffusion that prevents it is added. `added[k]` is
    its share, in each cell, of all the diffusion along axis k. Where that is not 0 the scheme is not second order.
    The last flows, so many `exits`, go into absorbing walls.
    """

    gains: scipy.sparse.csr_array
    flows: scipy.sparse.csr_array
    added: np.ndarray
    exits: int

    def matrix(self) -> scipy.sparse.csc_array:
        return (self.gains @ self.flows).tocsc()

    @functools.cached_property
    def leaving(self) -> np.ndarray:
        """The rate at which mass leaves each cell."""
        return -(self.gains @ self.flows).diagonal()

    def absorbed(self, p: np.ndarray) -> float:
        """The mass that the walls take in a unit of time."""
        return float((self.flows @ p)[self.flows.shape[0] - self.exits :].sum())

    def change(self, p: np.ndarray) -> np.ndarray:
        """The flows are formed first, so that their rounding moves mass and does not make any."""
        return self.gains @ (self.flows @ p)


def volumes(axes: Sequence[Axis]) -> np.ndarray:
    return functools.reduce(np.multiply.outer, [axis.widths for axis in axes])


def rates(
    axes: Sequence[Axis],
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
    links, exits, added = list[Links](), list[Links](), np.zeros((len(axes), volume.size))
    diagonal = _on_diagonals(axes, D) if len(axes) == 2 else np.zeros_like(volume)
    for k, share in enumerate(added):
        # These views put axis k first.
        order = [k, *range(k), *range(k + 1, len(axes))]
        line, turned = cells.transpose(order), [axes[i] for i in order]
        h, D_k = np.swapaxes(drift[order], 1, k + 1), np.swapaxes(D[np.ix_(order, order)], 2, k + 2)
        exits += _absorbed(turned, h[0], D_k[0, 0], line)
        if not D[k, k].any():
            links.append(_carried(turned, h[0], line))
            walled = axes[k].cells_at(REFLECTING) != 0
            share[line[walled]] = h[0][walled] != 0
            continue
        up, down, genuine = _along_first_axis(turned, h, D_k, diagonal.transpose(order))
        extra, line = excess * np.maximum(0, -np.minimum(up, down)), line[axes[k].unrolled(0, 1)[0]]
        links.append([(line[:-1], up + extra), (line[1:], -down - extra)])
        share[line[1:]] = of_faces = _ratio(extra, extra + genuine)
        share[line[:-1]] = np.maximum(share[line[:-1]], of_faces)
    if len(axes) == 2:
        before, after, around = slice(-1), slice(1, None), np.ix_(*(axis.unrolled(0, 1)[0] for axis in axes))
        for sign, start, end in ((1, (before, before), (after, after)), (-1, (before, after), (after, before))):
            flow, corners = (diagonal + sign * D[0, 1])[around] / 2, cells[around]
            links.append([(corners[start], flow[start]), (corners[end], -flow[end])])

    gains = earlier.gains if earlier else _gains(links, exits, volume)
    return Rates(gains, _as_rows(links + exits, volume.size), added, sum(terms[0][0].size for terms in exits))


def _gains(links: Sequence[Links], exits: Sequence[Links], volume: np.ndarray) -> scipy.sparse.csr_array:
    def ends(terms: Links, *signs: int) -> Links:
        return [(cells, sign / volume.flat[cells]) for (cells, _), sign in zip(terms, signs, strict=False)]

    return _as_rows([*(ends(own, -1, 1) for own in links), *(ends(own, -1) for own in exits)], volume.size).T.tocsr()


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


def _absorbed(axes: Sequence[Axis], h: np.ndarray, D: np.ndarray, line: np.ndarray) -> Iterator[Links]:
    """The flows into the absorbing walls of the first axis. Where there is noise, D p is 0 on them."""
    across = axes[1].widths if len(axes) == 2 else 1
    for kind, last, inner, outward in zip(axes[0].walls, (0, -1), (1, -2), (-1, 1), strict=True):
        if kind != ABSORBING:
            continue
        cells, speed = line[[last]], outward * h[[last]]
        if not D.any():
            # The drift and the density are both continued in a straight line to the wall.
            speed = across * np.maximum(1.5 * speed - 0.5 * outward * h[[inner]], 0)
            yield [(cells, 1.5 * speed), (line[[inner]], -0.5 * speed)]
            continue
        # The drift carries the mean density of the half cell. That is half the centre's, but all of it where the
        # noise vanishes at the wall, as the density then need not.
        own, at_wall = D[[last]], np.maximum(1.5 * D[[last]] - 0.5 * D[[inner]], 0)
        carried = speed * (1 - _ratio(at_wall, own + at_wall))
        yield [(cells, across * np.maximum(2 * own / axes[0].widths[last] + carried, 0))]


def _carried(axes: Sequence[Axis], h: np.ndarray, line: np.ndarray) -> Links:
    """The flows along a first axis that has no noise: the drift times the density at the face.

    That density comes from the two cells at the face and the next one upstream, which damps what the grid cannot
    resolve. Next to a wall it is the upstream cell's, unless the flow is on its way out.
    """
    (unrolled, centres), (lower, upper) = axes[0].unrolled(1, 2), (kind == REFLECTING for kind in axes[0].walls)
    h, line = h[unrolled], line[unrolled]
    x = np.broadcast_to(centres.reshape(-1, *[1] * (h.ndim - 1)), h.shape)
    speed = (h[:-1] + h[1:]) / 2 * (axes[1].widths if len(axes) == 2 else 1)
    face, forward = np.indices(speed.shape)[0], speed > 0
    at_wall = (face == 0) & (forward | lower) | (face == len(speed) - 1) & (~forward | upper)
    far = np.clip(np.where(forward, face - 1, face + 2), 0, len(speed))
    gap, from_first = np.diff(x, axis=0), np.take_along_axis(x, far, 0) - x[:-1]
    from_first = np.where(at_wall, -gap, from_first)
    # The mean of the two, less gap² / 3 times the second divided difference: on even cells the slope is third order.
    bend = gap**2 / 3
    first = np.where(at_wall, forward, 0.5 - bend / (gap * from_first))
    beyond = np.where(at_wall, 0, -bend / (from_first * (from_first - gap)))
    terms = [(line[:-1], first), (line[1:], 1 - first - beyond), (np.take_along_axis(line, far, 0), beyond)]
    once = slice(1, -1) if axes[0].is_periodic else slice(None)
    return [(cells[once], (speed * weights)[once]) for cells, weights in terms]


def _on_diagonals(axes: Sequence[Axis], D: np.ndarray) -> np.ndarray:
    """The flow along both diagonals together, which the axes give up. It must be at least |D₁₂|."""
    if D[0, 1].min() >= 0 or D[0, 1].max() <= 0:
        return np.abs(D[0, 1])
    # The kink of |D₁₂| would cost an order, so it is rounded off with a part of what both axes can spare.
    aspect = np.diff(axes[1].centres).mean() / np.diff(axes[0].centres).mean()
    return np.hypot(D[0, 1], _ratio(D[0, 0] * D[1, 1], D[0, 0] * aspect + D[1, 1] / aspect) / 2)


def _along_first_axis(
    axes: Sequence[Axis], h: np.ndarray, D: np.ndarray, diagonal: np.ndarray
) -> tuple[np.ndarray, ...]:
    """For each face: the flows up and down for a unit of density, and the part that is this axis's own noise."""
    unrolled, centres = axes[0].unrolled(0, 1)
    h, D, diagonal = h[:, unrolled], D[:, :, unrolled], diagonal[unrolled]
    if len(axes) == 1:
        gaps, carried, spread, own = np.diff(centres), h[0], D[0, 0], D[0, 0]
    else:
        gaps, widths = np.diff(centres)[:, None], axes[1].widths
        # Between the last centre and a wall nothing flows towards the wall. That eliminates the derivative across it.
        reflects, absorbs = abs(axes[1].cells_at(REFLECTING)), axes[1].cells_at(ABSORBING)
        strips, tilt = reflects * widths / 2, _ratio(D[0, 1], D[1, 1])
        tilt_along, tilt_across = np.gradient(tilt, centres, axes[1].centres)
        carried = widths * h[0] - strips * (tilt * h[1] + tilt_along * D[0, 1] + tilt_across * D[1, 1])
        # Beside an absorbing wall, that derivative is the fall of the density to 0.
        carried += absorbs * D[0, 1]
        spread = widths * D[0, 0] - strips * tilt * D[0, 1]
        # The floor keeps rounding from counting as added diffusion where the noise has rank one.
        own = widths * np.maximum(D[0, 0] - tilt * D[0, 1], 1e-6 * D[0, 0])
        diagonal = diagonal * (1 - (reflects + abs(absorbs)) / 2)
    up = spread[:-1] / gaps - diagonal[:-1] + carried[:-1] / 2
    down = spread[1:] / gaps - diagonal[1:] - carried[1:] / 2
    return up, down, (own[:-1] + own[1:]) / (2 * gaps)


def _ratio(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.divide(a, b, out=np.zeros_like(a), where=b > 0)
