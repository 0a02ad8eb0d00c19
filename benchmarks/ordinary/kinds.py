"""The models, as their users would write them. Statistical ones are in float64, and networks in float32."""

# ruff: noqa: C408
from __future__ import annotations

from typing import Any

from .problem import CASES, Input, kind

__all__ = ["CASES"]

BINARY, COUNT, POSITIVE = (Input(law=law) for law in ("binary", "count", "positive"))


def bernoulli(xp: Any, logit: Any, y: Any) -> Any:
    return xp.softplus(logit) - y * logit


@kind("float64", dict(w="D", b=""), dict(x=Input("D"), y=BINARY), dict(rows=700, D=12), dict(rows=12_000, D=450))
def logistic_regression(xp: Any, w: Any, b: Any, x: Any, y: Any) -> Any:
    return bernoulli(xp, x @ w + b, y)


@kind(
    "float32",
    dict(mu="D", L="DD", s="D"),
    dict(X=Input("ND"), y=Input("N", "binary"), noise=Input("D", is_draw=True)),
    dict(samples=16, N=300, D=10),
    dict(samples=64, N=4000, D=150),
)
def variational_logistic(xp: Any, mu: Any, L: Any, s: Any, X: Any, y: Any, noise: Any) -> Any:
    w = mu + noise @ (xp.tril(L, -1) + xp.diag(xp.exp(s))).T
    return xp.sum(bernoulli(xp, w @ X.T, y), -1) + xp.sum(w**2, -1) / 2 - xp.sum(s, -1)


@kind(
    "float32",
    dict(W="DK", b="K"),
    dict(x=Input("D"), y=Input(index="K")),
    dict(rows=600, D=13, K=3),
    dict(rows=10_000, D=300, K=20),
)
def softmax_regression(xp: Any, W: Any, b: Any, x: Any, y: Any) -> Any:
    return xp.cross_entropy(x @ W + b, y)


@kind(
    "float64",
    dict(w="D"),
    dict(x=Input("D"), exposure=POSITIVE, y=COUNT),
    dict(rows=400, D=6),
    dict(rows=150_000, D=25),
)
def poisson_regression(xp: Any, w: Any, x: Any, exposure: Any, y: Any) -> Any:
    return exposure * xp.exp(x @ w) - y * (x @ w)


@kind("float64", dict(w="D", s="", v=""), dict(x=Input("D"), y=Input()), dict(rows=250, D=5), dict(rows=60_000, D=40))
def robust_regression(xp: Any, w: Any, s: Any, v: Any, x: Any, y: Any) -> Any:
    nu, z = 2 + xp.exp(v), (y - x @ w) * xp.exp(-s)
    return (nu + 1) / 2 * xp.log1p(z**2 / nu) + (s + xp.log(nu) / 2 + xp.loggamma(nu / 2) - xp.loggamma((nu + 1) / 2))


@kind(
    "float64",
    dict(w="D", a="G", c="G", t="", s=""),
    dict(x=Input("D"), u=Input(), group=Input(index="G"), y=Input()),
    dict(rows=900, D=3, G=40),
    dict(rows=200_000, D=10, G=3000),
)
def group_effects(xp: Any, w: Any, a: Any, c: Any, t: Any, s: Any, x: Any, u: Any, group: Any, y: Any) -> Any:
    mean = x @ w + xp.exp(t) * (xp.rows(a, group) + xp.rows(c, group) * u)
    return ((y - mean) * xp.exp(-s)) ** 2 / 2 + s


@kind(
    "float64",
    dict(ability="P", difficulty="Q", slope="Q"),
    dict(person=Input(index="P"), item=Input(index="Q"), y=BINARY),
    dict(rows=2000, P=100, Q=20),
    dict(rows=300_000, P=6000, Q=150),
)
def item_response(xp: Any, ability: Any, difficulty: Any, slope: Any, person: Any, item: Any, y: Any) -> Any:
    return bernoulli(xp, xp.rows(xp.exp(slope), item) * (xp.rows(ability, person) - xp.rows(difficulty, item)), y)


@kind(
    "float64",
    dict(w="D", k=""),
    dict(x=Input("D"), t=POSITIVE, died=BINARY),
    dict(rows=450, D=7),
    dict(rows=80_000, D=30),
)
def weibull_survival(xp: Any, w: Any, k: Any, x: Any, t: Any, died: Any) -> Any:
    z = xp.exp(k) * (xp.log(t) - x @ w)
    return xp.exp(z) - died * (k + z)


@kind("float64", dict(w="D"), dict(X=Input("ND"), died=Input("N", "binary")), dict(N=450, D=7), dict(N=30_000, D=60))
def cox_survival(xp: Any, w: Any, X: Any, died: Any) -> Any:
    """The patients are sorted, with the longest time first."""
    return xp.sum(died * (xp.log(xp.cumsum(xp.exp(X @ w), 0)) - X @ w), -1)


@kind(
    "float32",
    dict(U="PK", V="QK", a="P", b="Q"),
    dict(user=Input(index="P"), item=Input(index="Q"), y=Input()),
    dict(rows=1500, P=200, Q=120, K=8),
    dict(rows=100_000, P=6000, Q=3700, K=48),
)
def matrix_factorisation(xp: Any, U: Any, V: Any, a: Any, b: Any, user: Any, item: Any, y: Any) -> Any:
    return (xp.sum(xp.rows(U, user) * xp.rows(V, item), -1) + xp.rows(a, user) + xp.rows(b, item) - y) ** 2


@kind(
    "float32",
    dict(U="DH", a="H", V="HH", b="H", W="HK", c="K"),
    dict(x=Input("D"), y=Input(index="K")),
    dict(rows=32, D=20, H=50, K=4),
    dict(rows=256, D=784, H=300, K=10),
)
def perceptron(xp: Any, U: Any, a: Any, V: Any, b: Any, W: Any, c: Any, x: Any, y: Any) -> Any:
    return xp.cross_entropy(xp.relu(xp.relu(x @ U + a) @ V + b) @ W + c, y)


@kind(
    "float32",
    {f"{name}{k}": shape for k in range(4) for name, shape in dict(U="DH", b="H", S="HD", T="HD").items()},
    dict(x=Input("D"), y=Input("D")),
    dict(rows=200, D=1, H=24),
    dict(rows=1000, D=16, H=128),
)
def coupling_flow(xp: Any, x: Any, y: Any, **p: Any) -> Any:
    """Four affine couplings of the halves x and y."""
    volume = 0
    for k in range(4):
        hidden = xp.tanh(x @ p[f"U{k}"] + p[f"b{k}"])
        s = xp.tanh(hidden @ p[f"S{k}"])
        x, y, volume = y * xp.exp(s) + hidden @ p[f"T{k}"], x, volume + xp.sum(s, -1)
    return xp.sum(x**2 + y**2, -1) / 2 - volume


@kind(
    "float32",
    dict(U="DH", M="HL", S="HL", V="LH", W="HD"),
    dict(x=Input("D", "binary"), eps=Input("KL")),
    dict(rows=20, D=64, H=40, L=4, K=5),
    dict(rows=64, D=784, H=200, L=30, K=20),
)
def weighted_autoencoder(xp: Any, U: Any, M: Any, S: Any, V: Any, W: Any, x: Any, eps: Any) -> Any:
    """Importance weights over K samples."""
    hidden = xp.tanh(x @ U)
    s = (hidden @ S)[..., None, :]
    z = (hidden @ M)[..., None, :] + xp.exp(s) * eps
    misfit = xp.sum(bernoulli(xp, xp.tanh(z @ V) @ W, x[..., None, :]), -1)
    return -xp.logsumexp(xp.sum((eps**2 - z**2) / 2 + s, -1) - misfit, -1)


@kind(
    "float32",
    dict(U="DH", V="HH", w="H"),
    dict(A=Input("NN", "weights"), X=Input("ND"), y=Input()),
    dict(rows=16, N=18, D=9, H=24),
    dict(rows=100, N=60, D=40, H=96),
)
def graph_convolution(xp: Any, U: Any, V: Any, w: Any, A: Any, X: Any, y: Any) -> Any:
    return (xp.mean(xp.relu(A @ xp.relu(A @ X @ U) @ V), -2) @ w - y) ** 2


@kind(
    "float32",
    dict(Q="DH", K="DH", V="DH", w="H"),
    dict(X=Input("ND"), y=Input()),
    dict(rows=8, N=20, D=12, H=16),
    dict(rows=40, N=150, D=64, H=64),
)
def self_attention(xp: Any, Q: Any, K: Any, V: Any, w: Any, X: Any, y: Any) -> Any:
    return (xp.mean(xp.tanh(xp.attend(X @ Q, X @ K, X @ V)), -2) @ w - y) ** 2


@kind(
    "float32",
    dict(E="NH", W="HH", V="HN"),
    dict(word=Input(index="N"), label=Input(index="N")),
    dict(steps=20, rows=8, N=1000, H=32),
    dict(steps=35, rows=20, N=6000, H=100),
)
def word_model(xp: Any, E: Any, W: Any, V: Any, word: Any, label: Any) -> Any:
    def step(h: Any, x: Any) -> Any:
        h = xp.tanh(x + h @ W)
        return [h], h

    return xp.cross_entropy(xp.scan(step, [xp.zeros(W.shape[0])], xp.rows(E, word))[1] @ V, label)


@kind(
    "float32",
    dict(A="DN", B="DN", C="DN", G="DD"),
    dict(x=Input("D"), y=Input("D")),
    dict(steps=50, rows=4, D=12, N=4),
    dict(steps=200, rows=12, D=96, N=16),
)
def selective_state_space(xp: Any, A: Any, B: Any, C: Any, G: Any, x: Any, y: Any) -> Any:
    rates = -xp.exp(A)

    def step(h: Any, dt: Any, x: Any, b: Any, c: Any) -> Any:
        h = xp.exp(dt[..., None] * rates) * h + (dt * x)[..., None] * b[..., None, :]
        return [h], xp.sum(h * c[..., None, :], -1)

    return xp.sum((xp.scan(step, [xp.zeros(A.shape)], xp.softplus(x @ G), x, x @ B, x @ C)[1] - y) ** 2, -1)


@kind(
    "float64",
    dict(A="KK", mu="K", s="K"),
    dict(y=Input()),
    dict(steps=400, K=3),
    dict(steps=250, rows=60, K=12),
)
def hidden_markov(xp: Any, A: Any, mu: Any, s: Any, y: Any) -> Any:
    """The scaled forward algorithm."""
    moves = xp.softmax(A, -1)

    def step(belief: Any, density: Any) -> Any:
        joint = (belief @ moves) * density
        evidence = xp.sum(joint, -1)
        return [joint / evidence[..., None]], evidence

    return -xp.log(xp.scan(step, [xp.mean(moves, 0)], xp.exp(-(((y[..., None] - mu) * xp.exp(-s)) ** 2) / 2 - s))[1])


@kind(
    "float32",
    dict(W="DK", A="KK"),
    dict(x=Input("D"), before=Input(index="K"), tag=Input(index="K")),
    dict(steps=15, rows=10, D=20, K=5),
    dict(steps=45, rows=64, D=100, K=23),
    rewrite="by_products",
)
def random_field(xp: Any, W: Any, A: Any, x: Any, before: Any, tag: Any, by_products: bool = False) -> Any:
    """A linear chain, whose forward algorithm is in logarithms."""
    scores, factors = x @ W, xp.exp(A)

    def step(alpha: Any, score: Any) -> Any:
        if not by_products:
            return [xp.logsumexp(alpha[..., None] + A, -2) + score], None
        shift = xp.stop_gradient(xp.max(alpha, -1))[..., None]
        return [xp.log(xp.exp(alpha - shift) @ factors) + shift + score], None

    (alpha,), _ = xp.scan(step, [xp.zeros(A.shape[0])], scores)
    return xp.logsumexp(alpha, -1) - xp.sum_over_time(xp.pick(scores, tag) + A[before, tag])


def kalman(xp: Any, T: Any, z: Any, q: Any, r: Any, y: Any, *seen: Any) -> Any:
    noise = xp.diag(xp.exp(q))

    def step(a: Any, P: Any, y: Any, *seen: Any) -> Any:
        v, F = y - a @ z, P @ z @ z + xp.exp(r)
        gain = P @ z / F[..., None] * (seen[0][..., None] if seen else 1)
        P = P - gain[..., None] * (P @ z)[..., None, :]
        return [(a + gain * v[..., None]) @ T.T, T @ P @ T.T + noise], (xp.log(F) + v**2 / F) / 2

    return xp.scan(step, [xp.zeros(q.shape), noise], y, *seen)[1] * (seen[0] if seen else 1)


FILTER = dict(T="NN", z="N", q="N", r="")


@kind("float64", FILTER, dict(y=Input()), dict(steps=300, N=6), dict(steps=300, N=40), dict(steps=100, rows=200, N=6))
def kalman_filter(xp: Any, **arrays: Any) -> Any:
    """The covariance reads no data, so it can be computed once for all the series."""
    return kalman(xp, **arrays)


@kind("float64", FILTER, dict(y=Input(), seen=BINARY), dict(steps=100, rows=200, N=6), dict(steps=80, rows=30, N=20))
def kalman_with_gaps(xp: Any, T: Any, z: Any, q: Any, r: Any, y: Any, seen: Any) -> Any:
    return kalman(xp, T, z, q, r, y, seen)
