"""The Itô process dx = h dt + σ dW, and Brownian motion for a metric g with determinant G. Indices are summed."""

import sympy as sp
from proofs.stating import equal, proved, refuted

from symgrad.proofs.library.diffusion import fokker_planck, manifold_fokker_planck
from symgrad.proofs.library.geometry import generator_drift
from symgrad.proofs.library.metrics import Chart, metrics

r, theta, phi, t = sp.symbols("r theta phi t", positive=True)


def test_ito_formula():
    """df = (∇fᵀh + ½ tr(∇²f σσᵀ)) dt + ∇fᵀσ dW."""
    proved("ito-formula", "n = 4, m = 3")


def test_ito_theorem3():
    """dX = μ′ dθ + B dW with B Bᵀ = C′ has the law N(μ, C), which gives Theorem 3 when C′ ⪰ 0."""
    proved("ito-theorem3")


def test_ito_covariance_swap_is_false():
    """Not σ′σ′ᵀ = C′: differentiate E ξ² for σ = θ, at θ = 1."""
    refuted("ito-covariance-swap", true=2, false=1)


def test_transition_moments():
    """Over the end point x of a short step from y:  E(x − y) = h dt  and  E(x − y)(x − y)ᵀ = σσᵀ dt."""
    proved("transition-moments", "n = 4")


def test_fokker_planck():
    """∂p/∂t = −∂_i(h_i p) + ½ ∂_i∂_j((σσᵀ)_ij p)."""
    proved("fokker-planck", "n ≤ 4")
    # The Ornstein–Uhlenbeck process dx = −x dt + √2 dW, from x = 1.
    x, variance = sp.Symbol("x", real=True), 1 - sp.exp(-2 * t)
    p = sp.exp(-((x - sp.exp(-t)) ** 2) / (2 * variance)) / sp.sqrt(variance)
    equal(p.diff(t), fokker_planck.formula(p, sp.Matrix([-x]), sp.Matrix([2]), sp.Matrix([x])))


def test_manifold_fokker_planck():
    """The same holds for √G p, where p is the density against volume."""
    proved("manifold-fokker-planck", "n ≤ 4")
    # For Brownian motion it is the heat equation.
    *_, m = metrics(2)
    drift = sp.Matrix([generator_drift.formula(m, i) / 2 for i in range(2)])
    rate = manifold_fokker_planck.formula(m.f, drift, sp.Matrix(2, 2, m.inverse), sp.Matrix(m.coordinates), m.G)
    equal(rate, m.laplacian(m.f) / 2)


def test_parallel_transport():
    """ėᵏ + Γᵏ_jl ẋʲ eˡ = 0 keeps inner products."""
    proved("parallel-transport", "any n")


def test_frame_bundle_drift():
    """dXⁱ = eⁱ_j ∘ dWʲ and deⁱ_j = −Γⁱ_kl eˡ_j eᵏ_m ∘ dWᵐ give X the Itô drift −½ gʲᵏ Γⁱ_jk."""
    proved("frame-bundle-drift", "any n")


def test_laplace_beltrami():
    """Δf = G^−½ ∂_j(G^½ gⁱʲ ∂_i f) = gⁱʲ ∂_i∂_j f + bⁱ ∂_i f, and Brownian motion's generator is ½Δ."""
    proved("laplace-beltrami", "any n")


def test_generator_without_half_is_false():
    """The generator is not Δ: apply it to cos θ on the unit sphere."""
    refuted("generator-without-half", true=-sp.cos(theta), false=-2 * sp.cos(theta))


def test_generator_drift():
    """bⁱ = G^−½ ∂_j(G^½ gⁱʲ) = −gʲᵏ Γⁱ_jk."""
    (cases,) = proved("generator-drift", "any n").steps.values()
    assert cases == ["any n", "n = 1", "n = 2", "n = 3", "n = 4"]
    sphere = Chart([theta, phi], sp.diag(1, sp.sin(theta) ** 2))
    equal([generator_drift.formula(sphere, i) for i in range(2)], [sp.cot(theta), 0])


def test_generator_drift_plus_sign_is_false():
    """Not bⁱ = +gʲᵏ Γⁱ_jk: take the radial part in the polar plane."""
    refuted("generator-drift-plus-sign", true=1 / r, false=-1 / r)


def test_generator_drift_without_volume_is_false():
    """Not bⁱ = ∂_j gⁱʲ: take the radial part in the polar plane."""
    refuted("generator-drift-without-volume", true=1 / r, false=0)
