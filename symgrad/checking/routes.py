"""Larger calls, held to each way in which a module can run one: its layouts, threads, teams and checkpoints.

A module would take these only for calls too large to evaluate here, so a private copy has its thresholds replaced.
`_numba_routes` and `_numpy_routes` hold all that the check knows of those.
"""

from __future__ import annotations

import importlib.util
from collections.abc import Callable, Iterator, Mapping
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from ..ir import Role, role_of
from ..proofs.numerical.enlarged import enlarged
from ..proofs.numerical.reference import Expected
from .calls import Call, Calls, keyed
from .checker import Checker, compared, unwatched
from .report import Comparison
from .tangents import jacobians

THREADS = 3
#: The rows, the steps and the least size of a call. Each passes a few vectors, tiles or blocks, and fills none evenly.
MANY_ROWS, LONG_ROWS = (71, 37, 19), (5, 290, 3)
#: For the matrices that take a run for each entry of an output, and for those that are square in the parameters.
FEW_ROWS, NARROW_ROWS = (3, 4, 3), (71, 37, 5)
#: Other draws would move a gradient by far more than this share of it, and rounding by far less.
_SAME_DRAWS = 0.005
_MATRICES = ("hessian", True), ("jacobian", True)


class Route(NamedTuple):
    """`settings` replace names in the module. `calls` has the functions to compare, and whether rows are ragged."""

    name: str
    settings: Mapping[str, Any]
    calls: tuple[tuple[str, bool], ...]
    size: tuple[int, int, int] = MANY_ROWS
    is_checkpointed: bool = False


def private_copy(module: ModuleType, settings: Mapping[str, Any]) -> ModuleType:
    """It shares the machine code on disk."""
    spec = importlib.util.spec_from_file_location(module.__name__, module.__file__)
    assert spec is not None and spec.loader is not None
    spec.loader.exec_module(copy := importlib.util.module_from_spec(spec))
    if unknown := settings.keys() - vars(copy).keys():
        raise LookupError(f"the module has no {', '.join(unknown)}, by which the check reaches this route")
    vars(copy).update(settings)
    if "WORK_FOR_A_PART" in settings:
        # That threshold is compiled in, so this machine code must not be cached under the usual name.
        usual = copy.compile_staged
        vars(copy)["compile_staged"] = lambda body, dtypes, name, details: usual(body, dtypes, f"{name}_all", details)
    return copy


def in_layout(module: ModuleType, across: str) -> dict[str, Any]:
    """The settings for one layout wherever an entry point has it, and for as many threads as a call allows."""
    costs_of = module.layout_costs

    def layout_costs(plan: Any) -> dict[str, float]:
        return {across: costs[across]} if across in (costs := costs_of(plan)) else costs

    return {"layout_costs": layout_costs, "WORK_FOR_A_THREAD": 1e-9, "allowed_processors": lambda: THREADS}


def _numba_routes(module: ModuleType) -> Iterator[Route]:
    model = module.DESCRIPTION
    texts, is_sampled = (
        model.entry_points["forward"].kernels,
        model.is_random or "rule:point" in model.entry_points["forward"].inputs,
    )
    layouts = {
        "entries": "wide" in texts,
        "rows": "lanes" in texts,
        "steps": "lanes" in texts and model.has_time and not is_sampled,
        "stretches": "stretches" in model.entry_points["forward"].costs,
    }
    for across in (across for across, is_there in layouts.items() if is_there):
        name, settings = f"lanes across {across}, threads", in_layout(module, across)
        size = LONG_ROWS if across in ("steps", "stretches") else MANY_ROWS
        yield Route(
            name, settings, (("forward", True), ("gradient", False), ("repeated", False), ("tangent", True)), size
        )
        if model.has_time:
            settings = settings | {"MOST_WORKSPACE_BYTES": 1}
            yield Route(f"{name}, checkpoints", settings, (("gradient", True),), size, is_checkpointed=True)
    if model.common_rounds:
        yield Route("common states run once", {"is_worth_rounds": lambda *costs: True}, (("parameters", False),))
    if "lanes" in texts:
        yield Route("lanes across directions", in_layout(module, "directions"), _MATRICES, LONG_ROWS)
    if "wide" in texts and "WORK_FOR_A_PART" in vars(module):
        team = {"team_size": lambda plan: THREADS, "WORK_FOR_A_PART": 1}
        yield Route("a team", in_layout(module, "entries") | team, (("gradient", False),))


def _numpy_routes(module: ModuleType) -> Iterator[Route]:
    def in_blocks(is_narrow: bool) -> Callable[..., Any]:
        return lambda *arguments: module.partition(*arguments)._replace(rows=32, steps=8, is_narrow=is_narrow)

    calls = ("forward", True), ("gradient", False), ("repeated", False), ("hessian", True)
    for name, is_narrow in (("blocks", False), ("narrow blocks", True)):
        yield Route(name, settings := {"partition": in_blocks(is_narrow)}, calls)
        if module.DESCRIPTION.has_time:
            yield Route(
                f"{name}, checkpoints", {**settings, "MOST_TAPE_BYTES": 0}, (("gradient", True),), is_checkpointed=True
            )


def _matrix_routes(module: ModuleType) -> Iterator[Route]:
    if "pushforward" in module.DESCRIPTION.entry_points and module.INTERFACE.outputs:
        yield Route("reverse mode", {"COST_OF_A_REVERSED_ROW": -1e30}, (("jacobian", True),), FEW_ROWS)
    if module.DESCRIPTION.has_matrices:
        always = dict.fromkeys(["is_worth_a_look", "is_cheaper_whole"], lambda *plans: True)
        yield Route(
            "all columns at once", always | {"COST_OF_A_REVERSED_ROW": 1e30, "MOST_RUNS": 0}, _MATRICES, NARROW_ROWS
        )


def compare_routes(module: ModuleType, checker: Checker, backend: str) -> list[Comparison]:
    comparisons, cases, made = [], dict[Any, Calls](), dict[Any, Call | None]()
    single = checker.single
    repeated = [Calls(checker.reference, single, threads=THREADS).repeated(MANY_ROWS[0], 3)] if single else []
    for route in [*(_numba_routes if backend == "numba" else _numpy_routes)(module), *_matrix_routes(module)]:
        copy = private_copy(module, route.settings)
        is_seeded = route.is_checkpointed or checker.model.has_dropout
        for function, is_ragged in route.calls:
            if function == "repeated":
                comparisons += [compared(c._replace(name=f"{c.name}; {route.name}"), copy) for c in repeated if c]
                continue
            if (case := (route.size, is_ragged and checker.model.has_time)) not in cases:
                found = enlarged(checker.reference, *route.size, is_ragged=case[1], is_batched=checker.has_inputs)
                # Where no larger point is reliable, the route is still taken.
                found = found or (checker.reference, max(checker.points, key=lambda point: len(point.lengths)))
                cases[case] = Calls(*found, threads=THREADS)
            calls = cases[case]
            if (case, function) not in made:
                made[case, function] = _call_of(function, calls, module)
            if call := made[case, function]:
                both = [call, *(_seeded(call, calls, module) if is_seeded else ())]
                comparisons += [compared(each._replace(name=f"{each.name}; {route.name}"), copy) for each in both]
    return comparisons


def _call_of(function: str, calls: Calls, module: ModuleType) -> Call | None:
    """None if the module has no such function."""
    entry_points = module.DESCRIPTION.entry_points
    if function in ("tangent", "parameters"):
        call = calls.gradient(of_parameters=True) if function in ("parameters", *entry_points) else None
    elif function == "jacobian":
        call = jacobians(calls, most_columns=64)
    elif function == "hessian":
        call = calls.hessian(most_parameters=64) if "curvature" in entry_points else None
    else:
        call = calls.forward() if function == "forward" else calls.gradient() or calls.pullback()
    # Over many steps, rounding can grow without bound.
    return call._replace(must_be_sharp=True) if call and call.expected else None


def _seeded(call: Call, calls: Calls, module: ModuleType) -> Iterator[Call]:
    """Steps that are computed again must get the draws that they had, and masks are the same on every route."""
    model = module.DESCRIPTION
    if not (model.is_random or model.has_dropout) or not any(role_of(key) is Role.GRAD for key in call.expected):
        return
    if "gradient" not in model.entry_points:
        return
    options = {"samples": 2, "seed": 0} if model.is_random else {"seed": 0}
    inputs = {name: value for name, value in calls.inputs.items() if name != "noise"} | options

    def run(module: ModuleType) -> dict[str, Any]:
        return keyed(module.gradient(calls.params, **inputs, wrt=calls.everything))

    try:
        with np.errstate(all="ignore"), unwatched(module):
            usual = {key: np.asarray(value, float) for key, value in run(module).items()}
    except ValueError:
        # These draws lead out of the model's domain.
        return
    expected = {}
    for key, values in usual.items():
        if key in call.expected and call.expected[key].is_sharp:
            exact = Expected(values, np.isfinite(values), 0)
            expected[key] = Expected(values, exact.known, _SAME_DRAWS * exact.scale + call.expected[key].tolerance)
    yield Call("gradient, seed=, against the usual route", run, expected)
