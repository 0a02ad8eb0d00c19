"""The axes of a grid, and what becomes of the mass that reaches their ends."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ..templates.support.interface.spelling import known_as

KINDS = REFLECTING, PERIODIC, ABSORBING = "reflecting", "periodic", "absorbing"


class Axis(NamedTuple):
    """Cells meet halfway between their `centres`, and each of the two `walls` is half a spacing beyond the last."""

    centres: np.ndarray
    walls: tuple[str, str] = (REFLECTING, REFLECTING)

    @property
    def widths(self) -> np.ndarray:
        return np.gradient(self.centres)

    @property
    def is_periodic(self) -> bool:
        return PERIODIC in self.walls

    def cells_at(self, kind: str) -> np.ndarray:
        """1 for the last cell and -1 for the first, if its wall is of this kind, and 0 for all others."""
        sides = np.zeros(len(self.centres))
        sides[[0, -1]] = -(self.walls[0] == kind), self.walls[1] == kind
        return sides

    def unrolled(self, before: int, after: int) -> tuple[np.ndarray, np.ndarray]:
        """The cells' numbers and their centres. A periodic axis goes on for so many more at each end."""
        count = len(self.centres)
        turns, cells = np.divmod(np.arange(-before, count + after) if self.is_periodic else np.arange(count), count)
        return cells, self.centres[cells] + turns * self.widths.sum()


def with_walls(grid: Mapping[str, np.ndarray], walls: Any) -> dict[str, Axis]:
    if not isinstance(walls, Mapping):
        raise TypeError(f"walls must be a dict such as {{{next(iter(grid))!r}: 'periodic'}}, and got {walls!r}")
    kinds = {known_as(name, grid): kind for name, kind in walls.items()}
    if unknown := [name for name in kinds if name not in grid]:
        raise ValueError(f"walls names {unknown[0]!r}, and the grid has: {', '.join(grid)}")
    axes = {name: Axis(centres, _pair(name, kinds.get(name, REFLECTING))) for name, centres in grid.items()}
    for name, axis in axes.items():
        if axis.is_periodic and np.isclose(np.ptp(axis.centres), 2 * np.pi, rtol=1e-6, atol=0):
            raise ValueError(
                f"the first and last centres of {name} are 2π apart, which makes its period {axis.widths.sum():.4g}, "
                "as each wall is half a spacing further out. Leave out the last: `np.linspace(…, endpoint=False)`"
            )
    return axes


def _pair(name: str, kind: Any) -> tuple[str, str]:
    pair = tuple(kind) if isinstance(kind, tuple | list) else (kind, kind)
    if len(pair) != 2 or not all(isinstance(own, str) and own in KINDS for own in pair):
        raise ValueError(
            f"walls[{name!r}] must be one of {', '.join(map(repr, KINDS))}, or a pair of them for the lower and the "
            f"upper wall, and got {kind!r}"
        )
    if pair.count(PERIODIC) == 1:
        raise ValueError(f"a periodic wall joins both ends of {name}, so the other cannot be of another kind")
    return pair[0], pair[1]
