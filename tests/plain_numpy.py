"""Runs a model's body as plain NumPy, one example and step at a time. It imports nothing from symgrad."""

import functools
import itertools
import re
import types

import numpy as np
import scipy.linalg
import scipy.special as special


def conv(x, kernel, stride=1, padding=0):
    sides = tuple(range(1, x.ndim))
    padded = np.pad(x, [(0, 0), *[(padding, padding)] * len(sides)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, kernel.shape[2:], sides)
    windows = windows[:, *[slice(None, None, stride)] * len(sides)]
    return np.tensordot(kernel, windows, (range(1, kernel.ndim), (0, *range(x.ndim, windows.ndim))))


FUNCTIONS = {
    "conv": conv,
    **{name: getattr(np, name) for name in ["exp", "log", "sqrt", "sign", "isnan", "where"]},
    **{name: getattr(np, name) for name in ["sin", "cos", "tan", "sinh", "cosh", "tanh"]},
    **{name: getattr(np, name) for name in ["sum", "mean", "max", "outer", "diag", "tril", "eye", "arange"]},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    **{name: getattr(special, name) for name in ("erf", "erfc", "erfinv", "digamma", "xlogy", "logsumexp")},
    **{name: getattr(np, name) for name in ["floor", "ceil", "clip", "log1p", "expm1", "logaddexp"]},
    **{name: getattr(np, name) for name in ["min", "cumsum", "stack", "roll", "pad", "einsum", "kron", "trace"]},
    "norm": lambda x, **along: np.sqrt(np.sum(np.square(x), **along)),
    "argmax": np.argmax,
    "argmin": np.argmin,
    "one_hot": lambda index, length: np.eye(length)[index],
    "logbeta": special.betaln,
    "softmax": functools.partial(special.softmax, axis=-1),
    "log_softmax": functools.partial(special.log_softmax, axis=-1),
    "loggamma": special.gammaln,
    "sigmoid": special.expit,
    "softplus": lambda x: np.logaddexp(x, 0),
    "relu": lambda x: np.maximum(x, 0),
    "Abs": np.abs,
    "Max": np.maximum,
    "Min": np.minimum,
    "Eq": np.equal,
    "Heaviside": lambda x: np.heaviside(x, 0.5),
    "Piecewise": lambda *branches: functools.reduce(lambda rest, b: np.where(b[1], b[0], rest), branches[::-1], np.nan),
    "stop_gradient": np.asarray,
    "output": np.asarray,
    "zeros": lambda *shape: np.zeros(shape),
    "ones": lambda *shape: np.ones(shape),
    "split": np.split,
    "concat": lambda *parts, axis=0: np.concatenate([np.atleast_1d(part) for part in parts], axis),
    "solve": np.linalg.solve,
    "cholesky": np.linalg.cholesky,
    "inv": np.linalg.inv,
    "expm": scipy.linalg.expm,
    "logdet": lambda x: np.log(np.linalg.det(x)),
}
REDUCTIONS = {
    "first": lambda values, axis: values[0],
    "sum_over_time": np.sum,
    "mean_over_time": np.mean,
    "max_over_time": np.max,
}


class State(np.ndarray):
    """An array that takes attributes."""


def run(body, sizes, leaves, steps):
    """The names of one example, as a dict for each step. `leaves` has a time axis for each series.

    Starts and reductions over time are taken from the pass before, and passes repeat until they have all settled.
    """
    declared = {line.split()[0]: line.split("sg.")[1].split("(")[0] for line in body[: len(sizes) + len(leaves)]}
    # NumPy raises for an index out of range even if it is discarded, so such a line comes with another.
    body = [re.sub("= .*  # in NumPy: ", "= ", line) for line in body]
    code = compile("\n".join(body[len(declared) :]), "body", "exec")
    states = [name for name, role in declared.items() if role == "state"]
    starts, finals, operands = {name: leaves[name] for name in states}, {name: leaves[name] for name in states}, {}
    for _ in range(2 + sum(line.count(word) for line in body for word in (*REDUCTIONS, ".init", ".final"))):
        entering, history, earlier, operands = starts, [], operands, {}
        for step in range(steps):
            calls = itertools.count()

            def reduced(fold, x, calls=calls, earlier=earlier, operands=operands):
                operands.setdefault(call := next(calls), []).append(np.array(x))
                return fold(earlier.get(call, [x]), axis=0)

            folds = {name: functools.partial(reduced, fold) for name, fold in REDUCTIONS.items()}
            names = {"sg": types.SimpleNamespace(**FUNCTIONS, **folds, time=step, steps=steps), **sizes}
            names |= {name: value[step] if declared[name] == "series" else value for name, value in leaves.items()}
            for name in states:
                names[name] = np.array(np.broadcast_to(entering[name], leaves[name].shape)).view(State)
                names[name].final = finals[name]
            with np.errstate(all="ignore"):
                exec(code, names)
            entering = {name: np.array(names[name].next) for name in states}
            history.append(names)
        starts, finals = {name: getattr(names[name], "init", leaves[name]) for name in states}, entering
    return history
