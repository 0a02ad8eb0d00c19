"""More such models, which were written after the kernels had been tuned on the others."""

# ruff: noqa: C408
from __future__ import annotations

import functools
from typing import Any

from .kinds import BINARY, COUNT, POSITIVE, bernoulli
from .problem import Input, Ordinary, kind

CASES: list[Ordinary] = []
further = functools.partial(kind, cases=CASES)


def squared_distances(xp: Any, x: Any, centres: Any, by_products: bool) -> Any:
    if by_products:
        return xp.sum(x**2, -1)[..., None] - 2 * x @ centres.T + xp.sum(centres**2, -1)
    return xp.sum((x[..., None, :] - centres) ** 2, -1)


@further("float64", dict(w="D", k=""), dict(x=Input("D"), y=COUNT), dict(rows=500, D=8), dict(rows=70_000, D=20))
def negative_binomial(xp: Any, w: Any, k: Any, x: Any, y: Any) -> Any:
    r, z = xp.exp(k), x @ w - k
    return (r + y) * xp.softplus(z) - y * z - xp.loggamma(y + r) + xp.loggamma(r)


@further("float64", dict(w="D", v="D"), dict(x=Input("D"), y=COUNT), dict(rows=600, D=5), dict(rows=90_000, D=18))
def zero_inflated_poisson(xp: Any, w: Any, v: Any, x: Any, y: Any) -> Any:
    rate, logit = x @ w, x @ v
    count = y * rate - xp.exp(rate)
    return xp.softplus(logit) - xp.where(y > 0, count, xp.logaddexp(logit, count))


@further(
    "float64",
    dict(w="D", c="K"),
    dict(X=Input("KD"), y=Input(index="K")),
    dict(rows=800, K=4, D=6),
    dict(rows=20_000, K=12, D=25),
)
def conditional_logit(xp: Any, w: Any, c: Any, X: Any, y: Any) -> Any:
    return xp.cross_entropy(X @ w + c, y)


@further(
    "float64",
    dict(w="D", c="K"),
    dict(x=Input("D"), y=Input(index="K")),
    dict(rows=700, K=5, D=6),
    dict(rows=60_000, K=7, D=22),
)
def ordinal_regression(xp: Any, w: Any, c: Any, x: Any, y: Any) -> Any:
    gaps = xp.exp(c)
    upper = xp.rows(xp.cumsum(gaps, 0), y) - x @ w
    return -xp.log(xp.sigmoid(upper) - xp.sigmoid(upper - xp.rows(gaps, y)))


@further(
    "float64",
    dict(M="KD", S="KD", a="K"),
    dict(x=Input("D")),
    dict(rows=500, K=3, D=2),
    dict(rows=10_000, K=20, D=30),
    rewrite="by_products",
)
def diagonal_mixture(xp: Any, M: Any, S: Any, a: Any, x: Any, by_products: bool = False) -> Any:
    if by_products:
        precision = xp.exp(-2 * S)
        misfit = x**2 @ precision.T / 2 - x @ (M * precision).T + xp.sum(M**2 * precision / 2 + S, -1)
    else:
        misfit = xp.sum(((x[..., None, :] - M) * xp.exp(-S)) ** 2 / 2 + S, -1)
    return -xp.logsumexp(a - xp.logsumexp(a, -1) - misfit, -1)


@further(
    "float32", dict(W="NK", H="KD"), dict(Y=Input("ND", "count")), dict(N=60, D=40, K=5), dict(N=1500, D=900, K=30)
)
def poisson_factorisation(xp: Any, W: Any, H: Any, Y: Any) -> Any:
    rate = xp.exp(W) @ xp.exp(H)
    return xp.sum(xp.sum(rate - Y * xp.log(rate), -1), -1)


@further(
    "float32",
    dict(U="NH", V="NH"),
    dict(word=Input(index="N"), near=Input(index="N"), far=Input("K", index="N")),
    dict(rows=128, N=500, H=24, K=5),
    dict(rows=4096, N=20_000, H=100, K=10),
)
def skip_gram(xp: Any, U: Any, V: Any, word: Any, near: Any, far: Any) -> Any:
    u = xp.rows(U, word)
    return xp.softplus(-xp.sum(u * xp.rows(V, near), -1)) + xp.sum(
        xp.softplus(xp.sum(u[..., None, :] * xp.rows(V, far), -1)), -1
    )


@further(
    "float32",
    dict(V="NH", w="N"),
    dict(field=Input("K", index="N"), y=BINARY),
    dict(rows=256, N=300, H=8, K=6),
    dict(rows=8192, N=30_000, H=16, K=26),
)
def factorisation_machine(xp: Any, V: Any, w: Any, field: Any, y: Any) -> Any:
    v = xp.rows(V, field)
    return bernoulli(xp, xp.sum(xp.rows(w, field), -1) + xp.sum(xp.sum(v, -2) ** 2 - xp.sum(v**2, -2), -1) / 2, y)


@further(
    "float32",
    {f"{n}{k}": s for k in range(2) for n, s in dict(g="D", U="DH", V="HD").items()} | dict(w="D"),
    dict(x=Input("D"), y=Input()),
    dict(rows=48, D=16, H=48),
    dict(rows=512, D=128, H=384),
)
def residual_network(xp: Any, x: Any, y: Any, w: Any, **p: Any) -> Any:
    for k in range(2):
        z = x - xp.mean(x, -1)[..., None]
        a = (z / xp.sqrt(xp.mean(z**2, -1) + 1e-5)[..., None] * p[f"g{k}"]) @ p[f"U{k}"]
        x = x + (a * xp.sigmoid(a)) @ p[f"V{k}"]
    return (x @ w - y) ** 2


@further(
    "float32",
    dict(U="DH", b="H", A="HK", M="HK", S="HK"),
    dict(x=Input("D"), y=Input()),
    dict(rows=300, D=1, H=20, K=3),
    dict(rows=4000, D=20, H=64, K=10),
)
def mixture_density_network(xp: Any, U: Any, b: Any, A: Any, M: Any, S: Any, x: Any, y: Any) -> Any:
    h = xp.tanh(x @ U + b)
    return xp.logsumexp(h @ A, -1) - xp.logsumexp(
        h @ A - h @ S - ((y[..., None] - h @ M) * xp.exp(-(h @ S))) ** 2 / 2, -1
    )


@further(
    "float32",
    dict(U="DH", V="DH"),
    dict(X=Input("ND"), Y=Input("ND")),
    dict(N=32, D=24, H=16),
    dict(N=512, D=256, H=128),
)
def contrastive_pairs(xp: Any, U: Any, V: Any, X: Any, Y: Any) -> Any:
    a, b = (z / xp.sqrt(xp.sum(z**2, -1))[..., None] for z in (X @ U, Y @ V))
    return xp.sum(xp.logsumexp(10 * a @ b.T, -1) - 10 * xp.sum(a * b, -1), -1)


@further(
    "float64", dict(Z="ND"), dict(T=Input("NN", "positive")), dict(N=40, D=2), dict(N=700, D=3), rewrite="by_products"
)
def multidimensional_scaling(xp: Any, Z: Any, T: Any, by_products: bool = False) -> Any:
    return xp.sum(xp.sum((xp.sqrt(squared_distances(xp, Z, Z, by_products) + 1e-3) - T) ** 2, -1), -1)


@further(
    "float64",
    dict(m="K", A="KK", b="K"),
    dict(gap=POSITIVE, mark=Input(index="K")),
    dict(steps=800, K=3),
    dict(steps=400, rows=50, K=15),
)
def hawkes_process(xp: Any, m: Any, A: Any, b: Any, gap: Any, mark: Any) -> Any:
    def step(h: Any, gap: Any, jump: Any) -> Any:
        left = h * xp.exp(-gap[..., None] * xp.exp(b))
        return [left + jump], left

    left = xp.scan(step, [xp.zeros(m.shape)], gap, xp.rows(xp.exp(A), mark))[1]
    return xp.sum(gap[..., None] * (xp.exp(m) + left), -1) - xp.log(xp.pick(xp.exp(m) + left, mark))


@further("float64", dict(a="", b="", c=""), dict(y=Input()), dict(steps=150), dict(steps=200, rows=1000))
def damped_trend(xp: Any, a: Any, b: Any, c: Any, y: Any) -> Any:
    def step(level: Any, trend: Any, y: Any) -> Any:
        trend = xp.sigmoid(c) * trend
        error = y - level - trend
        return [level + trend + xp.sigmoid(a) * error, trend + xp.sigmoid(a) * xp.sigmoid(b) * error], error

    return xp.scan(step, [0 * a, 0 * a], y)[1] ** 2


@further(
    "float32",
    dict(U="DH", a="H", V="HH", w="H"),
    dict(X=Input("ND"), y=Input()),
    dict(rows=16, N=10, D=3, H=16),
    dict(rows=64, N=200, D=6, H=64),
)
def deep_set(xp: Any, U: Any, a: Any, V: Any, w: Any, X: Any, y: Any) -> Any:
    return (xp.tanh(xp.max(xp.relu(xp.relu(X @ U + a) @ V), -2)) @ w - y) ** 2


@further(
    "float64",
    dict(C="KD", s="K", w="K"),
    dict(x=Input("D"), y=Input()),
    dict(rows=300, K=12, D=2),
    dict(rows=5000, K=200, D=8),
    rewrite="by_products",
)
def radial_basis(xp: Any, C: Any, s: Any, w: Any, x: Any, y: Any, by_products: bool = False) -> Any:
    return (xp.exp(-squared_distances(xp, x, C, by_products) * xp.exp(s - 1)) @ w - y) ** 2


@further(
    "float32",
    dict(W="NK", H="KD"),
    dict(Y=Input("ND"), M=Input("ND", "binary")),
    dict(N=60, D=40, K=5),
    dict(N=1500, D=900, K=30),
)
def matrix_completion(xp: Any, W: Any, H: Any, Y: Any, M: Any) -> Any:
    return xp.sum(xp.sum(M * (W @ H - Y) ** 2, -1), -1)
