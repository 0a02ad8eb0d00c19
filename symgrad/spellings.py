"""How a model spells what NumPy, SciPy, PyTorch and SymPy call by other names. Refusals quote it.

People paste these, so each holds out to overflow and at infinities, in its slope too. That is why some are long.
"""

from __future__ import annotations

from collections.abc import Iterable

#: Each recipe, with the names that people reach for. x and y are values, and A is a square matrix.
RECIPES = {
    "sg.sum(x)": "sum",
    "sg.mean(x)": "mean average",
    "sg.max(x)": "max amax",
    "sg.min(x)": "min amin",
    "-sg.max_over_time(-x)": "min_over_time",
    "sg.mean((x - sg.mean(x))**2)": "var",
    "sg.sqrt(sg.mean((x - sg.mean(x))**2))": "std",
    "sg.norm(x)": "norm",
    "sg.cumsum(x)": "cumsum",
    "sg.roll(x, 1)": "roll",
    "sg.pad(x, 1)": "pad",
    "x[::-1]": "flip",
    "x[sg.arange(2 * x.shape[0]) // 2]": "repeat_interleave",
    "x[sg.arange(2 * x.shape[0]) % x.shape[0]]": "tile",
    "sg.logsumexp(x)": "logsumexp",
    "sg.softmax(x)": "softmax",
    "sg.log_softmax(x)": "log_softmax",
    "x @ y": "dot matmul",
    "x @ y.T": "inner",
    "sg.sum(x * y)": "vdot",
    "sg.concat(x, y)": "concatenate cat append",
    "sg.concat(x, y, axis=-1)": "hstack",
    "sg.stack([x, y])": "stack vstack array",
    "sg.zeros(*x.shape)": "zeros_like",
    "sg.ones(*x.shape)": "ones_like",
    "A.T": "transpose",
    "sg.trace(A)": "trace",
    "sg.tril(A.mT).mT": "triu",
    "sg.inv(A)": "inv inverse",
    "sg.expm(A)": "matrix_exp",
    "sg.logdet(A)": "det",
    "sg.where(sg.isnan(sg.logdet(A)), sg.logdet(A * (1 - 2 * (sg.arange(A.shape[0]) == 0))), sg.logdet(A))": "slogdet",
    "sg.outer(x, y)": "outer",
    "sg.diag(A)": "diag diagonal",
    "sg.solve(A, x)": "solve",
    "sg.cholesky(A)": "cholesky",
    "sg.where(x > y, x, y)": "where",
    "sg.Abs(x)": "abs absolute",
    "sg.sign(x)": "sgn",
    "sg.Heaviside(x, y)": "heaviside",
    "sg.Max(x, y)": "maximum",
    "sg.Min(x, y)": "minimum",
    "sg.clip(x, -1, 1)": "clip clamp",
    "x**2": "square",
    "x**y": "pow power",
    "sg.log1p(x)": "log1p",
    "sg.log(x) / sg.log(2)": "log2",
    "sg.log(x) / sg.log(10)": "log10",
    "sg.expm1(x)": "expm1",
    "sg.logaddexp(x, y)": "logaddexp",
    "sg.sigmoid(x)": "expit logistic",
    "sg.log(sg.sigmoid(x))": "log_expit log_sigmoid logsigmoid",
    "sg.log(x / (1 - x))": "logit",
    "sg.erfc(-x / sg.sqrt(2)) / 2": "ndtr",
    "sg.log(sg.erfc(-x / sg.sqrt(2)) / 2)": "log_ndtr",
    "sg.Max(x, -50) * (sg.erfc(-x / sg.sqrt(2)) / 2)": "gelu",
    "sg.Max(x, -800) * sg.sigmoid(x)": "silu swish",
    "sg.Max(x, 0) + sg.Min(x, 0) / 100": "leaky_relu",
    "sg.loggamma(x)": "gammaln lgamma gamma",
    "sg.loggamma(x + 1)": "factorial",
    "sg.logbeta(x, y)": "betaln beta",
    "-sg.log1p(x) - sg.logbeta(y + 1, x - y + 1)": "binomial binom",
    "sg.digamma(x)": "digamma psi",
    "sg.erfinv(x)": "erfinv",
    "sg.floor(x)": "floor",
    "sg.ceil(x)": "ceil ceiling",
    "1 / sg.cos(x)": "sec",
    "1 / sg.sin(x)": "csc",
    "1 / sg.tan(x)": "cot",
    "sg.exp(-sg.log(sg.cosh(x)))": "sech",
    "1 / sg.tanh(x)": "coth",
    "sg.asin(x)": "arcsin",
    "sg.acos(x)": "arccos",
    "sg.atan(x)": "arctan",
    "sg.atan2(x, y)": "arctan2",
    "sg.asinh(x)": "asinh arcsinh",
    "sg.acosh(x)": "acosh arccosh",
    "sg.atanh(x)": "atanh arctanh",
    "sg.stop_gradient(x)": "detach",
    "sympy.pi": "pi",
}
#: For these the recipe gives the logarithm, as the value itself soon overflows.
LOGARITHMS = ("det", "gamma", "factorial", "beta", "binomial", "binom")
_SPREAD = (
    ", which divides by the number of entries; along an axis, give both means `axis=` and the inner `keepdims=True`"
)
#: Which of a name's meanings the recipe has.
_SENSES = {
    **dict.fromkeys(LOGARITHMS, " for its logarithm, where it is positive"),
    **dict.fromkeys(("var", "std"), _SPREAD),
    **dict.fromkeys(("append", "vstack"), " for vectors"),
    **dict.fromkeys(("clip", "clamp"), " for the bounds -1 and 1"),
    **dict.fromkeys(("sum", "mean", "max", "min", "amax", "amin"), ", which takes `axis=` and `keepdims=`"),
    **dict.fromkeys(("tile", "repeat_interleave"), " for two copies along the first axis"),
    "flip": " along the first axis",
    "transpose": " to reverse all axes, or use the method `.transpose(…)`",
    "cumsum": ", with `axis=` if it has several; a sum along time is a state",
    "slogdet": " for the logarithm of the determinant's absolute value",
    "leaky_relu": " for a slope of 0.01 below 0",
}

LISTED = "write it with the operations that docs/language.md lists"
LAG = "write `sg.lag(y)` for `y` of the step before, and `sg.lag(y, k)` for k steps"
LAST = f"{LAG}; for its last, keep it in a state: after `kept.next = y`, that is `kept.final`"
CAUSAL = (
    "keep the whole stack, and mask the later steps: `sg.where(sg.arange(sg.steps) <= sg.time, scores, -sg.oo)` before "
    "a softmax, and with 0 for `-sg.oo` before a sum"
)
FIXES = {
    **{name: f"write `{recipe}`{_SENSES.get(name, '')}" for recipe, names in RECIPES.items() for name in names.split()},
    **dict.fromkeys(("shift", "delay", "prev", "previous"), LAG),
    **{name: f"write `sg.{name}(x, y)`" for name in ("kron", "cross")},
    **dict.fromkeys(("einsum", "tensordot"), 'write `sg.einsum("ij,jk->ik", x, y)`, with your own indices'),
    **dict.fromkeys(("conv1d", "conv2d", "correlate"), "write `sg.conv(x, kernel)`, with an axis of channels"),
    "convolve": "write `sg.conv(x[None], y[None, None, ::-1], padding=y.shape[0] - 1)[0]`",
    "last": f"read a state's `.final`, or {LAST}",
    **dict.fromkeys(("reshape", "view"), "write `x.reshape(…)`, with the new lengths"),
    **dict.fromkeys(("expand_dims", "unsqueeze"), "write `x[None]` or `x[..., None]`"),
    **dict.fromkeys(("split", "chunk"), "write `sg.split(x, parts, axis=0)`"),
    **dict.fromkeys(("take", "gather", "take_along_axis"), "index with `x[i]`, or `A[rows, columns]`"),
    **{name: f"write `sg.{name}(x)`, which takes `axis=`" for name in ("argmax", "argmin")},
    **dict.fromkeys(("broadcast_to", "expand"), "operators broadcast by themselves; or write `x * sg.ones(…)`"),
    "repeat": "index with `sg.arange(2 * N) // 2` to repeat each entry, or `sg.arange(2 * N) % N` for the whole",
    "masked_fill": "write `sg.where(mask, fill, x)`",
    "linspace": "write `start + (stop - start) * sg.arange(N) / (N - 1)`",
    "max_pool1d": "write `sg.max(x.reshape(C, -1, 2), axis=2)` for pairs",
    "avg_pool1d": "write `sg.mean(x.reshape(C, -1, 2), axis=2)` for pairs",
    **dict.fromkeys(("max_pool", "max_pool2d"), "write `sg.max(x.reshape(C, H / 2, 2, -1, 2), axis=(2, 4))`"),
    **dict.fromkeys(("avg_pool", "avg_pool2d"), "write `sg.mean(x.reshape(C, H / 2, 2, -1, 2), axis=(2, 4))`"),
    "squeeze": "write `x.squeeze()`",
    **dict.fromkeys(("flatten", "ravel"), "write `x.reshape(-1)`"),
    **dict.fromkeys(("permute", "moveaxis", "swapaxes"), "write `x.transpose(…)` or `x.swapaxes(a, b)`"),
    # Each is a function of its own, though a letter short of one of ours.
    **dict.fromkeys(("exp1", "dgamma"), LISTED),
    **dict.fromkeys(("inf", "infinity"), "write `sg.oo`"),
    **dict.fromkeys(("dW", "brownian"), "declare `dW = sg.wiener()`"),
}


def mistyped(name: str, known: Iterable[str]) -> list[str]:
    """Those of `known` that `name` is a slip for.

    A letter that is added or changed makes another function, as in `logm` and `isinf`, and is no slip.
    """

    def slips(word: str) -> set[str]:
        inner = range(1, len(word) - 1) if len(word) > 3 else ()
        dropped = {word[:k] + word[k + 1 :] for k in inner if len(word) > 4}
        swapped = {word[:k] + word[k + 1] + word[k] + word[k + 2 :] for k in inner}
        doubled = {word[: k + 1] + word[k:] for k in inner}
        return {word} | dropped | swapped | doubled

    return [word for word in known if _letters(name) in slips(_letters(word))]


def _letters(name: str) -> str:
    return name.lower().replace("_", "")
