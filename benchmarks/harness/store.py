"""The latest figures, with the hardware and the versions that gave them."""

from __future__ import annotations

import json
import os
import platform
import re
from importlib import metadata
from pathlib import Path
from typing import Any

import platformdirs
from llvmlite import binding

ROOT = Path(__file__).resolve().parents[2]
RESULTS = ROOT / "benchmarks" / "results.json"
#: Where the peers keep what they have compiled.
CACHE = platformdirs.user_cache_path("symgrad-benchmarks")
PACKAGES = ("symgrad", "numba", "numpy", "jax", "torch", "diffrax", "torchsde", "optax", "numpyro", "distributed")
PACKAGES += ("arch", "statsmodels")

#: A figure for each case and contender.
Rows = dict[str, dict[str, dict[str, Any]]]


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def machine() -> dict[str, Any]:
    listing = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", listing.read_text()) if listing.exists() else None
    installed = {distribution.name: distribution.version for distribution in metadata.distributions()}
    return {
        "processor": f"{named[1] if named else platform.processor()} ({binding.get_host_cpu_name()})",
        "cores": cores(),
        "versions": {"python": platform.python_version()} | {name: installed.get(name) for name in PACKAGES},
    }


def load() -> dict[str, Any]:
    """For each suite, its "machine" and its "rows"."""
    return json.loads(RESULTS.read_text()) if RESULTS.exists() else {}


def save(suite: str, rows: Rows) -> None:
    text = json.dumps(load() | {suite: {"machine": machine(), "rows": rows}}, indent=1)
    # A line for each figure, and no more digits than the check of agreement needs.
    text = re.sub(r"\n {5,}|\n {4}(?=})", "", text)
    RESULTS.write_text(re.sub(r"(?<=[\[, ])-?\d+\.\d{9,}(e-?\d+)?", lambda m: f"{float(m[0]):.11g}", text) + "\n")
