"""A model for each kind of kernel."""

from harness.problems import Filter, Layers
from support.interface.test_sampling import Noisy

import symgrad as sg
from symgrad.models.garch import Garch
from symgrad.models.langevin import Langevin
from symgrad.models.lstm import LSTM


class Matrices(sg.Model):
    """A state that is a matrix, with products, factorisations, slices and reductions over time."""

    N, M = sg.size(), sg.size()
    A, B = sg.param(N, N), sg.param(M, N)
    x, picks, P = sg.series(M), sg.series(M, index=N), sg.state(N, M)

    P.init = B.T * sg.max_over_time(x)
    P.next = sg.tanh(A @ P + B.T * x)
    S = P.next @ P.next.T / M + sg.eye(N)
    y = sg.output(sg.solve(S, x @ B)[picks])
    loss = sg.sum_over_time(sg.mean(y**2) + sg.logdet(S) + sg.mean(sg.cholesky(S))) + sg.mean(P.final[0] ** 2)


class Tensors(sg.Model):
    """A state of rank 3, with every kind of view and of reduction."""

    N, M = sg.size(), sg.size()
    A, x, S = sg.param(N, 3, M), sg.series(2, N, M), sg.state(N, 3, M)

    mixed = sg.roll(S, 2, axis=2)[::-1] * A + sg.pad(x, ((1, 0), (0, 0), (0, 0))).transpose(1, 0, 2)
    S.next = sg.tanh(sg.cumsum(mixed, axis=2) / M - sg.cumsum(mixed, axis=0) / N)
    y = sg.output(sg.softmax(sg.pad(S.next, 1)[::2, :, ::-3], axis=(0, 2)).T.reshape(5, -1))
    loss = sg.mean(y**2) + sg.mean(sg.norm(S.next, axis=(0, 1)) * sg.min(sg.stack([x, -x], axis=3), axis=(0, 1, 3)))


class NoisyTensors(sg.Model, scheme="milstein"):
    N, M = sg.size(), sg.size()
    m, s, level = sg.param(2, N, M), sg.param(N, 1, init=0.5), sg.data(M)
    x, dW = sg.state(2, N, M), sg.wiener(2, N, M)

    start = sg.normal(m + level, std=s)
    x.init = start
    x.d = (sg.roll(x, 1, axis=2) - x[::-1]) * sg.dt + s * sg.cos(x) * dW
    loss = sg.mean(sg.cumsum(x.final, axis=1) ** 2) / N


class Factored(sg.Model):
    """Stacks that are factored for the call and for each example: definite, general and triangular."""

    K, D = sg.size(), sg.size()
    R, x = sg.param(K, D, D), sg.data(K, D)

    C = sg.sin(R) @ sg.sin(R).mT / D + sg.eye(D)
    A = C + sg.tanh(x[:, :, None] * R[:, 0, None]) / (2 * D)
    white = sg.solve(sg.cholesky(C), x[..., None])
    y = sg.output(sg.solve(A, white)[..., 0])
    loss = sg.mean(y**2) + sg.mean(sg.logdet(A) + sg.logdet(C)) + sg.mean(sg.expm(A))


class Timeless(sg.Model):
    D, H, K = sg.size(), sg.size(), sg.size()
    U, V, b = sg.param(H, D), sg.param(H, K), sg.param(H)
    x, label = sg.data(D), sg.data(index=K)

    y = sg.output(sg.log_softmax(sg.tanh(U @ x + b) @ V))
    loss = -y[label]


class Regression(sg.Model):
    """Rows with no answer are left out."""

    D = sg.size()
    w, b, x, y = sg.param(D), sg.param(), sg.data(D), sg.data()

    z = w @ x + b
    p = sg.output(sg.sigmoid(z))
    loss = sg.where(sg.isnan(y), 0, sg.softplus(z) - y * z)
    penalty = sg.sum(w**2) / 2


class Frailty(sg.Model):
    """Scalars that go abreast, between lookups and two tables."""

    D, E, G = sg.size(), sg.size(), sg.size()
    w, v, effect, shape = sg.param(D), sg.param(E), sg.param(G), sg.param()
    x, u, t, group = sg.data(D), sg.data(E), sg.data(), sg.data(index=G)

    z = sg.output(sg.exp(shape) * (sg.log1p(t**2) - x @ w + sg.tanh(effect[group])))
    spread = sg.exp(sg.sum(u * v) / 4)
    loss = sg.log1p(z**2 / spread) + sg.sin(z * effect[group]) + sg.sum(w * x**2)


class Cohort(sg.Model):
    """A whole table as the matrix of one example, times a vector from either side."""

    N, D = sg.size(), sg.size()
    w, v, X, died = sg.param(D), sg.param(N), sg.data(N, D), sg.data(N)

    z = sg.output(X @ w)
    loss = sg.mean(died * (sg.log(sg.cumsum(sg.exp(z / D))) - z)) + sg.mean(sg.tanh(v @ X / N))


class Completion(sg.Model):
    """One example of large matrices: products of parameters and of data, heads, sums both ways, a shifted view."""

    N, D, K = sg.size(), sg.size(), sg.size()
    W, H, U, Y = sg.param(N, K), sg.param(K, D), sg.param(2, D, K), sg.data(N, D)

    gap = sg.output(sg.tanh(W @ H) - Y)
    shares = sg.mean(sg.softmax(gap @ U / D), 0) * sg.softmax(W, 0)
    loss = sg.mean(sg.pad(gap, 1)[2:, :-2] * gap) + sg.mean(sg.tanh(shares.T @ Y)) + sg.mean(sg.sum(gap, 0) ** 2) / N


class Panel(sg.Model):
    """A Kalman filter, whose covariance reads no data."""

    N = sg.size()
    T, z, q, y = sg.param(N, N), sg.param(N), sg.param(N), sg.series()
    a, P = sg.state(N), sg.state(N, N)

    P.init = sg.diag(sg.exp(q))
    v, F = y - a @ z, P @ z @ z + 1
    gain = P @ z / F
    a.next = T @ (a + gain * v)
    P.next = T @ (P - sg.outer(gain, P @ z)) @ T.T + P.init
    loss = sg.sum_over_time(sg.log(F) + v**2 / F) + a.final @ P.final @ a.final
    penalty = sg.sum(T**2)


class Chain(sg.Model):
    """The forward algorithm in logarithms."""

    K = sg.size()
    A, x, alpha = sg.param(K, K), sg.series(K), sg.state(K)

    alpha.next = sg.logsumexp(alpha[:, None] + A + x, axis=0)
    y = sg.output(alpha.next)
    loss = sg.logsumexp(alpha.final)


class Posterior(sg.Model):
    """Its samples share their example's matrix."""

    N, D = sg.size(), sg.size()
    mu, s, X, y = sg.param(D), sg.param(D), sg.data(N, D), sg.data(N)

    w = sg.normal(mu, std=sg.exp(s) / D)
    loss = sg.log1p(sg.mean(sg.softplus(X @ w) - y * sg.tanh(X @ w)) ** 2)


class Multinomial(sg.Model):
    """With an effect for each group."""

    D, K, G = sg.size(), sg.size(), sg.size()
    W, effect, scale = sg.param(K, D), sg.param(G, K), sg.param()
    x, group, label = sg.data(D), sg.data(index=G), sg.data(index=K)

    y = sg.output(sg.log_softmax(W @ x + sg.exp(scale) * effect[group]))
    loss = -y[label]


class Indexed(sg.Model):
    """Integers on the tape and in states, and picks that idle lanes would send outside their arrays."""

    N, K = sg.size(), sg.size()
    T, path = sg.param(K, K), sg.param(2, N)
    x, token, offset = sg.series(K), sg.series(index=N), sg.data(index=K)
    last, places, h = sg.state(index=K), sg.state(K, index=N), sg.state(K)

    last.next = sg.argmax(x * (1 + sg.arange(K) // (last + 1)))
    places.next = (places * 3 + token - sg.arange(K)) % N
    early = sg.where(sg.time < N, path[:, sg.time], 0)
    h.next = sg.tanh(h / 2 + T[last, K - 1 - sg.arange(K)] * path[1, places.next] + x[(offset + sg.arange(K)) % K])
    seen = sg.output(places.next // (offset + 1))
    y = sg.output(h.next[::-1] * path[0, N - 1 - token])
    loss = sg.mean(y**2) + sg.sum(early**2) * T[last.next, last] + x[last]


class NoisyIndexed(sg.Model):
    K = sg.size()
    A, reward, token = sg.param(K, K), sg.data(K), sg.state(index=K)

    z = sg.normal(A[token], std=1, per_step=True)
    token.next = (token + (z[0] > 0) + sg.time) % K
    loss = reward[token.next] * A[token, token.next]


class Jumping(sg.Model):
    """The score estimator, and so a pilot run."""

    D, K = sg.size(), sg.size()
    W, s, x = sg.param(K, D), sg.param(K, init=1), sg.data(D)

    xi = sg.normal(W @ x, std=s, estimator="score")
    loss = sg.mean(sg.Heaviside(xi) * xi**2 + sg.cos(xi))


class Choosing(sg.Model):
    """Every draw from uniform noise. No law is rounded, so both back ends take the same outcomes."""

    K = sg.size()
    A, rates, token, x = sg.param(K, 2, K), sg.param(K), sg.state(index=K), sg.series(K)

    words, coins = sg.categorical(p=abs(A[token])), sg.bernoulli(sg.Min(abs(x), 1))
    counts = sg.output(sg.poisson(32 * abs(rates), per_step=True))
    token.next = (words[0] + words[1]) % K
    loss = sg.mean(coins * sg.uniform(rates - 1, rates) + counts / 32) * x[token.next]


class Correlated(sg.Model):
    K = sg.size()
    R, x = sg.param(K, K), sg.data(K)

    xi = sg.normal(x, cov=R @ R.T + sg.eye(K), estimator="price")
    loss = sg.mean(sg.cos(xi))


class Integrated(sg.Model):
    D = sg.size()
    m, s, x = sg.param(D), sg.param(D, init=0.5), sg.data(D)

    w = sg.normal(m, std=s, estimator="quadrature")
    loss = sg.softplus(x @ w / D)


class IntegratedScalar(sg.Model):
    s, x = sg.param(init=0.5), sg.data()

    w = sg.normal(x, std=s, estimator="quadrature")
    loss = sg.softplus(w)


class Reverting(sg.Model, scheme="milstein"):
    k, s, level = sg.param(init=1), sg.param(init=0.5), sg.data()
    x, dW = sg.state(), sg.wiener()

    x.init = 1
    x.d = k * (level - x) * sg.dt + s * sg.cos(x) * dW
    path = sg.output(x)
    loss = x.final**2


class Held(sg.Model):
    N = sg.size()
    radius, pull = sg.param(init=2), sg.data(N)
    x, dW = sg.state(N + 1), sg.wiener(N + 1)

    sphere = sg.Surface(x, x @ x - radius**2)
    x.init = radius * sg.ones(N + 1) / sg.sqrt(N + 1)
    x.d = sphere.project(sg.concat(pull, 0)) * sg.dt + sphere.brownian(dW)
    path = sg.output(x)
    loss = x.final[0]


class Windowed(sg.Model):
    """Convolutions with a stride and padding, a contraction of three arrays, and a queue of lags."""

    C, F, L = sg.size(), sg.size(), sg.size()
    kernel, mix, x = sg.param(F, C, 3, 2), sg.param(F, F), sg.series(C, 3, L)

    maps = sg.tanh(sg.conv(x, kernel, stride=(1, 2), padding=1) / C)
    y = sg.output(sg.einsum("fij,fg,gik->jk", maps, mix, sg.lag(maps, 6) + sg.lag(maps)) / F)
    loss = sg.mean(sg.sin(y)) + sg.mean(sg.kron(mix[:, :1], x[0]) ** 2)


class Stationary(sg.Model):
    """A Lyapunov equation for the call and one for each example, an inverse, and a Jacobian within the model."""

    N = sg.size()
    R, x = sg.param(N, N), sg.data(N)

    A, Q = sg.sin(3 * R) / (2 * N), sg.outer(x, x) / N + sg.eye(N)
    P = sg.output(sg.lyapunov(A, Q) + sg.lyapunov(A * sg.cos(x), sg.eye(N)))
    u = x / 2
    loss = sg.trace(sg.inv(P) @ sg.jacobian(sg.tanh(R @ u), u)) / N + sg.mean(sg.inv(sg.eye(N) + A))


class Special(sg.Model):
    """The functions that no other model has, and their stable forms. Idle lanes must not spoil them."""

    N = sg.size()
    w, x = sg.param(N), sg.data(N)

    z = 2 * sg.sin(w + x)
    u, v = 0.45 * z, 0.5 + z**2
    circular = sg.tan(u) + sg.asin(u) * sg.acos(u) + sg.atan(z) + sg.atan2(z, v)
    hyperbolic = sg.sinh(z) * sg.cosh(u) + sg.asinh(z) + sg.acosh(1 + v) + sg.atanh(u) + sg.expm1(u)
    gamma = sg.loggamma(v) + sg.digamma(v) + sg.logbeta(v, 1 + u**2) + sg.erf(z) * sg.erfc(u) + sg.erfinv(u)
    tails = sg.log(sg.erfc(z)) + sg.log(sg.cosh(z)) + sg.log(1 - sg.exp(-v)) + sg.log(sg.softplus(z))
    steps = sg.surrogate(sg.floor(x), like=z) + sg.ceil(x) * sg.logaddexp(z, v) + sg.logsumexp(z)
    y = sg.output(circular + hyperbolic + gamma + tails + steps)
    loss = sg.mean(y)


class Dropped(sg.Model):
    H = sg.size()
    W, x, h = sg.param(H, H), sg.series(H), sg.state(H)

    h.next = sg.tanh(sg.dropout(x, 0.3) + W @ (sg.dropout(sg.ones(H), 0.25) * h))
    y = sg.output(sg.dropout(sg.outer(h.next, x[:1]), 0.5))
    loss = sg.mean(y**2)


PLAIN = (Layers, Filter, LSTM, Garch, Matrices, Factored, Tensors, Timeless, Indexed)
DRAWN = (Noisy, Jumping, Correlated, Integrated, IntegratedScalar, Reverting, Langevin, NoisyTensors, NoisyIndexed)
KINDS = {model.__name__: model for model in PLAIN + DRAWN}
#: Only the slow tests take these.
RARER = {model.__name__: model for model in (Windowed, Stationary, Special, Dropped)}
