"""The formulas of Riemannian geometry, in index notation. `sg.Metric` applies them, and the proofs check them.

Each takes a chart `m` with `m.g(i, j)`, `m.inverse(i, j)`, `m.partial(f, k)`, `m.christoffel(i, j, k)`, and
`m.axis.sum`, which sums a function over all of its indices.
"""

from __future__ import annotations

from typing import Any

import sympy


def christoffel(m: Any, i: Any, j: Any, k: Any) -> sympy.Expr:
    """Γⁱⱼₖ of the Levi-Civita connection."""
    g, d = m.g, m.partial
    return m.axis.sum(lambda s: m.inverse(i, s) * (d(g(s, k), j) + d(g(s, j), k) - d(g(j, k), s))) / 2


def drift(m: Any, i: Any) -> sympy.Expr:
    """bⁱ, twice the drift of Brownian motion."""
    return -m.axis.sum(lambda j, k: m.inverse(j, k) * m.christoffel(i, j, k))


def second_order(m: Any, f: sympy.Expr) -> sympy.Expr:
    return m.axis.sum(lambda i, j: m.inverse(i, j) * m.partial(m.partial(f, i), j))


def laplacian(m: Any, f: sympy.Expr) -> sympy.Expr:
    """The Laplace-Beltrami operator, which is twice the generator of Brownian motion."""
    return second_order(m, f) + m.axis.sum(lambda i: drift(m, i) * m.partial(f, i))
