from typing import Any

from sympy import cos, pi, sin

import symgrad as sg


def connection(metric: sg.Metric, move: Any) -> Any:
    """The matrix A = Γⁱₖⱼ moveᵏ. A vector v that is carried parallel along `move` changes by -A v."""
    indices = range(move.shape[0])
    return [[sum(metric.christoffel[i, k, j] * move[k] for k in indices) for j in indices] for i in indices]


class FrameBundle(sg.Model):
    """Brownian motion on a sphere, rolled out by an orthonormal frame that is carried parallel along the path.

    The point x = (θ, φ) moves along the columns of the frame, and no drift is written: Stratonovich's correction
    brings it. The law is that of `g.brownian(dW)`. The loss is the final height, cos θ.
    """

    radius = sg.param(init=1, lower=1e-6)
    start = sg.param(2, init=[pi / 2, 0])
    x, frame = sg.state(2), sg.state(2, 2)
    dW = sg.wiener(2, stratonovich=True)

    g = sg.Metric(x, [[radius**2, 0], [0, (radius * sin(x[0])) ** 2]])
    x.init = start
    frame.init = sg.diag([1, 1 / sin(start[0])]) / radius
    x.d = frame @ dW
    frame.d = -(connection(g, x.d) @ frame)
    loss = cos(x.final[0])
