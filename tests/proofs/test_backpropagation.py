"""Backpropagation through time, for the network

    z_t = U x_t + W h_{t-1} + B,   h_t = f(z_t),   o_t = V h_t + C,   y_t = g(o_t),   L = Σ_t e_t(y_t)

with generic f, g and e. `symgrad prove NAME --show` prints the steps of a proof.
"""

import sympy as sp
from proofs.stating import proved, refuted

from symgrad.proofs.library.network import Backward, f_prime, g_prime
from symgrad.proofs.library.recurrent import bptt, softmax_pullback

HALF = sp.S.Half


def test_bptt_output():
    """q_t = ∂l_t/∂y_t ⊙ g′(o_t),  ∂L/∂V = Σ q_t h_tᵀ  and  ∂L/∂C = Σ q_t."""
    proved("bptt-output", "any T, any sizes")


def test_bptt_recursion():
    """∂L/∂z_t = δ_t = (Vᵀq_t + Wᵀδ_{t+1}) ⊙ f′(z_t), with δ_{T+1} = 0."""
    proved("bptt-recursion", "any T, any sizes")


def test_bptt_weights():
    """∂L/∂U = Σ δ_t x_tᵀ,  ∂L/∂W = Σ δ_t h_{t-1}ᵀ  and  ∂L/∂B = Σ δ_t."""
    proved("bptt-weights", "any T, any sizes")


def test_bptt_input():
    """∂L/∂x_t = Uᵀδ_t."""
    proved("bptt-input", "any T, any sizes")


def test_bptt_causality():
    """∂l_k/∂z_t = 0 for k < t."""
    proved("bptt-causality", "any T, any sizes")


def test_bptt():
    """One step's identity telescopes over t, so all of the above hold for every T."""
    stated = Backward(
        o=lambda s, k: s.w(k) * g_prime(s.o(k)),
        z=lambda s, i: (
            (s.K.sum(lambda k: s.q(k) * s.V(k, i)) + s.H.sum(lambda j: s.delta_next(j) * s.W(j, i))) * f_prime(s.z(i))
        ),
    )
    assert bptt.holds_for(stated)
    in_general, unrolled = proved("bptt", "any T, any sizes").steps.values()
    assert in_general == ["any sizes"]
    assert "T = 4, D = 3, H = 2, K = 1" in unrolled


def test_reverse_mode_bptt():
    """The compiler's reverse mode, run on this network, writes a graph with the value of those formulas."""
    proved("reverse-mode-bptt", "generic f, g and e")


def test_softmax_pullback():
    """For y = softmax(o) and w = ∂l/∂y:  ∂l/∂o = y ⊙ (w − y·w)."""
    assert softmax_pullback.holds_for(lambda K, y, w, k: y(k) * w(k) - y(k) * K.sum(lambda j: w(j) * y(j)))
    proved("softmax-pullback", "any K")


def test_softmax_elementwise_is_false():
    """Not w ⊙ g′(o): take l = −log y₁ at o = (0, 0)."""
    refuted("softmax-elementwise", true=[-HALF, HALF], false=[-HALF, 0])
