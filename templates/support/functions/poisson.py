"""Where the search for a Poisson count starts, in float64, for lanes and arrays alike.

The count of a uniform u is the largest a with u < P(count ≥ a). The search walks from a to a ± 1 by the ratio of their
masses. A small rate starts at 0. A large one starts at Cornish and Fisher's quantile, which is seldom off, and takes
the tail there from Temme's uniform expansion of the incomplete gamma function.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

LEAST_LARGE_RATE, LARGEST_RATE = 24, 10**12
#: Past the mean, a mass this far below the uniform shows that only rounding keeps the search going.
SPENT_MASS = 2.0**-30


def temme_terms(count: int) -> list[float]:
    """The Taylor terms of η / μ, where η² / 2 = μ - log(1 + μ). Those of μ / η follow from μ μ' = η (1 + μ)."""
    mu, inverse = [1.0], [1.0]
    for n in range(1, count):
        mu.append((mu[-1] - sum((k + 1) * mu[k] * mu[n - k] for k in range(1, n))) / (n + 2))
        inverse.append(-sum(mu[k] * inverse[n - k] for k in range(1, n + 1)))
    return inverse


TEMME_TERMS = temme_terms(26)


def poisson_guess(normal: Any, rate: Any, root: Any) -> Any:
    """To be rounded down, and kept within a factor 2 of the rate, whose square `root` is given."""
    return rate + root * normal + (normal * normal + 2) / 6


def poisson_start(
    uniform: Any, rate: Any, count: Any, sqrt: Callable, exp: Callable, erfc: Callable, where: Callable
) -> tuple[Any, Any]:
    """How far P(count ≥ this one) is above the uniform, and the mass of this count. Neither tail loses digits."""
    inverse = 1 / count
    mu = (rate - count) * inverse
    # With s = μ / (2 + μ), the logarithm is 2 atanh(s), and this is η² / μ².
    half, ratio = 1 / (2 + mu), 0.0
    s = mu * half
    for k in range(17, 0, -1):
        ratio = ratio * (s * s) + 1 / (2 * k + 1)
    eta = mu * sqrt(2 * half - 4 * s * half * half * ratio)
    series = term = last = 0.0
    for m in range(len(TEMME_TERMS) - 2, -1, -1):
        term, last = TEMME_TERMS[m + 1] + (m + 2) * inverse * last, term
        series = series * eta + term
    z = eta * sqrt(count / 2)
    mass = exp(-z * z) / (sqrt(math.tau * count) * (1 + last * inverse))
    tail = erfc(where(z < 0, -z, z)) / 2
    return where(z < 0, tail - uniform, (1 - uniform) - tail) - mass * series, mass
