"""Draws, Wiener increments and states of rank 3 give what the same model gives for a vector, or are refused."""

import numpy as np
import pytest
from expectations import assert_agrees, compiled, estimated, with_slopes
from scipy.stats import norm

import symgrad as sg
from symgrad.calculus.entry_points import derive_entry_points

SHAPE = 2, 3, 2
MEANS, SPREADS = np.linspace(-0.6, 0.9, 12).reshape(SHAPE), np.linspace(0.4, 0.8, 6).reshape(3, 2)
RUN = {"samples": 20_000, "seed": 0, "stderr": True}


def slow(*case):
    return pytest.param(*case, marks=pytest.mark.slow)


def of_a_draw(f, estimator="auto", shape=SHAPE):
    class Drawn(sg.Model):
        mu, s = sg.param(*shape), sg.param(*shape[-2:])
        z = sg.normal(mu, std=s, estimator=estimator)
        loss = f(z)

    return Drawn


def mean_cosine(view, mu, s):
    """E Σ cos of a linear view of the draw."""
    rows = np.array([view(np, unit.reshape(SHAPE)).ravel() for unit in np.eye(mu.size)])
    return np.cos(mu.ravel() @ rows) @ np.exp(-(np.broadcast_to(s, SHAPE).ravel() ** 2) @ rows**2 / 2)


def moved(m, z):
    return (
        m.roll(z, 1, axis=1).transpose(2, 0, 1).reshape(-1)[::-2] + 0.5 * z[[0, 0, 1, 1, 0, 1], [0, 1, 2, 1, 1, 0], 1]
    )


VIEWS = {
    "moved": moved,
    "padded": lambda m, z: m.pad(z, 1)[1:, ::2] - m.pad(z, ((1, 0), (0, 0), (2, 0))),
    "running": lambda m, z: m.cumsum(z[1].reshape(-1)) / 2,
    "summed": lambda m, z: m.sum(z, axis=(0, 2)) / 2,
}


@pytest.mark.parametrize(
    ("name", "estimator"),
    [
        ("moved", "exact"),
        ("running", "price"),
        *(slow(name, "price") for name in ("moved", "padded", "summed")),
        *(slow("moved", own) for own in ("reparam", "score", "quadrature")),
    ],
)
def test_each_estimator_through_views(name, estimator):
    model = of_a_draw(lambda z: sg.sum(sg.cos(VIEWS[name](sg, z))), estimator)
    params = {"mu": MEANS, "s": SPREADS}
    want = with_slopes(lambda mu, s: mean_cosine(VIEWS[name], mu, s), params)
    assert_agrees(estimated(model, params, estimator, samples=20_000), want, 1e-6)


@pytest.mark.parametrize("name", ["padded", "running", "summed"])
def test_a_closed_form_is_refused_where_the_covariance_is_not_known(name):
    with pytest.raises(sg.ModelError, match="covariance is not known"):
        compiled(of_a_draw(lambda z: sg.sum(sg.cos(VIEWS[name](sg, z))), "exact"))


#: Each is the first entry of the draw.
FIRST = {
    "a merge": lambda z: z.T.reshape(-1)[0],
    "a step": lambda z: z[::-1, ::2][-1, 0, 0],
    "a diagonal": lambda z: sg.einsum("iji->ij", z)[0, 0],
    "a running sum": lambda z: sg.cumsum(z, axis=1)[0, 0, 0],
    "a padding": lambda z: sg.pad(z, 1)[1, 1, 1],
    "a join": lambda z: sg.stack([z, 2 * z], axis=1)[0, 0, 0, 0],
    "a product": lambda z: sg.einsum("ijk,k->ij", z, [1, 0])[0, 0],
    "a minimum": lambda z: sg.min(z[:1, :1, :1]),
    "a table": lambda z: z[[1, 0], :, [1, 0]][1, 0],
}


@pytest.mark.parametrize("name", FIRST)
def test_a_jump_is_seen_before_and_after_a_view(name):
    for f in (lambda z: FIRST[name](sg.Heaviside(z)), lambda z: sg.Heaviside(FIRST[name](z))):
        with pytest.raises(sg.ModelError, match="jump"):
            derive_entry_points(of_a_draw(f, "reparam").__specification__)
    pole = of_a_draw(lambda z: FIRST[name](z) / FIRST[name](abs(z)))
    assert_a_sign_is_right_or_refused(pole, MEANS, SPREADS)


def assert_a_sign_is_right_or_refused(model, mu, s):
    """The loss is the sign of the first entry, whose slope on every path is 0."""
    try:
        result = compiled(model).gradient({"mu": mu, "s": s}, **RUN)
    except ValueError as refusal:
        assert "pass over a pole" in str(refusal)
        return
    slope = 2 * norm.pdf(mu.flat[0] / s.flat[0]) / s.flat[0]
    assert abs(result.grad["mu"].flat[0] - slope) < 5 * result.stderr["mu"].flat[0] < 0.2


REPEATED = {
    "a table": lambda z: sg.norm(z[[0, 0, 0]]) / np.sqrt(3),
    "a broadcast": lambda z: sg.norm(z[0] * sg.ones(3)) / np.sqrt(3),
    "a stack": lambda z: sg.norm(sg.stack([z[:1]] * 3)) / np.sqrt(3),
    "two spellings": lambda z: sg.sqrt((z[0] ** 2 + z[::2][0] ** 2 + z[::-1][2] ** 2) / 3),
}


@pytest.mark.parametrize("name", REPEATED)
def test_one_entry_that_is_repeated_makes_one_dimension(name):
    model = of_a_draw(lambda z: z[0] / REPEATED[name](z), shape=(3,))
    assert_a_sign_is_right_or_refused(model, np.full(3, 0.3), np.ones(3))


def test_the_rows_of_a_draw_each_have_their_dimensions():
    class Directions(sg.Model):
        mu = sg.param(2, 3, 8)
        z = sg.normal(mu, std=1)
        loss = sg.sum(z / sg.norm(z, axis=-1, keepdims=True))

    assert not derive_entry_points(Directions.__specification__).hazards


def sde(shape, scheme, stratonovich, mixes, estimator="auto"):
    class Paths(sg.Model, scheme=scheme):
        a, s = sg.param(), sg.param(8)
        x, dW = sg.state(*shape), sg.wiener(*shape, stratonovich=stratonovich, estimator=estimator)
        cube, noise = x.reshape(2, 2, 2), dW.reshape(2, 2, 2)
        gain = s.reshape(2, 2, 2) * (1 if mixes else 2 + sg.sin(cube))
        kick = sg.cumsum(gain * noise.T, axis=1) if mixes else s.reshape(shape) * (2 + sg.sin(x)) * dW
        x.d = (a * sg.roll(cube, 1, axis=0).mT + 1).reshape(shape) * sg.dt + kick.reshape(shape)
        loss = sg.sum(sg.sin(x.final).reshape(-1) * sg.arange(8))

    return compiled(Paths)


@pytest.mark.parametrize(
    "options",
    [
        slow(("euler", True, False)),
        ("milstein", False, False),
        slow(("milstein", True, True)),
    ],
    ids=str,
)
def test_an_sde_of_rank_3_is_that_of_a_vector(options):
    params, noise = {"a": -0.5, "s": np.linspace(0.2, 0.5, 8)}, np.random.default_rng(0).normal(size=(50, 3, 8))
    cube, flat = (
        sde(shape, *options).gradient(params, noise={"dW": noise.reshape(50, 3, *shape)}, duration=0.5)
        for shape in [(2, 2, 2), (8,)]
    )
    assert cube.loss == pytest.approx(flat.loss, rel=1e-12)
    assert_agrees(cube, flat.grad, 1e-12)


@pytest.mark.parametrize("mixes", [slow(False), True])
def test_the_score_of_an_sde_of_rank_3(mixes):
    params, run = {"a": -0.5, "s": np.linspace(0.2, 0.5, 8)}, RUN | {"steps": 2, "duration": 0.5}
    score, path = (sde((2, 2, 2), "euler", False, mixes, own).gradient(params, **run) for own in ("score", "reparam"))
    for name in params:
        assert np.all(abs(score.grad[name] - path.grad[name]) < 5 * (score.stderr[name] + path.stderr[name]))
        assert np.all(score.stderr[name] < 0.5)


def test_milstein_refuses_noise_that_a_view_keeps_from_commuting():
    class Crossed(sg.Model, scheme="milstein"):
        x, dW, s = sg.state(2, 2, 2), sg.wiener(2, 2, 2), sg.param()
        x.d = s * sg.cos(x.T) * dW
        loss = sg.sum(x.final)

    with pytest.raises(sg.ModelError, match="commutes"):
        compiled(Crossed)
