"""What to assume of sizes that are still open, where a choice between right answers cannot wait for them."""

from __future__ import annotations

import sympy

_TYPICAL_SIZE = sympy.Integer(32)


def typical(count: sympy.Expr) -> float:
    return max(float(count.xreplace(dict.fromkeys(count.free_symbols, _TYPICAL_SIZE))), 1)
