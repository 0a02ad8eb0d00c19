from sympy import log, pi

import symgrad as sg


class Kalman(sg.Model):
    """The Kalman filter of a local level: a random walk of variance q, seen through noise of variance r.

    A NaN is a missing observation, and the first observation present sets the level (a diffuse start). The loss is
    the negative log-likelihood of the others.
    """

    r = sg.param(init=1, lower=1e-12)
    q = sg.param(init=1, lower=0)
    y = sg.series()
    a, P, started = sg.state(), sg.state(), sg.state()

    seen, diffuse = ~sg.isnan(y), started < 1
    v, F = y - a, P + r
    gain = sg.where(diffuse, 1, P / F)
    a.next = sg.where(seen, a + gain * v, a)
    P.next = sg.where(seen, gain * r, P) + q
    started.next = sg.where(seen, 1, started)
    level = sg.output(a.next)
    loss = sg.where(seen & ~diffuse, (log(2 * pi * F) + v**2 / F) / 2, 0)
