"""`derive`, `generate` and `compile`. The compiler is imported only for a model that has no record."""

from __future__ import annotations

import dataclasses
import functools
import os
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from .codegen.files import load_text, module_name, write_module
from .codegen.records import Records
from .ir.digest import digest_of, loss_digest_of
from .ir.operations.increments import is_continuous
from .ir.operations.mesh import ODE_SCHEMES
from .ir.specification import Specification
from .language.model import CLASS_KEYWORDS, Model, specification_of
from .language.rules import check_sizes_are_known
from .language.unrolling import refusing_depth
from .templates.support.interface.progress import showing_progress
from .templates.support.threads.collector import collecting_seldom

if TYPE_CHECKING:
    from .proofs.derivation import Derivation


def derive(model: type[Model]) -> Derivation:
    """The model's forward and backward equations, in its own names. They display as mathematics in a notebook."""
    from .pipeline import derivation_of

    with refusing_depth(specification := specification_of(model)):
        return derivation_of(specification)


def settled(
    model: type[Model],
    backend: str | None,
    dtype: Any,
    sizes: Mapping[str, int] | None,
    products: str | None = None,
    times: str = "even",
) -> tuple[Specification, str, str]:
    """The model with its sizes fixed, and the back end and dtype with the model's defaults filled in."""
    general = specification_of(model)
    backend = _chosen("backend", backend or general.options["backend"])
    is_widened = dtype is not None and _dtype_name(dtype) == "float64"
    products = _chosen("products", products or ("full" if is_widened else general.options["products"]))
    dtype = _chosen("dtype", general.options["dtype"] if dtype is None else _dtype_name(dtype))
    if products == "bfloat16" and dtype != "float32":
        raise ValueError(f'products="bfloat16" needs dtype="float32", and {general.name} would be {dtype}')
    fixed = general.with_fixed_sizes(sizes or {})
    check_sizes_are_known(fixed)
    is_open = is_continuous(fixed.equations) and fixed.options["scheme"] not in ODE_SCHEMES
    times = fixed.options["times"] or times if is_open else "even"
    options = fixed.options | {"dtype": dtype, "products": products, "times": times}
    return dataclasses.replace(fixed, options=options), backend, dtype


@collecting_seldom()
def source_text(
    model: type[Model],
    backend: str | None = None,
    dtype: Any = None,
    sizes: Mapping[str, int] | None = None,
    layouts: tuple[str, ...] | None = None,
    is_complete: bool = False,
    products: str | None = None,
    times: str = "even",
) -> str:
    """The text of the verified module. `layouts` overrides the compiler's choice of schedule.

    Unless it `is_complete`, it leaves out the entry points that few programs call. `times` is for a class that does
    not say which it takes.
    """
    fixed, backend, dtype = settled(model, backend, dtype, sizes, products, times)
    fixed = dataclasses.replace(fixed, loss_digest=loss_digest_of(specification_of(model)))
    records, digest = Records(), digest_of(fixed)
    subject = f"module {digest} {backend} {dtype} {layouts} {is_complete}"
    if digest and (text := records.get(subject)):
        return text
    with showing_progress(f"deriving and verifying {fixed.name}"), refusing_depth(fixed):
        from .pipeline import verified_text

        text = verified_text(fixed, backend, dtype, layouts, is_complete)
    records.keep({subject: text} if digest else {})
    return text


def generate(
    model: type[Model],
    directory: str | os.PathLike[str] = "generated",
    backend: str | None = None,
    dtype: Any = None,
    sizes: Mapping[str, int] | None = None,
    products: str | None = None,
) -> Path:
    """Writes the model's module into `directory`, and gives its path. A failure writes nothing.

    The options are those of `compile`.
    """
    text = source_text(model, backend, dtype, sizes, is_complete=True, products=products)
    return write_module(Path(directory) / f"{module_name(model.__name__)}.py", text)


@collecting_seldom()
def compile(
    model: type[Model],
    backend: str | None = None,
    dtype: Any = None,
    sizes: Mapping[str, int] | None = None,
    products: str | None = None,
) -> ModuleType:
    """The model's module, imported. It is kept in the user's cache folder under a hash of its text.

    `backend`, `dtype` and `products` override the class's keywords, and `sizes` fixes sizes in the code. In float32,
    `products="bfloat16"` allows the factors of products with shared matrices to be rounded to 8 bits, for speed.
    """
    return _compiled(model, backend, dtype, dict(sizes or {}), products, "even")


def _compiled(
    model: type[Model], backend: str | None, dtype: Any, sizes: dict[str, int], products: str | None, times: str
) -> ModuleType:
    """Even steps have faster kernels, so those for any times are left until a call needs them."""
    text = source_text(model, backend, dtype, sizes, products=products, times=times)
    module, arguments = load_text(text, module_name(model.__name__)), (model, backend, dtype, sizes, products)
    if module.INTERFACE.complete is None:
        module.INTERFACE.complete = functools.cache(lambda: complete_module(*arguments, times).INTERFACE)
        if specification_of(model).options["times"] is None:
            module.INTERFACE.for_any_times = functools.cache(lambda: _compiled(*arguments, "any"))
    return module


def complete_module(
    model: type[Model],
    backend: str | None,
    dtype: Any,
    sizes: Mapping[str, int] | None,
    products: str | None = None,
    times: str = "even",
) -> ModuleType:
    """What `generate` would write, imported. `compile` leaves it until a call needs it."""
    text = source_text(model, backend, dtype, sizes, is_complete=True, products=products, times=times)
    return load_text(text, module_name(model.__name__))


def _dtype_name(dtype: Any) -> Any:
    try:
        return np.dtype(dtype).name
    except TypeError:
        return dtype


def _chosen(option: str, value: Any) -> str:
    if value not in CLASS_KEYWORDS[option]:
        raise ValueError(f"{option} must be {' or '.join(CLASS_KEYWORDS[option])}, and got {value!r}")
    return value
