"""The classical Runge-Kutta scheme: order 4, with four stages and fixed substeps."""

from __future__ import annotations

from .runge_kutta import Tableau, fractions

ORDER = 4
TABLEAU = Tableau(tuple(map(fractions, ("1/2", "0 1/2", "0 0 1"))), fractions("1/6 1/3 1/3 1/6"))
