"""Judges a sampled gradient by the sums that its kernel kept beside it, and refuses one that cannot be trusted."""

from __future__ import annotations

import numpy as np

from .planning import Plan

#: Paths are heavy-tailed if their root mean square is this many times an ordinary path's size. Gaussian ones give 1.5.
HEAVY = 10
#: Heavy tails swamp a sum once their noise is this share of what the ordinary paths come to.
SWAMPED = 0.03
#: Out of this many paths that count, it is no accident if the first few outweigh the rest even in their fourth roots.
ENOUGH_PATHS, FEW_PATHS = 16, 4
#: A turn is resolved if this many samples are to be expected within it.
ENOUGH_HITS = 10
#: With fewer, it is narrow if they are under this share of those on its less likely side.
FEW_WITHIN = 1e-3


def judge_watches(plan: Plan, results: dict[str, np.ndarray], samples: int) -> None:
    """Takes the watches out of `results`. Each is a mean over this many `samples`."""
    for key in [key for key in results if key.startswith("watch:")]:
        kind, names, message = plan.model.watches[key]
        totals = samples * results.pop(key).reshape(-1, 4).T.astype(np.float64)
        with np.errstate(all="ignore"):
            if kind == "leap":
                is_wrong = is_leapt(totals.sum(1), plan.dtype)
            else:
                is_wrong = is_straddled(totals) if kind == "straddle" else is_swamped(totals, each=kind != "swamp")
        if is_wrong:
            raise ValueError(message.replace("{name}", next(name for name in plan.wrt if name in names)))


def is_leapt(totals: np.ndarray, dtype: np.dtype) -> bool:
    """In a plane, rounding lets a few lines seem to run through the origin."""
    narrow, leaps, hits, tests = totals
    by_chance = 2 + 10 * np.sqrt(np.finfo(dtype).eps) * tests if tests else 0
    return bool(narrow > max(by_chance, leaps / 4) and not hits >= ENOUGH_HITS)


def is_straddled(totals: np.ndarray) -> bool:
    """Whether the samples of some example lie on both sides of a turn, and next to none within it."""
    above, below, hits, _ = totals
    return bool((hits < np.minimum(ENOUGH_HITS, np.minimum(above, below) * FEW_WITHIN)).any())


def is_swamped(totals: np.ndarray, each: bool) -> bool:
    """From each example's sums of powers. Paths that add 0, or next to it, change neither measure of the others."""
    paths, fourth_roots, roots, squares = totals
    count, ordinary = fourth_roots**2 / roots, (roots / fourth_roots) ** 4
    is_lopsided = (paths >= ENOUGH_PATHS) & (count <= FEW_PATHS)
    is_heavy = is_lopsided | (squares > HEAVY**2 * count * ordinary**2)
    if each:
        return bool((is_heavy & (np.sqrt(squares) > SWAMPED * count * ordinary)).any())
    return bool(np.sqrt(squares[is_heavy].sum()) > SWAMPED * np.nansum(count * ordinary))
