"""Scripts that take Python's objects and give new ones. They release the GIL for their kernel alone."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..staging.python_calls import IS_C_CONTIGUOUS
from .array_tasks import add_entries
from .launches import Launch
from .object_tasks import (
    FIRST_PAIR,
    NEW_FROM_DESCR,
    SET_BASE_OBJECT,
    SLOT_OF_SLOTS,
    SLOT_OF_THREAD,
    call_python,
    join_share,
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
    take_member,
)
from .running import Threads
from .scripts import FROM_ZERO, Place, Script, Task, clear_bytes


def numbers_of(thing: Place) -> Place:
    """Where those of an array or a float lie."""
    return Place(thing.base + 1)


def slot_address(slot: int) -> Place:
    return Place(SLOT_OF_SLOTS, 8 * slot)


class ObjectScript(Script):
    """The place of an object is its address. The last one that it makes is its result."""

    def __init__(self, threads: Threads) -> None:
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

    def _add_kernel(self, launch: Launch, flat: list[np.ndarray], places: list[Place], rows: int) -> None:
        """In the shares that `Threads.run_shares` takes. No task can stop the script while it lacks the GIL."""
        first, *others = launch.shares_of(rows)
        workers = [self.called(self.threads.lend_worker) for _ in others]
        mailboxes = [self.called(operator.attrgetter("mailbox"), worker) for worker in workers]
        for mailbox in mailboxes:
            self.add(locate_numbers, slot_address(mailbox.base))
        self.add(release_gil, slot_address(SLOT_OF_THREAD))
        apart = [self._post(launch, flat, places, *own) for own in zip(mailboxes, others, strict=True)]
        self.add(*self._kernel_task(launch, flat, places, *first))
        for mailbox, own in zip(mailboxes, apart, strict=True):
            self.add(join_share, numbers_of(mailbox))
            for k in launch.private:
                self.add(add_entries, places[k], own[k], flat[k].size, dtype=flat[k].dtype.name)
        self.add(regain_gil, Place(SLOT_OF_THREAD))
        for worker in reversed(workers):
            self.called(self.threads.take_back, worker)

    def _post(
        self, launch: Launch, flat: list[np.ndarray], places: list[Place], mailbox: Place, share: tuple[int, int]
    ) -> list[Place]:
        """Gives the places of this share's arrays. It leaves out the penalty, and adds into arrays of its own."""
        own = places.copy()
        for k in launch.private:
            own[k] = self.scratch(flat[k].nbytes)
        for k in launch.private[1:]:
            self.add(clear_bytes, own[k], flat[k].nbytes)
        for k in launch.penalties:
            own[k] = self.constant(self.threads.zero)
        task = self._kernel_task(launch, flat, own, *share)
        self.add(Task(post_share), numbers_of(mailbox), len(task), *task)
        return own
