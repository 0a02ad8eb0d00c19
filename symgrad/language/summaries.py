"""What `help` says of the public names that are made from the table of operations, and so have no docstring."""

from __future__ import annotations

_OF_ENTRIES = {
    "Abs": "The absolute value. Its slope at 0 is 0.",
    "Eq": "The condition that x equals y.",
    "Ne": "The condition that x differs from y.",
    "acos": "The inverse cosine, for x from -1 to 1.",
    "acosh": "The inverse hyperbolic cosine, for x from 1 up.",
    "asin": "The inverse sine, for x from -1 to 1.",
    "asinh": "The inverse hyperbolic sine.",
    "atan": "The inverse tangent.",
    "atan2": "The angle of the point (x, y), from -π to π.",
    "atanh": "The inverse hyperbolic tangent, for x between -1 and 1.",
    "ceil": "The least whole number not below x. Its slope is 0.",
    "cos": "The cosine.",
    "cosh": "The hyperbolic cosine.",
    "digamma": "The derivative of `loggamma`.",
    "erf": "The error function.",
    "erfc": "1 - erf(x), with its digits kept in the tail.",
    "erfinv": "The inverse of `erf`, for x between -1 and 1.",
    "exp": "The exponential.",
    "expm1": "exp(x) - 1, with its digits kept near 0.",
    "floor": "The greatest whole number not above x. Its slope is 0.",
    "isnan": "The condition that x is NaN, as a missing observation is.",
    "log": "The natural logarithm.",
    "log1p": "log(1 + x), with its digits kept near 0.",
    "logaddexp": "log(exp(x) + exp(y)), with no overflow.",
    "logbeta": "The logarithm of the beta function.",
    "loggamma": "The logarithm of the gamma function.",
    "relu": "The larger of x and 0. Its slope at 0 is 0.",
    "sigmoid": "1 / (1 + exp(-x)).",
    "sign": "-1, 0 or 1. Its slope is 0.",
    "sin": "The sine.",
    "sinh": "The hyperbolic sine.",
    "softplus": "log(1 + exp(x)), with no overflow.",
    "sqrt": "The square root.",
    "stop_gradient": "x, with a slope of 0.",
    "tan": "The tangent.",
    "tanh": "The hyperbolic tangent.",
    "xlogy": "x log(y), and 0 wherever x is 0.",
}
_ALONG_AXES = {
    "sum": "The sum over some axes, by default all.",
    "mean": "The mean over some axes, by default all.",
    "max": "The largest entry along some axes, by default all. Entries that tie share the slope.",
    "min": "The smallest entry along some axes, by default all. Entries that tie share the slope.",
    "logsumexp": "log Σ exp(x) over some axes, by default all, with no overflow.",
    "softmax": "exp(x) over its sum along some axes, by default the last.",
    "log_softmax": "The logarithm of `softmax`, with its digits kept in the tails.",
}
_OF_MATRICES = {
    "solve": "The z with x @ z = y, or NaN if x is singular. y is a vector only if it has one axis.",
    "cholesky": "The lower factor of the symmetric part of x. It holds NaN if that is not positive definite.",
    "logdet": "The logarithm of the determinant: -∞ if that is 0, and NaN if it is negative.",
    "inv": "The inverse. `solve` is faster and more accurate than a product with it.",
    "expm": "The matrix exponential.",
}


def _with_note(summaries: dict[str, str], note: str) -> dict[str, str]:
    return {name: f"{summary}\n\n{note}" for name, summary in summaries.items()}


SUMMARIES = {
    **_with_note(_OF_ENTRIES, "It works entry by entry."),
    **_with_note(
        _ALONG_AXES, "`axis` is an int, a tuple or None. It names the value's own axes, never examples or steps."
    ),
    **_with_note(_OF_MATRICES, "The last two axes are a matrix, and any before them a stack."),
    "outer": "The outer product of two vectors.",
    "first": "The value at this example's first step.",
    "max_over_time": "The largest value over this example's steps, entry by entry. Steps that tie share the slope.",
    "sum_over_time": "The sum over this example's steps, entry by entry.",
    "time": "The number of the step, from 0, or in continuous time the time. It resumes from `state=`.",
    "steps": "How many steps this example has. It may serve as a length.",
    "dt": "The length of a step in continuous time, for a state's `.d` or a rate in the loss.",
    "samples": "The number of samples that the call takes of each example.",
}
