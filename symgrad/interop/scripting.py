"""A call as a script, whose buffers are its operands and then its results. It gives the bits that `evaluate` does."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ..templates.support.interface.conversion import INDEX_TYPE
from ..templates.support.interface.tape import Tape
from ..templates.support.threads import array_tasks as tasks
from ..templates.support.threads.script_writer import FIXED_OPTIONS, ScriptWriter
from ..templates.support.threads.scripts import FROM_BUFFERS, Place, Run, Script, copy_bytes, needs_python_unless
from .calls import INTERFACES, Call, forward_plan, is_argument, of_role
from .portable import as_keywords

#: Each of XLA's threads keeps its scratch for good. A call that needs more is long enough not to feel Python.
MOST_SCRATCH_BYTES = 32 * 2**20
#: Past this, threads gain more than a callback costs.
MOST_WORK_IN_TURN = 6e6
#: The roles of the operands that are not the model's own fields.
KNOWN_ROLES = ("lengths", "start", "seed", "cotangent", "direction", "tape")
#: The bytes before a tape. They start with 1 if a script has filled it.
TAPE_HEAD = 64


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
    needs_python_unless(size <= MOST_SCRATCH_BYTES)
    return (*run.results, *(["loss"] if run.plan.has_loss else [])), size


def _names(keys: Iterable[str]) -> tuple[str, ...]:
    """What `wrt=` calls these operands."""
    return tuple(key.removeprefix("start:") for key in keys)


class _Writer(ScriptWriter):
    def __init__(self, call: Call, operands: Sequence[Any]) -> None:
        interface, self.call = INTERFACES[call.fingerprint], call
        self.types = dict(zip(call.operands, operands, strict=True))
        self.buffers = {key: Place(FROM_BUFFERS + k) for k, key in enumerate((*call.operands, *call.results))}
        model = interface.model
        # The NumPy back end and older modules have no scripts.
        needs_python_unless(hasattr(interface.engine, "objective_kernel") and hasattr(interface, "call"))
        needs_python_unless(not (model.has_pools or model.has_differences or getattr(model, "has_mesh", False)))
        needs_python_unless(all(name.partition(":")[0] in FIXED_OPTIONS for name, _ in call.options))
        super().__init__(interface, forward_plan(call, [own.shape for own in operands]), Script())
        self.require_plain("seed" in self.types)
        needs_python_unless(all(key in model.fields or key.partition(":")[0] in KNOWN_ROLES for key in self.types))
        needs_python_unless(not of_role("cotangent:final", self.types))
        needs_python_unless(not (model.is_random and "cotangent:loss" in self.types))
        self.take({key: (self.buffers[key], own) for key, own in self.types.items() if key not in ("seed", "tape:")})
        if "seed" in self.types:
            self.places["call:seed"] = self.script.scratch(8)
            self.script.add(tasks.join_words, self.places["call:seed"], self.buffers["seed"])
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
            self.script.add(copy_bytes, self.buffers["tape:"], self.integer(1), 8)
        needs_python_unless(not results and self.script.scratch_bytes <= MOST_SCRATCH_BYTES)
        return self.script

    def can_share(self, launch: Any, shares: Any) -> bool:
        """The module's threads are Python's, so here shares run in turn. A tape has room for one."""
        return not launch.variant.phase and launch.row_work * launch.plan.rows <= MOST_WORK_IN_TURN

    def _give(self, key: str, place: Place, dtype: np.dtype) -> int:
        """Gives the number of the result's entries."""
        kind = self.results.pop(key)
        if kind.dtype == np.int32:
            self.require_all_in(place, kind.size, -(2**31), 2**31 - 1)
        if place != self.buffers[key]:
            self.converted(place, kind.size, dtype, kind.dtype, self.buffers[key])
        return kind.size

    def _prepared(self, interface: Any, entry_point: str, wrt: Iterable[str] | None) -> tuple[Any, Any]:
        keys = [key for key in filter(is_argument, self.blanks) if key not in interface.parameters]
        inputs = as_keywords({key: self.blanks[key] for key in keys}, self.call.options)
        inputs |= {"seed": 0} if "seed" in self.types else {}
        return interface.prepare(entry_point, self.blanks, inputs, None if wrt is None else _names(wrt))

    def _rehearse(self, entry_point: str, wrt: Iterable[str] | None, act: Callable[[Any, Any, Any], Any]) -> Run:
        """The one run of a kernel that `act(interface, plan, arrays)` comes to."""
        return self.rehearse(lambda twin: act(twin, *self._prepared(twin, entry_point, wrt)))[0]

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
        needs_python_unless("tangent:loss" not in self.results)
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
            self.require_all_in(self.buffers["tape:"], 1, 1, 1)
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
        needs_python_unless(not plan.model.has_duration)
        terms: list[Any] = []
        for own, default in (start, 0), (lengths, plan.steps_on[clock]):
            terms += (self.places[own], self.blanks[own].ndim) if own in self.places else (self.integer(default), 0)
        self.script.add(tasks.add_integers, total := self.script.scratch(8 * plan.examples), plan.examples, *terms)
        self._give(key, total, INDEX_TYPE)

    def _run(self, run: Run, sources: dict[str, str], weight: Place | None = None) -> None:
        """`sources` has the kernel's key for the results that it names otherwise."""
        plan, launch, dtype = run.plan, self.launch_of(run), run.plan.dtype
        places = self.inputs_of(launch, run)
        if plan.phase:
            places["call:tape"] = self.buffers["tape:"].after(TAPE_HEAD)
        sources = {key: key for key in self.results if key in run.results or key in plan.sums} | sources
        for key, source in sources.items():
            if source in run.results and run.results[source].dtype == self.results[key].dtype:
                places[source] = self.buffers[key]
            size = run.results[source].size if source in run.results else math.prod(plan.sums[source][1])
            needs_python_unless(size == self.results[key].size)
        places = self.add_run(launch, run, places)
        for key, source in sources.items():
            if source in run.results:
                size = self._give(key, places[source], run.results[source].dtype)
            else:
                size = self._give(key, places["call:sums"].after(plan.sums[source][0].start * dtype.itemsize), dtype)
            if weight:
                self.script.add(tasks.weigh_entries, self.buffers[key], size, weight, dtype=dtype.name)
