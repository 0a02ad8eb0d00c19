"""Gradients of E f(ξ), where ξ has the Gaussian density N with mean μ and covariance C, g = ∇f and H = ∇²f.

Each proof assumes that a flux vanishes at infinity. The worked cases integrate, and assume nothing.
"""

import pytest
import sympy as sp
from proofs.stating import equal, proved, refuted

from symgrad.proofs.algebra.generic import expectation, matrix
from symgrad.proofs.library import latent
from symgrad.proofs.library.densities import log_density
from symgrad.proofs.library.gaussian import bonnet, price

xi, mu, eps = sp.symbols("xi mu eps", real=True)
C = sp.Symbol("C", positive=True)
EVERY_DIMENSION = [["any d", "d = 1", "d = 2", "d = 3", "d = 4"]]


def E(f):
    integrand = sp.expand(sp.S(f).subs(xi, mu + sp.sqrt(C) * eps)) * sp.exp(-(eps**2) / 2) / sp.sqrt(2 * sp.pi)
    return sp.integrate(integrand, (eps, -sp.oo, sp.oo))


def test_lemma1():
    """∂N/∂μ_i = −∂N/∂ξ_i."""
    assert list(proved("lemma1", "any d").steps.values()) == EVERY_DIMENSION


def test_lemma2():
    """dN = ½ tr(∇²N dC), for a symmetric dC."""
    assert list(proved("lemma2", "any d").steps.values()) == EVERY_DIMENSION


def test_bonnet():
    """∇_μ E f = E g."""
    proved("bonnet", "generic f")
    equal(E(xi**4).diff(mu), E(bonnet.formula(4 * xi**3)))
    assert E(4 * xi**3).subs({mu: sp.S.Half, C: 2}) == sp.Rational(25, 2)


def test_price():
    """dE f = ½ tr(E[H] dC)."""
    assert proved("price", "generic f").claim.assumes
    equal(E(xi**4).diff(C), E(price.formula(12 * xi**2)))
    assert E(6 * xi**2).subs({mu: sp.S.Half, C: 2}) == sp.Rational(27, 2)


def test_price_needs_a_continuous_gradient():
    """ReLU has H = 0 almost everywhere, yet its mean grows with the variance."""
    mean = sp.integrate(xi * sp.exp(-(xi**2) / (2 * C)) / sp.sqrt(2 * sp.pi * C), (xi, 0, sp.oo))
    equal(mean.diff(C).subs(C, 1), 1 / sp.sqrt(8 * sp.pi))


def test_theorem3():
    """d/dθ E f(ξ, θ) = E[gᵀμ′ + ½ tr(H C′) + ∂f/∂θ]."""
    proved("theorem3", "generic f")


def test_reparameterisation():
    """∇_R E f(μ + Rε) = E[g εᵀ], which agrees with Price's theorem for C = R Rᵀ."""
    proved("reparameterisation", "generic f")


def test_reparameterisation_transposed_is_false():
    """Not E[ε gᵀ]: take f = ξ₁², μ = 0 and R = [[1, 1], [0, 1]]."""
    refuted("reparameterisation-transposed", true=[[2, 2], [0, 0]], false=[[2, 0], [2, 0]])


def test_gaussian_kl():
    """KL(N(μ, C) ‖ N(0, I)) = ½ (tr C − log det C + μᵀμ − d)."""
    proved("gaussian-kl", "d ≤ 4")
    ratio = -((xi - mu) ** 2) / (2 * C) - sp.log(C) / 2 + xi**2 / 2
    equal(E(ratio), latent.gaussian_kl.formula(sp.Matrix([mu]), sp.Matrix([C])))


def test_rank_one_covariance():
    """For C⁻¹ = D + u uᵀ and η = 1/(1 + uᵀD⁻¹u):

    C = D⁻¹ − η D⁻¹u uᵀD⁻¹,  log det C = log η − log det D,  and C = R Rᵀ for R = (I − η/(1 + √η) D⁻¹u uᵀ) D^−½.
    """
    proved("rank-one-covariance", "d ≤ 3")


def test_free_energy_bound():
    """F = KL(q ‖ p(ξ)) − E_q log p(v | ξ) = −log p(v) + KL(q ‖ posterior), and the prior on θ is added once."""
    proved("free-energy-bound")
    # A linear model, whose posterior is Gaussian: there F is −log p(v).
    W, v, noise = sp.Matrix([[1, 0], [1, 1], [0, 2]]), sp.Matrix([1, 2, -1]), sp.eye(3) / 2
    mean, covariance, r = sp.Matrix([22, -4]) / 17, sp.Matrix([[11, -2], [-2, 5]]) / 51, matrix("r", 2)
    F = latent.gaussian_kl.formula(mean, covariance) - expectation(log_density(v, W * (mean + r), noise), r, covariance)
    equal(F, -log_density(v, sp.zeros(3, 1), W * W.T + noise))
    assert float(F) == pytest.approx(5.80065470396, abs=1e-11)


def test_free_energy_bound_prior_twice_is_false():
    """Not with p(ξ) also inside the expected log: take v | ξ ~ N(ξ, 1) and v = 0, at the posterior."""
    tight = sp.log(4 * sp.pi) / 2
    refuted("free-energy-bound-prior-twice", true=tight, false=tight + sp.log(2 * sp.pi) / 2 + sp.Rational(1, 4))


def test_free_energy_gradient():
    """With g = ∇ log p(v | ξ):  ∇_μ F = μ − E g,  ∇_R F = R − R⁻ᵀ − E[g εᵀ],  dF = ∇_μFᵀ dμ + tr(∇_R Fᵀ dR)."""
    proved("free-energy-gradient", "d ≤ 4")


def test_free_energy_gradient_halved_is_false():
    """Not with ½ on the data term: take the same model and q = N(0, r²), at r = 1."""
    refuted("free-energy-gradient-halved", true=1, false=sp.S.Half)
