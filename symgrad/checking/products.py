"""Tests that products in bfloat16 round their factors to the nearest, and lose nothing else.

Rounding to 8 bits would hide most faults of a model's kernels, so those are checked with full products. The rounded
ones are read from a model that shows them, whose module has the same support code.
"""

from __future__ import annotations

from collections.abc import Iterator
from types import ModuleType

import numpy as np

from ..generation import compile
from ..language.declarations import output, param, series, size
from ..language.model import Model
from ..language.reductions import sum as sum_of
from ..proofs.numerical.floats import Floats
from .report import FAILED, OK, Comparison, raised, worst
from .routes import THREADS, in_layout, private_copy

#: Rows, steps, outputs and inputs: for whole and narrow panels, odd sums, one product in all, and a single row.
_SIZES = ((29, 11, 83, 37), (7, 1, 19, 70), (1, 9, 50, 33))
_BITS_OF_BFLOAT16 = 8
#: Of a float32 sum, relative to the sum of its terms' magnitudes.
_ALLOWED = 16 * float(np.finfo("float32").eps)


def showing_products() -> type[Model]:
    class Products(Model, dtype="float32", products="bfloat16"):
        H, D = size(), size()
        W, x, weight = param(H, D), series(D), series(H)
        y = output(W @ x)
        loss = sum_of(weight * y)

    return Products


def product_errors(module: ModuleType, sizes: tuple[int, ...], threads: int) -> Iterator[tuple[str, float]]:
    """Of the product, its transpose and the matrix's gradient."""
    (rows, steps, H, D), rng = sizes, np.random.default_rng(0)
    W, x, weight = (rng.standard_normal(shape, np.float32) for shape in ((H, D), (rows, steps, D), (rows, steps, H)))
    y = module.forward({"W": W}, x=x, weight=weight, threads=threads).outputs["y"]
    grad = module.gradient({"W": W}, x=x, weight=weight, threads=threads, wrt=("W", "x")).grad
    is_rounded = module.Target.of(*module.chosen_processor()).has_bfloat16
    as_factor = Floats(_BITS_OF_BFLOAT16 if is_rounded else 53).rounding(lambda array: array.astype(float))
    for what, found, spec, *factors in (
        ("a product", y, "hd,btd->bth", W, x),
        ("a product with the transpose", grad["x"], "hd,bth->btd", W, weight),
        ("a matrix's gradient", grad["W"], "bth,btd->hd", weight, x),
    ):
        a, b = map(as_factor, factors)
        yield what, float(np.max(abs(found - np.einsum(spec, a, b)) / np.einsum(spec, abs(a), abs(b))))


def compare_products() -> list[Comparison]:
    module, comparisons = compile(showing_products()), []
    for route, settings in {"threads": {}, "a team": {"team_size": lambda plan: THREADS, "WORK_FOR_A_PART": 1}}.items():
        name, copy = f"products in bfloat16; {route}", private_copy(module, in_layout(module, "entries") | settings)
        try:
            found = [
                Comparison(name, OK if error <= _ALLOWED else FAILED, what, error, _ALLOWED)
                for sizes in _SIZES
                for what, error in product_errors(copy, sizes, THREADS)
            ]
        except Exception as error:  # Whatever the module raises is a finding.
            found = [raised(name, error)]
        comparisons.append(worst(found, found[0]))
    return comparisons
