"""Chooses the calls to make of a module, and compares what it returns with what it should."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from types import ModuleType
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

from ..calculus.entry_points import Derived, derive_entry_points
from ..calculus.odes.thresholds import KINK_CHECK
from ..ir import Point, Role, Specification, role_of
from ..ir.operations.masks import TRAINING
from ..proofs.numerical.reference import Reference
from .calls import Call, Calls
from .report import FAILED, OK, SKIPPED, Comparison, raised, worst
from .tangents import tangent_calls

#: A check does not pass unless some call of each of these is sharp.
_NEEDED = ("forward", "gradient", "vjp")


class Case(NamedTuple):
    """A kind of call: the steps in each example, and whether `state=` is given. One example has no batch axis."""

    lengths: tuple[int, ...]
    has_state: bool = False


CASES = (Case((3, 3)), Case((4, 1, 3, 2, 4), has_state=True), Case((4,)))


class Checker:
    """Calls to make, and what they should return. One checker serves any number of modules of its model."""

    def __init__(
        self,
        model: Specification,
        dtype: str,
        cases: Sequence[Case] = CASES,
        smallest: int = 3,
        derived: Derived | None = None,
    ) -> None:
        self.reference = reference = Reference(derived or derive_entry_points(model), dtype, smallest)
        self.model = reference.derived.model
        self.has_inputs = any(node.level for node in self.model.declared(Role.DATA, Role.SERIES).values())
        cases = list(dict.fromkeys(map(self._applicable, cases)))
        points = [reference.point(case.lengths, case.has_state) for case in cases]
        self.points = points
        #: A point with one example.
        self.single = next((point for point in points if len(point.lengths) == 1), None)
        self.calls: list[Call] = []
        for case, point in zip(cases, points, strict=True):
            self.calls += Calls(reference, point, case.has_state).all()
        self.calls += Calls(reference, points[0], cases[0].has_state).rarer()
        if reference.derived.is_complete:
            self.calls += tangent_calls(Calls(reference, points[len(points) // 2], cases[len(points) // 2].has_state))
        resting = [points[0].with_inputs({TRAINING.leaf.key: np.zeros(())})] if self.model.has_dropout else []
        for point in [*resting, *reference.further_points(points), *self._points_with_empty_clocks()]:
            calls = Calls(reference, point)
            self.calls += filter(None, [calls.forward(), calls.gradient() or calls.pullback()])

    def _points_with_empty_clocks(self) -> list[Point]:
        """An example with no steps on one clock still counts, so that is tried where the model has a value."""
        if not self.model.clocks[1:]:
            return []
        point = self.reference.point((3, 0, 2), given=False)
        lengths = np.array([point.lengths_on(clock) for clock in self.model.clocks])
        return [point] if lengths.any(0).all() and not lengths.all() and not self.reference.faults(point) else []

    def _applicable(self, case: Case) -> Case:
        """The nearest case that the model can be called with."""
        model = self.model
        lengths = case.lengths if model.has_time else (0,) * len(case.lengths)
        has_state = case.has_state and model.has_time
        return Case(lengths if self.has_inputs or len(set(lengths)) > 1 else lengths[:1], has_state)


def compare(module: ModuleType, checker: Checker) -> list[Comparison]:
    comparisons = [compared(call, module)._replace(is_needed=call.name.startswith(_NEEDED)) for call in checker.calls]
    results = [(key, expected.known.any()) for call in checker.calls for key, expected in call.expected.items()]
    unknown = dict.fromkeys(key for key, _ in results if (key, True) not in results)
    return comparisons + [Comparison(key, SKIPPED, "it is finite at no point tried", is_needed=True) for key in unknown]


@contextlib.contextmanager
def _giving(module: ModuleType, given: Mapping[str, np.ndarray]) -> Iterator[None]:
    arrays, interface = {key: np.array(array, module.INTERFACE.dtype) for key, array in given.items()}, module.INTERFACE
    baselines = {key: array for key, array in arrays.items() if role_of(key) is Role.BASELINE}
    noises = {key: array for key, array in arrays.items() if role_of(key) in (Role.NOISE, Role.MASK)}
    gather = interface.gather

    def with_noises(*arguments: Any) -> dict[str, np.ndarray]:
        gathered = gather(*arguments)
        gathered.update(noises)
        return gathered

    with contextlib.ExitStack() as patches:
        if "rule:point" in given:
            rule = given["rule:point"], given["rule:weight"]
            patches.enter_context(mock.patch.object(module, "integrate", lambda evaluate, *_: evaluate(*rule)))
        if module.DESCRIPTION.has_differences:
            # These calls try the kernels, which hold the loss still. The means show the differences.
            patches.enter_context(mock.patch.object(interface, "with_steps", lambda plan, own: own))
        if module.DESCRIPTION.is_adaptive:
            # Each step is one substep, as it is at the point.
            whole = vars(module)["even_mesh"]
            patches.enter_context(mock.patch.object(module, "adaptive_mesh", lambda _, __, *call: whole(*call)))
            patches.enter_context(mock.patch.object(module, "require_noise_fits"))
            # The kernels are compared on that mesh, whatever it crosses.
            kept = {key: text for key, text in module.DESCRIPTION.checks.items() if key != KINK_CHECK}
            patches.enter_context(mock.patch.dict(module.DESCRIPTION.checks, kept, clear=True))
        if baselines:
            patches.enter_context(mock.patch.object(interface, "with_baselines", lambda plan, own: own | baselines))
        if noises:
            patches.enter_context(mock.patch.object(interface, "gather", with_noises))
        yield


def unwatched(module: ModuleType) -> contextlib.AbstractContextManager[Any]:
    """A module may refuse a gradient that so few samples cannot estimate, which is not what is compared here."""

    def drop_watches(plan: Any, results: dict[str, Any], samples: int) -> None:
        for key in [key for key in results if role_of(key) is Role.WATCH]:
            del results[key]

    is_watched = module.DESCRIPTION.watches
    return mock.patch.object(module, "judge_watches", drop_watches) if is_watched else contextlib.nullcontext()


def compared(call: Call, module: ModuleType) -> Comparison:
    try:
        with np.errstate(all="ignore"), _giving(module, call.given), unwatched(module):
            returned = call.run(module)
    except Exception as error:  # Whatever the module raises is a finding, if the model has a value there.
        is_defined = any(expected.known.any() for expected in call.expected.values())
        return raised(call.name, error) if is_defined else Comparison(call.name, SKIPPED, call.excuse)
    found = []
    for key, expected in call.expected.items():
        if key not in returned or np.shape(returned[key]) != expected.values.shape:
            got = f"has the shape {np.shape(returned[key])}" if key in returned else "is missing"
            return Comparison(call.name, FAILED, f"{key} {got}, and should have the shape {expected.values.shape}")
        if expected.known.any():
            gap, scale = expected.error_of(returned[key]), expected.scale or 1.0
            is_wrong = gap > expected.tolerance and (expected.is_sharp or not call.must_be_sharp)
            status = FAILED if is_wrong else OK if expected.is_sharp else SKIPPED
            label = f"{key}, which rounding alone can move too far to tell" if status == SKIPPED else key
            found.append(Comparison(call.name, status, label, gap / scale, expected.tolerance / scale))
    return worst(found, Comparison(call.name, SKIPPED, call.excuse))
