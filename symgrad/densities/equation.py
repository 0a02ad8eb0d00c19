"""`sg.fokker_planck`: the equation of a model's density, in SymPy."""

from __future__ import annotations

import functools
from collections.abc import Mapping

import sympy

from ..language.model import Model, specification_of
from ..proofs.library.diffusion import fokker_planck as flat_claim
from ..proofs.library.diffusion import manifold_fokker_planck as manifold_claim
from ..proofs.verify import VerificationError
from .coefficients import coefficients_of, unused_name


def fokker_planck(
    model: type[Model], against: str = "coordinates", sizes: Mapping[str, int] | None = None
) -> sympy.Equality:
    """∂p/∂t for the density p(states…, t), in real symbols with the model's names. `.doit()` takes the derivatives.

    With `against="volume"`, p is the density against the volume of the model's `sg.Metric`.
    """
    fixed = specification_of(model).with_fixed_sizes(sizes or {})
    sde = coefficients_of(fixed, against)
    _require_proof(against)
    p = sympy.Function(unused_name("p", fixed))(*sde.states, sde.time)
    rate = density_rate(p, sde.drift, sde.diffusion * sde.diffusion.T, sde.states, sde.determinant)
    # The graph holds a float such as 0.1 as its exact fraction, which nobody would recognise.
    floats = {n: sympy.Float(float(n)) for n in rate.atoms(sympy.Rational) if n.q > 2**30 and float(n) == n.p / n.q}
    return sympy.Eq(p.diff(sde.time), rate.xreplace(floats), evaluate=False)


def density_rate(p: sympy.Expr, h: sympy.Matrix, a: sympy.Matrix, x: sympy.Matrix, G: sympy.Expr = 1) -> sympy.Expr:
    """The right side for the drift h and a = σσᵀ, with its derivatives left standing so that it can be read."""
    volume, n = sympy.sqrt(G), len(x)
    carried = [-sympy.Derivative(volume * h[i] * p, x[i]) for i in range(n) if h[i] != 0]
    pairs = [(i, j) for i in range(n) for j in range(i, n) if a[i, j] != 0]
    spread = [sympy.Derivative(volume * a[i, j] * p, x[i], x[j]) / (2 if i == j else 1) for i, j in pairs]
    return sympy.Add(*carried, *spread) / volume


@functools.cache
def _require_proof(against: str) -> None:
    """Runs the library's proof on the formula above."""
    claim = manifold_claim if against == "volume" else flat_claim
    if not claim.holds_for(lambda *arguments: density_rate(*arguments).doit()):
        raise VerificationError(f"the rule {claim.name} fails its proof", "", "", claim.name)
