"""Sampled models whose means have closed forms, for tests of second derivatives."""

from typing import Any, NamedTuple

import numpy as np
from scipy import special, stats

import symgrad as sg

Phi, phi = stats.norm.cdf, stats.norm.pdf
CASES = {}
WEIGHTS = np.array([1.0, -0.5])


class Case(NamedTuple):
    model: Any
    mean: Any
    params: dict
    inputs: dict
    #: The claims that its second derivatives rest on.
    rules: set

    def truth(self, step=1e-3):
        """The Hessian of the mean, by extrapolated differences."""
        shapes = {name: np.shape(value) for name, value in self.params.items()}
        x = np.concatenate([np.ravel(value) for value in self.params.values()]).astype(float)
        ends = np.cumsum([np.prod(shape, dtype=int) for shape in shapes.values()])[:-1]

        def at(x):
            return self.mean(
                **{name: own.reshape(shapes[name]) for name, own in zip(shapes, np.split(x, ends), strict=True)}
            )

        def bends(h):
            units = h * np.eye(len(x))
            corners = [[at(x + a + b) - at(x + a - b) - at(x - a + b) + at(x - a - b) for b in units] for a in units]
            return np.array(corners) / (4 * h * h)

        return (4 * bends(step) - bends(2 * step)) / 3


def case(mean, params, rules, **inputs):
    def added(model):
        CASES[model.__name__] = Case(model, mean, params, inputs, {f"hessian-{rule}" for rule in rules.split()})
        return model

    return added


def ramp(m, s):
    """The mean of relu(x), for a Gaussian x."""
    return m * Phi(m / s) + s * phi(m / s)


def call(m, s, strike=1):
    """The mean of relu(exp(x) - strike)."""
    d = (m - np.log(strike)) / s
    return np.exp(m + s * s / 2) * Phi(d + s) - strike * Phi(d)


@case(lambda m, s, a: np.cos(a * m) * np.exp(-((a * s) ** 2) / 2) + a**4, {"m": 0.3, "s": 0.7, "a": 1.2}, "smooth")
class Wave(sg.Model):
    m, s, a = sg.param(), sg.param(), sg.param()
    loss, penalty = sg.cos(a * sg.normal(m, std=s)), a**4


@case(lambda m, v: (m * m + v) * Phi(m / v**0.5) + m * v**0.5 * phi(m / v**0.5), {"m": 0.3, "v": 0.7}, "smooth")
class Mended(sg.Model):
    m, v = sg.param(), sg.param()
    loss = sg.relu(sg.normal(m, var=v, estimator="price")) ** 2


STRIKES = np.array([0.9, 1.0, 1.2])


@case(
    lambda spot, vol, r: np.exp(-r) * call(np.log(spot) + r - vol**2 / 2, vol, STRIKES).sum(),
    {"spot": 1, "vol": 0.2, "r": 0.05},
    "kink",
    strike=STRIKES,
)
class Calls(sg.Model):
    spot, vol, r, strike = sg.param(), sg.param(), sg.param(), sg.data()
    z = sg.normal(sg.log(spot) + r - vol**2 / 2, std=vol)
    loss = sg.exp(-r) * sg.relu(sg.exp(z) - strike)


@case(lambda m, s, a: 100 + a * a * Phi(m / s), {"m": 0.3, "s": 0.7, "a": 1.2}, "jump")
class Digital(sg.Model):
    m, s, a = sg.param(), sg.param(), sg.param()
    loss = 100 + a**2 * sg.where(sg.normal(m, std=s) > 0, 1, 0)


@case(lambda m, s: 2 * ramp(m, s) + ramp(-m, s), {"m": 0.3, "s": 0.7}, "kink")
class Spelt(sg.Model):
    m, s = sg.param(), sg.param()
    y, z = sg.normal(m, std=s), sg.normal(m, var=s**2)
    loss = sg.where(y > 0, y, 0) + z * sg.sign(z)


@case(ramp, {"m": 0.3, "s": 0.7}, "kink")
class TightCorner(sg.Model):
    m, s = sg.param(), sg.param()
    loss = sg.softplus(1e6 * sg.normal(m, std=s)) / 1e6


@case(lambda m, s, t: ramp(m, np.hypot(s, t)), {"m": 0.3, "s": 0.7, "t": 0.5}, "smooth kink")
class Chain(sg.Model):
    m, s, t = sg.param(), sg.param(), sg.param()
    loss = sg.relu(sg.normal(sg.normal(m, std=s), std=t))


_MATRIX = {"m": [0.3, -0.2], "R": [[1, 0.2, 0.3], [0.4, 0.8, -0.5]]}
#: From a 2 x 3 matrix: the scale, and the covariance.
_SCALES = {
    "cov": (lambda R: {"cov": R @ R.T}, lambda R: R @ R.T),
    "square": (lambda R: {"factor": R[:, :2]}, lambda R: R[:, :2] @ R[:, :2].T),
    "wide": (lambda R: {"factor": R}, lambda R: R @ R.T),
    "precision": (
        lambda R: {"precision": (sg.exp(R[0, :2]), R[1, :2])},
        lambda R: np.linalg.inv(np.diag(np.exp(R[0, :2])) + np.outer(R[1, :2], R[1, :2])),
    ),
}


def _correlated(kind, rule):
    scale, covariance = _SCALES[kind]

    class Basket(sg.Model):
        m, R = sg.param(2), sg.param(2, 3)
        z = sg.normal(m, **scale(R))
        loss = sg.Max(z[0], z[1] * 0.5) if rule == "kink" else sg.Heaviside(z @ WEIGHTS)

    def mean(m, R):
        centre, spread = m @ WEIGHTS, (WEIGHTS @ covariance(R) @ WEIGHTS) ** 0.5
        return m[1] / 2 + ramp(centre, spread) if rule == "kink" else Phi(centre / spread)

    CASES[f"{kind}-{rule}"] = Case(Basket, mean, _MATRIX, {}, {f"hessian-{rule}"})


for _kind in _SCALES:
    _correlated(_kind, "kink")
    _correlated(_kind, "jump")


def _counts(a, p, rate):
    chances = special.softmax(a)
    return chances @ (np.arange(3) - rate) ** 2 + p * (rate + rate**2) + special.expit(a[0] * p) * a[1] ** 2


@case(_counts, {"a": [0.3, -0.4, 0.1], "p": 0.4, "rate": 1.5}, "discrete")
class Counts(sg.Model):
    a, p, rate = sg.param(3), sg.param(), sg.param()
    loss = (
        (sg.categorical(logits=a) - rate) ** 2
        + sg.bernoulli(p=p) * sg.poisson(rate) ** 2
        + sg.bernoulli(logits=a[0] * p) * a[1] ** 2
    )


@case(
    lambda p, m, s, w: p * ramp(m, s) + (1 - p) * ramp(-m, s) + w**2 / 3,
    {"p": 0.3, "m": 0.3, "s": 0.7, "w": 2},
    "discrete kink smooth",
)
class Mixture(sg.Model):
    p, m, s, w = sg.param(), sg.param(), sg.param(), sg.param()
    loss = sg.relu(sg.normal((2 * sg.bernoulli(p=p) - 1) * m, std=s)) + sg.uniform(0, w) ** 2


def _markov(a, b):
    chance, total = 0, 0
    for _ in range(5):
        chance = chance * special.expit(a + b) + (1 - chance) * special.expit(a)
        total += b * chance
    return total


@case(_markov, {"a": 0.3, "b": -0.8}, "discrete steps", steps=5)
class Markov(sg.Model):
    a, b, h = sg.param(), sg.param(), sg.state()
    coin = sg.bernoulli(logits=a + b * h)
    h.next = coin
    loss = b * coin


PATH = {"duration": 1, "steps": 16}


def _log_price(spot, vol):
    return np.log(spot) - vol**2 / 2, vol


@case(lambda **own: call(*_log_price(**own)), {"spot": 1, "vol": 0.2}, "kink steps", **PATH)
class European(sg.Model):
    spot, vol, x, dW = sg.param(), sg.param(), sg.state(), sg.wiener()
    x.init = sg.log(spot)
    x.d = -(vol**2) / 2 * sg.dt + vol * dW
    loss = sg.relu(sg.exp(x.final) - 1)


def _reverting(x0, k, s, steps=PATH["steps"]):
    """The mean and the deviation after Euler's steps."""
    decay = 1 - k / PATH["steps"]
    return x0 * decay**steps, s * np.sqrt(np.sum(decay ** (2 * np.arange(steps))) / PATH["steps"])


def _reverter(name, payoff, mean, rule):
    class Reverting(sg.Model):
        x0, k, s, x, dW = sg.param(), sg.param(), sg.param(), sg.state(), sg.wiener()
        x.init = x0
        x.d = -k * x * sg.dt + s * dW
        loss = payoff(x)

    CASES[name] = Case(Reverting, mean, {"x0": 0.3, "k": 0.8, "s": 0.6}, PATH, {f"hessian-{x}" for x in rule.split()})


def _area(**own):
    return (own["x0"] + sum(ramp(*_reverting(**own, steps=k)) for k in range(1, PATH["steps"]))) / PATH["steps"]


_reverter("Square", lambda x: x.final**2, lambda **own: np.sum(np.square(_reverting(**own))), "smooth")
_reverter("Ending", lambda x: sg.Heaviside(x.final), lambda **own: Phi(np.divide(*_reverting(**own))), "jump steps")
_reverter("Area", lambda x: sg.relu(x) * sg.dt, _area, "kink steps")


def _spread(a, s, rho):
    return ramp(a * a, np.sqrt(s * s + 1 - 2 * s * rho))


@case(_spread, {"a": 0.5, "s": 0.6, "rho": 0.4}, "kink steps", **PATH)
class Exchange(sg.Model):
    a, s, rho, x, y, dW = sg.param(), sg.param(), sg.param(), sg.state(), sg.state(), sg.wiener(2)
    x.d = a**2 * sg.dt + s * dW[0]
    y.d = rho * dW[0] + sg.sqrt(1 - rho**2) * dW[1]
    loss = sg.relu(x.final - y.final)


def _two_steps(spot, vol):
    """Euler's two steps of a price, by quadrature over the first."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(60)
    middle = spot * (1 + vol * nodes / 2**0.5)
    return weights @ ramp(middle - 1, abs(middle) * vol / 2**0.5) / weights.sum()


@case(_two_steps, {"spot": 1.05, "vol": 0.2}, "kink steps", duration=1, steps=2)
class Price(sg.Model):
    spot, vol, S, dW = sg.param(), sg.param(), sg.state(), sg.wiener(estimator="reparam")
    S.init = spot
    S.d = vol * S * dW
    loss = sg.relu(S.final - 1)


def _ragged(m, s):
    return sum(ramp(m * steps, s * steps**0.5) for steps in (3, 7, 1))


@case(_ragged, {"m": 0.1, "s": 0.6}, "kink steps", lengths=[3, 7, 0, 1])
class Ragged(sg.Model):
    m, s, h = sg.param(), sg.param(), sg.state()
    h.next = sg.normal(h + m, std=s)
    loss = sg.relu(h.final)


@case(lambda m, s: (m * m + s * s) / 2 - np.log(s) + ramp(m, s), {"m": 0.3, "s": 0.7}, "kink")
class Bound(sg.Model):
    m, s = sg.param(), sg.param()
    z = sg.normal(m, std=s)
    loss = sg.log_density(z) - sg.log_density(sg.normal(0, std=1), at=z) + sg.relu(z)


@case(lambda m, s, t: ramp(m, np.hypot(s, t)), {"m": 0.3, "s": 0.7, "t": 0.5}, "smooth")
class PartlyExact(sg.Model):
    m, s, t = sg.param(), sg.param(), sg.param()
    loss = sg.relu(sg.normal(sg.normal(m, std=s), std=sg.exp(sg.log(t)), estimator="exact"))


#: The mean of the square of a mean has the variance of that mean in it.
POOLED_SAMPLES = 8


def _pooled(mean, square):
    return (mean - 0.3) ** 2 + (square - mean**2) / POOLED_SAMPLES


@case(lambda m, s: _pooled(ramp(m, s), CASES["Mended"].mean(m, s * s)), {"m": 0.3, "s": 0.7}, "kink")
class PooledKink(sg.Model):
    m, s, market = sg.param(), sg.param(), sg.data()
    loss = (sg.mean_over_samples(sg.relu(sg.normal(m, std=s))) - market) ** 2


@case(lambda m, s: _pooled(np.exp(m + s * s / 2), np.exp(2 * m + 2 * s * s)), {"m": 0.3, "s": 0.4}, "smooth")
class PooledSmooth(sg.Model):
    m, s, market = sg.param(), sg.param(), sg.data()
    loss = (sg.mean_over_samples(sg.exp(sg.normal(m, std=s))) - market) ** 2


def estimated(module, own, samples, seed=0, **options):
    """The Hessian and its errors. A model that reduces over samples takes few of those, in many examples."""
    if "market" not in module.DESCRIPTION.fields:
        return module.hessian(own.params, **own.inputs, samples=samples, seed=seed, stderr=True, **options)
    market = np.full(samples // POOLED_SAMPLES, 0.3)
    found = module.hessian(own.params, market=market, samples=POOLED_SAMPLES, seed=seed, stderr=True, **options)
    return found[0] / len(market), found[1] / len(market)
