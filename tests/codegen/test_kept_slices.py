"""A filter's backward sweep keeps the rows of a covariance that it reads, and not the whole matrix."""

import re
from pathlib import Path

import numpy as np
import pytest
from modules import built, held_to

import symgrad as sg


class Shifted(sg.Model):
    N = sg.size()
    theta, y, P = sg.param(N + 1), sg.series(), sg.state(N + 1, N + 1)
    P.init = sg.eye(N + 1)
    P.next = sg.pad(P[1:, 1:] - sg.outer(P[0, 1:] / P[0, 0], P[0, 1:]), (0, 1)) + sg.outer(theta, theta)
    loss = sg.log(P[0, 0]) + y**2 / P[0, 0] + P[-1, -1]


def test_no_matrix_is_on_the_tape():
    text = Path(built(Shifted).__file__).read_text(encoding="utf-8")
    taped = re.findall(r"kernel\.buffer\(TAPE(.*)\)", text)
    assert taped and all(shape.count("N") < 2 for shape in taped)


@pytest.mark.parametrize("layout", ["entries", "steps"])
def test_the_gradient_is_that_of_numpy(layout):
    rng = np.random.default_rng(0)
    params, inputs = {"theta": rng.normal(size=11)}, {"y": rng.normal(size=(3, 70)), "lengths": [70, 0, 33]}
    got, want = (m.gradient(params, **inputs) for m in (held_to(built(Shifted), layout), built(Shifted, "numpy")))
    np.testing.assert_allclose([got.loss, *got.grad["theta"]], [want.loss, *want.grad["theta"]], 1e-9)
