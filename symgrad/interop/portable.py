"""What runs next to a generated module. Dask's workers are sent this code, so it imports nothing from symgrad."""

from __future__ import annotations

import importlib.util
import os
import sys
import uuid
import zlib
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

Arrays = dict[str, Any]
#: The options that are dicts of arrays, by the prefix of their keys.
GROUPS = {"start": "state", "noise": "noise"}


def as_keywords(arrays: Arrays, keywords: Any) -> dict[str, Any]:
    """`keywords`, and arrays that are under their kernel keys as a caller gives them. Cotangents are left out."""
    keywords = dict(keywords)
    for key, array in arrays.items():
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
        text = zlib.decompress(compressed)
        try:
            # Numba keeps its machine code beside the file, so here that outlives the worker.
            path = _written(Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "symgrad"), name, text)
        except (OSError, RuntimeError):
            from distributed import get_worker

            path = _written(Path(get_worker().local_directory), name, text)
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None and spec.loader is not None
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        sys.modules.setdefault(name, module)
    return sys.modules[name]


def _written(folder: Path, name: str, text: bytes) -> Path:
    path = folder / f"{name}.py"
    if not path.exists() or path.read_bytes() != text:
        folder.mkdir(parents=True, exist_ok=True)
        draft = folder / f".{name}.{uuid.uuid4().hex}"
        draft.write_bytes(text)
        draft.replace(path)
    return path


def run_shard(
    source: tuple[str, bytes],
    job: str,
    options: dict[str, Any],
    wrt: tuple[str, ...],
    first_example: int,
    windows: list[tuple[int, int]],
    arrays: Arrays,
) -> list[tuple[np.ndarray, Arrays]]:
    """The sums and results of some examples, for each window of (first sample, count)."""
    module = load(*source)
    interface = module.INTERFACE
    try:
        inputs = {key: array for key, array in arrays.items() if key not in interface.parameters}
        plan, arrays = interface.prepare(job, arrays, as_keywords(inputs, options), wrt)
    except ValueError as error:
        raise ValueError(f"{error}, in the shard that starts at example {first_example}") from None
    if first_example:
        arrays["weight:penalty"] = np.zeros((), plan.dtype)
    if not interface.model.is_random:
        sums, results = interface.run(plan, arrays)
        return [(sums, results | final_states(interface, plan, arrays, results))]
    whole = module.Window(*arrays["call:window"].tolist())
    # The seed already holds the clocks of all the examples, and not only of these.
    whole = whole._replace(seed=module.seed_bits(options["seed"]), first_row=first_example * whole.rows_per_example)
    arrays["call:window"] = np.array(whole)
    arrays = interface.with_baselines(plan, arrays)
    totals = (interface.run_window(plan, arrays, first, count) for first, count in windows)
    return [(sums, {key: results[key] for key in plan.added}) for sums, results in totals]
