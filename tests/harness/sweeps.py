"""Runs a compiled module between guard pages, at sizes around every boundary, and compares what it gives.

The guards come from NumPy's allocator, so they stand around whatever the module makes: inputs, results, workspaces,
and each thread's own sums. Of the engine this knows only the names of a few thresholds, and that a workspace is an
array of bytes whose length is checked before each use.
"""

import copy
import gc
import itertools
import os
import random
import sys
import weakref
from unittest import mock

import numpy as np
from harness.guards import guarded
from harness.trials import TOLERANCES, Trial, arguments_of, differences, expected, outcome, tolerance_of
from modules import held_to, imported, own_pool

#: Around each multiple of every width of vector, tile and block, up to several tiles.
EDGES = sorted({*range(1, 19), *(edge + k for edge in (24, 32, 48, 64, 96, 128) for k in (-1, 0, 1))})
LONG = (191, 192, 193, 255, 256, 257, 385, 513, 600)
LAYOUTS = ("entries", "rows", "steps", "stretches", "directions", "team")


class Workspaces:
    """Stands for NumPy in a module. Its workspaces start as NaN, so a stale read shows, and serve only one call."""

    def __init__(self):
        self.made = []

    def __getattr__(self, name):
        return getattr(np, name)

    def zeros(self, shape, dtype=float, make=np.zeros):
        if np.dtype(dtype) != np.uint8:
            return make(shape, dtype)
        self.made.append(weakref.ref(workspace := np.empty(shape, dtype)))
        return workspace

    def empty(self, shape, dtype=float):
        return self.zeros(shape, dtype, np.empty)

    def drop(self):
        assert self.made, "no workspace was seen"
        while self.made:
            if (workspace := self.made.pop()()) is not None:
                workspace.resize(0, refcheck=False)


class Guarded:
    """A private copy of a module, all of whose arrays touch a guard at one end."""

    def __init__(self, plain, processor, at_end, words):
        self.at_end, self.kernels = at_end, []
        held = {} if processor == "host" else {"NUMBA_CPU_NAME": processor, "NUMBA_CPU_FEATURES": ""}
        with guarded(at_end), mock.patch.dict(os.environ, held):
            self.module = module = held_to(plain, next((word for word in words.split() if word in LAYOUTS), None))
            # It keeps its first answer.
            module.chosen_processor()
        assert processor in ("host", module.chosen_processor()[1])
        own_pool(module)
        module.is_worth_rounds = lambda *costs: "common" in words.split()
        # So each tape is an array of its own, between guards.
        module.RECYCLED_BYTES = np.inf
        module.allowed_processors, compile_staged = lambda: 64, module.compile_staged

        def recording(body, dtypes, name, details):
            self.kernels.append(f"{name} {details}")
            return compile_staged(body, dtypes, name, details)

        module.np, module.compile_staged = Workspaces(), recording
        lowered = ["WORK_FOR_A_THREAD", *["MOST_WORKSPACE_BYTES"] * ("checkpointed" in words)]
        assert set(lowered) <= set(vars(module))
        vars(module).update(dict.fromkeys(lowered, 1))
        if "windows" in words:
            module.MOST_TERMS = 40
        if "jacobian" in words:
            module.COST_OF_A_REVERSED_ROW, module.MOST_RUNS = 1e30, 0
        module.is_worth_a_look = module.is_cheaper_whole = lambda *plans: "whole" in words

    def outcome(self, trial, arguments):
        with guarded(self.at_end):
            got = outcome(self.module, trial, copy.deepcopy(arguments))
        self.module.np.drop()
        # Each array of a plan takes mappings, of which a process may have only so many.
        self.module.INTERFACE.plans.clear()
        gc.collect(0)
        return got


def trials(model, words, ranges, share):
    """Each size passes the edges in its range, or a `share` of them, while the others are small and random."""
    rng = random.Random(f"{model.name} {words}")
    unused = {"steps": (0, 0)} if "time" not in model.clocks else {}
    unused |= {"samples": (1, 1)} if not model.is_random else {}
    whole = {"batch": (1, 513), "steps": (0, 513), "samples": (1 + ("stderr" in words), 513)}
    whole |= {
        "steps" if clock == "time" else clock: (int(clock in model.stacked_clocks), 513) for clock in model.clocks
    }
    ranges = whole | dict.fromkeys(model.sizes, (1, 193)) | unused | ranges
    threads = [2, 3, 4, 5] if "team" in words else [1, 1, 2, 3, 4]
    for name, (least, most) in ranges.items():
        edges = [edge for edge in (0, *EDGES, *LONG) if least <= edge <= most] if least < most else []
        for edge in rng.sample(edges, int(np.ceil(share * len(edges)))):
            small = {
                other: rng.randint(max(low, min(1, high)), min(high, low + (18 if other in model.sizes else 6)))
                for other, (low, high) in ranges.items()
            }
            yield Trial(words, small | {name: edge, "threads": rng.choice(threads)}, rng.randrange(2**32))


def is_delicate(plain, reference, trial, want):
    """Whether the answer moves by a good part of the tolerance when each argument moves by a few roundings."""
    dtype = plain.DESCRIPTION.dtype
    nudged = (expected(plain, reference, trial._replace(nudge=k * np.finfo(dtype).eps)) for k in (1, -2, 4, -8))
    return any(differences(other, want, TOLERANCES[dtype] / 10) for other in nudged)


def sweep(processors, path, reference_path, words, ranges, share, may_be_delicate=False):
    """Gives the kernels that ran, for each processor."""
    plain, reference = imported(path), imported(reference_path)
    reference.is_worth_a_look = lambda plan: False
    model, kernels = plain.DESCRIPTION, {}
    calls = [(trial, arguments_of(model, trial)) for trial in trials(model, words, ranges, share)]
    wanted = [expected(plain, reference, *call) for call in calls]
    for processor, at_end in itertools.product(processors, (False, True)):
        side = Guarded(plain, processor, at_end, words)
        for (trial, arguments), want in zip(calls, wanted, strict=True):
            # If a guard is touched, this is the last thing that the process says.
            print(processor, model.name, model.dtype, trial, file=sys.stderr, flush=True)
            wrong = differences(side.outcome(trial, arguments), want, tolerance_of(model, trial))
            assert not wrong or (may_be_delicate and is_delicate(plain, reference, trial, want)), wrong
        kernels[processor] = side.kernels
    return kernels
