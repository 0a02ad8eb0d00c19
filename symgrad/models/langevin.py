from sympy import sqrt

import symgrad as sg


class Langevin(sg.Model):
    """Langevin dynamics: the Monte Carlo weight update, whose stationary law is the posterior of a linear regression.

    The weights w descend the energy, with noise, and their density tends to exp(-energy / temperature). They have the
    prior N(0, prior I), and y is X w plus noise of the given variance. The loss is the final weights' squared error.
    """

    N, D = sg.size(), sg.size()
    variance, prior = sg.param(init=1, lower=1e-12), sg.param(init=1, lower=1e-12)
    temperature = sg.param(init=1, lower=0)
    X, y = sg.data(N, D), sg.data(N)
    w, dW = sg.state(D), sg.wiener(D)

    energy = sg.sum((X @ w - y) ** 2) / (2 * variance) + sg.sum(w**2) / (2 * prior)
    w.d = -sg.grad(energy, w) * sg.dt + sqrt(2 * temperature) * dW
    loss = sg.mean((X @ w.final - y) ** 2)
