"""The script of an adaptive ODE's call: it finds the mesh, repeats the series along it, and runs the kernel on it.

It has room for more attempts than the last call took, and stops if they do not suffice.
"""

from __future__ import annotations

import copy
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..interface.adaptive import MESH_NUMBER, MESH_REPORT, Report, Search, rounded_width, search_for
from ..interface.calls import Caller
from ..interface.meshes import Mesh, has_batch_axis, keys_of_each_step, run_on_mesh
from ..interface.planning import Plan
from ..staging.memory import advanced, load, more, store
from ..staging.values import INT64, Value, Variable, loop, staged
from .launches import NO_MAILBOX, NO_WORKSPACE, Launch
from .script_writer import needs_python_unless
from .scripts import Place, Run, copy_bytes, numbers_at, return_if
from .shortcuts import PublicCallWriter, Shortcuts, ShortcutWriter, objective_script

#: As a multiple of the attempts of the last call.
ROOM_TO_GROW = 1.5
#: Such a script holds the mesh and two workspaces.
MOST_SCRATCH_ON_A_MESH = 2**24


def split_times(starts: Value, lengths: Value, times: Value, rows: Value, steps: Value) -> None:
    starts, lengths, times = (numbers_at(own, "float64") for own in (starts, lengths, times))
    for row in loop(0, rows):
        own = advanced(times, row * (steps + 1))
        return_if(~(load(own, steps) - load(own) < math.inf), 1)
        for k in loop(0, steps):
            return_if(~((length := load(own, k + 1) - load(own, k)) >= 0), 1)
            store(starts, row * steps + k, load(own, k))
            store(lengths, row * steps + k, length)


def count_attempts(counts: Value, reports: Value, rows: Value, steps: Value, least: Value, most: Value) -> None:
    """Every row must have finished, and the most attempts of any must be within these bounds."""
    longest = Variable(staged(0, INT64))
    for row in loop(0, rows):
        own = advanced(numbers_at(reports, "float64"), row * len(Report._fields))
        turns, finished = (load(own, Report._fields.index(name)).to(INT64) for name in ("turns", "finished"))
        return_if(finished != steps, 1)
        store(numbers_at(counts), row, turns)
        longest.value = more(longest.value, turns)
    return_if((longest.value < least) | (longest.value > most), 1)


def repeat_series(repeated: Value, series: Value, numbers: Value, counts: Value, *sizes: Value) -> None:
    """An entry has `size` words. Each stride, between the rows of the series or of the mesh, is 1 or 0."""
    rows, steps, width, size, series_stride, mesh_stride = sizes
    for row in loop(0, rows):
        for k in loop(0, load(numbers_at(counts), row * mesh_stride)):
            number = load(numbers_at(numbers, "float64"), row * mesh_stride * width + k).to(INT64)
            entry = advanced(numbers_at(series), (row * series_stride * steps + number) * size)
            for word in loop(0, size):
                store(numbers_at(repeated), (row * width + k) * size + word, load(entry, word))


class MeshWriter(ShortcutWriter):
    """For equally long rows in float64, and results that have no axis of steps."""

    can_be_outgrown = True
    plan: Plan
    search: Search
    width: int
    #: The second model's run, and the blanks of the mesh by their keys in the first.
    finding: Run
    mesh: Mesh

    def rehearse(self, act: Callable[[Any], Any]) -> tuple[Run, Any]:
        plan, rehearse = self.forward, super().rehearse
        needs_python_unless(not (plan.lengths or plan.resumed or plan.is_sampled or plan.model.has_dropout))
        needs_python_unless(plan.dtype == np.float64 and "context" not in plan.model.entry_points)

        def with_effort(bits: int | None) -> tuple[Run, Any]:
            def on_a_blank_mesh(twin: Any) -> Any:
                twin.run, twin.complete = functools.partial(self._run_on_blanks, twin, bits), None
                return act(twin)

            return rehearse(on_a_blank_mesh)

        # The bits of a result follow the layout and the shares, which may change where the attempts double.
        way = self._way_of(with_effort(None)[0])
        low = high = self.mesh.effort.bit_length() - 1
        while low > 1 and self._way_of(with_effort(low - 1)[0]) == way:
            low -= 1
        while 1 << high <= self.width and self._way_of(with_effort(high + 1)[0]) == way:
            high += 1
        self.bounds = 1 << low - 1, (1 << high) - 1
        return with_effort(high)

    def _run_on_blanks(self, twin: Any, bits: int | None, plan: Plan, arrays: dict[str, Any]) -> Any:
        """With no `bits`, the effort is that of the last call."""
        needs_python_unless(plan.entry_name in ("forward", "gradient", "tangent", "per_example"))
        mesher = self.interface.mesher
        if bits is None:
            self.search = search_for(plan, mesher)
            needs_python_unless(most := self.search.most)
            self.width, bits = rounded_width(ROOM_TO_GROW * most + 4), most.bit_length()
        inputs = self.search.inputs(plan, arrays | {key: self.prepared[key] for key in ("step:start", "step:length")})
        own = self.search.plan_for(plan, mesher, inputs, self.width)
        results = {key: np.zeros(shape) for key, shape in own.results.items()}
        self.finding = Run(own, own.defaults | inputs, results, None, np.zeros(own.sums_length))
        shape = (own.rows, self.width) if own.rows > 1 else (self.width,)
        blanks = {key: np.zeros(shape, plan.dtype_of(key)) for key in self.search.outputs}
        counts = np.full(own.rows, self.width) if own.rows > 1 else None
        self.mesh = Mesh(self.width, 1 << bits, blanks, np.zeros(shape, np.intp), counts)
        needs_python_unless(plan.results.keys().isdisjoint(keys_of_each_step(plan, plan.entry_point.results)))
        self.plan = plan
        return run_on_mesh(functools.partial(Caller.run, twin), plan, arrays, self.mesh)

    def _way_of(self, run: Run) -> tuple[Any, ...]:
        launch = self.interface.engine.launch(run.plan, run.order is not None)
        return launch.variant, launch.shares_of(run.rows)

    def inputs_of(self, launch: Launch, run: Run) -> dict[str, Place]:
        script, mesh, rows = self.script, self.mesh, self.finding.rows
        script.most_scratch_bytes, found = MOST_SCRATCH_ON_A_MESH, self._find_mesh()
        # One mesh is as long as the kernel's steps, which come first among its settings.
        settings = launch.settings
        counts = script.scratch(8 * rows if rows > 1 else settings.nbytes)
        if rows == 1:
            script.add(copy_bytes, counts, script.constant(settings), settings.nbytes)
        script.add(count_attempts, counts, found[MESH_REPORT], rows, self.plan.steps_on["time"], *self.bounds)
        places = {key: found[output] for key, output in self.search.outputs.items()}
        if "step:number" in places:
            numbers = places["step:number"]
            places["step:number"] = self.converted(
                numbers, rows * mesh.width, run.plan.dtype, run.plan.dtype_of("step:number")
            )
        for key in keys_of_each_step(self.plan, self.plan.entry_point.inputs):
            if key in self.blanks:
                places[key] = self._repeated(key, run.arrays[key], found[MESH_NUMBER], counts)
        if "step:count" in run.arrays:
            places["step:count"] = script.constant(run.arrays["step:count"])
        self.blanks |= {key: run.arrays[key] for key in places}
        self.places |= places | {"lengths": counts}
        return super().inputs_of(launch, run) | ({"call:settings": counts} if rows == 1 else {})

    def _find_mesh(self) -> dict[str, Place]:
        script, steps = self.script, self.plan.steps_on["time"]
        places = {key: self.places[key] for key in self.search.shared}
        if "times" in self.places:
            rows = self.blanks["times"].size // (steps + 1)
            starts, lengths = (script.scratch(8 * rows * steps) for _ in range(2))
            script.add(split_times, starts, lengths, self.places["times"], rows, steps)
            places |= {"step starts": starts, "step lengths": lengths}
        launch = self.interface.mesher.engine.launch(self.finding.plan, False)
        shares = launch.shares_of(self.finding.rows)
        needs_python_unless(launch.team == 1 and launch.is_brief(shares) and self.can_share(launch, shares))
        return script.add_run(launch, self.finding, places, ())

    def _repeated(self, key: str, like: np.ndarray, numbers: Place, counts: Place) -> Place:
        plan, repeated = self.plan, self.script.scratch(like.nbytes)
        strides = int(has_batch_axis(plan, key)), int(self.finding.rows > 1)
        rows, size = plan.examples if any(strides) else 1, math.prod(plan.model.shape_of(key, plan.sizes))
        sizes = rows, plan.steps_on["time"], self.width, size, *strides
        self.script.add(repeat_series, repeated, self.places[key], numbers, counts, *sizes)
        return repeated

    def launch_of(self, run: Run) -> Launch:
        """A twin, whose workspace suits a mesh of any length up to the room."""
        launch = copy.copy(super().launch_of(run))
        shares, launch.choices = launch.shares_of(run.rows), {}
        if run.order is not None:
            shares = launch.shared_out(run.order, 1, shares)[1]
        settings = launch.settings.copy()
        flat = [settings if key == "call:settings" else NO_WORKSPACE for key in launch.keys]
        for _, count in shares:
            kernel, needed = launch.choose(flat, count)
            # Checkpoints would make the bits depend on the room.
            needs_python_unless(kernel is launch.compiled(run.plan, launch.variant_for(count), launch.keys))
            for settings[0] in range(1, self.width + 1) if run.order is None else ():
                needed = max(needed, kernel((*flat, NO_WORKSPACE, NO_MAILBOX), 0, count))
            launch.choices[count] = kernel, needed
        return launch


class MeshCallWriter(MeshWriter, PublicCallWriter):
    def _note_inputs(self, thing: Place, inputs: dict[str, Any]) -> tuple[Place | None, dict[str, Any]]:
        noted = super()._note_inputs(thing, inputs)
        if "duration" in self.objects:
            self.constant(self.objects["duration"], inputs["duration"])
        return noted

    def _time(self, clock: str, rehearsed: Any) -> Place:
        if clock != "time":
            return super()._time(clock, rehearsed)
        final_time, plan = self.interface.final_time, self.forward
        if "times" not in self.objects:
            return super()._time(clock, final_time(plan, self.prepared, clock))
        return self.script.called(
            lambda times: final_time(plan, {"step:end": times[..., -1]}, clock), self.objects["times"]
        )


class MeshObjectiveWriter(MeshWriter):
    def inputs_of_objective(self, run: Run, parameters: dict[str, Place]) -> dict[str, Place]:
        self.blanks = {key: self.prepared[key] for key in self.forward.shapes}
        self.places = {key: self.script.constant(own) for key, own in self.blanks.items()} | parameters
        return self.inputs_of(self.launch_of(run), run)


def with_mesh_shortcuts(interface: Any) -> None:
    interface.engine.objective_script = functools.partial(objective_script, kind=MeshObjectiveWriter)
    interface.call = Shortcuts(interface, interface.call, MeshCallWriter).slowly
