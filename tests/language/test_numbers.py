"""Values and slopes at the places where a plain translation goes wrong: kinks, discarded branches and overflow."""

import functools
import math

import numpy as np
import pytest
import sympy
from modules import built

import symgrad as sg

nan, inf = math.nan, math.inf

#: A function, a point, and the value and slope there.
CASES = {
    "tie_in_max_gives_each_side_half": (lambda a: sympy.Max(a, 3 * a), 0, 0, 2),
    "tie_in_min_gives_each_side_half": (lambda a: sg.Min(a, 1), 1, 1, 0.5),
    "abs_has_slope_0_at_0": (lambda a: sympy.Abs(a), 0, 0, 0),
    "relu_has_slope_0_at_0": (sg.relu, 0, 0, 0),
    "sign_has_no_delta": (lambda a: sympy.sign(a) + sympy.Heaviside(a), 0, 0.5, 0),
    "power_has_slope_0_in_its_exponent_at_base_0": (lambda a: (a - 2) ** a, 2, 0, 0),
    "power_0_at_base_0": (lambda a: a ** sg.stop_gradient(a), 0, 1, 0),
    "where_discards_nan": (lambda a: sg.where(a > 0, sg.log(a), 2 * a), -1, -2, 2),
    "where_discards_infinity": (lambda a: sg.where(a < 9, sg.exp(a) ** 2, a), 1000, 1000, 1),
    "piecewise_keeps_its_guard": (lambda a: sympy.Piecewise((1 / a + (1 / a) ** 2, a > 0), (a, True)), 0, 0, 1),
    "max_discards_an_infinite_slope": (lambda a: sg.Max(sg.sqrt(a), 1), 0, 1, 0),
    "min_discards_infinity": (lambda a: sg.Min(1 / a, 3 + a), 0, 3, 1),
    "square_of_a_norm_at_0": (lambda a: sg.sqrt(a**2) ** 2, 0, 0, 0),
    "equality_is_a_real_condition": (lambda a: sg.where(a == 2, a, 7) + sg.where(a != 2, 100, 0), 2, 2, 1),
    "conditions_join": (lambda a: sg.where((a > 0) & ~(a > 5) | (a < -9), a, 0), 3, 3, 1),
    "log_of_sigmoid": (lambda a: sympy.log(sg.sigmoid(a)), -800, -800, 1),
    "log_of_one_minus_sigmoid": (lambda a: sympy.log(1 - sg.sigmoid(a)), 800, -800, -1),
    "log_of_one_plus_exp_far_right": (lambda a: sg.log(sg.exp(a) + 1), 900, 900, 1),
    "log_of_one_plus_exp_far_left": (lambda a: sympy.log(1 + sympy.exp(a)), -50, math.exp(-50), math.exp(-50)),
    "logistic_written_out": (lambda a: 1 / (1 + sg.exp(-a)), -900, 0, 0),
    "log_of_logistic_written_out": (lambda a: sympy.log(1 / (1 + sympy.exp(-a))), -900, -900, 1),
    "softplus_far_right": (sg.softplus, 800, 800, 1),
    "sigmoid_far_right": (sg.sigmoid, 800, 1, 0),
    "large_shift_inside_exp": (lambda a: sympy.exp(sympy.Abs(a) - 1000.0), 1000, 1, 1),
    "constants_keep_every_digit": (lambda a: (0.1 + 0.2) * a, 1, 0.1 + 0.2, 0.1 + 0.2),
    "constants_keep_every_digit_through_sympy": (lambda a: (0.1 + 0.2) * sympy.Abs(a), 1, 0.1 + 0.2, 0.1 + 0.2),
    "negative_power_of_a_whole_number": (lambda a: a**-1, 4, 0.25, -0.0625),
    "builtin_abs_and_sum": (lambda a: sum([abs(a), a, a]), -2, -2, 1),
    "numpy_functions": (lambda a: np.tanh(a) + np.float64(2) * np.exp(a), 0, 2, 3),
    "stop_gradient": (lambda a: a * sg.stop_gradient(a), 3, 9, 3),
}


@functools.cache
def every_case(backend, is_wide):
    """One model for all, as compiling takes the time. Each case has its own parameter and output."""

    class Cases(sg.Model):
        N = sg.size() if is_wide else None
        shape = [N] * is_wide
        loss = 0
        for name, (function, *_) in CASES.items():
            vars()[name] = sg.param(*shape)
            vars()[f"{name}_value"] = sg.output(function(vars()[name]))
            loss += sg.sum(vars()[f"{name}_value"])

    module = built(Cases, backend)
    params = {name: np.full((3,) * is_wide, at) for name, (_, at, *_) in CASES.items()}
    return module.forward(params).outputs, module.gradient(params).grad


@pytest.mark.parametrize("is_wide", [False, True], ids=["scalar", "vector"])
@pytest.mark.parametrize("case", CASES)
def test_value_and_slope(backend, is_wide, case):
    (outputs, grad), (*_, value, slope) = every_case(backend, is_wide), CASES[case]
    tolerance = 0 if case.startswith("constants") else 1e-15
    np.testing.assert_allclose(outputs[f"{case}_value"], value, rtol=tolerance)
    np.testing.assert_allclose(grad[case], slope, rtol=tolerance)


@pytest.mark.parametrize("case", [case for case in CASES if any(word in case for word in ("discards", "guard", "at_"))])
def test_slope_with_one_parameter_where_forward_mode_is_cheaper(case):
    function, at, value, slope = CASES[case]

    class Alone(sg.Model):
        a = sg.param()
        loss = function(a)

    result = built(Alone).gradient({"a": at})
    assert (result.loss, result.grad["a"]) == (value, slope)


class Edges(sg.Model):
    N = sg.size()
    v = sg.param(N)
    total = sg.output(sg.logsumexp(v))
    largest = sg.output(sg.max(v))
    clipped = sg.output(sg.concat(sg.Max(0, v[0]), sg.Min(v[0], 0), sg.relu(v[0])))
    missing = sg.output(sg.where(sg.isnan(v), 1, 0))
    inverse = sg.output(1 / v)
    n = sympy.sqrt(sg.sum(v**2))
    loss = n**2


def test_logsumexp_of_all_minus_infinity(backend):
    assert built(Edges, backend).forward({"v": [-inf] * 3}).outputs["total"] == -inf


def test_nan_propagates_through_max_and_isnan_sees_it(backend):
    outputs = built(Edges, backend).forward({"v": [nan, 1, 2]}).outputs
    assert np.isnan([outputs["largest"], outputs["total"], *outputs["clipped"]]).all()
    assert outputs["missing"].tolist() == [1, 0, 0]


def test_division_by_zero_is_infinite(backend):
    assert built(Edges, backend).forward({"v": [0.0, -0.0]}).outputs["inverse"].tolist() == [inf, -inf]


def test_denormals_are_kept_and_the_callers_rounding_is_left_alone(backend):
    assert built(Edges, backend).forward({"v": [1e308]}).outputs["inverse"][0].tobytes() == np.array(1e-308).tobytes()
    assert np.divide(1e-300, 1e10).tobytes() != bytes(8)


def test_square_of_a_named_norm_has_gradient_0_at_0(backend):
    assert built(Edges, backend).gradient({"v": np.zeros(3)}).grad["v"].tolist() == [0, 0, 0]


def test_missing_observation_adds_nothing(backend):
    class Missing(sg.Model):
        w, y = sg.param(), sg.series()
        loss = sg.where(sg.isnan(y), 0, (y - w) ** 2)

    for wrt in ("w", ("w", "y")):
        result = built(Missing, backend).gradient({"w": 0}, y=[1, nan], wrt=wrt)
        assert (result.loss, result.grad["w"]) == (1, -2)


def test_stable_forms_are_found_across_named_lines(backend):
    class Named(sg.Model):
        z, a, b = sg.param(2), sg.param(), sg.param()
        odds = sg.softmax(z)
        chosen = odds[1]
        e = sympy.exp(-a)
        denominator = 1 + e
        chance = 1 / denominator
        other = 1 - sg.sigmoid(b)
        loss = -sympy.log(chosen) - sympy.log(chance) - sympy.log(other)

    result = built(Named, backend).gradient({"z": [1000, 0], "a": -2000, "b": 4000})
    assert result.loss == 7000
    assert [slope.tolist() for slope in result.grad.values()] == [[1, -1], -1, 1]


def test_second_derivatives_where_a_cotangent_is_zero_or_a_kink_is_near(backend):
    class Curved(sg.Model):
        a, b, c = sg.param(), sg.param(), sg.param()
        loss = (sympy.exp(a) - 1) ** 2 + sg.relu(b) ** 3 + sg.where(c > 0, sg.sqrt(c), c**2)

    assert built(Curved, backend).hessian({"a": 0, "b": 2, "c": -1}).tolist() == np.diag([2, 12, 2]).tolist()


def test_a_literal_does_not_promote_float32(backend):
    class Rounded(sg.Model, dtype="float32"):
        a = sg.param()
        loss = (a + 1e-10) - a

    assert sg.compile(Rounded, backend=backend).forward({"a": 1}).loss == 0
