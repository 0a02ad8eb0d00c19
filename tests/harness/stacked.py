"""Operations on a stack over time, each written once for symgrad and for PyTorch, which takes one example at a time."""

import functools
import math
import types

import numpy as np
import torch

import symgrad as sg

HEADS, LONGEST = 2, 200


def torch_conv(x, w):
    return torch.nn.functional.conv1d(x[None], w)[0]


ALIKE = ("sum", "mean", "tanh", "einsum", "cumsum", "logsumexp", "arange", "argmax")
UNLIKE = ("where", "max", "softmax", "eye", "solve", "logdet", "cholesky", "conv")
SYMGRAD = types.SimpleNamespace(
    **{name: getattr(sg, name) for name in ALIKE + UNLIKE},
    join=sg.concat,
    flip=lambda x: x[::-1],
    least=sg.Min,
)
TORCH = types.SimpleNamespace(
    **{name: getattr(torch, name) for name in ALIKE},
    where=lambda condition, a, b: torch.where(condition, *(torch.as_tensor(x, dtype=torch.float64) for x in (a, b))),
    max=torch.amax,
    softmax=lambda x, axis=-1: torch.softmax(x, axis),
    eye=functools.partial(torch.eye, dtype=torch.float64),
    solve=torch.linalg.solve,
    logdet=torch.logdet,
    cholesky=torch.linalg.cholesky,
    conv=torch_conv,
    join=lambda *parts: torch.cat(parts),
    flip=lambda x: x.flip(0),
    least=min,
)


def heads(x):
    return x.reshape(*x.shape[:-1], HEADS, -1)


def places(xp, m):
    return xp.arange(m.shape[0])


def causal(xp, m, q, t, shift=0):
    scores = xp.einsum("thd,hd->ht", heads(m), heads(q)) / 3
    weights = xp.softmax(xp.where(places(xp, m) <= t + shift, scores, -math.inf))
    return xp.einsum("ht,thd->hd", weights, heads(xp.tanh(m))).reshape(-1)


def by_columns(xp, m, q, t):
    scores = xp.einsum("thd,hd->th", heads(m), heads(q)) + xp.where(places(xp, m)[:, None] > t, -math.inf, 0)
    return xp.einsum("th,thd->hd", xp.softmax(scores, 0), heads(m))


def by_matmul(xp, m, q, t):
    keys = xp.einsum("thd->htd", heads(m))
    return xp.softmax((keys @ heads(q)[:, :, None])[:, :, 0])[:, None, :] @ keys


def shared_keys(xp, m, q, t):
    keys = heads(m)[:, 0]
    return xp.softmax(xp.where(t + 2 > places(xp, m), heads(q) @ keys.T, -math.inf)) @ keys


def window(xp, m, q, t):
    j = places(xp, m)
    return xp.softmax(xp.where((j <= t) & ((j > t - 4) | (j < 1)), m @ q, -math.inf)) @ m


def gram(xp, m):
    return m @ m.T + xp.eye(m.shape[0])


def small_stack(xp, m):
    pairs = m[:, :4].reshape(-1, 2, 2)
    return xp.einsum("tik,tjk->tij", pairs, pairs) + xp.eye(2)


#: Each takes the stack m of the shape (steps, H), a step's vector q and its number t, and a parameter P (LONGEST, H).
CASES = {
    "dot product": lambda xp, m, q, t, P: xp.softmax(m @ q) @ m,
    "causal heads": lambda xp, m, q, t, P: causal(xp, m, q, t),
    "two masks": lambda xp, m, q, t, P: causal(xp, m, causal(xp, m, q, t, 3), t) + window(xp, m, q, t),
    "added mask": lambda xp, m, q, t, P: by_columns(xp, m, q, t),
    "heads by matmul": lambda xp, m, q, t, P: by_matmul(xp, m, q, t),
    "shared keys": lambda xp, m, q, t, P: shared_keys(xp, m, q, t),
    "future": lambda xp, m, q, t, P: xp.where(places(xp, m) >= t, m @ q, 0) @ m,
    "finite mask": lambda xp, m, q, t, P: xp.softmax(xp.where(places(xp, m) <= t, m @ q, -2)) @ m,
    "masked weights": lambda xp, m, q, t, P: xp.softmax(xp.where(places(xp, m) <= t, m @ q, -math.inf)),
    "masked sum": lambda xp, m, q, t, P: xp.sum(xp.where(places(xp, m)[:, None] < t, xp.tanh(m * q), 0), 0),
    "additive": lambda xp, m, q, t, P: xp.softmax(xp.tanh(m @ P[: q.shape[0]] + q) @ P[0]) @ m,
    "matrix at each step": lambda xp, m, q, t, P: xp.tanh(m * q) @ P[:7].T,
    "reductions": lambda xp, m, q, t, P: xp.mean(m, 0) * q + xp.max(m * q, 0) + xp.logsumexp(m @ q, 0),
    "ends": lambda xp, m, q, t, P: m[-1] * q + m[0] + m[m.shape[0] // 2] + P[:, :2] @ (m @ q)[-2:] @ P / 99,
    "slices": lambda xp, m, q, t, P: (m[1:] @ q) @ m[:-1] + xp.flip(m @ q) @ m + (m[::2] @ q) @ m[::2],
    "reversed": lambda xp, m, q, t, P: xp.cumsum(xp.flip(m) @ q, 0) @ xp.join(m[1:], P[:1]) + xp.mean(m, 0),
    "positions": lambda xp, m, q, t, P: (m + P[: m.shape[0]]) @ q / m.shape[0] ** 0.5,
    "joined": lambda xp, m, q, t, P: xp.softmax(xp.join(m, P[:3], m) @ q) @ xp.join(P[:3], m, m),
    "reshaped": lambda xp, m, q, t, P: (m * q).reshape(HEADS, -1) @ m.T.reshape(-1, HEADS),
    "cumsum": lambda xp, m, q, t, P: xp.cumsum(m @ q, 0) @ xp.cumsum(m, 0) / 9,
    "lookups": lambda xp, m, q, t, P: m[xp.argmax(m @ q)] * m[xp.least(t, m.shape[0] - 1)],
    "convolution": lambda xp, m, q, t, P: q[:3] @ xp.conv(m.T, P[:6].reshape(3, -1, 2)),
    "solve": lambda xp, m, q, t, P: xp.solve(gram(xp, m), m @ q) + xp.logdet(gram(xp, m)),
    "cholesky": lambda xp, m, q, t, P: xp.cholesky(gram(xp, m)) @ (m @ q),
    "small matrices": lambda xp, m, q, t, P: xp.logdet(small_stack(xp, m)) * (m @ q),
    "shared solve": lambda xp, m, q, t, P: xp.solve(gram(xp, P[:2]), (m * q)[:, :2, None]),
}


@functools.cache
def model_of(*names, clocks=1):
    """With two clocks, the stack is over the second."""

    class Stacked(sg.Model):
        D, N = sg.size(), sg.size()
        if clocks == 2:
            source = sg.clock()
        W, P = sg.param(HEADS * N, D), sg.param(LONGEST, HEADS * N)
        x, y = sg.series(D, clock=source if clocks == 2 else None), sg.series(HEADS * N)
        m = sg.stack_over_time(sg.tanh(W @ x))
        total = 0
        for name in names:
            total = total + sg.sum(sg.sin(CASES[name](SYMGRAD, m, y, sg.time, P)))
        loss = total

    return Stacked


def padded(generator, lengths, *shape, spare=1):
    """Series with NaN past their lengths."""
    x = generator.standard_normal((len(lengths), max(lengths) + spare, *shape)) / shape[-1] ** 0.5
    x[np.arange(x.shape[1]) >= np.array(lengths)[:, None]] = np.nan
    return x


def arguments(of_stack, of_steps, width, spare=1):
    generator = np.random.default_rng(0)
    H = HEADS * width
    params = {"W": generator.standard_normal((H, 3)), "P": generator.standard_normal((LONGEST, H)) / H**0.5}
    return params, {"x": padded(generator, of_stack, 3, spare=spare), "y": padded(generator, of_steps, H, spare=spare)}


def with_gradient(loss, arrays):
    """`loss` takes tensors of those arrays by name."""
    tensors = {name: torch.tensor(array, requires_grad=True) for name, array in arrays.items()}
    value = loss(**tensors)
    slopes = torch.autograd.grad(value, list(tensors.values()), materialize_grads=True)
    return {"loss": value.item(), **{name: slope.numpy() for name, slope in zip(tensors, slopes, strict=True)}}


def expected(names, of_stack, of_steps, arrays):
    def loss(W, P, x, y):
        stacks = [torch.tanh(x[k, :n] @ W.T) for k, n in enumerate(of_stack)]
        points = [(stacks[k], y[k, t], t) for k, n in enumerate(of_steps) for t in range(n)]
        return sum(CASES[name](TORCH, *point, P).sin().sum() for name in names for point in points)

    return with_gradient(loss, arrays)
