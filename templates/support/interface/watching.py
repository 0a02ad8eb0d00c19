"""Judges a sampled gradient by the sums that its kernel kept beside it, and refuses one that cannot be trusted."""

from __future__ import annotations

import numpy as np

from .description import ENOUGH_PATHS
from .planning import Plan

#: Paths are heavy-tailed if their root mean square is this many times an ordinary path's size. Gaussian ones give 1.5.
HEAVY = 10
#: Heavy tails swamp a sum once their noise is this share of what the ordinary paths come to.
SWAMPED = 0.03
#: It is no accident if this few of enough paths outweigh the rest even in their fourth roots.
FEW_PATHS = 5
#: A turn is missed if many samples pass it and under a few lie within it. A very narrow one needs more to be trusted.
MANY_PASSING, FEW_HITS, ENOUGH_HITS = 100, 3, 10
#: A turn is very narrow if the samples within it are under this share of those that pass it.
NARROW_SHARE = 1e-3


def judge_watches(plan: Plan, results: dict[str, np.ndarray], samples: int) -> None:
    """Takes the watches out of `results`. Each is a mean over this many `samples`."""
    for key in [key for key in results if key.startswith("watch:")]:
        kind, names, message = plan.model.watches[key]
        totals = samples * results.pop(key).reshape(-1, 4).T.astype(np.float64)
        with np.errstate(all="ignore"):
            if kind == "leap":
                is_wrong = is_leapt(totals.sum(1), plan.dtype)
            elif kind == "cancel":
                is_wrong = is_cancelled(totals)
            else:
                is_wrong = is_straddled(totals) if kind == "straddle" else is_swamped(totals, each=kind != "swamp")
        if is_wrong:
            raise ValueError(message.replace("{name}", next(name for name in plan.wrt if name in names)))


def is_leapt(totals: np.ndarray, dtype: np.dtype) -> bool:
    """In a plane, rounding lets a few lines seem to run through the origin."""
    narrow, leaps, hits, tests = totals
    by_chance = 2 + 10 * np.sqrt(np.finfo(dtype).eps) * tests if tests else 0
    is_missed = leaps >= MANY_PASSING + by_chance and hits < FEW_HITS
    return bool(is_missed or (narrow > max(by_chance, leaps / 4) and not hits >= ENOUGH_HITS))


def is_straddled(totals: np.ndarray) -> bool:
    """Whether the samples of some example lie on both sides of a turn, and next to none within it."""
    above, below, hits, _ = totals
    passing = np.minimum(above, below)
    is_missed = (passing >= MANY_PASSING) & (hits < FEW_HITS)
    return bool((is_missed | (hits < np.minimum(ENOUGH_HITS, passing * NARROW_SHARE))).any())


def is_cancelled(totals: np.ndarray) -> bool:
    """Whether large slopes act on many samples of some example and not on many others, and cancel in all but a few."""
    samples, gross, squares, net = totals
    acting, hits = gross**2 / squares, net * gross / squares
    return bool(((np.minimum(acting, samples - acting) >= MANY_PASSING) & (hits < FEW_HITS)).any())


def is_swamped(totals: np.ndarray, each: bool) -> bool:
    """From each example's sums of powers. Paths that add 0, or next to it, change neither measure of the others."""
    paths, fourth_roots, roots, squares = totals
    count, ordinary = fourth_roots**2 / roots, (roots / fourth_roots) ** 4
    is_lopsided = (paths >= ENOUGH_PATHS) & (count <= FEW_PATHS)
    is_heavy = is_lopsided | (squares > HEAVY**2 * count * ordinary**2)
    if each:
        return bool((is_heavy & (np.sqrt(squares) > SWAMPED * count * ordinary)).any())
    return bool(np.sqrt(squares[is_heavy].sum()) > SWAMPED * np.nansum(count * ordinary))
