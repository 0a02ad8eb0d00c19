"""The data and the start that every contender gets, and what makes a fit good enough."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..harness.agreement import Sketch, sketch
from ..harness.suite import SUBJECT, Case

#: A peer's loss may lie below symgrad's by the first, for rounding, and above it by the second.
_ROUNDING, _SHORTFALL = 1e-6, 0.01


def returns(index: str, stride: int = 1) -> np.ndarray:
    """In per cent, from 1999 to 2018."""
    from arch.data import nasdaq, sp500

    prices = {"sp500": sp500, "nasdaq": nasdaq}[index].load()["Adj Close"].to_numpy()
    return 100 * np.diff(np.log(prices[::stride]))


@dataclass(frozen=True)
class Fit(Case):
    """An answer has the "loss", and the "estimates" and their "errors" in the order of the `start`."""

    @property
    def tolerance(self) -> float:
        """The peers stop early, and take their Hessians by differences."""
        return 0.02

    def data(self) -> np.ndarray:
        raise NotImplementedError

    def start(self) -> dict[str, Any]:
        raise NotImplementedError

    def flat_start(self) -> np.ndarray:
        return np.hstack(list(self.start().values())).astype(float)

    def objections(self, sketches: Mapping[str, Sketch]) -> list[str]:
        # The first projection of one number is that number, with a fixed sign.
        unit = sketch({"loss": 1})["loss"][1]
        losses = {name: own["loss"][1] * unit for name, own in sketches.items()}
        gaps = {name: loss - losses[SUBJECT] for name, loss in losses.items() if SUBJECT in losses}
        return [
            f"the least loss of {name} is {abs(gap):.1e} {'below' if gap < 0 else 'above'} that of {SUBJECT}"
            for name, gap in gaps.items()
            if not -_ROUNDING <= gap <= _SHORTFALL
        ]


@dataclass(frozen=True)
class Volatility(Fit):
    """With a constant mean and Student's t."""

    model: str
    index: str

    @property
    def name(self) -> str:
        return f"{self.model}, {self.index}"

    def data(self) -> np.ndarray:
        return returns(self.index)

    def start(self) -> dict[str, Any]:
        omega, alpha, gamma, beta = {"GJR": (0.05, 0.05, 0.1, 0.85), "EGARCH": (0, 0.1, 0, 0.95)}[self.model]
        return {"mu": 0, "omega": omega, "alpha": alpha, "gamma": gamma, "beta": beta, "nu": 8}


@dataclass(frozen=True)
class Arima(Fit):
    """The orders are (1, 1, 1) and, at the period, (0, 1, 1). The data are differenced already."""

    series: str
    period: int

    @property
    def name(self) -> str:
        return f"ARIMA of period {self.period}, {self.series}"

    def data(self) -> np.ndarray:
        from statsmodels.datasets import co2, elec_equip

        if self.series == "turnover":
            levels = 100 * np.log(elec_equip.load().data.to_numpy().ravel())
        else:
            weekly = co2.load().data["co2"].interpolate()
            levels = (weekly.resample("MS").mean() if self.period == 12 else weekly["1986":]).to_numpy()
        return np.diff(levels[self.period :] - levels[: -self.period])

    def start(self) -> dict[str, Any]:
        return {"ar": 0, "ma": -0.3, "seasonal_ma": -0.3, "variance": self.data().var()}


@dataclass(frozen=True)
class Structural(Fit):
    """A level, seen through noise. With a period it also has a slope and a season, and is simulated."""

    period: int = 0

    @property
    def name(self) -> str:
        return f"Trend and season of period {self.period}" if self.period else "Local level, Nile"

    def data(self) -> np.ndarray:
        from scipy.signal import lfilter
        from statsmodels.datasets import nile

        if not self.period:
            return nile.load().data["volume"].to_numpy(float)
        noise, level, slope, season = np.random.default_rng(0).normal(size=(4, 480)) * [[1], [0.7], [0.1], [0.4]]
        return np.cumsum(level + np.cumsum(slope)) + lfilter([1], np.ones(self.period), season) + noise

    def start(self) -> dict[str, Any]:
        shares = [0.1, 0.1, 0.01, 0.1] if self.period else [0.3, 0.3]
        return {"variances": np.diff(self.data()).var() * np.array(shares)}


@dataclass(frozen=True)
class Switching(Fit):
    """Two regimes, each with its mean and its variance. The chain starts from its stationary law."""

    index: str
    stride: int

    @property
    def name(self) -> str:
        return f"Markov switching, {self.index} {'daily' if self.stride == 1 else f'every {self.stride} days'}"

    def data(self) -> np.ndarray:
        return returns(self.index, self.stride)

    def start(self) -> dict[str, Any]:
        return {"to_first": [0.9, 0.1], "mean": [0, 0], "variance": self.data().var() * np.array([0.5, 2])}
