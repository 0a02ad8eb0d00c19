"""A call as a script, whose buffers are its operands and then its results. It gives the bits that `evaluate` does.

The module rehearses the call on blank operands, which settles its plan and its constants. What the module's Python does
with the operands' values is a task here. Where a task meets unusual values it stops the script.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ..templates.support.interface.description import PER_STEP
from ..templates.support.interface.rounding import EXACT_UP_TO
from ..templates.support.interface.sampling import PLACE_OF_SEED
from ..templates.support.interface.tape import Tape
from ..templates.support.threads.scripts import FROM_BUFFERS, Place, Rehearsal, Run, Script, copy_bytes
from . import array_tasks as tasks
from .calls import INTERFACES, Call, forward_plan, is_argument, of_role
from .portable import as_keywords

#: Each of XLA's threads keeps its scratch for good. A call that needs more is long enough not to feel Python.
MOST_SCRATCH_BYTES = 32 * 2**20
#: A later start than this is left to Python, by the dtype's size in bytes.
LATEST_START = {4: 2**23, 8: 2**30}
#: Options that reach a kernel only through its plan and its constants.
FIXED_OPTIONS = ("steps", "threads", "samples", "duration", "training")
#: What those options become, and the roles of the operands that are not the model's own fields.
FIXED_INPUTS, KNOWN_ROLES = (
    ("step:dt", "option:training"),
    ("lengths", "start", "seed", "cotangent", "direction", "tape"),
)
#: The bytes before a tape. They start with 1 if a script has filled it.
TAPE_HEAD = 64
INT64 = np.dtype(np.int64)


class NeedsPython(Exception):
    """The call has no script."""


def _require(condition: Any) -> None:
    if not condition:
        raise NeedsPython


def script_for(call: Call, operands: Sequence[Any], results: Sequence[Any], per_example: bool = False) -> Script:
    """For operands and results that have these shapes and dtypes. Raises NeedsPython if there is none."""
    return _Writer(call, operands).script_for(dict(zip(call.results, results, strict=True)), per_example)


def recording_of(call: Call, operands: Sequence[Any]) -> tuple[tuple[str, ...], int]:
    """The results of the pass that fills a tape for `call.taped`, and the tape's bytes, or 0 if none would pay."""
    writer = _Writer(call, operands)
    run = writer.rehearse_values()
    if not run.plan.phase:
        return (), 0
    size = TAPE_HEAD + writer.launch_of(run).tape_size(run.rows)[0]
    _require(size <= MOST_SCRATCH_BYTES)
    return (*run.results, *(["loss"] if run.plan.has_loss else [])), size


def _names(keys: Iterable[str]) -> tuple[str, ...]:
    """What `wrt=` calls these operands."""
    return tuple(key.removeprefix("start:") for key in keys)


class _Writer:
    def __init__(self, call: Call, operands: Sequence[Any]) -> None:
        self.call, self.interface, self.script = call, INTERFACES[call.fingerprint], Script()
        self.types = dict(zip(call.operands, operands, strict=True))
        self.buffers = {key: Place(FROM_BUFFERS + k) for k, key in enumerate((*call.operands, *call.results))}
        # The NumPy back end and older modules have no scripts.
        _require(hasattr(self.interface.engine, "objective_kernel"))
        _require(not (self.interface.model.has_pools or self.interface.model.has_differences))
        _require(all(name.partition(":")[0] in FIXED_OPTIONS for name, _ in call.options))
        _require(not getattr(self.interface.model, "has_mesh", False))
        self.forward = forward_plan(call, [own.shape for own in operands])
        self._require_plain()
        #: Stand-ins for the operands, and where their values lie in the types that a kernel takes.
        self.blanks: dict[str, np.ndarray] = {}
        self.places: dict[str, Place] = {}
        for key in sorted(call.operands, key=lambda key: key not in self.forward.lengths.values()):
            if key not in ("seed", "tape:"):
                self._take(key)
        #: The types of the results that no task gives yet.
        self.results: dict[str, Any] = {}

    def script_for(self, results: dict[str, Any], per_example: bool) -> Script:
        self.results = results
        if slopes := of_role("slope", results):
            entry_point = "per_example" if per_example and self.interface.parameters else "gradient"
            run = self._rehearse(entry_point, slopes, lambda twin, *prepared: twin.run(*prepared))
            self._run(run, {f"slope:{key}": f"grad:{name}" for key, name in zip(slopes, _names(slopes), strict=True)})
        for clock in self.forward.steps_on:
            if f"final:{clock}" in results:
                self._final_time(clock)
        if of_role("tangent", results):
            self._tangents()
        for role in "grad", "bend":
            if keys := of_role(role, results):
                self._pullback(role, keys)
        if results:
            self._run(self.rehearse_values(), {})
        if results.pop("tape:", None):
            self.script.add(copy_bytes, self.buffers["tape:"], self._integer(1), 8)
        _require(not results and self.script.scratch_bytes <= MOST_SCRATCH_BYTES)
        return self.script

    def _require_plain(self) -> None:
        """That the module's Python looks at no values but those that `_take` does."""
        plan, model = self.forward, self.forward.model
        _require(all(key in model.fields or key.partition(":")[0] in KNOWN_ROLES for key in self.types))
        _require(model.is_random or not plan.is_sampled)
        _require(not any(model.fields[key].uniform for key in plan.given))
        _require(not (plan.lengths and (model.has_several_clocks or model.stacked_clocks or plan.end_to_end)))
        _require(not (plan.resumed and (model.has_duration or "seed" in self.types)))
        _require(
            not of_role("cotangent:final", self.types) and not (model.is_random and "cotangent:loss" in self.types)
        )
        _require(plan.rows and all(plan.steps_on.values()))

    def _take(self, key: str) -> None:
        plan, (shape, dtype) = self.forward, (self.types[key].shape, self.types[key].dtype)
        place, size = self.buffers[key], math.prod(shape)
        if key in plan.lengths.values():
            _require(size == plan.examples)
            limits: Any = 1, plan.steps
        elif key in plan.resumed:
            limits = 0, LATEST_START[plan.dtype.itemsize]
        else:
            limits = (0, plan.indices[key] - 1) if key in plan.indices else None
        wanted = INT64 if limits else plan.dtype
        self.blanks[key] = np.full(shape, limits[1], wanted) if limits else np.zeros(shape, wanted)
        if limits or dtype != wanted:
            _require(dtype in (np.int32, np.int64))
            place, exact = self._converted(place, size, dtype, INT64), EXACT_UP_TO[plan.dtype.itemsize]
            self._require_range(key, place, *(limits or (-exact, exact)))
            place = self._converted(place, size, INT64, wanted)
        self.places[key] = place

    def _require_range(self, key: str, place: Place, least: int, most: int) -> None:
        """Padding may hold anything."""
        plan, size = self.forward, self.blanks[key].size
        if plan.lengths and key in plan.batched and plan.per(key) == PER_STEP and key in plan.indices:
            width, lengths = size // plan.examples, self.places["lengths"]
            self.script.add(tasks.require_range, place, plan.examples, width, lengths, width // plan.steps, least, most)
        else:
            self._require_all_in(place, size, least, most)

    def _require_all_in(self, place: Place, size: int, least: int, most: int) -> None:
        self.script.add(tasks.require_range, place, 1, size, self._integer(size), 1, least, most)

    def _integer(self, number: int) -> Place:
        return self.script.constant(np.array(number, INT64))

    def _converted(self, place: Place, size: int, of: np.dtype, to: np.dtype, into: Place | None = None) -> Place:
        if of != to:
            into = into or self.script.scratch(size * to.itemsize)
            self.script.add(tasks.convert, into, place, size, to=to.name, of=of.name)
        elif into:
            self.script.add(copy_bytes, into, place, size * to.itemsize)
        return into or place

    def _give(self, key: str, place: Place, dtype: np.dtype) -> int:
        """Gives the number of the result's entries."""
        kind = self.results.pop(key)
        if kind.dtype == np.int32:
            self._require_all_in(place, kind.size, -(2**31), 2**31 - 1)
        if place != self.buffers[key]:
            self._converted(place, kind.size, dtype, kind.dtype, self.buffers[key])
        return kind.size

    def _prepared(self, interface: Any, entry_point: str, wrt: Iterable[str] | None) -> tuple[Any, Any]:
        keys = [key for key in filter(is_argument, self.blanks) if key not in interface.parameters]
        inputs = as_keywords({key: self.blanks[key] for key in keys}, self.call.options)
        inputs |= {"seed": 0} if "seed" in self.types else {}
        return interface.prepare(entry_point, self.blanks, inputs, None if wrt is None else _names(wrt))

    def _rehearse(self, entry_point: str, wrt: Iterable[str] | None, act: Callable[[Any, Any, Any], Any]) -> Run:
        """The one run of a kernel that `act(interface, plan, arrays)` comes to."""
        rehearsal = Rehearsal(self.interface)
        try:
            act(rehearsal.interface, *self._prepared(rehearsal.interface, entry_point, wrt))
        except ValueError:
            # The true values may pass.
            raise NeedsPython from None
        _require(len(rehearsal.runs) == 1 and not of_role("watch", rehearsal.runs[0].results))
        return rehearsal.runs[0]

    def rehearse_values(self) -> Run:
        def act(twin: Any, plan: Any, arrays: Any) -> None:
            twin.run(*self.interface.with_tape(plan, arrays)[:2] if self.call.taped else (plan, arrays))

        return self._rehearse("forward", self.call.taped or None, act)

    def _directions(self) -> dict[str, np.ndarray]:
        keys = of_role("direction", self.blanks)
        return {name: self.blanks[f"direction:{key}"] for key, name in zip(keys, _names(keys), strict=True)}

    def _tangents(self) -> None:
        run = self._rehearse("forward", None, lambda twin, *own: twin.pushforward(*own, self._directions()))
        # That of the loss is a sum of scores, which Python takes.
        _require("tangent:loss" not in self.results)
        self._run(run, {key: f"tangent:{key.rpartition(':')[2]}" for key in self.results})

    def _pullback(self, role: str, keys: list[str]) -> None:
        seeds = {key.split(":")[-1]: self.blanks[f"cotangent:{key}"] for key in of_role("cotangent", self.blanks)}
        shapes = {name: seed.shape for name, seed in seeds.items()}

        def act(twin: Any, plan: Any, arrays: Any) -> None:
            if role == "bend":
                twin.pullback_tangent(plan, arrays, shapes, seeds, self._directions())
            else:
                twin.pullback(plan, arrays, shapes, seeds, Tape() if "tape:" in self.types else None)

        run = self._rehearse("forward", keys, act)
        if run.plan.phase:
            self._require_all_in(self.buffers["tape:"], 1, 1, 1)
        own = "curvature" if run.plan.entry_name == "curvature" else "grad"
        # The gradient and the Hessian of the loss take no weight.
        weight = None if run.plan.entry_name.startswith("pullback") else self.places["cotangent:loss"]
        self._run(run, {f"{role}:{k}": f"{own}:{name}" for k, name in zip(keys, _names(keys), strict=True)}, weight)

    def _final_time(self, clock: str) -> None:
        plan, key, start, lengths = self.forward, f"final:{clock}", f"start:{clock}", self.forward.lengths.get(clock)
        if start not in self.places and not lengths:
            prepared = self._prepared(self.interface, "forward", None)
            time = np.asarray(self.interface.final_state(*prepared, defaultdict(int))[clock])
            self._give(key, self.script.constant(time), time.dtype)
            return
        _require(not plan.model.has_duration)
        terms: list[Any] = []
        for own, default in (start, 0), (lengths, plan.steps_on[clock]):
            terms += (self.places[own], self.blanks[own].ndim) if own in self.places else (self._integer(default), 0)
        self.script.add(tasks.add_integers, total := self.script.scratch(8 * plan.examples), plan.examples, *terms)
        self._give(key, total, INT64)

    def launch_of(self, run: Run) -> Any:
        engine = (self.interface if run.plan.model is self.interface.model else self.interface.completed()).engine
        launch = engine.launch(run.plan, run.order is not None)
        # The module's threads, and the wait that Ctrl-C can end, are Python's.
        _require(launch.team == 1 and len(launch.shares_of(run.rows)) == 1 and run.rows <= launch.most_rows_at_once)
        return launch

    def _inputs(self, run: Run) -> dict[str, Place]:
        """Those of the kernel that are not constant."""
        plan, script, found = run.plan, self.script, {}
        by_identity = {id(blank): self.places[key] for key, blank in self.blanks.items()}
        for key in plan.entry_point.inputs:
            array = run.arrays[key]
            if key in plan.resumed:
                found[key] = self._converted(self.places[key], array.size, INT64, array.dtype)
            elif id(array) in by_identity:
                found[key] = by_identity[id(array)]
            else:
                is_fixed = key in FIXED_INPUTS or (key.startswith("weight:") and "cotangent:loss" not in self.types)
                _require(is_fixed or array is plan.defaults.get(key))
        if run.order is not None:
            order, tallies = script.scratch(8 * plan.examples), script.scratch(8 * (plan.steps + 1))
            script.add(tasks.longest_first, order, self.places["lengths"], plan.examples, tallies, plan.steps)
            found |= {"call:order": order, "lengths": self.places["lengths"]}
        if "seed" in self.types:
            found["call:window"] = window = script.scratch((fixed := run.arrays["call:window"]).nbytes)
            script.add(copy_bytes, window, script.constant(fixed), fixed.nbytes)
            script.add(tasks.join_words, window.after(8 * PLACE_OF_SEED), self.buffers["seed"])
        return found | ({"call:tape": self.buffers["tape:"].after(TAPE_HEAD)} if plan.phase else {})

    def _run(self, run: Run, sources: dict[str, str], weight: Place | None = None) -> None:
        """`sources` has the kernel's key for the results that it names otherwise."""
        plan, launch, places, dtype = run.plan, self.launch_of(run), self._inputs(run), run.plan.dtype
        _require(plan.directions == 1)
        sources = {key: key for key in self.results if key in run.results or key in plan.sums} | sources
        for key, source in sources.items():
            if source in run.results and run.results[source].dtype == self.results[key].dtype:
                places[source] = self.buffers[key]
            size = run.results[source].size if source in run.results else math.prod(plan.sums[source][1])
            _require(size == self.results[key].size)
        places = self.script.add_run(launch, run, places, plan.checks)
        is_mean = plan.model.is_random and plan.entry_name != "pullback" and plan.samples > 1
        for key, source in sources.items():
            if source in run.results:
                size = self._give(key, places[source], run.results[source].dtype)
            else:
                size = self._give(key, places["call:sums"].after(plan.sums[source][0].start * dtype.itemsize), dtype)
            if is_mean and (source in plan.added or source in plan.sums):
                self.script.add(tasks.divide, self.buffers[key], size, plan.samples, dtype=dtype.name)
            if weight:
                self.script.add(tasks.weigh, self.buffers[key], size, weight, dtype=dtype.name)
