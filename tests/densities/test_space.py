"""What `sg.density` cannot see at the centres, and tables whose labels disagree with the grid."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

import symgrad as sg

X = np.linspace(-4, 4, 201)


def solved(drift, diffusion=lambda x: 1, x=X):
    class Field(sg.Model):
        x, dW = sg.state(), sg.wiener()
        x.d = drift(x) * sg.dt + diffusion(x) * dW

    return sg.density(Field, {}, grid={"x": x}, initial=norm.pdf(x, 0, 0.3), duration=0.5)


def barrier(x, at=0.51):
    return 4e3 * (u := (x - at) / 1e-3) * sg.exp(-(u**2))


@pytest.mark.parametrize(
    "coefficients",
    [
        (barrier,),
        (lambda x: sg.where(sg.Abs(x) < 1e-3, 5, 0),),
        (lambda x: -x + sg.where((x > 0.21) & (x < 0.22), 5, 0),),
        (lambda x: sg.sin(3000 * x),),
        (lambda x: 0.01 / (x - 0.5),),
        (lambda x: sg.where((sg.time > 0.3) & (sg.time < 0.31), barrier(x), 0),),
        (lambda x: barrier(x, 0.51 + sg.time / 1e3),),
        (lambda x: 0, lambda x: sg.where(sg.Abs(x - 0.5) < 1e-4, 0.01, 1)),
    ],
    ids=["barrier", "on a centre", "box", "ripple", "pole", "for a moment", "moving", "a trap"],
)
def test_a_feature_that_is_narrower_than_the_cells_is_refused(coefficients):
    with pytest.raises(ValueError, match=r"narrower than the cells\. Refine the spacing of `x`"):
        solved(*coefficients)


def test_a_narrow_feature_is_taken_on_a_grid_that_resolves_it():
    x = 0.51 + np.sinh(np.linspace(-10.5, 10.5, 1200)) / 5000
    p = solved(lambda x: barrier(x) / 10, x=x)
    # So close to a thin barrier, the density follows Boltzmann's law.
    assert np.interp(0.51, x, p) / np.interp([0.505, 0.515], x, p).mean() == pytest.approx(np.exp(-0.4), rel=2e-3)


def test_a_narrow_feature_that_no_mass_reaches_does_no_harm():
    np.testing.assert_allclose(solved(lambda x: barrier(x, 3.91)), solved(lambda x: 0), atol=1e-7)


@pytest.mark.parametrize(
    "drift", [lambda x: -sg.sign(x - 0.013) - sg.Abs(x), lambda x: sg.sqrt(sg.Abs(x)), lambda x: -sg.tanh(1e4 * x) + x]
)
def test_jumps_and_kinks_are_not_narrow(drift):
    assert solved(drift) @ np.gradient(X) == pytest.approx(1)


class Plane(sg.Model):
    k = sg.param()
    x, y, dW = sg.state(), sg.state(), sg.wiener(2)
    x.d = sg.where(x > y, -1, 1) * sg.dt + dW[0]
    y.d = k * barrier(y) * sg.cos(x) * sg.dt + dW[1]


AXIS = np.linspace(-3, 3, 25)
START = np.outer(norm.pdf(AXIS, 1, 0.5), norm.pdf(AXIS))


def on_the_plane(initial, k=0):
    return sg.density(Plane, {"k": k}, grid={"x": AXIS, "y": AXIS}, initial=initial, duration=0.01)


def test_a_narrow_feature_along_the_second_axis():
    with pytest.raises(ValueError, match="spacing of `y`"):
        on_the_plane(START, k=1)


def test_a_table_is_read_by_position_only_if_its_labels_agree():
    table = pd.DataFrame(START, pd.Index(AXIS, name="x"), pd.Index(AXIS.round(3), name="y"))
    for same in (table, pd.DataFrame(START), START.tolist()):
        np.testing.assert_array_equal(on_the_plane(same), on_the_plane(START))
    for other in (table.T, table[::-1], table.reset_index(drop=True)[::-1]):
        with pytest.raises(ValueError, match=r"index of initial and grid\['x'\] disagree"):
            on_the_plane(other)


def test_parameters_and_data_are_matched_by_any_spelling_and_not_against_their_labels():
    class Pulled(sg.Model):
        μ, weights = sg.param(2), sg.data(2)
        x, dW = sg.state(), sg.wiener()
        x.d = μ @ weights * sg.dt + dW

    weights, options = pd.Series({"a": 1, "b": 0}), {"grid": {"x": X}, "initial": norm.pdf(X, 0, 0.3), "duration": 0.1}
    p = sg.density(Pulled, {"\N{MICRO SIGN}": pd.Series({"a": 1, "b": 2})}, weights=weights, **options)
    assert np.average(X, weights=p) == pytest.approx(0.1)
    with pytest.raises(ValueError, match=r"index of .* disagree"):
        sg.density(Pulled, {"μ": pd.Series({"b": 2, "a": 1})}, weights=weights, **options)
