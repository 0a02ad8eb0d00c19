"""The deep latent Gaussian model of Rezende, Mohamed and Wierstra (2014), and its variants.

Any number of layers have sizes of their own, which no path can name, so the helpers bind `K1`, `G1`, … in `vars()`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from sympy import pi

import symgrad as sg


class Models(NamedTuple):
    """A deep latent Gaussian model: its free energy and its sampler, which share one dict of parameters."""

    free_energy: type[sg.Model]
    sampler: type[sg.Model]


def variant(
    layers: int = 2,
    covariance: str = "diagonal",
    observations: str = "bernoulli",
    kappa: float = 1.0,
    activation: Callable[[Any], Any] = sg.relu,
    bound: str = "free-energy",
) -> Models:
    """A model with `layers` stochastic layers, and the prior N(0, kappa) on each generative weight.

    The posterior's `covariance` is "diagonal" or "rank-one", and the `observations` are "bernoulli" or "gaussian".
    The loss is the `bound` "free-energy", or the "importance-weighted" one, which tightens as a call's samples grow.
    """
    if not isinstance(layers, int) or layers < 1:
        raise ValueError(f"layers must be a positive int, and got {layers!r}")
    if covariance not in ("diagonal", "rank-one"):
        raise ValueError(f"covariance must be 'diagonal' or 'rank-one', and got {covariance!r}")
    if observations not in ("bernoulli", "gaussian"):
        raise ValueError(f"observations must be 'bernoulli' or 'gaussian', and got {observations!r}")
    if bound not in ("free-energy", "importance-weighted"):
        raise ValueError(f"bound must be 'free-energy' or 'importance-weighted', and got {bound!r}")
    if not kappa > 0:
        raise ValueError(f"kappa must be positive, and got {kappa!r}")

    class DLGM(sg.Model):
        """A deep latent Gaussian model, with its recognition network. The loss bounds -log p(v) from above.

        The mean of exp(log_weight) over samples estimates p(v).
        """

        D, H = sg.size(), sg.size()
        v = sg.data(D)

        features = activation(_affine(vars(), "features", v, H))
        divergence, log_ratio = _recognise(vars(), features, layers, covariance)
        eta = _generate(vars(), layers, activation)
        if observations == "bernoulli":
            misfit = sg.sum(sg.softplus(eta) - v * eta)
        else:
            log_std = sg.param(D)
            misfit = sg.sum(((v - eta) * sg.exp(-log_std)) ** 2 / 2 + log_std + sg.log(2 * pi) / 2)

        log_weight = sg.output(log_ratio - misfit)
        if bound == "free-energy":
            loss = divergence + misfit
        else:
            loss = sg.log(sg.samples) - sg.logsumexp_over_samples(log_weight)
        penalty = _squared_weights(vars(), layers) / (2 * kappa)

    class DLGMSampler(sg.Model):
        """Draws `v` from a deep latent Gaussian model. `mean` is its expectation, given the latent draws."""

        D, H = sg.size(), sg.size()
        _draw_from_prior(vars(), layers)
        eta = _generate(vars(), layers, activation)
        epsilon = sg.normal(sg.zeros(D), std=1)
        if observations == "bernoulli":
            mean = sg.output(sg.sigmoid(eta))
            # The normal distribution function makes epsilon uniform.
            v = sg.output(sg.where(sg.erfc(-epsilon / sg.sqrt(2)) / 2 < mean, 1, 0))
        else:
            log_std = sg.param(D)
            mean = sg.output(eta)
            v = sg.output(mean + sg.exp(log_std) * epsilon)

    return Models(DLGM, DLGMSampler)


def log_likelihood(module: ModuleType, params: Mapping[str, Any], v: Any, samples: int, **options: Any) -> Any:
    """log p(v) of each example, by importance sampling from the recognition network.

    The estimate of p(v) is unbiased, so its logarithm is low on average, by less with more `samples`.
    """
    log_weights = module.forward(params, v=v, samples=samples, **options).outputs["log_weight"]
    return np.logaddexp.reduce(log_weights, axis=-1, dtype=np.float64) - np.log(samples)


def _bind(body: dict[str, Any], name: str, value: Any) -> Any:
    body[name] = value
    return body[name]


def _affine(body: dict[str, Any], name: str, x: Any, size: Any) -> Any:
    W = _bind(body, f"W_{name}", sg.param(size, *x.shape))
    return W @ x + _bind(body, f"b_{name}", sg.param(size))


def _recognise(body: dict[str, Any], features: Any, layers: int, covariance: str) -> tuple[Any, Any]:
    """Draws each layer's `xi` from q. Gives KL(q ‖ p), and log p(xi) - log q(xi) at the draws."""
    divergence, log_ratio = 0, 0
    for l in range(1, layers + 1):
        K = _bind(body, f"K{l}", sg.size())
        mu = _bind(body, f"mu{l}", _affine(body, f"mu{l}", features, K))
        log_d = _bind(body, f"log_d{l}", _affine(body, f"d{l}", features, K))
        if covariance == "diagonal":
            xi = _bind(body, f"xi{l}", sg.normal(mu, std=sg.exp(-log_d / 2)))
            correlation = 0
        else:
            u = _bind(body, f"u{l}", _affine(body, f"u{l}", features, K))
            xi = _bind(body, f"xi{l}", sg.normal(mu, precision=(sg.exp(log_d), u)))
            correlation = (u @ (xi - mu)) ** 2 - sg.log(1 + sg.sum(u**2 * sg.exp(-log_d)))
        divergence += sg.kl(xi)
        log_ratio += (sg.sum(sg.exp(log_d) * (xi - mu) ** 2 - log_d - xi**2) + correlation) / 2
    return divergence, log_ratio


def _draw_from_prior(body: dict[str, Any], layers: int) -> None:
    for l in range(1, layers + 1):
        K = _bind(body, f"K{l}", sg.size())
        _bind(body, f"xi{l}", sg.normal(sg.zeros(K), std=1))


def _generate(body: dict[str, Any], layers: int, activation: Callable[[Any], Any]) -> Any:
    """From the top, h_l = T_l(h_{l+1}) + G_l xi_l. Gives T_0(h_1): the logits of v, or its mean."""
    above = 0
    for l in range(layers, 0, -1):
        K, below = body[f"K{l}"], body[f"K{l - 1}" if l > 1 else "D"]
        G = _bind(body, f"G{l}", sg.param(K, K))
        h = _bind(body, f"h{l}", above + G @ body[f"xi{l}"])
        hidden = _bind(body, f"hidden{l}", activation(_affine(body, f"in{l}", h, body["H"])))
        above = _affine(body, f"out{l}", hidden, below)
    return above


def _squared_weights(body: dict[str, Any], layers: int) -> Any:
    names = [f"{stem}{l}" for l in range(1, layers + 1) for stem in ("G", "W_in", "b_in", "W_out", "b_out")]
    return sum(sg.sum(body[name] ** 2) for name in [*names, "log_std"] if name in body)


DLGM = variant().free_energy
