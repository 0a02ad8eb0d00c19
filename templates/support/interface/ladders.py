"""Differences of a noisy mean, and the step at which their noise and their bias are together least."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

#: Each step of a ladder is so many times the one below. It starts so many rungs under the entry's own size.
RUNG_RATIO, RUNGS_BELOW = 3, 6
#: In roundings of the entry, the shortest step. No entry counts as smaller than the second.
FEWEST_ROUNDINGS, LEAST_ENTRY = 256, 1e-30
#: In standard errors, a gap between two rungs that is no accident.
CLEAR_GAP = 4
#: Long steps understate the bias of short ones, as a difference levels off.
BIAS_MARGIN = 1.5
#: Without evidence for more, a step is at most this share of its entry, or the second for an entry of 0.
SHARE_OF_ENTRY, STEP_FROM_ZERO = 0.2, 0.01
#: A one-sided difference has no more noise than a central one if its step is so many times as long.
WORTH_OF_CENTRAL = 5
#: From one rung to the next: growth of the noise where it leaves the model's scale, and where it first meets a jump.
BLOWING_UP, ONSET = 1.5, 5
#: The longest step is taken whose error is within this factor of the least. Rare paths hide the noise of short ones.
NEARLY_LEAST = 1.03


def difference_of(value_at: Callable[[Any], Any], step: Any, is_central: bool) -> Any:
    """Both have a bias in proportion to the square of the step. The one-sided one goes the way of the step's sign."""
    if is_central:
        return (value_at(step) - value_at(-step)) / (2 * step)
    return (4 * value_at(step) - 3 * value_at(0 * step) - value_at(2 * step)) / (2 * step)


def bias_of(slope: Any, with_doubled_step: Any) -> Any:
    return (with_doubled_step - slope) / 3


class OutOfDomain(ValueError):
    """A moved point is beyond a bound, or the model has no value there."""


class Unresolved(Exception):
    """The values change on a scale below the shortest step that the dtype can take."""


class Rung(NamedTuple):
    """`slopes` has a row for each replicate. `rounding` is what that of the values can do to them."""

    step: float
    slopes: np.ndarray
    rounding: float


class StepChoice(NamedTuple):
    """One that `is_cramped` might be better if it were longer, but for the end of the domain."""

    step: float
    is_central: bool
    is_cramped: bool


def error_of_mean(replicates: np.ndarray) -> float:
    return math.sqrt(replicates.var(0, ddof=1).sum() / len(replicates))


def is_too_long(short: Rung, long: Rung) -> bool:
    """Whether the slope clearly falls by a large share from one rung to the next, as it does past a whole turn."""
    gap = math.hypot(*short.slopes.mean(0)) - math.hypot(*long.slopes.mean(0))
    doubt = error_of_mean(long.slopes - short.slopes) + short.rounding
    return gap > max(CLEAR_GAP * doubt, math.hypot(*short.slopes.mean(0)) / 4)


def best_step(values_at: Callable[[float], np.ndarray], entry: float, eps: float, gain: float) -> StepChoice | None:
    """`values_at` gives the replicates of some values, with the entry moved by so much, or raises `OutOfDomain`.

    The call has `gain` times the noise of their mean. None if the entry cannot move either way.
    """
    central = Ladder(values_at, entry, eps, side=0).choice(gain)
    if central and not central.is_cramped:
        return central
    one_sided = (Ladder(values_at, entry, eps, side).choice(gain) for side in (1, -1))
    choices = filter(None, [central, *one_sided])
    return max(choices, key=lambda own: abs(own.step) * (WORTH_OF_CENTRAL if own.is_central else 1), default=None)


class Ladder:
    """Differences to one `side`, or for 0 to both.

    An entry may be small because its unit is, or be passing through 0. So the steps reach about 1 in any case.
    """

    def __init__(self, values_at: Callable[[float], np.ndarray], entry: float, eps: float, side: int) -> None:
        self.values_at, self.eps, self.side, self.rungs = values_at, eps, side, list[Rung]()
        size = max(abs(entry), LEAST_ENTRY) if entry else 1
        self.usual, self.top = SHARE_OF_ENTRY * size if entry else STEP_FROM_ZERO, 1.01 * max(size, 1)
        self.shortest, self.lowest = FEWEST_ROUNDINGS * eps * size, size / RUNG_RATIO**RUNGS_BELOW
        step = self.lowest
        while step < self.top and (rung := self._rung(step)):
            self.rungs.append(rung)
            step *= RUNG_RATIO
        self.is_cut_short = step < self.top

    def _rung(self, step: float) -> Rung | None:
        sizes = []

        def value_at(shift: float) -> np.ndarray:
            values = self.values_at(shift)
            sizes.append(math.hypot(*np.abs(values).mean(0)))
            return values

        try:
            slopes = difference_of(value_at, step * (self.side or 1), not self.side)
        except OutOfDomain:
            return None
        return Rung(step, slopes, (4 if self.side else 1) * self.eps * max(sizes) / step)

    def choice(self, gain: float) -> StepChoice | None:
        """The ladder grows downward until it reaches below the step that is chosen."""
        while True:
            choice = self._among_rungs(gain) if self.rungs[1:] else None
            if choice and abs(choice.step) >= self.lowest:
                return choice
            if self.lowest < RUNG_RATIO * self.shortest:
                if choice and is_too_long(*self.rungs[:2]):
                    raise Unresolved
                return choice
            self.lowest /= RUNG_RATIO
            if rung := self._rung(self.lowest):
                self.rungs.insert(0, rung)

    def _among_rungs(self, gain: float) -> StepChoice:
        rungs = self.rungs.copy()
        seen = [math.hypot(gain * error_of_mean(rung.slopes), rung.rounding) for rung in rungs]
        onsets = (rung.step for rung, a, b in zip(rungs[1:], seen, seen[1:], strict=False) if b > ONSET * a)
        # The call must take a step that its samples cross a jump in, however small the entry is.
        crossing = min(RUNG_RATIO * max(onsets, default=0), self.top / RUNG_RATIO**2)
        while rungs[2:] and not seen[-1] <= BLOWING_UP * seen[-2]:
            del rungs[-1], seen[-1]
        # A step so short that no sample crosses a jump shows no noise, and has more than any longer one.
        noises = np.maximum.accumulate(seen[::-1])[::-1]
        bend, steady, bent = evidence_of(rungs, noises)
        longest = max(max(self.usual, steady / 2) / (2 if self.side else 1), crossing)
        longest = min(longest, bent, rungs[-2].step)
        steps = np.geomspace(min(max(rungs[0].step / RUNG_RATIO, self.shortest), longest), longest, 8 * len(rungs))
        at_steps = np.exp(np.interp(np.log(steps), np.log([rung.step for rung in rungs]), np.log(noises + 1e-300)))
        at_steps = np.maximum(at_steps, rungs[0].rounding * rungs[0].step / steps)
        errors = np.hypot(at_steps, BIAS_MARGIN * bend * steps**2)
        step = steps[np.flatnonzero(~(errors > NEARLY_LEAST * errors.min()))[-1]]
        return StepChoice(step * (self.side or 1), not self.side, self.is_cut_short and bent == math.inf)


def evidence_of(rungs: list[Rung], noises: np.ndarray) -> tuple[float, float, float]:
    """The bias over the step's square, the last step at which the slope is seen to be steady, and the first where not.

    Far outside the model's scale all differences are small, and so are their gaps. Only a slope that is clearly not 0,
    and much the same a rung higher, shows that a step lies inside.
    """
    bend, steady, bent = 0.0, 0.0, math.inf
    for (short, long), noise in zip(itertools.pairwise(rungs), noises, strict=False):
        gaps = long.slopes - short.slopes
        gap, doubt = math.hypot(*gaps.mean(0)), error_of_mean(gaps) + short.rounding
        if gap > CLEAR_GAP * doubt or long is rungs[-1]:
            bend = max(bend, math.hypot(gap, doubt) / (long.step**2 - short.step**2))
        if short.step <= bent and gap + 2 * doubt < math.hypot(*long.slopes.mean(0)) / 2:
            steady = short.step
        if gap > CLEAR_GAP * max(doubt, noise):
            bent = min(bent, short.step)
    return bend, steady, bent
