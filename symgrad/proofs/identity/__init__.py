"""`prove(lhs, rhs)`, for a user's own identity."""

from __future__ import annotations

import dataclasses
import os
import pickle
import subprocess
import sys
from typing import Any

import cloudpickle
import sympy as sp

LONGEST_TIMEOUT = 86_400


@dataclasses.dataclass(frozen=True, repr=False)
class Verdict:
    """`status` is "proved", "refuted" or "undecided". Only a proved identity is true in an `if` or an `assert`."""

    lhs: sp.Expr
    rhs: sp.Expr
    status: str
    reason: str
    counterexample: dict[sp.Symbol, sp.Expr] | None = None

    def __bool__(self) -> bool:
        return self.status == "proved"

    def __repr__(self) -> str:
        point = ", ".join(f"{symbol} = {value}" for symbol, value in (self.counterexample or {}).items())
        return f"{self.status}{point and f' at {point}'}: {self.reason}"

    def _latex(self) -> str:
        from ..typeset import latex

        relation = {"proved": "=", "refuted": r"\ne", "undecided": r"\overset{?}{=}"}[self.status]
        point = r", \; ".join(f"{latex(x)} = {latex(value)}" for x, value in (self.counterexample or {}).items())
        where = point and rf"\quad \text{{at}} \; {point}"
        return rf"\text{{{self.status}:}} \quad {latex(self.lhs)} {relation} {latex(self.rhs)} {where}"

    def _repr_latex_(self) -> str:
        return f"$${self._latex()}$$"

    def _repr_html_(self) -> str:
        from ..typeset import mathml

        return str(mathml(self._latex(), display="block"))


def _expression(name: str, value: Any) -> sp.Expr:
    try:
        # Strict conversion never parses text, which SymPy would run as code.
        expr = sp.sympify(value, strict=True)
    except sp.SympifyError:
        expr = None
    if not isinstance(expr, sp.Expr) or expr.is_Matrix or expr.is_commutative is False:
        raise TypeError(
            f"{name} must be a number or a scalar SymPy expression, not {type(value).__name__}. "
            "Make variables with sympy.symbols, and prove an identity between matrices entry by entry."
        )
    return expr


def prove(lhs: Any, rhs: Any, timeout: float = 10.0) -> Verdict:
    """Decide whether `lhs` equals `rhs` for every value of their symbols, within `timeout` seconds.

    A symbol ranges over all that its assumptions allow, so over the complex numbers unless it is declared
    `real=True`, `positive=True` or the like. "proved" means that both sides are defined at the same points and that
    their difference reduces to exactly zero. "refuted" comes with an exact `counterexample`.

    >>> x = sympy.Symbol("x", real=True)
    >>> prove(sympy.sqrt(x**2), x)
    refuted at x = -1: the left side is 1 and the right side is -1
    """
    sides = _expression("lhs", lhs), _expression("rhs", rhs)
    if not 0 < timeout <= LONGEST_TIMEOUT:
        raise ValueError(f"timeout must be between 0 and {LONGEST_TIMEOUT} seconds, not {timeout!r}")
    # Only a process can be stopped from any thread, and in the middle of a long integer operation.
    try:
        answer = subprocess.run(
            [sys.executable, "-P", "-m", "symgrad.proofs.identity.decision", str(float(timeout))],
            input=cloudpickle.dumps(sides),
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            capture_output=True,
            timeout=timeout,
        )
    except subprocess.TimeoutExpired:
        return Verdict(*sides, "undecided", f"no answer within {timeout} s")
    except (pickle.PicklingError, RecursionError) as error:
        return Verdict(*sides, "undecided", f"the expressions could not be handed to the prover: {error}")
    if answer.returncode:
        last_line = answer.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        return Verdict(*sides, "undecided", f"the prover stopped: {last_line or answer.returncode}")
    return Verdict(*sides, *pickle.loads(answer.stdout))
