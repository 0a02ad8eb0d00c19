"""The contenders that several suites share."""

from __future__ import annotations

from ..harness.suite import Contender

ON_NUMPY = {"BENCHMARK_BACKEND": "numpy"}


def entry(path: str) -> str:
    return f"benchmarks.{path}"


def contenders(family: str, *peers: str) -> dict[str, Contender]:
    return {name: Contender(entry(f"{family}.with_{name}:forms")) for name in ("symgrad", *peers)}


IN_FOLDERS = {name: Contender(entry(f"harness.folders:with_{name}")) for name in ("symgrad", "torch", "jax")}
