"""Where a search begins: inside the region, where the loss is finite, and for many parameters near the end."""

from __future__ import annotations

import math

import numpy as np

from .problem import Iterate, NoMinimum, Problem, length
from .quadratic import scale_of
from .search import Search

#: With more parameters, a Hessian costs so many gradients that L-BFGS had better go first.
FEW_PARAMETERS = 40


def feasible_start(problem: Problem, given: np.ndarray) -> Iterate:
    region = problem.region
    x = region.clipped(given)
    if region.constraints is None:
        # What the module refuses at the start may well be an argument, so it is not caught.
        loss, slope = problem.objective(x)
        if math.isfinite(loss + slope.sum()):
            return Iterate(x, loss, slope)
    sizes = np.where(x == 0, 1, np.abs(x))
    if (start := problem.at(x, 1 / sizes)).loss < math.inf:
        return start
    inside = within_constraints(problem, x, sizes) if region.constraints else x
    # A loss is often infinite on a bound or a constraint, and finite just inside.
    inward = (inside == region.lower).astype(float) - (inside == region.upper)
    inward *= np.minimum(sizes, region.upper - region.lower)
    if limits := region.restored(inside, 1 / sizes, None)[1]:
        tight = region.touched(inside, limits).tight & ~region.constraints.equations
        normals = np.nan_to_num(limits.normals[tight] * sizes)
        inward -= sizes * np.linalg.lstsq(normals, np.linalg.norm(normals, axis=1))[0]
    for share in (0, 1e-2, 1e-4, 0.3, 1e-8):
        if (start := problem.at(inside + share * inward, 1 / sizes)).loss < math.inf:
            return start
    loss, slope = problem.objective(inside)
    what = f"its slope in {problem.names_in(1.0 * ~np.isfinite(slope))} is not finite" if math.isfinite(loss) else ""
    holes = [name for name, own in problem.objective.arrays.items() if not np.isfinite(own).all()]
    advice = "start where it is finite"
    if holes:
        advice += (
            f". {holes[0]} holds NaN or infinity: drop those entries, or skip them with `sg.where(sg.isnan(…), 0, …)`"
        )
    raise NoMinimum(f"at the start the loss is {loss}{what and ' and '}{what}: {advice}")


def within_constraints(problem: Problem, x: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Newton's method may fail from far outside, or where a constraint has no slope, as a norm has none at 0."""
    region, constraints = problem.region, problem.region.constraints
    if (found := region.restored(x, 1 / sizes, None))[2]:
        return found[0]
    from scipy.optimize import minimize

    def excess(scaled: np.ndarray, weights: np.ndarray) -> tuple[float, np.ndarray]:
        gaps, normals, _ = constraints.limits(region.clipped(scaled * sizes), 1 / sizes)
        over = weights * np.where(constraints.equations, gaps, np.maximum(gaps, 0))
        return over.dot(over) / 2, (over * weights) @ normals * sizes

    generator, bounds = np.random.default_rng(0), np.column_stack([region.lower / sizes, region.upper / sizes])
    for spread in (0, 0.1, 1, 1, 10, 10):
        trial = region.clipped(x + spread * sizes * generator.standard_normal(len(x)))
        gaps, normals, _ = constraints.limits(trial, 1 / sizes)
        if np.isfinite(spans := np.abs(gaps) + np.abs(normals) @ sizes).all():
            weights, options = 1 / np.where(spans > 0, spans, 1), {"ftol": 1e-20, "gtol": 1e-14, "maxfun": 2000}
            least = minimize(excess, trial / sizes, (weights,), "L-BFGS-B", True, bounds=bounds, options=options).x
            if (found := region.restored(least * sizes, 1 / sizes, None))[2]:
                return found[0]
    gaps = constraints.limits(found[0], 1 / sizes)[0]
    broken = constraints.names_of(~(np.where(constraints.equations, np.abs(gaps), gaps) <= 0))
    raise NoMinimum(f"no point was found that meets {broken} within the bounds: if there is one, start from it")


def nudged(problem: Problem, start: Iterate, seed: int) -> Iterate:
    """A start just beside this one, which may lie on a symmetry that no derivative breaks."""
    scale = scale_of(problem, problem.hessian(start.x).diagonal(), start)
    # On such a symmetry a curvature may be rounding alone, which would send its parameter far out onto a plateau.
    sizes = np.where(start.x == 0, np.minimum(math.sqrt(problem.first_loss) / scale, 1e3), np.abs(start.x))
    beside = problem.at(start.x + 1e-4 * sizes * np.random.default_rng(seed).standard_normal(len(sizes)), scale)
    return beside if beside.loss < math.inf else start


def by_quasi_newton(search: Search) -> None:
    """Moves the search as far as SciPy's L-BFGS-B gets on the scaled problem. Its claim of success is not read."""
    from scipy.optimize import minimize

    problem, start, region = search.problem, search.point, search.problem.region
    scale = scale_of(problem, problem.hessian(start.x).diagonal(), start)
    # Its first step has a length of 1, and is to be Newton's for a diagonal Hessian at most.
    unit = min(length(start.slope / scale), math.sqrt(abs(start.loss)) or math.inf) or 1
    lower, upper = (region.lower - start.x) * scale / unit, (region.upper - start.x) * scale / unit

    def scaled(z: np.ndarray) -> tuple[float, np.ndarray]:
        x = np.where(z <= lower, region.lower, np.where(z >= upper, region.upper, start.x + unit * z / scale))
        if (point := problem.at(x, scale)).loss == math.inf:
            # Its line search cannot step back from infinity, but it can from a rise.
            return 1.0, np.zeros(len(z))
        if point.loss < search.point.loss:
            search.point = point
        return (point.loss - start.loss) / unit**2, point.slope / scale / unit

    options = {"maxfun": 20 * len(scale), "maxiter": 20 * len(scale), "ftol": problem.eps**0.7, "gtol": 0, "maxcor": 20}
    bounds = np.column_stack([lower, upper]) if region.is_bounded else None
    minimize(scaled, np.zeros(len(scale)), (), "L-BFGS-B", True, bounds=bounds, options=options)
    search.move_to(search.point, 0)
