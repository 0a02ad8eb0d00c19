"""A Brownian bridge that pins a path's area as well as its end, written once for NumPy's arrays and for staged values.

A run of steps has a mean and a tilt: the coefficients of its noise along the unit constant and the unit ramp. Both are
standard normal. Rotated together with two more normals, they give those of the run's two parts. Runs are aligned
powers of 2, cut off at the last step. The whole path takes the normals of rank 0 and 1, and shorter runs later ones.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

Turn = tuple[Any, Any]
EVEN_TURN = 0.5**0.5, 0.5**0.5


def turn_between(first: Any, second: Any, root: Callable[[Any], Any]) -> Turn:
    """The cosine and the sine whose squares are in this ratio."""
    return root(first / (first + second)), root(second / (first + second))


def turns_of_run(left: Any, right: Any, root: Callable[[Any], Any]) -> tuple[Turn, Turn, Turn]:
    """For parts of so many steps. Twelve times a ramp's square is n³ - n, of which a step between them has the rest."""
    ramps = left * (left * left - 1), right * (right * right - 1)
    step = 3 * left * right * (left + right)
    return turn_between(step, ramps[0] + ramps[1], root), turn_between(left, right, root), turn_between(*ramps, root)


def turned(x: Any, y: Any, turn: Turn) -> tuple[Any, Any]:
    return turn[0] * x - turn[1] * y, turn[1] * x + turn[0] * y


def parts_of_run(run: Any, normals: Any, turns: tuple[Turn, Turn, Turn]) -> tuple[tuple[Any, Any], tuple[Any, Any]]:
    """The mean and the tilt of the earlier part, and of the later."""
    (mean, tilt), (bend, wiggle) = run, normals
    rise, tilts = turned(tilt, wiggle, turns[0])
    earlier, later = zip(turned(mean, rise, turns[1]), turned(tilts, bend, turns[2]), strict=True)
    return earlier, later


def rank_of_run(run: Any, level: Any, steps: Any) -> Any:
    """That of the first normal which splits this one among the runs of 2**level steps."""
    return 2 * ((steps - 1 >> level) + 1 + run)
