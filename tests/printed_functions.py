"""What the functions and operators of a printed derivation mean, in NumPy."""

import functools

import numpy as np
import scipy.linalg
import scipy.signal
import scipy.special
import sympy

from symgrad.ir.operations.elementwise import ELEMENTWISE

RELATIONS = {"<": np.less, ">": np.greater, "≤": np.less_equal, "≥": np.greater_equal, "=": np.equal, "≠": np.not_equal}


class RowVector(np.ndarray):
    """The transpose of a vector."""


def transposed(x):
    return x[None].view(RowVector) if np.ndim(x) == 1 else np.asarray(x).T


def times(a, b):
    if not np.ndim(a) or not np.ndim(b):
        return a * b
    if np.ndim(a) == 1:
        return np.outer(a, b[0])
    product = np.asarray(a) @ np.asarray(b)
    if isinstance(a, RowVector):
        return product[0] if np.ndim(b) == 1 else product.view(RowVector)
    return product


def scatter(x, index, length, axis=0):
    axis = int(axis)
    result = np.zeros((*np.shape(x)[:axis], int(length), *np.shape(x)[axis + np.ndim(index) :]))
    np.add.at(result, (*[slice(None)] * axis, np.asarray(index, int)), x)
    return result


def conv(x, kernel, stride=(1,), padding=(0,)):
    stride, padding = (np.broadcast_to(option, x.ndim - 1) for option in (stride, padding))
    x = np.pad(x, [(0, 0), *zip(padding, padding, strict=True)])
    sums = np.array([scipy.signal.correlate(x, own, "valid", "direct")[0] for own in kernel])
    return sums[:, *(slice(None, None, step) for step in stride)]


def whole(numbers):
    return tuple(map(int, numbers))


def elementwise(op):
    function = sympy.lambdify(op.arguments, op.definition, "scipy")
    return lambda *arguments: function(*(np.asarray(x, float) for x in np.broadcast_arrays(*arguments)))


FUNCTIONS = {op.head.__name__: op for op in ELEMENTWISE.values()} | ELEMENTWISE
ARRAY_FUNCTIONS = {
    **{name: getattr(np, name) for name in ("sum", "max", "min", "cumsum", "where", "isnan", "tril")},
    "diag": lambda x: np.diag(x) if x.ndim == 1 else np.linalg.diagonal(x),
    **{name: functools.partial(getattr(scipy.special, name), axis=-1) for name in ("softmax", "log_softmax")},
    "logsumexp": scipy.special.logsumexp,
    "ones": lambda *shape: np.ones(whole(shape)),
    "zeros": lambda *shape: np.zeros(whole(shape)),
    "eye": lambda n: np.eye(int(n)),
    "arange": lambda n: np.arange(n),
    "reshape": lambda x, *shape: np.reshape(np.asarray(x), whole(shape)),
    "scatter": scatter,
    "conv": conv,
    "einsum": lambda spec, a, b: np.einsum(str(spec), a, b),
    "transpose": lambda x, *axes: np.transpose(x, whole(axes)),
    "concat": lambda *parts, axis: np.concatenate(parts, axis),
    "reverse_cumsum": lambda x, axis=0: np.flip(np.cumsum(np.flip(x, axis), axis), axis),
    "norm": lambda x, axis=None: np.sqrt(np.sum(x**2, axis)),
    "logdet": lambda x: np.log(np.linalg.det(x)),
    **{"sym": lambda x: (x + x.mT) / 2, "inv": np.linalg.inv, "solve": np.linalg.solve, "expm": scipy.linalg.expm},
    "solve_vectors": lambda a, b: np.linalg.solve(a, b[..., None])[..., 0],
    "mahalanobis": lambda a, b: (b * np.linalg.solve(a, b[..., None])[..., 0]).sum(-1),
    "expm_derivative": np.vectorize(lambda a, e: scipy.linalg.expm_frechet(a, e)[1], signature="(n,n),(n,n)->(n,n)"),
    "cholesky": lambda x: np.linalg.cholesky((x + x.mT) / 2),
}
