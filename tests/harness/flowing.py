"""Models whose calls run on a mesh, or in rounds."""

import symgrad as sg


def dosed(scheme):
    class Dosed(sg.Model, scheme=scheme):
        """A jump, a rate that switches at a moving time, an integral and an observation."""

        N = sg.size()
        A, begin, level = sg.param(N, N), sg.param(init=0.03), sg.data(N)
        dose, seen, x = sg.series(N), sg.series(), sg.state(N)

        x.init = sg.cos(level)
        x.jump = sg.sin(dose) / 8
        x.d = (sg.tanh(A @ x) - x + sg.where(sg.time > begin, level, 0.5)) * sg.dt
        y = sg.output(x.next)
        loss = (sg.mean(y) - seen) ** 2 + sg.mean(x**2) * sg.dt

    return Dosed


class Scattered(sg.Model):
    """Each sample has a rate of its own, and so a mesh."""

    mu, start, x = sg.param(), sg.data(), sg.state()

    rate = sg.exp(sg.normal(mu, std=0.5))
    x.init = 2 + sg.sin(start)
    x.d = (sg.sin(x) - rate * x) * sg.dt
    path = sg.output(x.next)
    loss = x.final**2


class Turning(sg.Model):
    """An ODE on a surface that Newton's method returns to."""

    size, pull, x = sg.param(init=1), sg.data(3), sg.state(3)

    x.init = [0, 0, size]
    x.d = sg.Surface(x, sg.sum(x**4 + (size * x) ** 2) - 2 * size**4).project(pull) * sg.dt
    path = sg.output(x.next)
    loss = x.final[0]


class Circling(sg.Model, times="any"):
    """An SDE on two constraints."""

    radius, pull = sg.param(init=4), sg.data(4)
    x, dW = sg.state(4), sg.wiener(4)

    surface = sg.Surface(x, [x @ x - radius**2, x[3] - x[0] / 2])
    x.init = [0, 0, radius, 0]
    x.d = surface.project(pull) * sg.dt + surface.brownian(dW / 2)
    path = sg.output(x.next)
    loss = x.final[0] + x.final[2]


class Kicked(sg.Model, scheme="milstein", times="any"):
    N = sg.size()
    k, s, kick = sg.param(N, init=1), sg.param(init=0.5), sg.series(N)
    x, dW = sg.state(N), sg.wiener(N)

    x.jump = sg.sin(kick) / 8 * sg.normal(1, std=s, per_step=True)
    x.d = -k * x * sg.dt + s * sg.cos(x) * dW
    path = sg.output(x.next)
    loss = sg.sum_over_time(sg.mean(x**2) * sg.dt) + sg.mean(sg.sin(x.final))


class Pooled(sg.Model):
    """A mean at each step, a mean of what reads a mean, and a log-sum-exp."""

    N = sg.size()
    A, s, x, h = sg.param(N, N), sg.param(N, init=0.5), sg.series(N), sg.state(N)

    h.init = sg.normal(sg.tanh(A[0]), std=s)
    h.next = sg.tanh(A @ h + sg.normal(x, std=s, per_step=True))
    centre = sg.output(sg.mean_over_samples(h.next))
    spread = sg.mean_over_samples((h.next - centre) ** 2)
    loss = sg.sum_over_time(sg.mean(centre * x + spread)) + sg.logsumexp_over_samples(sg.sum(h.final))


class Voting(sg.Model):
    """The scores of a discrete draw, each weighted by what its sample adds to a log-sum-exp."""

    K = sg.size()
    w, x = sg.param(K), sg.data(K)

    loss = sg.logsumexp_over_samples(sg.mean(sg.bernoulli(sg.Min(abs(w), 1)) * x + sg.sin(w)))


class Kinked(sg.Model):
    """Its second derivatives take the score, spread over the path."""

    spot, vol, strike = sg.param(), sg.param(init=0.5), sg.data()
    x, dW = sg.state(), sg.wiener()

    x.init = spot
    x.d = -x * sg.dt + vol * dW
    loss = sg.relu(x.final - strike / 4) * x.final


KINDS = {scheme.title(): dosed(scheme) for scheme in ("dopri5", "rosenbrock", "rk4", "euler")}
KINDS |= {model.__name__: model for model in (Scattered, Turning, Circling, Kicked, Pooled, Voting, Kinked)}
