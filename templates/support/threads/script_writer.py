"""Writes a call as a script that gives the bits that the module's Python does.

The module rehearses the call on blank arrays, which settles its plan and its constants. What its Python does with the
arrays' values is a task here. Where a task meets unusual values it stops the script.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..interface.conversion import INDEX_TYPE
from ..interface.description import PER_STEP
from ..interface.planning import Plan
from ..interface.rounding import EXACT_UP_TO
from ..interface.sampling import PLACE_OF_SEED
from .array_tasks import convert_entries, divide_entries, longest_first, require_range
from .launches import Launch, Shares
from .scripts import NeedsPython, Place, Rehearsal, Run, Script, copy_bytes, needs_python_unless

#: A later start than this is left to Python, by the dtype's size in bytes.
LATEST_START = {4: 2**23, 8: 2**30}
#: Options that reach a kernel only through its plan and its constants, and what those become.
FIXED_OPTIONS = ("steps", "threads", "samples", "duration", "training", "tolerance")
FIXED_INPUTS = ("step:dt", "option:training")


class ScriptWriter:
    """`forward` is a plan on the call's arguments. The model must have no pools, differences or mesh."""

    def __init__(self, interface: Any, forward: Plan, script: Script) -> None:
        self.interface, self.forward, self.script = interface, forward, script
        #: Stand-ins for the arrays, and where their values and the "call:seed" lie in the types that a kernel takes.
        self.blanks: dict[str, np.ndarray] = {}
        self.places: dict[str, Place] = {}
        needs_python_unless(forward.model.is_random or not forward.is_sampled)

    def require_plain(self, has_seed: bool) -> None:
        """That the module's Python looks at no values but those that `take` does."""
        plan, model = self.forward, self.forward.model
        needs_python_unless(not any(model.fields[key].uniform for key in plan.given))
        needs_python_unless(
            not (plan.lengths and (model.has_several_clocks or model.stacked_clocks or plan.end_to_end))
        )
        needs_python_unless(not (plan.resumed and (model.has_duration or has_seed)))
        needs_python_unless(plan.rows and all(plan.steps_on.values()))

    def take(self, arrays: Mapping[str, tuple[Place, Any]]) -> None:
        """Each by key: its place, and something that has its shape and dtype."""
        for key in sorted(arrays, key=lambda key: key not in self.forward.lengths.values()):
            place, like = arrays[key]
            self._take(key, place, like.shape, like.dtype)

    def _take(self, key: str, place: Place, shape: tuple[int, ...], dtype: np.dtype) -> None:
        plan, size = self.forward, math.prod(shape)
        if key in plan.lengths.values():
            needs_python_unless(size == plan.examples)
            limits: Any = 1, plan.steps
        elif key in plan.resumed:
            limits = 0, LATEST_START[plan.dtype.itemsize]
        else:
            limits = (0, plan.indices[key] - 1) if key in plan.indices else None
        wanted = INDEX_TYPE if limits else plan.dtype
        self.blanks[key] = np.full(shape, limits[1], wanted) if limits else np.zeros(shape, wanted)
        if limits or dtype != wanted:
            needs_python_unless(dtype in (np.int32, np.int64))
            place, exact = self.converted(place, size, dtype, INDEX_TYPE), EXACT_UP_TO[plan.dtype.itemsize]
            self._require_range(key, place, *(limits or (-exact, exact)))
            place = self.converted(place, size, INDEX_TYPE, wanted)
        self.places[key] = place

    def _require_range(self, key: str, place: Place, least: int, most: int) -> None:
        """Padding may hold anything."""
        plan, size = self.forward, self.blanks[key].size
        if plan.lengths and key in plan.batched and plan.per(key) == PER_STEP and key in plan.indices:
            width, lengths = size // plan.examples, self.places["lengths"]
            self.script.add(require_range, place, plan.examples, width, lengths, width // plan.steps, least, most)
        else:
            self.require_all_in(place, size, least, most)

    def require_all_in(self, place: Place, size: int, least: int, most: int) -> None:
        self.script.add(require_range, place, 1, size, self.integer(size), 1, least, most)

    def integer(self, number: int) -> Place:
        return self.script.constant(np.array(number, INDEX_TYPE))

    def converted(self, place: Place, size: int, of: np.dtype, to: np.dtype, into: Place | None = None) -> Place:
        if of != to:
            into = into or self.script.scratch(size * to.itemsize)
            self.script.add(convert_entries, into, place, size, to=to.name, of=of.name)
        elif into:
            self.script.add(copy_bytes, into, place, size * to.itemsize)
        return into or place

    def rehearse(self, act: Callable[[Any], Any]) -> tuple[Run, Any]:
        """The one run of a kernel that `act(interface)` comes to, and what that gives."""
        rehearsal = Rehearsal(self.interface)
        try:
            with np.errstate(all="ignore"):
                given = act(rehearsal.interface)
        except ValueError:
            # The true values may pass.
            raise NeedsPython from None
        needs_python_unless(len(rehearsal.runs) == 1)
        needs_python_unless(not any(key.startswith("watch:") for key in rehearsal.runs[0].results))
        return rehearsal.runs[0], given

    def launch_of(self, run: Run) -> Launch:
        engine = (self.interface if run.plan.model is self.interface.model else self.interface.completed()).engine
        if run.plan.model.common_rounds:
            needs_python_unless(not engine.common_rounds_of(run.plan))
        launch = engine.launch(run.plan, run.order is not None)
        shares = launch.shares_of(run.rows)
        # Teams, and the wait that Ctrl-C can end, are Python's.
        needs_python_unless(launch.team == 1 and launch.is_brief(shares))
        needs_python_unless(run.plan.directions == 1 and (len(shares) == 1 or self.can_share(launch, shares)))
        return launch

    def can_share(self, launch: Launch, shares: Shares) -> bool:
        raise NotImplementedError

    def inputs_of(self, launch: Launch, run: Run) -> dict[str, Place]:
        """Those of the kernel that are not constant."""
        plan, script, found = run.plan, self.script, {}
        by_identity = {id(blank): self.places[key] for key, blank in self.blanks.items()}
        for key in plan.entry_point.inputs:
            array = run.arrays[key]
            if key in plan.resumed:
                found[key] = self.converted(self.places[key], array.size, INDEX_TYPE, array.dtype)
            elif id(array) in by_identity:
                found[key] = by_identity[id(array)]
            else:
                is_fixed = key in FIXED_INPUTS or (key.startswith("weight:") and "cotangent:loss" not in self.blanks)
                needs_python_unless(is_fixed or array is plan.defaults.get(key))
        if plan.model.has_time and run.order is not None:
            order, tallies = script.scratch(8 * plan.examples), script.scratch(8 * (plan.steps + 1))
            dealt, _ = launch.shared_out(np.arange(plan.examples), run.samples, launch.shares_of(run.rows))
            seats = script.constant(np.argsort(dealt))
            script.add(longest_first, order, seats, self.places["lengths"], plan.examples, tallies, plan.steps)
            found |= {"call:order": order, "lengths": self.places["lengths"]}
        if (plan.model.is_random or plan.model.has_dropout) and "call:seed" in self.places:
            found["call:window"] = window = script.scratch((fixed := run.arrays["call:window"]).nbytes)
            script.add(copy_bytes, window, script.constant(fixed), fixed.nbytes)
            script.add(copy_bytes, window.after(8 * PLACE_OF_SEED), self.places["call:seed"], 8)
        return found

    def add_run(self, launch: Launch, run: Run, places: Mapping[str, Place]) -> dict[str, Place]:
        """With its checks, and its means over samples. Gives the places of all its arrays."""
        plan, found = run.plan, self.script.add_run(launch, run, places, run.plan.checks)
        if plan.model.is_random and plan.entry_name != "pullback" and plan.samples > 1:
            for key, total in ({key: run.results[key] for key in plan.added} | {"call:sums": run.sums}).items():
                self.script.add(divide_entries, found[key], total.size, plan.samples, dtype=total.dtype.name)
        return found
