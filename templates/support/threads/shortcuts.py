"""A call that keeps coming with the same types, shapes and options gets a script, and from then on skips Python.

Python makes every other call, and any at which the script stops, so it alone words the errors.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from ..interface.calls import Result
from ..interface.conversion import INDEX_TYPE, NUMBER_TYPES, plain_array
from ..interface.sampling import seed_bits
from .launches import Launch, Shares
from .machine import CALLS_TO_A_SCRIPT
from .object_scripts import NO_SCRIPT, ObjectScript, numbers_of, trying_scripts
from .object_tasks import FIRST_ARGUMENT
from .script_writer import FIXED_OPTIONS, ScriptWriter
from .scripts import Place, Run, needs_python_unless

#: One call in so many is noted, and a kind of call that is noted twice gets a script.
CALLS_TO_A_NOTE, MOST_NOTES = CALLS_TO_A_SCRIPT // 2, 256
#: Each is tried in turn, the newest first.
MOST_SHORTCUTS = 12
#: The options that hold arrays, with the role of their keys.
GROUP_ROLES = {"state": "start:", "noise": "noise:"}


def kind_of_argument(given: Any, key: Any = None) -> Any:
    """All that a script takes to stay the same. `key` is the one that it has in a dict."""
    if type(given) is dict:
        return tuple((name, kind_of_argument(member, name)) for name, member in given.items())
    if type(given) is np.ndarray:
        return id(given.dtype), given.shape, given.flags.c_contiguous
    return repr(given) if (key is None or key in FIXED_OPTIONS) and is_constant(given) else type(given)


def is_constant(given: Any) -> bool:
    if type(given) in (tuple, list):
        return all(type(name) is str for name in given)
    return given is None or type(given) is str or type(given) in NUMBER_TYPES


def with_own_dicts(arguments: Iterable[Any]) -> list[Any]:
    """A call takes the options out of its inputs."""
    return [dict(own) if type(own) is dict else own for own in arguments]


def plain_reals(dtype: np.dtype, given: Any) -> np.ndarray | None:
    return None if (array := plain_array(given, dtype)) is None else np.asarray(array, order="C")


def plain_integers(given: Any) -> np.ndarray | None:
    """An unsigned one that wraps around is out of range."""
    return array.astype(INDEX_TYPE, order="C") if (array := np.asarray(given)).dtype.kind in "iub" else None


def seed_as_array(seed: Any) -> np.ndarray:
    return np.array(seed_bits(seed), INDEX_TYPE)


class ShortcutWriter(ScriptWriter):
    script: ObjectScript
    #: The arrays of a call of this kind, as a plan takes them.
    prepared: dict[str, Any]
    #: Whether a script has only the room that recent calls needed, so that it is written anew if it keeps stopping.
    can_be_outgrown = False

    def __init__(self, interface: Any, plan: Any) -> None:
        super().__init__(interface, plan, ObjectScript(interface.engine.threads))
        needs_python_unless(not plan.is_large)
        #: The arrays by key, each as an object of the script's and as it came in the call that this one follows.
        self.objects: dict[str, Place] = {}
        self.examples: dict[str, Any] = {}
        #: The new arrays that the kernel writes, by key.
        self.owners: dict[str, Place] = {}

    def can_share(self, launch: Launch, shares: Shares) -> bool:
        return len(shares) <= launch.processors

    def constant(self, thing: Place, given: Any) -> None:
        needs_python_unless(is_constant(given))
        self.script.require_equal(thing, given)

    def members(self, thing: Place, given: Any, of_any_type: str = "") -> dict[str, Place]:
        needs_python_unless(type(given) is dict and all(type(key) is str for key in given))
        return self.script.members(thing, given, of_any_type)

    def note_array(self, key: str, thing: Place, given: Any) -> None:
        needs_python_unless(type(given) is np.ndarray or type(given) in NUMBER_TYPES)
        if type(given) is np.ndarray:
            self.script.require_array(thing, given, given.flags.c_contiguous)
        self.objects[key], self.examples[key] = thing, given

    def take_arrays(self) -> None:
        """What a kernel cannot read as it is, Python converts. That comes last, when the call is known to fit."""
        plan = self.forward
        for key, given in self.examples.items():
            is_whole = key in plan.indices or key in plan.lengths.values() or key in plan.resumed
            dtype, own = INDEX_TYPE if is_whole else plan.dtype, np.asarray(given)
            if own.dtype != dtype or not own.flags.c_contiguous or (is_whole and own is not given):
                convert: Any = plain_integers if is_whole else functools.partial(plain_reals, dtype)
                needs_python_unless((own := convert(given)) is not None)
                self.objects[key] = self.script.called(convert, self.objects[key])
                self.script.require_array(self.objects[key], own)
            self.examples[key] = own
        self.take({key: (numbers_of(thing), self.examples[key]) for key, thing in self.objects.items()})

    def inputs_of_objective(self, run: Run, parameters: dict[str, Place]) -> dict[str, Place]:
        """Those of the kernel that are not constant."""
        return parameters

    def run_into_new_arrays(self, run: Run, places: Mapping[str, Place]) -> None:
        for key, array in (run.results | {"call:sums": run.sums}).items():
            self.owners[key] = self.script.array(array)
        written = {key: numbers_of(owner) for key, owner in self.owners.items()}
        self.add_run(self.launch_of(run), run, {**places, **written})

    def loss(self) -> Place:
        return self.script.number(numbers_of(self.owners["call:sums"]), self.forward.dtype)

    def array_like(self, run: Run, array: Any) -> Place:
        """The counterpart of one that the rehearsal gave."""
        for key, result in (run.results | {"call:sums": run.sums}).items():
            if array is result:
                return self.owners[key]
        needs_python_unless(type(array) is np.ndarray and array.base is run.sums and array.flags.c_contiguous)
        return self.script.array(array, self.owners["call:sums"], array.ctypes.data - run.sums.ctypes.data)


class PublicCallWriter(ShortcutWriter):
    """For `Interface.call` of "forward", "gradient" or "hvp"."""

    def __init__(self, interface: Any, *arguments: Any) -> None:
        function, model = arguments[0], interface.model
        params, *vector, inputs = (dicts := arguments[1 : 4 if function == "hvp" else 3])
        needs_python_unless(not (vector and (model.is_random or arguments[-1])))
        plan, self.prepared = interface.prepare("forward", params, dict(inputs))
        needs_python_unless(type(self.prepared) is dict)
        # With no series and no `steps=`, the greatest of the lengths settles the shapes.
        needs_python_unless(not plan.lengths or inputs.get("steps") or not interface.series.isdisjoint(inputs))
        super().__init__(interface, plan)
        self.require_plain(has_seed=model.is_random or model.has_dropout)
        things = [Place(FIRST_ARGUMENT + k) for k in range(len(arguments))]
        for k in (0, *range(1 + len(dicts), len(arguments))):
            self.constant(things[k], arguments[k])
        # Calls differ most in their inputs.
        seed, keys = self._note_inputs(things[len(dicts)], inputs)
        groups = [self._note_parameters(*own) for own in zip(things[1:], dicts[:-1], ("", "direction:"), strict=False)]
        self.take_arrays()
        options = {name: inputs[name] for name in FIXED_OPTIONS if name in inputs and name not in keys}
        blanks = [*map(self._blanks, groups), self._blanks(keys) | options, *arguments[1 + len(dicts) :]]
        run, given = self.rehearse(lambda twin: twin.call(function, *with_own_dicts(blanks)))
        if model.is_random or model.has_dropout:
            self._take_seed(run, seed)
        self.run_into_new_arrays(run, self.inputs_of(self.launch_of(run), run))
        if vector:
            self._arrays(run, given)
        else:
            self._result(run, given)

    def _note_parameters(self, thing: Place, given: Any, role: str) -> dict[str, str]:
        """Further keys are not read, but one could be a second spelling."""
        members = self.members(thing, given)
        needs_python_unless(all(name in self.interface.parameters or name.isascii() for name in members))
        keys = {name: role + name for name in self.interface.parameters if name in given}
        for name, key in keys.items():
            self.note_array(key, members[name], given[name])
        return keys

    def _note_inputs(self, thing: Place, inputs: dict[str, Any]) -> tuple[Place | None, dict[str, Any]]:
        """Gives the seed, and the keys of the arrays as `inputs` holds them."""
        seed, keys = None, dict[str, Any]()
        for name, member in self.members(thing, inputs, of_any_type="seed").items():
            if name in self.forward.shapes:
                keys[name] = name
                self.note_array(name, member, inputs[name])
            elif name == "seed":
                seed = member
            elif name in GROUP_ROLES and inputs[name] is not None:
                keys[name] = {own: GROUP_ROLES[name] + own for own in inputs[name]}
                for own, part in self.members(member, inputs[name]).items():
                    self.note_array(keys[name][own], part, inputs[name][own])
            else:
                needs_python_unless(name in FIXED_OPTIONS or inputs[name] is None)
                self.constant(member, inputs[name])
        return seed, keys

    def _take_seed(self, run: Run, seed: Place | None) -> None:
        """One that was not given is drawn only if the kernel makes some noise of its own."""
        noises = {key for key in run.plan.entry_point.inputs if key.startswith(("noise:", "mask:"))}
        if seed or noises.difference(run.plan.given):
            bits = self.script.called(seed_as_array, seed or self.script.kept(None))
            self.script.require_array(bits, seed_as_array(0))
            self.places["call:seed"] = numbers_of(bits)

    def _blanks(self, keys: dict[str, Any]) -> dict[str, Any]:
        return {name: self._blanks(key) if type(key) is dict else self.blanks[key] for name, key in keys.items()}

    def _result(self, run: Run, given: Any) -> None:
        needs_python_unless(type(given) is Result and given.stderr is None)
        self.script.instance(
            Result,
            loss=self.script.kept(None) if given.loss is None else self.loss(),
            grad=self._arrays(run, given.grad),
            outputs=self._arrays(run, given.outputs),
            state=self._arrays(run, given.state, self.forward.model.clocks),
            stderr=self.script.kept(None),
        )

    def _arrays(self, run: Run, named: Any, clocks: tuple[str, ...] = ()) -> Place:
        if named is None:
            return self.script.kept(None)
        needs_python_unless(type(named) is dict)
        return self.script.dictionary(
            {
                name: self._time(name, own) if name in clocks else self.array_like(run, own)
                for name, own in named.items()
            }
        )

    def _time(self, clock: str, rehearsed: Any) -> Place:
        keys = [key for key in (self.forward.lengths.get(clock), f"start:{clock}") if key in self.objects]
        if not keys:
            return self.script.called(rehearsed.copy) if type(rehearsed) is np.ndarray else self.script.kept(rehearsed)
        final_time, plan = self.interface.final_time, self.forward
        fixed = {key: array for key, array in self.prepared.items() if key.startswith("step:")}
        return self.script.called(
            lambda *arrays: final_time(plan, fixed | dict(zip(keys, arrays, strict=True)), clock),
            *(self.objects[key] for key in keys),
        )


def objective_script(
    interface: Any, plan: Any, arrays: dict[str, np.ndarray], kind: type[ShortcutWriter] = ShortcutWriter
) -> Callable[[np.ndarray], Any] | None:
    """From a flat vector of the parameters in `plan.places` to the sums. The other arrays have been checked."""
    model = plan.model
    if (model.has_mesh and kind is ShortcutWriter) or model.has_pools or model.has_differences:
        return None
    with contextlib.suppress(*NO_SCRIPT):
        writer = kind(interface, plan)
        writer.prepared = arrays
        run, (sums, _) = writer.rehearse(lambda twin: twin.run(plan, arrays))
        script, size = writer.script, plan.dtype.itemsize
        script.require_array(vector := script.owned(Place(FIRST_ARGUMENT)), np.empty(plan.columns, plan.dtype))
        starts = {name: place.start * size for name, (place, _) in plan.places.items()}
        parameters = {name: numbers_of(vector).after(start) for name, start in starts.items()}
        writer.run_into_new_arrays(run, writer.inputs_of_objective(run, parameters))
        script.owned(writer.array_like(run, sums))
        script.finish()
        return trying_scripts([script], lambda _: None)
    return None


class Shortcuts:
    """`owner.call` starts as `slowly`, and becomes a built-in function that first tries the scripts."""

    def __init__(self, owner: Any, in_python: Callable[..., Any], writer: type[ShortcutWriter]) -> None:
        self.owner, self.in_python, self.writer = owner, in_python, writer
        self.calls, self.period = 0, CALLS_TO_A_NOTE
        self.notes: dict[Any, int] = {}
        #: Each with the kind of call that it makes.
        self.scripts: list[tuple[ObjectScript, Any]] = []

    def slowly(self, *arguments: Any) -> Any:
        self.calls += 1
        if self.calls % self.period:
            return self.in_python(*arguments)
        # Only one that succeeds is noted.
        result = self.in_python(*with_own_dicts(arguments))
        if len(self.notes) > MOST_NOTES:
            self.notes.clear()
        kind = tuple(map(kind_of_argument, arguments))
        self.notes[kind] = count = self.notes.get(kind, 0) + 1
        if count == 2 or (self.writer.can_be_outgrown and count > 2 and count.bit_count() == 1):
            with contextlib.suppress(*NO_SCRIPT):
                self._add(self.writer(self.owner, *arguments).script, kind)
        return result

    def _add(self, script: ObjectScript, kind: Any) -> None:
        script.finish()
        scripts = [(script, kind), *(own for own in self.scripts if own[1] != kind)]
        if len(scripts) > MOST_SHORTCUTS:
            # With more kinds than that in turn, most scripts would be written in vain.
            self.notes.pop(scripts.pop()[1], None)
            self.period = 2 * self.period + 1
        self.scripts, self.owner.call = scripts, trying_scripts([own for own, _ in scripts], self.slowly)


def with_shortcuts(interface: Any) -> None:
    interface.call = Shortcuts(interface, interface.call, PublicCallWriter).slowly
