"""What `sg.estimate` returns, and its table."""

from __future__ import annotations

import dataclasses
import html
import math
from collections.abc import Callable
from typing import Any

import numpy as np


class ConvergenceError(RuntimeError):
    """`sg.estimate` could not show any point to be a minimum. `params` is the best that it found, with its `loss`."""

    def __init__(self, message: str, params: dict[str, np.ndarray], loss: float) -> None:
        super().__init__(message, params, loss)
        self.params, self.loss = params, loss

    def __str__(self) -> str:
        return str(self.args[0])


@dataclasses.dataclass(eq=False, repr=False)
class Estimate:
    """A minimum of the loss, with its standard errors. `summary()` gives the table.
    The dict `params` has all the parameters, and `stderr` those that were estimated.

    `covariance` is over the entries of those, flattened in the order declared, which `names` lists. `reasons` says,
    by those names, why a standard error is NaN.
    """

    params: dict[str, np.ndarray]
    loss: float
    stderr: dict[str, np.ndarray]
    covariance: np.ndarray
    reasons: dict[str, str]
    #: How many gradients and Hessians the search took.
    evaluations: tuple[int, int]
    _title: str
    _freedom: int
    #: The degrees of freedom of the intervals, which are infinite for normal ones.
    _spare: float
    _has_penalty: bool
    #: For least squares.
    _sum_of_squares: float | None
    _count: Callable[[], int] | int
    #: For a sampled model, how far other seeds would move each estimate. `stderr` does not count that.
    sampling_stderr: dict[str, np.ndarray] | None = None

    @property
    def names(self) -> list[str]:
        """The name of each estimated entry, such as "b[0]"."""
        return [entry_name(name, index) for name, own in self.stderr.items() for index in np.ndindex(own.shape)]

    @property
    def observations(self) -> int:
        """The residuals, or else the terms of the loss, without those that are padding, missing or masked."""
        if callable(self._count):
            self._count = self._count()
        return self._count

    @property
    def aic(self) -> float:
        """Akaike's criterion. The loss is taken for a negative log-likelihood, or the residuals for Gaussian.

        It is NaN if the loss has a penalty, which is no part of a likelihood and frees parameters only in part.
        """
        return self._criterion(2)

    @property
    def bic(self) -> float:
        """Schwarz's criterion. It is NaN if the loss has no more terms than parameters, as one sum over time has."""
        return self._criterion(math.log(self.observations)) if self.observations > self._freedom else math.nan

    def _criterion(self, price: float) -> float:
        if self._has_penalty:
            return math.nan
        if self._sum_of_squares is None:
            return 2 * self.loss + price * self._freedom
        if not self._sum_of_squares:
            return -math.inf
        count = self.observations
        return count * (math.log(2 * math.pi * self._sum_of_squares / count) + 1) + price * (self._freedom + 1)

    def summary(self, level: float = 0.95) -> Summary:
        """A table of the estimates, their standard errors and their intervals at this level, with AIC and BIC."""
        from scipy import special

        if not 0 < level < 1:
            raise ValueError(f"level must lie between 0 and 1, as 0.95 does, and got {level!r}")
        share = (1 + level) / 2
        width = special.ndtri(share) if self._spare == math.inf else special.stdtrit(self._spare, share)
        values = np.concatenate([np.ravel(self.params[name]) for name in self.stderr]).tolist()
        errors = np.concatenate([own.ravel() for own in self.stderr.values()]).tolist()
        rows: list[tuple[str, ...]]
        rows = [("", "estimate", "std. error", f"{50 - 50 * level:.4g}%", f"{50 + 50 * level:.4g}%", "")]
        for name, value, error in zip(self.names, values, errors, strict=True):
            # Enough digits that the ends of the interval differ.
            digits = min(16, max(6, 3 + math.ceil(math.log10(abs(value) / error)))) if value and error > 0 else 6
            ends = (f"{value + sign * width * error:.{digits}g}" for sign in (-1, 1))
            rows.append((name, f"{value:.{digits}g}", f"{error:.4g}", *ends, self.reasons.get(name, "")))
        if self.sampling_stderr:
            sampling = np.concatenate([self.sampling_stderr[name].ravel() for name in self.stderr])
            column = ["sampling error", *(f"{error:.2g}" for error in sampling)]
            rows = [(*row[:-1], cell, row[-1]) for row, cell in zip(rows, column, strict=True)]
        criteria = "no AIC or BIC with a penalty" if self._has_penalty else f"AIC {self.aic:.8g}, BIC {self.bic:.8g}"
        totals = f"loss {self.loss:.10g}, {criteria}, observations {self.observations}"
        totals += "; the std. errors and intervals do not count the sampling error" if self.sampling_stderr else ""
        return Summary(self._title, tuple(rows), totals)

    def __repr__(self) -> str:
        return f"Estimate(loss={self.loss!r}, params={self.params!r})"

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def __getstate__(self) -> dict[str, Any]:
        """With no module and no data in it."""
        return vars(self) | {"_count": self.observations}


def entry_name(name: str, index: tuple[Any, ...]) -> str:
    return f"{name}[{', '.join(map(str, index))}]" if index else name


@dataclasses.dataclass(frozen=True, repr=False)
class Summary:
    """It prints as text, and displays as a table in a notebook."""

    title: str
    rows: tuple[tuple[str, ...], ...]
    totals: str

    def __repr__(self) -> str:
        widths = [max(map(len, column)) for column in zip(*self.rows, strict=True)]
        lines = [
            "  ".join([name.ljust(widths[0]), *map(str.rjust, numbers, widths[1:]), reason]).rstrip()
            for name, *numbers, reason in self.rows
        ]
        return "\n".join([self.title, *lines, self.totals])

    def _repr_html_(self) -> str:
        def cells(tag: str, texts: Any) -> str:
            return "".join(f"<{tag}>{_as_html(text)}</{tag}>" for text in texts)

        head, *body = self.rows
        rows = "".join(f"<tr>{cells('th', row[:1])}{cells('td', row[1:])}</tr>" for row in body)
        return (
            f"<table><caption>{_as_html(self.title)}</caption><thead><tr>{cells('th', head)}</tr></thead>"
            f'<tbody>{rows}</tbody><tfoot><tr><td colspan="{len(head)}">{_as_html(self.totals)}</td></tr></tfoot>'
            "</table>"
        )


def _as_html(text: str) -> str:
    # A notebook takes what lies between dollar signs for mathematics, unless a tag parts them.
    return html.escape(text).replace("$", "<span>$</span>")
