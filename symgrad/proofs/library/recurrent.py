"""Backpropagation through time for the basic recurrent network."""

# A sum calls its lambda at once, so a loop variable cannot change under it.
# ruff: noqa: B023

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterator

import sympy as sp

from ..algebra.generic import differential, function, gradient, matrix, partial
from ..algebra.indices import Axis, tensor
from ..checker import Step, Witness, claim, refutation
from .network import AXES, AnyStep, Backward, Unrolled, f_prime, g_prime

NETWORK = (
    r"$z_t = U x_t + W h_{t-1} + B$, $h_t = f(z_t)$, $o_t = V h_t + C$, $y_t = g(o_t)$, $l_t = e_t(y_t)$ and "
    r"$L = \sum_t l_t$, for $t = 1, \dots, T$.",
    r"$f$ and $g$ are differentiable and act entry by entry, each $e_t$ is differentiable, and $h_0$ is given.",
)
SCOPE, INDUCTION = "any T, any sizes, generic f, g and e", ("Induction on $t$.",)
_of_the_network = functools.partial(claim, hypotheses=NETWORK, scope=SCOPE, assumes=INDUCTION, formula=Backward())
SIZES = {"T": 3, "D": 2, "H": 3, "K": 2}

Q = r"q_t = \frac{\partial l_t}{\partial y_t} \odot g'(o_t)"
DELTA = r"\delta_t = (V^\top q_t + W^\top \delta_{t+1}) \odot f'(z_t), \quad \delta_{T+1} = 0"

UNTRANSPOSED = Backward(carried=lambda s, i: s.H.sum(lambda j: s.W(i, j) * s.delta_next(j)) * f_prime(s.z(i)))


def _balance(backward: Backward, varied: Collection[str]) -> Iterator[Step]:
    """The step identity and its sum over time, when the quantities in `varied` change."""
    s = AnyStep(backward, [*varied, "h_before"])
    incoming, outgoing = s.carry(s.delta, s.h_before), s.carry(s.delta_next, s.h)
    pairing = sum(s.paired(name) for name in varied)
    yield Step(
        r"Let $P_t$ pair each gradient that step $t$ contributes with its differential. Then "
        r"$dl_t + \delta_{t+1}^\top W dh_t - \delta_t^\top W dh_{t-1} = P_t$. The sum over $t$ telescopes to "
        r"$dL = \sum_t P_t$, as $dh_0 = 0$ and $\delta_{T+1} = 0$.",
        s.dl() + outgoing - incoming,
        pairing,
        "any sizes",
    )


def _unrolled(backward: Backward, names: Collection[str], **sizes: int) -> Step:
    network = Unrolled(backward, **(sizes or SIZES))
    claimed = {entry: value for name in names for entry, value in network.gradients(name).items()}
    return Step(
        "With nothing assumed, the formulas equal the partial derivatives of the unrolled network.",
        [partial(sp.Add(*network.losses), entry) for entry in claimed],
        list(claimed.values()),
        network.label,
    )


@_of_the_network(
    "bptt-output",
    "Gradients of the output layer",
    statement=[
        Q,
        r"\frac{\partial L}{\partial V} = \sum_t q_t h_t^\top, \quad \frac{\partial L}{\partial C} = \sum_t q_t",
    ],
    mutants={
        "$h_{t-1}$ for $h_t$": Backward(V=lambda s, k, i: s.q(k) * s.h_before(i)),
        "$q_t$ without $g'$": Backward(o=lambda s, k: s.w(k)),
    },
)
def bptt_output(backward: Backward) -> Iterator[Step]:
    yield from _balance(backward, "oVC")
    yield _unrolled(backward, "oVC")


@_of_the_network(
    "bptt-recursion",
    "The backward recursion",
    statement=[r"\frac{\partial L}{\partial z_t} = \delta_t", DELTA],
    mutants={r"$W$ for $W^\top$": UNTRANSPOSED, "no term from later steps": Backward(carried=lambda s, i: 0)},
)
def bptt_recursion(backward: Backward) -> Iterator[Step]:
    s = AnyStep(backward, "z")
    dz = s.own["z"]
    yield Step(
        r"The local part: $\partial l_t / \partial z_t = (V^\top q_t) \odot f'(z_t)$.",
        s.dl(),
        s.H.sum(lambda i: backward.local(s, i) * dz(i)),
        "any sizes",
    )
    yield Step(
        r"From later steps: a gradient $\delta$ for $z_{t+1}$ gives $(W^\top \delta) \odot f'(z_t)$ for $z_t$.",
        s.carry(s.delta_next, s.h),
        s.H.sum(lambda i: backward.carried(s, i) * dz(i)),
        "any sizes",
    )
    yield from _balance(backward, "z")
    yield _unrolled(backward, "z")


@_of_the_network(
    "bptt-weights",
    "Gradients of the recurrent layer",
    statement=[
        r"\frac{\partial L}{\partial U} = \sum_t \delta_t x_t^\top, \quad "
        r"\frac{\partial L}{\partial W} = \sum_t \delta_t h_{t-1}^\top, \quad "
        r"\frac{\partial L}{\partial B} = \sum_t \delta_t"
    ],
    mutants={
        "$h_t$ for $h_{t-1}$": Backward(W=lambda s, i, j: s.delta(i) * s.h(j)),
        "the gradient of $W$ transposed": Backward(W=lambda s, i, j: s.delta(j) * s.h_before(i)),
    },
)
def bptt_weights(backward: Backward) -> Iterator[Step]:
    yield from _balance(backward, "UWB")
    yield _unrolled(backward, "UWB")


@_of_the_network(
    "bptt-input",
    "Gradient of the input",
    statement=[r"\frac{\partial L}{\partial x_t} = U^\top \delta_t"],
    mutants={r"$\delta_{t+1}$ for $\delta_t$": Backward(x=lambda s, a: s.H.sum(lambda i: s.U(i, a) * s.delta_next(i)))},
)
def bptt_input(backward: Backward) -> Iterator[Step]:
    yield from _balance(backward, "x")
    yield _unrolled(backward, "x")


@_of_the_network(
    "bptt-causality",
    "A loss does not depend on later steps",
    statement=[r"\frac{\partial l_k}{\partial z_t} = 0 \quad \text{for } k < t"],
    formula=lambda k, t: k < t,
    mutants={r"$k \le t$": lambda k, t: k <= t, "$k > t$": lambda k, t: k > t},
)
def bptt_causality(independent: Callable[[int, int], bool]) -> Iterator[Step]:
    s = AnyStep(Backward(), varied=())
    yield Step(
        "A step before $t$ is not itself varied, so $dh_{k-1} = 0$ gives $dh_k = 0$ and $dl_k = 0$.",
        [s.d(s.h(*s.H.indices)), s.dl()],
        [0, 0],
        "any sizes",
        zero=True,
    )
    network = Unrolled(Backward(), **SIZES)
    slopes = [
        (partial(loss, network.variable("z", t)(i)), independent(k, t))
        for k, loss in enumerate(network.losses)
        for t, step in enumerate(network.steps)
        for i in step.H.indices
    ]
    yield Step(
        r"With nothing assumed, striking these out of $\partial l / \partial z$, unrolled, changes nothing.",
        [slope for slope, _ in slopes],
        [0 if struck else slope for slope, struck in slopes],
        network.label,
    )


@_of_the_network(
    "bptt",
    "Backpropagation through time",
    statement=[
        Q,
        DELTA,
        r"dL = \sum_t q_t^\top (dV h_t + dC) + \delta_t^\top (dU x_t + dW h_{t-1} + dB + U dx_t)",
    ],
    mutants={
        r"$W$ for $W^\top$": UNTRANSPOSED,
        "$g'$ at $y_t$": Backward(o=lambda s, k: s.w(k) * g_prime(function("g")(s.o(k)))),
    },
)
def bptt(backward: Backward) -> Iterator[Step]:
    yield from _balance(backward, AXES)
    yield _unrolled(backward, AXES, T=1, D=1, H=1, K=1)
    yield _unrolled(backward, AXES, T=4, D=3, H=2, K=1)


def _softmax(K: Axis, o: Callable) -> Callable:
    total = K.sum(lambda k: sp.exp(o(k)))
    return lambda k: sp.exp(o(k)) / total


def _elementwise_pullback(K: Axis, y: Callable, w: Callable, k: int) -> sp.Expr:
    return w(k) * y(k) * (1 - y(k))


@claim(
    "softmax-pullback",
    "The gradient through a softmax",
    statement=[r"\frac{\partial l}{\partial o} = y \odot (w - y^\top w)"],
    hypotheses=[r"$y = \mathrm{softmax}(o)$ has $K$ entries, and $w = \partial l / \partial y$."],
    scope="any K, generic loss",
    formula=lambda K, y, w, k: y(k) * (w(k) - K.sum(lambda j: y(j) * w(j))),
    mutants={"only the diagonal of the Jacobian": _elementwise_pullback},
)
def softmax_pullback(pullback: Callable) -> Iterator[Step]:
    o, do, w = tensor("o"), tensor("do"), tensor("w")
    for K in (Axis("K"), Axis("K", 2), Axis("K", 4)):
        y = _softmax(K, o)
        yield Step(
            r"$w^\top dy = (y \odot (w - y^\top w))^\top do$.",
            K.sum(lambda k: w(k) * differential(y(k), {o: do})),
            K.sum(lambda k: pullback(K, y, w, k) * do(k)),
            K,
        )


@refutation(
    "softmax-elementwise",
    "Softmax treated as if it acted entry by entry",
    statement=[r"\frac{\partial l}{\partial o} = w \odot y \odot (1 - y)"],
    formula=_elementwise_pullback,
    correct=softmax_pullback,
    case=r"$l = -\log y_1$ at $o = (0, 0)$",
)
def softmax_elementwise() -> Witness:
    K, o = Axis("K", 2), matrix("o", 2)
    y = _softmax(K, o.__getitem__)
    w = sp.Matrix([-1 / y(0), 0])
    origin = dict.fromkeys(o, 0)
    return Witness(
        gradient(-sp.log(y(0)), o).T.subs(origin),
        lambda pullback: sp.Matrix([[pullback(K, y, w.__getitem__, k) for k in K.indices]]).subs(origin),
    )
