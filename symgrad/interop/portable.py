"""What runs next to a generated module. Dask's workers are sent this code, so it imports nothing from symgrad."""

from __future__ import annotations

import os
import sys
import zlib
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

Arrays = dict[str, Any]
#: The options that are dicts, by the prefix of their keys.
GROUPS = {"start": "state", "noise": "noise", "lengths": "lengths", "steps": "steps"}
#: The code of the cache folder travels as text, so that its locks belong to the worker and not to one task.
CACHE_TEXT = zlib.compress((Path(__file__).parent.parent / "codegen" / "cache.py").read_bytes())
CACHE_NAME = f"symgrad_cache_{zlib.crc32(CACHE_TEXT):x}"


def as_keywords(arrays: Arrays, keywords: Any) -> dict[str, Any]:
    """Options, and arrays that are under their kernel keys, as a caller gives them. Cotangents are left out."""
    flat, keywords = dict(keywords) | arrays, {}
    for key, array in flat.items():
        role, _, name = key.rpartition(":")
        if role in GROUPS:
            keywords[GROUPS[role]] = {**(keywords.get(GROUPS[role]) or {}), name: array}
        elif not role:
            keywords[name] = array
    return keywords


def final_states(interface: Any, plan: Any, arrays: Arrays, results: Arrays) -> Arrays:
    return {f"final:{name}": np.asarray(value) for name, value in interface.final_state(plan, arrays, results).items()}


def load(name: str, compressed: bytes) -> ModuleType:
    """The module with this text. `name` holds a hash of it."""
    if name not in sys.modules:
        if (cache := sys.modules.get(CACHE_NAME)) is None:
            exec(zlib.decompress(CACHE_TEXT), vars(cache := ModuleType(CACHE_NAME)))
            cache = sys.modules.setdefault(CACHE_NAME, cache)
        # Numba keeps its machine code beside the file, so here that outlives the worker.
        folder = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "symgrad")
        cache.load(folder, name, zlib.decompress(compressed).decode())
    return sys.modules[name]


def prepared_shard(
    module: ModuleType,
    entry_point: str,
    options: dict[str, Any],
    wrt: tuple[str, ...],
    first_example: int,
    arrays: Arrays,
) -> tuple[Any, Arrays]:
    """The plan and the arrays of a call on some of the examples."""
    interface, steps = module.INTERFACE, options.get("call:steps")
    try:
        inputs = {key: array for key, array in arrays.items() if key not in interface.parameters}
        plan, arrays = interface.prepare(entry_point, arrays, as_keywords(inputs, options), wrt)
    except ValueError as error:
        raise ValueError(f"{error}, in the shard that starts at example {first_example}") from None
    if steps is not None:
        arrays["call:steps"] = steps
    if first_example:
        arrays["weight:penalty"] = np.zeros((), plan.dtype)
    if "call:window" in arrays:
        whole = module.Window(*arrays["call:window"].tolist())
        # The seed already holds the clocks of all the examples, and not only of these.
        whole = whole._replace(seed=module.seed_bits(options["seed"]), first_row=first_example * whole.rows_per_example)
        arrays["call:window"] = np.array(whole)
    return plan, arrays


def run_shard(
    source: tuple[str, bytes],
    entry_point: str,
    options: dict[str, Any],
    wrt: tuple[str, ...],
    first_example: int,
    windows: list[tuple[int, int]],
    are_blocks: bool,
    arrays: Arrays,
) -> list[tuple[np.ndarray, Arrays]]:
    """The sums and results of some examples, for each window of (first sample, count).

    If they `are_blocks`, a standard error is to be taken from them.
    """
    interface = (module := load(*source)).INTERFACE
    plan, arrays = prepared_shard(module, entry_point, options, wrt, first_example, arrays)
    if not interface.model.is_random:
        sums, results = interface.run(plan, arrays)
        return [(sums, results | final_states(interface, plan, arrays, results))]
    arrays = interface.with_baselines(plan, arrays)
    run = interface.run_block if are_blocks and "call:sampler" in arrays else interface.run_window
    totals = (run(plan, arrays, first, count) for first, count in windows)
    return [(sums, {key: results[key] for key in plan.added}) for sums, results in totals]


def run_round(
    source: tuple[str, bytes],
    entry_point: str,
    options: dict[str, Any],
    wrt: tuple[str, ...],
    name: str,
    window: tuple[int, int],
    known: Arrays,
    arrays: Arrays,
) -> tuple[np.ndarray, Arrays]:
    """One round of a model that reduces over samples, on a window of them. `known` is what earlier ones found."""
    module = load(*source)
    rounds = module.INTERFACE.rounds(*prepared_shard(module, entry_point, options, wrt, 0, arrays))
    rounds.known |= known
    return rounds.part(name, *window)
