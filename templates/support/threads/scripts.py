"""A call with no Python in it: the tasks that it comes to, listed in an array that machine code goes through.

A task is a function of some 64-bit words, as a kernel is. It gives 0, or else a fault that ends the script.
"""

from __future__ import annotations

import contextlib
import ctypes
import itertools
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from ..interface.planning import Plan
from ..staging.memory import advanced, fewer, load, more, pointer_to, store, vectors_over
from ..staging.python_calls import ELEMENT_OF_DTYPE, pointing_to, python_api
from ..staging.small_functions import small_functions
from ..staging.values import (
    FLOAT64,
    INT32,
    INT64,
    PointerTo,
    Value,
    Variable,
    emitter,
    loop,
    repeat,
    staged,
    when,
    where,
)
from .launches import NO_WORKSPACE, Launch, Shares
from .machine import require_memory
from .mailboxes import KERNEL_TYPE, MAIL_ARGUMENTS, MAIL_KERNEL

# What an address is counted from: nothing, the memory of this run, or one of the caller's buffers.
FROM_ZERO, FROM_SCRATCH, FROM_BUFFERS = 0, 1, 2
# The head of a script: the bytes of scratch, where spare scratch lies and in how many places, the words of its longest
# task, and its end.
SCRIPT_SCRATCH, SCRIPT_SPARES, SCRIPT_PLACES, SCRIPT_WIDTH, SCRIPT_END, SCRIPT_TASKS = range(6)
#: Threads keep their scratch in so many places, each in a line of the cache to itself.
SPARE_PLACES, LINE_BYTES = 61, 64
#: A fault has the number of its task, counted from 1, below this bit, and what the task gave above it.
FAULT_SHIFT, NO_MEMORY = 16, -1
TASK_LANES = 8
TASK_FROM_PYTHON = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)


class NeedsPython(Exception):
    """The call has no script."""


def needs_python_unless(condition: Any) -> None:
    if not condition:
        raise NeedsPython


class Place(NamedTuple):
    """Where some bytes will lie when the script runs."""

    base: int
    offset: int = 0

    def after(self, count: int) -> Place:
        return Place(self.base, self.offset + count)


class Task(NamedTuple):
    """`body` of so many words, or with no number, of a pointer to them."""

    body: Callable[..., Value | None]
    words: int | None = None
    constants: tuple[tuple[str, Any], ...] = ()

    @property
    def symbol(self) -> str:
        return ".".join(map(str, ["task", self.body.__name__, self.words, *dict(self.constants).values()]))

    def stage(self, words: Value) -> None:
        arguments = [words] if self.words is None else [load(words, k) for k in range(self.words)]
        given = self.body(*arguments, **dict(self.constants))
        emitter().ret(staged(0 if given is None else given, INT64).llvm)


TASK_ADDRESSES: dict[Task, int] = {}


def task_addresses(tasks: Sequence[Task | int]) -> list[int]:
    """The new ones are compiled and linked together. An integer is an address already."""
    if new := [task for task in dict.fromkeys(tasks) if isinstance(task, Task) and task not in TASK_ADDRESSES]:
        addresses = small_functions({task.symbol: task.stage for task in new}, KERNEL_TYPE)
        TASK_ADDRESSES.update(zip(new, addresses, strict=True))
    return [task if isinstance(task, int) else TASK_ADDRESSES[task] for task in tasks]


def numbers_at(address: Value, dtype: str = "int64") -> Value:
    return pointing_to(address.llvm, INT32 if dtype == "int32" else ELEMENT_OF_DTYPE[dtype])


def address_of(pointer: Value) -> Value:
    return Value(emitter().ptrtoint(pointer.llvm, INT64))


def on_stack(count: Any) -> Value:
    return pointer_to(emitter().alloca(INT64, staged(count, INT64).llvm), INT64)


def call_at(address: Value, *arguments: Value) -> Value:
    kind = ir.FunctionType(INT64, [argument.llvm.type for argument in arguments])
    return Value(emitter().call(emitter().inttoptr(address.llvm, PointerTo(kind)), [own.llvm for own in arguments]))


def return_if(condition: Value, given: Any) -> None:
    with when(condition, likely=False):
        emitter().ret(staged(given, INT64).llvm)


def copy_bytes(destination: Value, source: Value, count: Value) -> None:
    python_api("memmove", destination, source, count)


def clear_bytes(destination: Value, count: Value) -> None:
    python_api("memset", destination, 0, count)


def add_entries(total: Value, term: Value, count: Value, dtype: str) -> None:
    total, term = numbers_at(total, dtype), numbers_at(term, dtype)
    for run in vectors_over(count, TASK_LANES):
        store(total, run, load(total, run, run.mask) + load(term, run, run.mask), run.mask)


def faults_counted(place: Value, dtype: str) -> Value:
    """What a "check:" sum holds, and at least 1 unless that is 0."""
    count = load(numbers_at(place, dtype)).to(FLOAT64)
    return where(count != 0, more(where((count > 0) & (count < 2.0**46), count, 1).to(INT64), 1), 0)


def release_spares(spares: Value) -> None:
    for k in loop(0, SPARE_PLACES):
        python_api("free", load(numbers_at(spares + k * LINE_BYTES)), returns=ir.VoidType())


def new_spares(places: int = SPARE_PLACES) -> np.ndarray:
    return np.zeros(places * LINE_BYTES // 8, np.int64)


@contextlib.contextmanager
def scratch_for(script: Value, bases: Value) -> Iterator[None]:
    """The body runs if there is the memory. A thread finds the block that it left by the address of its stack.

    A block starts with its length.
    """
    own = (address_of(bases) >> 18) % load(script, SCRIPT_PLACES)
    spare = numbers_at(load(script, SCRIPT_SPARES) + own * LINE_BYTES)

    def exchanged(block: Any) -> Value:
        return Value(emitter().atomic_rmw("xchg", spare.llvm, staged(block, INT64).llvm, "acq_rel"))

    block, room, needed = Variable(exchanged(0)), Variable(staged(0, INT64)), load(script, SCRIPT_SCRATCH)
    with when(block.value != 0):
        room.value = load(numbers_at(block.value))
    with when(room.value < needed, likely=False):
        python_api("free", block.value, returns=ir.VoidType())
        block.value = Value(python_api("malloc", needed + LINE_BYTES))
        room.value = needed
    with when(block.value != 0, likely=True):
        store(numbers_at(block.value), 0, room.value)
        store(bases, FROM_SCRATCH, (block.value + LINE_BYTES) & -LINE_BYTES)
        yield
    with when((other := exchanged(block.value)) != 0, likely=False):
        python_api("free", other, returns=ir.VoidType())


def run_script(script: Value, bases: Value) -> Value:
    """Gives the fault, or 0. `bases` lies on the stack, and has the address of each buffer from FROM_BUFFERS on."""
    words = on_stack(load(script, SCRIPT_WIDTH))
    place, number, fault = (Variable(staged(start, INT64)) for start in (SCRIPT_TASKS, 0, 0))
    store(bases, FROM_ZERO, 0)
    with scratch_for(script, bases):
        for _ in repeat(lambda: (place.value < load(script, SCRIPT_END)) & (fault.value == 0)):
            task = advanced(script, place.value)
            for k in loop(0, load(task, 1)):
                store(words, k, load(bases, load(task, 2 * k + 2)) + load(task, 2 * k + 3))
            place.value += 2 * load(task, 1) + 2
            number.value += 1
            fault.value = call_at(load(task, 0), words)
    found = where(fault.value == 0, 0, fewer(fault.value, 2**46) << FAULT_SHIFT | number.value)
    return where(place.value == SCRIPT_TASKS, NO_MEMORY, found)


class Run(NamedTuple):
    """What an engine is asked to do."""

    plan: Plan
    arrays: dict[str, np.ndarray]
    results: dict[str, np.ndarray]
    order: np.ndarray | None
    sums: np.ndarray

    @property
    def samples(self) -> int:
        return self.arrays["call:window"].item(0) if self.plan.is_sampled else 1

    @property
    def rows(self) -> int:
        return (self.plan.examples if self.order is None else len(self.order)) * self.samples


class Rehearsal:
    """An engine that only notes its runs, and a twin of an interface that uses it."""

    def __init__(self, interface: Any) -> None:
        self.interface, self.runs = self._twin(interface), list[Run]()
        self.interface.complete = lambda: self._twin(interface.completed())

    def _twin(self, interface: Any) -> Any:
        twin = type(interface)(interface.model, self)
        twin.plans = interface.plans
        return twin

    def run(self, plan: Plan, arrays: dict[str, Any], results: dict[str, Any], order: np.ndarray | None) -> np.ndarray:
        sums = np.zeros(plan.sums_length * plan.directions, plan.dtype)
        self.runs.append(Run(plan, dict(arrays), dict(results), order, sums))
        return sums


class Script:
    """It keeps alive all that its tasks read. Any number of threads may run it at once."""

    def __init__(self) -> None:
        self.tasks: list[list[Any]] = []
        #: For each task, what its fault means.
        self.messages: list[str] = []
        self.held: list[Any] = []
        self.scratch_bytes = LINE_BYTES

    def constant(self, array: np.ndarray) -> Place:
        self.held.append(flat := array.ravel())
        return Place(FROM_ZERO, flat.ctypes.data)

    def scratch(self, count: int) -> Place:
        start, self.scratch_bytes = self.scratch_bytes, self.scratch_bytes + -(-count // LINE_BYTES) * LINE_BYTES
        return Place(FROM_SCRATCH, start)

    def add(self, task: Any, *words: Place | int, message: str = "", **constants: Any) -> None:
        """`task` is a `Task`, the body of one, or an address."""
        places = (word if isinstance(word, Place) else Place(FROM_ZERO, word) for word in words)
        task = Task(task, len(words), tuple(constants.items())) if callable(task) else task
        self.tasks.append([task, len(words), *itertools.chain(*places)])
        self.messages.append(message)

    def add_run(self, launch: Launch, run: Run, places: Mapping[str, Place], checks: Any) -> dict[str, Place]:
        """Runs the kernel. `places` has the arrays that are neither constant nor scratch.

        Gives the places of all its arrays. `checks` are those of the plan that apply.
        """
        plan, sums, order, shares = run.plan, run.sums, run.order, launch.shares_of(run.rows)
        if plan.model.has_time and order is not None:
            order, shares = launch.shared_out(order, run.samples, shares)
        written = run.results | {"call:sums": sums}
        arrays: dict[str, Any] = {**run.arrays, **written, "call:order": order, "call:settings": launch.settings}
        arrays.pop("call:tape", None)
        flat = [arrays.get(key, np.zeros(1, np.int64)).ravel() for key in launch.keys]
        found = {}
        for key, array in zip(launch.keys, flat, strict=True):
            found[key] = places.get(key) or (self.scratch(array.nbytes) if key in written else self.constant(array))
            if key in run.results and (key in plan.pooled or key in plan.integers or not plan.is_whole):
                self.add(clear_bytes, found[key], array.nbytes)
        self.add_shares(launch, flat, list(map(found.__getitem__, launch.keys)), shares)
        for place, message in checks:
            self.add(
                faults_counted, found["call:sums"].after(place * sums.itemsize), message=message, dtype=sums.dtype.name
            )
        return found

    def add_shares(
        self, launch: Launch, flat: list[np.ndarray], places: list[Place], shares: Shares, tapes: Sequence[Place] = ()
    ) -> None:
        """As `Threads.run_shares`, for arrays like `flat` at these places. `tapes` are those of the further shares."""
        others = [places.copy() for _ in shares[1:]]
        for share, own in enumerate(others):
            for k in launch.private:
                own[k] = self.scratch(flat[k].nbytes)
            for k in launch.private[1:]:
                self.add(clear_bytes, own[k], flat[k].nbytes)
            for k in launch.penalties:
                own[k] = self.constant(np.zeros(1, launch.plan.dtype))
            if launch.variant.phase:
                own[launch.keys.index("call:tape")] = tapes[share]
        self._add_kernels([self._kernel_task(launch, flat, own, *shares[k]) for k, own in enumerate([places, *others])])
        for own, k in itertools.product(others, launch.private):
            self.add(add_entries, places[k], own[k], flat[k].size, dtype=flat[k].dtype.name)

    def _add_kernels(self, tasks: list[list[Any]]) -> None:
        """In turn, on this thread."""
        for task in tasks:
            self.add(*task)

    def _kernel_task(self, launch: Launch, flat: list[Any], places: list[Place], first: int, count: int) -> list[Any]:
        """Its address and its words, for a share of the rows."""
        kernel, needed = launch.choices.get(count) or launch.choose(flat, count)
        # With a mailbox, the kernel only leaves its address there.
        kernel((*flat, NO_WORKSPACE, mailbox := np.zeros(MAIL_ARGUMENTS + len(flat) + 4, np.int64)), 0, count)
        return [mailbox.item(MAIL_KERNEL), *places, self.scratch(needed), needed, first, count]

    def sealed(self, spares: np.ndarray | None = None) -> int:
        """The address that `run_script` takes. Scripts may share their `spares`, which are then never released."""
        require_memory(self.scratch_bytes)
        if spares is None:
            release = TASK_FROM_PYTHON(task_addresses([Task(release_spares, 1)])[0])
            words = np.array([(spares := new_spares()).ctypes.data], np.int64)
            weakref.finalize(self, lambda _: release(words.ctypes), spares).atexit = False
        for task, address in zip(self.tasks, task_addresses([task[0] for task in self.tasks]), strict=True):
            task[0] = address
        tasks, width = list(itertools.chain(*self.tasks)), max((task[1] for task in self.tasks), default=1)
        head = (
            self.scratch_bytes,
            self.constant(spares).offset,
            spares.nbytes // LINE_BYTES,
            width,
            SCRIPT_TASKS + len(tasks),
        )
        return self.constant(np.array([*head, *tasks], np.int64)).offset

    def message(self, fault: int) -> str:
        count, number = divmod(fault, 2**FAULT_SHIFT)
        return self.messages[number - 1].replace("{count}", str(count))
