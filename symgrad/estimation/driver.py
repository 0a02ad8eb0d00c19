"""`sg.estimate`: its arguments, the searches that it tries, and its result."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Mapping
from types import ModuleType
from typing import Any

import numpy as np

from ..interop.arguments import current_interface_of, module_for
from ..templates.support.interface.spelling import as_typed, typed_names
from ..templates.support.interface.starts import broadcast_setting
from .constraints import Constraints
from .counting import observations
from .covariance import NOT_FINITE, TOO_FEW, spread_of
from .kinks import on_zeros
from .problem import Iterate, NoMinimum, Problem
from .region import Region
from .replicates import require_own_draws, sampling_errors, scatter_of_slopes
from .residuals import Residuals, approach
from .results import ConvergenceError, Estimate
from .rough import RoughProblem
from .sampled import RoughResiduals, is_exact, rough_minimum
from .search import TOLERANCE, Search
from .starts import FEW_PARAMETERS, by_quasi_newton, feasible_start, nudged
from .verdict import Minimum

#: Each step decomposes the dense Hessian, which at this size takes a second or two.
MOST_PARAMETERS = 2000
#: A bold search can run onto a plateau, or off to infinity, past a minimum that shorter steps find.
_CAUTIONS = (1, 100, 1e4)
_COVARIANCES = ("hessian", "robust")
_NO_SCORES_OF_STEPS = (
    "is sampled, so it has none for a step: write `loss = sg.sum_over_time(…)` for one of each example"
)


def estimate(
    module: ModuleType,
    params: Mapping[str, Any],
    *,
    wrt: str | Iterable[str] | None = None,
    covariance: Any = None,
    residuals: Any = None,
    **inputs: Any,
) -> Estimate:
    """The minimum of the module's loss near `params`, within the model's bounds and constraints, with standard errors.

    It returns only a point that it has shown to be a local minimum, and otherwise raises `sg.ConvergenceError`. `wrt`
    names the parameters to estimate, by default all. `inputs` are the data and options that `module.gradient` takes.

    `covariance="hessian"`, the default, takes the loss for a negative log-likelihood, and `"robust"` is the sandwich
    of the scores. `residuals="name"` says that the loss is a multiple of the sum of that output's squares: the method
    is then least squares, and the noise is estimated from the residuals.

    A sampled model needs `samples=` and `seed=`. Its `stderr` takes the loss for exact, and `sampling_stderr` is how
    far other seeds would move the estimates.

    After Ctrl-C, the `KeyboardInterrupt` holds the best parameters so far as its `params`.
    """
    _require_exact_loss(module, inputs)
    module = module_for(module, inputs)
    fields = module.INTERFACE.model.fields
    covariance = _own("covariance", covariance, fields, inputs) or "hessian"
    residuals = _own("residuals", residuals, fields, inputs)
    if not isinstance(covariance, str) or covariance not in _COVARIANCES:
        raise ValueError(f'covariance must be "hessian" or "robust", and got {covariance!r}')
    objective = module.objective(params, wrt=wrt, **inputs)
    problem = _problem_of(module, objective)
    is_rough = isinstance(problem, RoughProblem)
    squares = None if residuals is None else (RoughResiduals if is_rough else Residuals)(problem, residuals)
    if covariance == "robust" and objective.interface.model.is_random:
        _require_scores(objective)
    searches: list[Search] = []

    def best() -> tuple[dict[str, Any], float]:
        points = [search.point for search in searches] or [Iterate(objective.x0, math.nan, objective.x0)]
        point = min(points, key=lambda point: point.loss)
        return objective.unpack(point.x), point.loss

    try:
        with np.errstate(all="ignore"):
            if isinstance(problem, RoughProblem):
                minimum, scatter = rough_minimum(problem, squares, searches)
            else:
                minimum, scatter = _minimum(problem, squares, searches), None
            found = _result(problem, minimum, squares, covariance == "robust")
            return _with_sampling(found, problem, minimum, scatter) if objective.interface.model.is_random else found
    except NoMinimum as reason:
        message = f"no minimum of {objective.interface.model.name} was found: {reason}. The best point is in .params"
        raise ConvergenceError(message, *best()) from None
    except KeyboardInterrupt as interrupt:
        interrupt.params = best()[0]  # type: ignore[attr-defined]
        interrupt.add_note("The best parameters so far are in this exception's .params, which is no minimum yet.")
        raise


def _require_exact_loss(module: Any, inputs: Mapping[str, Any]) -> None:
    model = current_interface_of(module, "sg.estimate").model
    if model.is_random:
        require_own_draws(model, inputs)
    elif model.has_dropout and inputs.get("training", True):
        raise TypeError(f"{model.name} has dropout, which makes its loss noisy: pass training=False, or use sg.fit")
    if model.products != "full":
        raise TypeError(
            f"{model.name} rounds its products to bfloat16, so its loss is too rough to show a minimum by: compile it "
            'with products="full", or use sg.fit'
        )
    if "rule:point" in model.entry_points["forward"].inputs:
        raise TypeError(
            f"{model.name} integrates its draws by quadrature, so it has no Hessian to show a minimum by: use sg.fit"
        )


def _require_scores(objective: Any) -> None:
    model = objective.interface.model
    if model.loss_clock or model.has_differences:
        raise TypeError(
            f'covariance="robust" needs a score for each term of the loss, and {model.name} '
            + ('takes its gradient by estimator="difference"' if model.has_differences else _NO_SCORES_OF_STEPS)
        )


def _own(name: str, given: Any, fields: Mapping[str, Any], inputs: dict[str, Any]) -> Any:
    """The option, unless it is an input that has the same name. Only the option is ever text."""
    if given is None or isinstance(given, str) or name not in fields or fields[name].role not in ("data", "series"):
        return given
    inputs[name] = given
    return None


def _problem_of(module: Any, objective: Any) -> Problem:
    model, size = objective.interface.model, len(objective.x0)
    if not size:
        raise ValueError(f"there is nothing to estimate: {model.name} has no parameters, or wrt names none")
    if size > MOST_PARAMETERS:
        raise ValueError(
            f"sg.estimate works with the dense Hessian, so it takes at most {MOST_PARAMETERS:,} numbers, and got "
            f"{size:,}: name fewer in wrt=, or use sg.fit"
        )
    lower, upper = np.full(size, -math.inf), np.full(size, math.inf)
    for name, (place, shape) in objective.places.items():
        for keyword, side in (("lower", lower), ("upper", upper)):
            if (bound := getattr(model.fields[name], keyword)) is not None:
                side[place] = broadcast_setting(name, keyword, bound, shape).ravel() if shape else bound
    constraints = Constraints(module.CONSTRAINTS, objective) if hasattr(module, "CONSTRAINTS") else None
    problem = (Problem if is_exact(objective) else RoughProblem)(
        objective, Region(lower, upper, constraints, objective.interface.dtype)
    )
    if not np.isfinite(objective.x0).all():
        raise ValueError(f"params must be finite, and {problem.names_in(1.0 * ~np.isfinite(objective.x0))} is not")
    return problem


def _minimum(problem: Problem, squares: Residuals | None, searches: list[Search]) -> Minimum:
    """That of the first search to end at an isolated minimum, or else the lowest. None may have seen a lower point."""
    start = feasible_start(problem, problem.objective.x0.astype(float))
    minima, failures, problem.first_loss = [], [], abs(start.loss) or 1
    if squares:
        squares.check(start)
    for attempt, caution in enumerate(_CAUTIONS):
        searches.append(search := Search(problem, nudged(problem, start, attempt) if attempt else start, caution))
        try:
            if squares:
                search.share, search.most, search.coasts = TOLERANCE**2 / squares.size, math.inf, False
                approach(search, squares)
            elif len(start.x) > FEW_PARAMETERS and problem.region.constraints is None and caution == 1:
                by_quasi_newton(search)
            minimum = search.run()
        except NoMinimum as failure:
            failures.append((search.point.loss, failure))
        else:
            minima.append(minimum)
            if caution == 1 and not minimum.weak.size:
                return minimum
        lowest = min(search.point.loss for search in searches)
        minima = [own for own in minima if own.loss <= lowest + 100 * problem.noise(own.model.point, own.model.scale)]
        # Where a search has lost its way on a plateau, another can stop on that plateau before it sees the trouble.
        is_lost = any(loss <= lowest + 1e-9 * abs(lowest) for loss, _ in failures)
        minima = [own for own in minima if not (is_lost and own.weak.size)]
        if isolated := [own for own in minima if not own.weak.size]:
            return isolated[0]
        if len(start.x) > FEW_PARAMETERS and (minima or caution > 1):
            break
    if minima:
        return minima[0]
    raise min(failures, key=lambda failure: failure[0])[1]


def _result(problem: Problem, minimum: Minimum, squares: Residuals | None, is_robust: bool) -> Estimate:
    objective, point = problem.objective, minimum.model.point
    count: Any = functools.partial(observations, objective, point.x, squares.name if squares else "loss")
    if squares:
        squares.check(point)
        count = squares.size if squares.is_whole else count()
    covariance, reasons, freedom, spare = spread_of(problem, minimum, is_robust, squares, count if squares else 0)
    point = on_zeros(problem, minimum.model) if minimum.kink else point
    errors = np.sqrt(covariance.diagonal())
    stderr = {name: errors[place].reshape(shape) for name, (place, shape) in objective.places.items()}
    source = "residuals" if squares else "Hessian, which takes the loss for a negative log-likelihood"
    method = "robust errors" if is_robust else f"errors from the {source}"
    found = Estimate(
        objective.unpack(point.x),
        point.loss,
        as_typed(stderr, typed_names(objective.plan, objective.arrays)),
        covariance,
        {},
        (problem.evaluations + 1, problem.hessians),
        f"{objective.interface.model.name}, with {method}",
        freedom,
        spare,
        "weight:penalty" in objective.interface.model.entry_points["forward"].inputs,
        point.loss / squares.factor if squares else None,
        count,
    )
    if reasons:
        found.reasons = {name: reasons[entry] for entry, name in enumerate(found.names) if entry in reasons}
    return found


def _with_sampling(found: Estimate, problem: Problem, minimum: Minimum, scatter: np.ndarray | None) -> Estimate:
    objective, model = problem.objective, minimum.model
    if scatter is None:
        scatter = scatter_of_slopes(objective, lambda own: own(model.point.x)[1])
    errors = sampling_errors(model, scatter)
    errors[[found.reasons.get(name, TOO_FEW) not in (TOO_FEW, NOT_FINITE) for name in found.names]] = math.nan
    by_name = {name: errors[place].reshape(shape) for name, (place, shape) in objective.places.items()}
    found.sampling_stderr = as_typed(by_name, typed_names(objective.plan, objective.arrays))
    return found
