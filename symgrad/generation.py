"""The pipeline: from a model class to its derivation, and to a verified module."""

from __future__ import annotations

import contextlib
import gc
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from .calculus.entry_points import Derived, derive_entry_points
from .codegen.files import load_text, module_name, write_module
from .codegen.module import module_text
from .ir.specification import Specification
from .language.model import CLASS_KEYWORDS, Model, specification_of
from .language.rules import check_sizes_are_known
from .language.unrolling import refusing_depth
from .proofs.derivation import Derivation
from .proofs.verify import Verification, VerificationError, verify
from .proofs.verify.gaps import withholding

_OBJECTS_BETWEEN_COLLECTIONS = 500_000


def derive(model: type[Model]) -> Derivation:
    """The model's forward and backward equations, in its own names. They display as mathematics in a notebook."""
    with refusing_depth(specification := specification_of(model)):
        return Derivation(derive_entry_points(specification))


def settled(
    model: type[Model], backend: str | None, dtype: Any, sizes: Mapping[str, int] | None
) -> tuple[Specification, str, str]:
    """The model with its sizes fixed, and the back end and dtype with the model's defaults filled in."""
    general = specification_of(model)
    backend = _chosen("backend", backend or general.options["backend"])
    dtype = _chosen("dtype", general.options["dtype"] if dtype is None else _dtype_name(dtype))
    fixed = general.with_fixed_sizes(sizes or {})
    check_sizes_are_known(fixed)
    return fixed, backend, dtype


def verified_entry_points(model: Specification) -> tuple[Derived, Verification]:
    """The entry points that a module may hold, which are those that passed their test."""
    verification = verify(derived := derive_entry_points(model), model)
    return withholding(derived, verification.unchecked), verification


@contextlib.contextmanager
def _collecting_seldom() -> Iterator[None]:
    """Nearly all that the pipeline makes lives to its end, so Python's frequent search for garbage only costs time."""
    usual = gc.get_threshold()
    is_outermost = 0 < usual[0] < _OBJECTS_BETWEEN_COLLECTIONS
    if is_outermost:
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        yield
    finally:
        if is_outermost:
            gc.set_threshold(*usual)


@_collecting_seldom()
def source_text(
    model: type[Model],
    backend: str | None = None,
    dtype: Any = None,
    sizes: Mapping[str, int] | None = None,
    layouts: tuple[str, ...] | None = None,
) -> str:
    """Derives, verifies and prints the module. `layouts` overrides the compiler's choice of schedule."""
    fixed, backend, dtype = settled(model, backend, dtype, sizes)
    with refusing_depth(fixed):
        return _verified_text(fixed, backend, dtype, layouts)


def _verified_text(fixed: Specification, backend: str, dtype: str, layouts: tuple[str, ...] | None) -> str:
    derived, verification = verified_entry_points(fixed)
    shown = Derivation(derived, verification)
    for name, status in shown.rests_on.items():
        if status == "failed":
            raise VerificationError(f"the rule {name} fails its proof, so nothing is written", "", "", name)
    rests_on = [f"    {name}: {status}" for name, status in shown.rests_on.items()]
    header = {"equations": shown.summary_lines(), "evidence": [verification.summary, "", "It rests on:", *rests_on]}
    return module_text(derived, backend, dtype, header, layouts)


def generate(
    model: type[Model],
    directory: str | os.PathLike[str] = "generated",
    backend: str | None = None,
    dtype: Any = None,
    sizes: Mapping[str, int] | None = None,
) -> Path:
    """Writes the model's module into `directory`, and gives its path. A failure writes nothing."""
    text = source_text(model, backend, dtype, sizes)
    return write_module(Path(directory) / f"{module_name(model.__name__)}.py", text)


def compile(
    model: type[Model], backend: str | None = None, dtype: Any = None, sizes: Mapping[str, int] | None = None
) -> ModuleType:
    """The model's module, imported. It is kept in the user's cache folder under a hash of its text."""
    return load_text(source_text(model, backend, dtype, sizes), module_name(model.__name__))


def _dtype_name(dtype: Any) -> Any:
    try:
        return np.dtype(dtype).name
    except TypeError:
        return dtype


def _chosen(option: str, value: Any) -> str:
    if value not in CLASS_KEYWORDS[option]:
        raise ValueError(f"{option} must be {' or '.join(CLASS_KEYWORDS[option])}, and got {value!r}")
    return value
