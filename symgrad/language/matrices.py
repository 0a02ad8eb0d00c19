"""SymPy matrices that hold a model's scalars. Other matrices are left as they are.

Their sums and products go entry by entry through SymPy's constructors, and so to symgrad. Here is what does not.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any

import sympy
from sympy.matrices.repmatrix import RepMatrix
from sympy.matrices.sparse import SparseRepMatrix

from ..errors import ModelError
from .dispatch import holds_a_value, leaves, with_stand_ins
from .values import ArrayStandIn, holds_stand_ins


def let_matrices_hold_scalars() -> None:
    # A sparse product skips its zeros, and with them the other factor's dependence on time.
    for name in ("_eval_scalar_mul", "_eval_scalar_rmul", "_eval_matrix_mul_elementwise"):
        setattr(RepMatrix, name, _entry_by_entry(getattr(RepMatrix, name)))
    # These would ask a value for its shape, its length or its truth before they convert it.
    _before(sympy.MatrixBase, "diag", _as_entries)
    _before(SparseRepMatrix, "_handle_creation_inputs", _as_entries)
    _before(sympy.NDimArray, "_handle_ndarray_creation_inputs", _as_entries)
    # Every other entry comes through one of these.
    _before(RepMatrix, "_unify_element_sympy", _as_entries)
    _before(RepMatrix, "_dod_to_DomainMatrix", _with_scalar_types)


def _before(owner: type, name: str, prepare: Callable[[tuple[Any, ...]], tuple[Any, ...]]) -> None:
    theirs = getattr(owner, name).__func__

    @functools.wraps(theirs)
    def method(cls: type, /, *arguments: Any, **options: Any) -> Any:
        return theirs(cls, *prepare(arguments), **options)

    setattr(owner, name, classmethod(method))


def _require_scalars(types: Iterable[type]) -> None:
    if ArrayStandIn in types:
        raise ModelError("a SymPy matrix can hold only scalar values", "use `sg.diag`, `sg.concat` or a list")


def _as_entries(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    if holds_a_value(arguments):
        arguments = with_stand_ins(arguments)
        _require_scalars(map(type, leaves(arguments)))
    return arguments


def _with_scalar_types(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    _require_scalars(arguments[-1])
    return arguments


def _entry_by_entry(theirs: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(theirs)
    def product(matrix: Any, other: Any) -> Any:
        if not (holds_stand_ins(matrix) or holds_stand_ins(other)):
            return theirs(matrix, other)
        factors = other.flat() if isinstance(other, RepMatrix) else [sympy.sympify(other, strict=True)] * len(matrix)
        return matrix._new(*matrix.shape, list(map(sympy.Mul, matrix.flat(), factors)))

    return product
