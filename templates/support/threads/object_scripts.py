"""Scripts that take Python's objects and give new ones. They release the GIL for their kernel alone."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ..staging.python_calls import IS_C_CONTIGUOUS
from .launches import Launch, Shares
from .machine import CALLS_TO_A_SCRIPT
from .object_tasks import (
    FIRST_ARGUMENT,
    FIRST_PAIR,
    NEW_FROM_DESCR,
    SET_BASE_OBJECT,
    SLOT_OF_SLOTS,
    SLOT_OF_THREAD,
    call_python,
    can_handle_objects,
    join_share,
    locate_items,
    locate_numbers,
    make_array,
    make_dict,
    make_float,
    make_instance,
    match_array,
    match_constant,
    match_dict,
    numpy_function,
    post_share,
    regain_gil,
    release_gil,
    script_chooser,
    take_member,
    take_object,
)
from .pool import once_in_process
from .running import SMALL_WORKSPACE_BYTES, Threads
from .scripts import FROM_ZERO, NeedsPython, Place, Script, Task, needs_python_unless, new_spares

#: The threads that can each keep their scratch for the next call.
KEPT_SCRATCHES = 7
#: Linking a script takes a thread, and none can start while Python exits.
NO_SCRIPT = (NeedsPython, RuntimeError)


def numbers_of(thing: Place) -> Place:
    """Where those of an array or a float lie."""
    return Place(thing.base + 1)


def slot_address(slot: int) -> Place:
    return Place(SLOT_OF_SLOTS, 8 * slot)


class ObjectScript(Script):
    """The place of an object is its address. The last one that it makes is its result."""

    address: int
    most_scratch_bytes = SMALL_WORKSPACE_BYTES

    def __init__(self, threads: Threads) -> None:
        needs_python_unless(can_handle_objects())
        super().__init__()
        self.threads, self.slots = threads, FIRST_PAIR

    def kept(self, thing: Any) -> Place:
        self.held.append(thing)
        return Place(FROM_ZERO, id(thing))

    def _new(self, task: Any, *words: Place | int, **constants: Any) -> Place:
        self.add(task, slot_address(self.slots), *words, **constants)
        self.slots += 2
        return Place(self.slots - 2)

    def _shape(self, like: np.ndarray) -> tuple[int, Place]:
        return like.ndim, self.constant(np.array(like.shape, np.int64))

    def require_equal(self, thing: Place, like: Any) -> None:
        self.add(match_constant, thing, self.kept(list(like) if type(like) is list else like))

    def require_array(self, thing: Place, like: np.ndarray, is_contiguous: bool = True) -> None:
        """With the dtype and the shape of `like`."""
        kinds = self.kept(np.ndarray), self.kept(like.dtype)
        self.add(match_array, slot_address(thing.base), *kinds, IS_C_CONTIGUOUS * is_contiguous, *self._shape(like))

    def members(self, thing: Place, like: Mapping[str, Any], of_any_type: str = "") -> dict[str, Place]:
        """Those of a plain dict, which must have the keys of `like` and values of the same types."""
        self.add(match_dict, thing, self.kept({}), len(like))
        return {
            key: self._new(take_member, thing, self.kept(key), 0 if key == of_any_type else self.kept(type(member)))
            for key, member in like.items()
        }

    def owned(self, thing: Place) -> Place:
        """The same object, in a pair of slots."""
        return self._new(take_object, thing)

    def items(self, arrays: Place, count: int) -> list[Place]:
        """Where the numbers of each array in a tuple lie. Nothing is checked."""
        self.add(locate_items, slot_address(self.slots), arrays, count)
        self.slots += 2 * count
        return [numbers_of(Place(slot)) for slot in range(self.slots - 2 * count, self.slots, 2)]

    def called(self, function: Callable[..., Any], *arguments: Place) -> Place:
        return self._new(Task(call_python), self.kept(function), len(arguments), *arguments)

    def array(self, like: np.ndarray, owner: Place | None = None, offset: int = 0) -> Place:
        """An empty one, or a view that starts so many bytes into its owner."""
        functions = map(numpy_function, (NEW_FROM_DESCR, SET_BASE_OBJECT))
        view = (owner, numbers_of(owner).after(offset)) if owner else (0, 0)
        return self._new(
            make_array, *functions, self.kept(np.ndarray), self.kept(like.dtype), *self._shape(like), *view
        )

    def number(self, place: Place, dtype: np.dtype) -> Place:
        return self._new(make_float, place, dtype=dtype.name)

    def dictionary(self, members: Mapping[str, Place]) -> Place:
        return self._filled(make_dict, dict.fromkeys(members), members)

    def instance(self, kind: type, **attributes: Place) -> Place:
        return self._filled(make_instance, kind, attributes)

    def _filled(self, make: Callable[..., None], pattern: Any, members: Mapping[str, Place]) -> Place:
        items = [word for key, member in members.items() for word in (self.kept(key), member)]
        return self._new(Task(make), self.kept(pattern), len(members), *items)

    def _add_kernels(self, tasks: list[list[Any]]) -> None:
        """Each on a thread. No task can stop the script while it lacks the GIL."""
        workers = [self.called(self.threads.lend_worker) for _ in tasks[1:]]
        mailboxes = [self.called(operator.attrgetter("mailbox"), worker) for worker in workers]
        for mailbox in mailboxes:
            self.add(locate_numbers, slot_address(mailbox.base))
        self.add(release_gil, slot_address(SLOT_OF_THREAD))
        for mailbox, task in zip(mailboxes, tasks[1:], strict=True):
            self.add(Task(post_share), numbers_of(mailbox), len(task), *task)
        self.add(*tasks[0])
        for mailbox in mailboxes:
            self.add(join_share, numbers_of(mailbox))
        self.add(regain_gil, Place(SLOT_OF_THREAD))
        for worker in reversed(workers):
            self.called(self.threads.take_back, worker)

    def finish(self) -> None:
        needs_python_unless(self.scratch_bytes <= self.most_scratch_bytes)
        self.address = self.sealed(once_in_process("spares of scripts", lambda: new_spares(KEPT_SCRATCHES)))


def trying_scripts(scripts: list[ObjectScript], slowly: Callable[..., Any]) -> Callable[..., Any]:
    """A function that gives the result of the first of these to end, or else that of `slowly`."""
    rows = [word for script in scripts for word in (script.address, script.slots)]
    return functools.partial(script_chooser(), np.array([max(rows[1::2]), *rows], np.int64), scripts, slowly)


def ran_as_script(threads: Threads, launch: Launch, flat: list[Any], shares: Shares, tapes: Sequence[Any]) -> bool:
    """Brief shares that keep coming are handed out by a script, in a tenth of the time that Python takes."""
    if run := launch.scripts.get(key := tuple(shares)):
        return run((*flat, *tapes[1:])) is None
    launch.repeats[key] = repeats = launch.repeats.get(key, 0) + 1
    if repeats == CALLS_TO_A_SCRIPT and 1 < len(shares) <= launch.processors and launch.is_brief(shares):
        with contextlib.suppress(*NO_SCRIPT):
            script, count = ObjectScript(threads), len(flat)
            places = script.items(Place(FIRST_ARGUMENT), count + len(tapes[1:]))
            script.add_shares(launch, flat, places[:count], shares, places[count:])
            script.finish()
            launch.scripts[key] = trying_scripts([script], lambda _: False)
    return False
