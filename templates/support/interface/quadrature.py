"""Adaptive quadrature against the standard normal density, for a function that gives only weighted sums."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..threads.machine import require_memory

#: The relative error promised, and how far out the density is still a normal number, for each size of float.
QUADRATURE_LIMITS = {8: (1e-7, 37.0), 4: (1e-4, 12.5)}
#: The errors are estimates, so they are driven this far below the promise.
QUADRATURE_MARGIN = 20
#: A panel is integrated in the first number of cells, and checked against the others. Their edges differ, so that a
#: kink or a jump cannot hide from both.
PANEL_CELLS = (4, 3, 2)
#: How often the line may be cut at breakpoints, and how often each piece may then be halved, on average and in all.
MOST_CUTS, HALVINGS_PER_PIECE, SPARE_HALVINGS = 50_000, 16, 2000
#: From points, the ends of their interval and their widest gap: the results of the "breakpoints" entry point.
Breakpoints = Callable[[np.ndarray, float, float, float], Sequence[float]]
#: No edge lies at a round number, where a model is likeliest to have a pole.
PANEL_OFFSET = 0.0123456789 * math.pi


class Panel(NamedTuple):
    start: float
    stop: float
    value: np.ndarray
    #: For each part of the result.
    errors: np.ndarray


@functools.cache
def lobatto_cells(cells: int, points: int = 11) -> tuple[np.ndarray, np.ndarray]:
    """A rule on [0, 1]. It includes the ends of each cell, as a jump could otherwise lie beyond its last point."""
    legendre = np.polynomial.Legendre.basis(points - 1)
    nodes = np.concatenate([[-1], np.sort(legendre.deriv().roots().real), [1]])
    weights = 1 / (points * (points - 1) * legendre(nodes) ** 2)
    return ((np.arange(cells)[:, None] + (nodes + 1) / 2) / cells).ravel(), np.tile(weights / cells, cells)


class Integration:
    def __init__(
        self, evaluate: Callable[..., np.ndarray], dtype: Any, parts: Sequence[slice], breakpoints: Breakpoints | None
    ) -> None:
        self.evaluate, self.parts, self.rounding = evaluate, parts, 16 * float(np.finfo(dtype).eps)
        self.promise, self.reach = QUADRATURE_LIMITS[np.dtype(dtype).itemsize]
        self.breakpoints, self.cuts = breakpoints, 0

    def blur(self, start: float, stop: float) -> float:
        """How far rounding can move a point here."""
        return self.rounding * max(1, -start, stop) / 4

    def over(self, start: float, stop: float, cells: int = PANEL_CELLS[0]) -> np.ndarray:
        nodes, weights = lobatto_cells(cells)
        # A jump at an end belongs to neither side. The ends move further in if rounding still puts one on a pole.
        widest = (stop - start) / 1024
        for margin in dict.fromkeys([min(self.blur(start, stop), widest), widest]):
            points = np.clip(start + (stop - start) * nodes, start + margin, stop - margin)
            density = np.exp(-(points**2) / 2) / math.sqrt(2 * math.pi)
            value = np.array(self.evaluate(points, (stop - start) * weights * density), np.float64)
            if np.isfinite(value).all():
                break
        return value

    def too_rough(self, place: float) -> ValueError:
        return ValueError(
            f"quadrature cannot reach a relative error of {self.promise:g}: the loss is too rough or has a pole, "
            f"about {place:.6g} standard deviations from a draw's mean"
        )

    def pieces(self, start: float, stop: float) -> Iterator[tuple[float, float]]:
        """The interval, cut at each break of the integrand, and finely enough around each sharp turn.

        A piece that is no wider than rounding is left out.
        """
        pending, nodes = [(start, stop)], lobatto_cells(PANEL_CELLS[0])[0]
        while pending:
            start, stop = pending.pop()
            points, blur = start + (stop - start) * nodes, self.blur(start, stop)
            low, high, spacing = start + blur, stop - blur, 1.01 * np.diff(points).max()
            count, places, turns = self.breakpoints(points, low, high, spacing) if self.breakpoints else (0, 0, 0)
            if count and high - low > blur:
                cut, self.cuts = low + (high - low) * places / count, self.cuts + 1
                pending += [(start, cut), (cut, stop)]
            elif high - low > blur:
                yield start, stop
            if self.cuts >= MOST_CUTS or (turns and high - low <= blur):
                raise self.too_rough(start)

    def sizes(self, values: np.ndarray) -> np.ndarray:
        """The largest finite entry of each part."""
        magnitudes = np.where(np.isfinite(values), np.abs(values), 0)
        return np.array([magnitudes[part].max(initial=0) for part in self.parts])

    def panel(self, start: float, stop: float) -> Panel:
        value, *others = (self.over(start, stop, cells) for cells in PANEL_CELLS)
        return Panel(start, stop, value, np.max([self.sizes(other - value) for other in others], axis=0))

    def mass(self, panels: list[Panel]) -> np.ndarray:
        return np.sum([self.sizes(panel.value) for panel in panels], axis=0)

    def allowed(self, total: np.ndarray, mass: np.ndarray) -> np.ndarray:
        """The error that each part may have. One that cancels to nothing is left with the rounding of its terms."""
        return np.maximum(self.promise / QUADRATURE_MARGIN * self.sizes(total), self.rounding * mass) + 1e-300

    def first_panels(self) -> list[Panel]:
        middle = itertools.pairwise(np.arange(-8, 9, 2) + PANEL_OFFSET)
        panels = [self.panel(*piece) for ends in middle for piece in self.pieces(*ends)]
        edges = [edge for edge in (8, 10, 12, 16, 20, 25, 31) if edge < self.reach] + [self.reach]
        for side in (-1, 1):
            has_faded = False
            for inner, outer in itertools.pairwise(edges):
                start, stop = sorted((side * inner + PANEL_OFFSET, side * outer + PANEL_OFFSET))
                tails = {piece: self.over(*piece) for piece in self.pieces(start, stop)}
                total, value = sum(panel.value for panel in panels), sum(tails.values())
                if has_faded and np.any(np.isfinite(total) & ~np.isfinite(value)):
                    # The function overflows out here, beyond where it has ceased to matter.
                    break
                # A tail counts as all error, so it is looked into only if it matters.
                panels += [Panel(*piece, tail, self.sizes(tail)) for piece, tail in tails.items()]
                allowed = self.allowed(np.add(total, value), self.mass(panels))
                has_faded = bool(np.all(self.sizes(self.over(outer * side - 0.25, outer * side + 0.25, 1)) <= allowed))
            if not has_faded:
                raise ValueError("quadrature cannot reach its tolerance: the loss grows too fast in a draw's tails")
        return panels

    def result(self) -> np.ndarray:
        panels = self.first_panels()
        while True:
            total = np.asarray(sum(panel.value for panel in panels))
            require_memory(2 * len(panels) * total.nbytes)
            mass = self.mass(panels)
            allowed = self.allowed(total, mass)
            if len(panels) > 500:
                # A part that is rounding alone, next to the others, never settles.
                allowed = np.where(mass < self.rounding * mass.max(), np.inf, allowed)
            shares = np.array([panel.errors for panel in panels]) / allowed
            unsettled = shares.sum(axis=0) > 1
            if not unsettled.any():
                return total
            worst = shares[:, unsettled].max(axis=1)
            for k in np.flatnonzero(worst >= max(worst.max() / 8, 1 / len(panels))):
                start, stop, *_ = panels[k]
                middle = (start + stop) / 2
                if len(panels) >= HALVINGS_PER_PIECE * self.cuts + SPARE_HALVINGS or not start < middle < stop:
                    raise self.too_rough(middle)
                panels[k] = self.panel(start, middle)
                panels.append(self.panel(middle, stop))


def integrate(
    evaluate: Callable[[np.ndarray, np.ndarray], np.ndarray],
    dtype: Any,
    parts: Sequence[slice],
    breakpoints: Breakpoints | None = None,
) -> np.ndarray:
    """The mean of a function of a standard normal, from `evaluate(points, weights)`, its weighted sum over points.

    The error in each of the `parts` is relative to that part's largest entry. An entry that is not finite stays so.
    """
    with np.errstate(all="ignore"):
        return Integration(evaluate, dtype, parts, breakpoints).result()
