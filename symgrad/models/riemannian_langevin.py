from sympy import exp

import symgrad as sg


class RiemannianLangevin(sg.Model):
    """Langevin dynamics in Fisher's metric, which samples the mean and the log of the scale of Gaussian data.

    The point x descends the energy's natural gradient, plus Brownian motion. Its density against the metric's volume
    tends to exp(-energy / temperature): at temperature 1, the posterior under Jeffreys' prior. The loss is the final
    variance.
    """

    N = sg.size()
    temperature = sg.param(init=1, lower=1e-12)
    y = sg.data(N)
    x, dW = sg.state(2), sg.wiener(2)

    mean, log_scale = x
    precision = exp(-2 * log_scale)
    energy = N * log_scale + precision * sg.sum((y - mean) ** 2) / 2
    g = sg.Metric(x, [[N * precision, 0], [0, 2 * N]])
    x.init = sg.concat(sg.mean(y), 0)
    x.d = -(g.inverse @ sg.grad(energy, x)) / (2 * temperature) * sg.dt + g.brownian(dW)
    loss = exp(2 * x.final[1])
