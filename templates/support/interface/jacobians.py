"""Jacobians and Hessians, each by the cheapest of its routes. A route is chosen once for a plan."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..threads.machine import require_memory
from .description import WITHOUT_LOSS
from .directions import hessian_by_columns, jacobian_by_columns, joined_places, require_entry_point
from .planning import Plan
from .spelling import known_as
from .tangents import Arrays, moved_shape, plan_like, run_pushforward

#: In multiply-adds: what Python adds to a run of a kernel, and a pass over one entry of a parameter.
COST_OF_A_RUN, COST_OF_AN_ENTRY = 200_000, 10
#: Of one row in reverse mode, as a multiple of a row among many in forward mode.
COST_OF_A_REVERSED_ROW = 4
#: A regression takes all its columns at once if they are so many, and so much work when taken one at a time.
FEWEST_COLUMNS, MOST_COLUMNS, WORK_FOR_A_MATRIX, SPEED_OF_PRODUCTS = 4, 2048, 1e7, 8
#: So many runs in reverse are over too soon for that to matter.
MOST_RUNS = 32
#: From the arguments to a matrix whose last axis is the parameters in `wrt`.
Route = Callable[[Arrays], np.ndarray]


def differentiated(forward: Plan, of: Any) -> str:
    """The name of the output, or "loss"."""
    model = forward.model
    names = [*model.named("output"), *(["loss"] if "gradient" in model.entry_points else [])]
    if not isinstance(of, str) or (name := known_as(of, names)) not in names:
        raise ValueError(f"of must be one of {names}, and got {of!r}")
    if f"output:{name}" in forward.integers:
        raise ValueError(f"{name} holds integers, which have no derivative")
    if name == "loss" and not forward.has_loss:
        missing = [name for name in model.named("data", "series") if name not in forward.shapes]
        raise TypeError(f"{model.name} needs the input {missing[0]} for its loss")
    return name


def _axes_of(forward: Plan, name: str) -> tuple[int, ...]:
    if name != "loss":
        return forward.results[f"output:{name}"]
    clock = forward.model.loss_clock
    return (*(() if forward.batch is None else (forward.batch,)), *((forward.steps_on[clock],) if clock else ()))


def _tangent_key(name: str) -> str:
    return "score:loss" if name == "loss" else f"tangent:{name}"


def _require_room(forward: Plan, axes: tuple[int, ...], columns: int) -> None:
    what = f"a jacobian of {math.prod(axes):,} numbers in {columns:,}"
    require_memory(math.prod(axes) * columns * forward.dtype.itemsize, what, "name less in wrt=, or use vjp")


def plan_for(interface: Any, entry_point: str, like: Plan, wrt: tuple[str, ...], of: tuple[str, ...]) -> Plan:
    """The same call, perhaps of the model's complete module."""
    return Plan(interface.model, entry_point, like.shapes, wrt, like.steps_option, like.samples, like.threads, of)


def hessian_matrix(interface: Any, plan: Plan, arrays: Arrays) -> np.ndarray:
    """`plan` is of the "curvature" entry point."""
    if (route := plan.launches.get("call:hessian")) is None:
        route = functools.partial(hessian_by_columns, interface, plan)
        if plan.model.has_matrices and (whole := _whole_matrix(interface, plan, "hessian", ())):
            route = functools.partial(_whole_hessian, *whole)
        plan.launches["call:hessian"] = route
    return route(arrays)


def _whole_matrix(
    interface: Any, by_columns: Plan, entry_point: str, of: tuple[str, ...]
) -> tuple[Any, Plan, Any] | None:
    """If all columns at once are cheaper: the interface and the plan for that, and where `wrt` lies among them."""
    if not is_worth_a_look(by_columns):
        return None
    if entry_point not in (interface := interface.completed() if interface.complete else interface).model.entry_points:
        return None
    plan = plan_for(interface, entry_point, by_columns, interface.parameters, of)
    wanted = joined_places([plan.places[name][0] for name in by_columns.places])
    return (interface, plan, wanted) if is_cheaper_whole(plan, by_columns) else None


def is_worth_a_look(by_columns: Plan) -> bool:
    """The other entry point may have to be derived first."""
    count = sum(math.prod(by_columns.shapes[name]) for name in by_columns.model.named("param"))
    is_long = by_columns.columns * by_columns.rows * by_columns.work >= WORK_FOR_A_MATRIX
    return is_long and FEWEST_COLUMNS <= by_columns.columns <= count <= MOST_COLUMNS


def is_cheaper_whole(whole: Plan, by_columns: Plan) -> bool:
    cost, of_column = (min(own.costs.values(), default=own.work * own.rows) for own in (whole, by_columns))
    # NumPy makes a column out of passes over memory, and the whole matrix out of products.
    return cost < by_columns.columns * of_column * (1 if whole.costs else SPEED_OF_PRODUCTS)


def _whole_hessian(interface: Any, plan: Plan, wanted: Any, arrays: Arrays) -> np.ndarray:
    matrix = interface.run(plan, arrays)[0][: plan.columns**2].reshape(plan.columns, -1)
    return np.ascontiguousarray(matrix[wanted][:, wanted])


def _whole_jacobian(interface: Any, plan: Plan, wanted: Any, arrays: Arrays) -> np.ndarray:
    return interface.run(plan, arrays)[1][plan.of[0]][..., wanted]


def jacobian_matrix(interface: Any, forward: Plan, arrays: Arrays, of: Any) -> np.ndarray:
    """With the axes of the result, and then one for all the parameters in `wrt`."""
    if not isinstance(of, str) or (kept := forward.launches.get(("jacobian", of))) is None:
        name = differentiated(forward, of)
        axes = _axes_of(forward, name)
        kept = forward.launches["jacobian", of] = axes, _route(interface, forward, name, axes)
    _require_room(forward, kept[0], forward.columns)
    return kept[1](arrays)


def _route(interface: Any, forward: Plan, name: str, axes: tuple[int, ...]) -> Route:
    model = forward.model
    if not forward.columns:
        return lambda arrays: np.zeros((*axes, 0), forward.dtype)
    is_by_example = name == "loss" and not model.loss_clock
    if is_by_example:
        in_reverse = functools.partial(_by_examples, interface, forward.for_entry_point("per_example"), axes)
    else:
        in_reverse = functools.partial(_by_entries, interface, forward, name, axes)
    has_reverse = is_by_example or name != "loss"
    if "pushforward" not in model.entry_points:
        # A network's is derived on its first use, which a matrix that is short and wide need not wait for.
        is_wide = math.prod(axes) <= forward.columns or (is_by_example and not model.has_matrices)
        if not has_reverse or (interface.complete and not is_wide):
            interface = interface.completed()
    if "pushforward" not in interface.model.entry_points and has_reverse:
        return in_reverse
    require_entry_point(interface.model, "pushforward", "scores for each step")
    plan = plan_for(interface, "pushforward", forward, forward.wrt, (_tangent_key(name),))
    size = sum(math.prod(forward.shapes[name]) for name in interface.parameters)
    of_row, of_run = plan.work * max(plan.steps, 1), COST_OF_A_RUN + COST_OF_AN_ENTRY * size
    cost = -(-plan.columns // plan.directions) * (of_row * plan.rows + of_run)
    reversed_cost = math.prod(axes) * (COST_OF_A_REVERSED_ROW * of_row + (0 if is_by_example else of_run))
    if model.has_matrices and math.prod(axes) > MOST_RUNS:
        whole = _whole_matrix(interface, plan, "jacobian", (f"jacobian:{name}",))
        if whole and whole[1].work * plan.rows < reversed_cost:
            return functools.partial(_whole_jacobian, *whole)
    if is_by_example or (name != "loss" and reversed_cost < cost):
        return in_reverse
    return functools.partial(jacobian_by_columns, interface, plan)


def _by_examples(interface: Any, plan: Plan, axes: tuple[int, ...], arrays: Arrays) -> np.ndarray:
    """A loss with one term for each example needs one pass in reverse."""
    slopes = interface.gradients(plan, *interface.run(plan, arrays))
    parts = [slopes[name].reshape(*axes, place.stop - place.start) for name, (place, _) in plan.places.items()]
    return np.concatenate(parts, -1) if parts[1:] else parts[0]


def _by_entries(interface: Any, forward: Plan, name: str, axes: tuple[int, ...], arrays: Arrays) -> np.ndarray:
    """Reverse mode: one run for each entry of an output, on that entry's own example."""
    matrix = np.empty((*axes, forward.columns), forward.dtype)
    is_split = forward.batch is not None and not forward.is_sampled
    for example, block in enumerate(np.expand_dims(matrix, 1) if is_split else [matrix]):
        own = _of_one_example(forward, arrays, example) if is_split else arrays
        rows = block.reshape(-1, forward.columns)
        for row, slopes in zip(rows, _pulled_back(interface, forward, own, name, block.shape[:-1]), strict=True):
            for parameter, (place, _) in forward.places.items():
                row[place] = slopes[parameter].ravel()
    return matrix


def _of_one_example(forward: Plan, arrays: Arrays, example: int) -> Arrays:
    own = arrays | {key: arrays[key][example : example + 1] for key in forward.batched}
    if forward.model.has_mesh:
        own |= {key: own[key][example : example + 1] for key in ("step:start", "step:length") if own[key].ndim > 1}
    if forward.model.has_dropout:
        # Its masks are those of its row in the whole call.
        own["call:window"] = np.append(arrays["call:window"][:-1], arrays["call:window"][-1] + example)
    return own


def _pulled_back(interface: Any, forward: Plan, arrays: Arrays, name: str, axes: tuple[int, ...]) -> Any:
    """The gradients of each entry of an output in turn."""
    cotangent, zero = np.zeros(axes, forward.dtype), np.zeros((), forward.dtype)
    arrays = arrays | {f"cotangent:{name}": cotangent}
    plan = plan_like(interface, "pullback" + WITHOUT_LOSS, forward, arrays)
    arrays |= {"weight:loss": zero, "weight:penalty": zero}
    for k in range(cotangent.size):
        cotangent.flat[k] = 1
        yield interface.gradients(plan, *interface.run(plan, arrays))
        cotangent.flat[k] = 0


def jacobian_by_name(interface: Any, forward: Plan, arrays: Arrays, of: Any) -> Arrays:
    """Inputs and states take a run for each of their entries, or for each of the output's if those are fewer."""
    if forward.places.keys() >= set(forward.wrt):
        matrix = jacobian_matrix(interface, forward, arrays, of)
        axes = matrix.shape[:-1]
        return {name: matrix[..., place].reshape(axes + shape) for name, (place, shape) in forward.places.items()}
    axes = _axes_of(forward, of := differentiated(forward, of))
    shapes = {name: moved_shape(forward, name) for name in forward.wrt}
    _require_room(forward, axes, columns := sum(map(math.prod, shapes.values())))
    found = {name: np.empty((math.prod(axes), math.prod(shape)), forward.dtype) for name, shape in shapes.items()}
    if of != "loss" and (forward.is_sampled or math.prod(axes) <= columns):
        for row, slopes in enumerate(_pulled_back(interface, forward, arrays, of, axes)):
            for name, matrix in found.items():
                matrix[row] = slopes[name].ravel()
    else:
        for name, matrix in found.items():
            unit, key = np.zeros(shapes[name], forward.dtype), _tangent_key(of)
            for k in range(unit.size):
                unit.flat[k] = 1
                tangents = run_pushforward(interface, forward, arrays, {f"direction:{name}": unit}, (key,))
                matrix[:, k] = tangents[key].ravel()
                unit.flat[k] = 0
    return {name: matrix.reshape(axes + shapes[name]) for name, matrix in found.items()}
