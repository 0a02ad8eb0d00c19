"""Suites in which each model has a folder, with its cases in `problem.py` and a module for each contender."""

from __future__ import annotations

import functools
import importlib.util

from .suite import Case, Forms


def _forms(contender: str, case: Case) -> Forms:
    folder = type(case).__module__.rpartition(".")[0]
    module = f"{folder}.with_{contender}"
    return importlib.import_module(module).forms(case) if importlib.util.find_spec(module) else {}


with_symgrad, with_torch, with_jax = (functools.partial(_forms, name) for name in ("symgrad", "torch", "jax"))
