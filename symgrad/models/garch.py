from sympy import log, pi

import symgrad as sg


class Garch(sg.Model):
    """GARCH(1, 1) with a constant mean and Gaussian errors. The loss is the negative log-likelihood."""

    mu = sg.param()
    omega = sg.param(init=0.02, lower=1e-6)
    alpha = sg.param(init=0.1, lower=0, upper=1)
    beta = sg.param(init=0.8, lower=0, upper=1)
    y = sg.series()
    h = sg.state()

    e = y - mu
    h.init = omega + (alpha + beta) * sg.mean_over_time(e**2)
    h.next = omega + alpha * e**2 + beta * h
    variance = sg.output(h)
    loss = (log(2 * pi * h) + e**2 / h) / 2
