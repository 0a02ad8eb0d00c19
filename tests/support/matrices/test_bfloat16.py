"""Products in bfloat16 round their factors to the nearest, and lose nothing else."""

import functools

import numpy as np
import pytest
from modules import built, held_to
from staged_kernels import on_processor
from symgrad.templates.support.staging.instructions import Target
from symgrad.templates.support.staging.machine_code import chosen_processor

import symgrad as sg
from symgrad.checking import products
from symgrad.cli import main
from symgrad.models.rnn import RNN

needs_instruction = pytest.mark.skipif(not Target.of(*chosen_processor()).has_bfloat16, reason="needs AVX512-BF16")
Products = products.showing_products()


@functools.cache
def shown(layout="entries"):
    return held_to(sg.compile(Products), layout)


def random_sizes(count, **fixed):
    rng = np.random.default_rng(0)
    for _ in range(count):
        sizes = {"rows": rng.integers(2, 40), "steps": rng.integers(1, 30)}
        yield tuple((sizes | {"H": rng.integers(1, 140), "D": rng.integers(1, 140)} | fixed).values())


def assert_only_factors_round(module, sizes, threads=1):
    for own in sizes:
        errors = dict(products.product_errors(module, own, threads))
        assert np.max(list(errors.values())) < 1e-6, (own, errors)


def test_only_the_factors_are_rounded():
    assert_only_factors_round(shown(), [*random_sizes(25), *random_sizes(10, steps=1)], threads=2)


def test_a_single_row_is_rounded_in_the_same_way():
    assert_only_factors_round(shown(), [*random_sizes(10, rows=1), *random_sizes(10, rows=1, steps=1)])


@pytest.mark.slow
def test_teams_and_long_sums():
    assert_only_factors_round(shown("team"), random_sizes(10), threads=3)
    long = [(rows, steps, 1025 + 40 * steps, 3101) for rows in (1, 9) for steps in (1, 3)]
    assert_only_factors_round(shown(), [*long, (700, 41, 5, 3)])


@needs_instruction
def test_the_comparison_notices_factors_that_are_not_rounded():
    full = held_to(sg.compile(Products, products="full"), "entries")
    assert min(error for _, error in products.product_errors(full, (9, 5, 21, 19), 1)) > 1e-4


def test_a_value_that_is_not_finite_stays_in_its_own_row():
    W, x = np.ones((5, 33), np.float32), np.ones((3, 3, 33), np.float32)
    x[1, 1, 0], x[2, 0, 32] = np.nan, np.inf
    y = shown().forward({"W": W}, x=x, weight=np.ones((3, 3, 5))).outputs["y"]
    np.testing.assert_array_equal(y, np.repeat(x.sum(-1, keepdims=True), 5, -1))


def gradients_of_both():
    rng = np.random.default_rng(0)
    given = {"x": rng.normal(size=(9, 5, 19)), "weight": rng.normal(size=(9, 5, 21))}
    modules = (held_to(sg.compile(Products, products=own), "entries") for own in ("full", "bfloat16"))
    return [module.gradient(module.init(H=21, D=19, seed=0), **given).grad["W"] for module in modules]


def test_without_the_instruction_products_stay_in_float32():
    np.testing.assert_array_equal(*on_processor("generic", gradients_of_both))


def test_the_numpy_back_end_and_second_derivatives_stay_in_float32():
    text = open(sg.compile(Products).__file__, encoding="utf-8").read()  # noqa: SIM115
    rounding = {part.partition("(")[0] for part in text.split("\ndef ") if "    allow_bfloat16(kernel)" in part}
    assert {"forward_wide", "gradient_wide"} <= rounding and "curvature_wide" in text
    assert not any(name.startswith(("curvature", "pushforward")) for name in rounding)
    W, x = np.full((1, 1), 1 + 2**-12), np.ones((2, 2, 1))
    assert (sg.compile(Products, backend="numpy").forward({"W": W}, x=x, weight=x).outputs["y"] == W).all()


def test_it_is_never_the_default_and_needs_float32(tmp_path, capsys):
    assert built(RNN, "numpy", "float32").DESCRIPTION.products == "full"
    assert sg.compile(Products, backend="numpy", dtype="float64").DESCRIPTION.products == "full"
    with pytest.raises(ValueError, match='products="bfloat16" needs dtype="float32", and RNN would be float64'):
        sg.compile(RNN, products="bfloat16")
    with pytest.raises(ValueError, match="products must be full or bfloat16, and got 'float16'"):
        sg.generate(RNN, tmp_path, products="float16")
    assert main(["generate", "rnn", "-o", str(tmp_path), "--products", "bfloat16"]) == 1
    assert 'needs dtype="float32"' in capsys.readouterr().err


def test_an_estimate_is_refused():
    with pytest.raises(TypeError, match='too rough to show a minimum by: compile it with products="full"'):
        sg.estimate(sg.compile(Products), {"W": np.ones((1, 1))}, x=np.ones((2, 1)), weight=np.ones((2, 1)))


@pytest.mark.slow
@needs_instruction
def test_check_passes_and_stops_a_fault(monkeypatch):
    assert {own.status for own in products.compare_products()} == {"ok"}
    monkeypatch.setattr(products, "_BITS_OF_BFLOAT16", 9)
    assert "ok" not in {own.status for own in products.compare_products()}
