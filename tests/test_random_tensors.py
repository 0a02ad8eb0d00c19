"""Random models of rank 3 and 4, by the chain of references in test_random_models.py. `-m slow` takes many more."""

import pytest
from printed_lines import assert_the_text_computes_the_gradient
from random_models import model_of, random_body
from random_tensors import TensorWriter
from test_random_calls import seeds
from test_random_models import MANY_ROWS, assert_module_is_right, assert_reads_as_numpy

from symgrad.checking import CASES


def body_of(seed, fixed=None, length=6):
    return random_body(seed, seed % 2 == 0 if fixed is None else fixed, length, TensorWriter)


def dtype_of(seed):
    return "float32" if seed % 3 == 0 else "float64"


@pytest.mark.parametrize("seed", seeds(range(12), range(12, 400)))
def test_the_language_means_what_numpy_means(seed):
    assert_reads_as_numpy(body_of(seed))


@pytest.mark.parametrize("seed", seeds(range(4), range(4, 200)))
def test_the_derivation_computes_the_gradient(seed):
    assert assert_the_text_computes_the_gradient(model_of(body_of(seed)))


@pytest.mark.parametrize("seed", seeds([0], range(1, 200)))
def test_numpy(seed, tmp_path):
    assert_module_is_right(body_of(seed), tmp_path, "arrays", dtype_of(seed), CASES[1:2])


@pytest.mark.parametrize("seed", seeds([], range(30)))
def test_numba_with_lanes_across_examples(seed, tmp_path):
    assert_module_is_right(body_of(seed, True, 4), tmp_path, "lanes", dtype_of(seed), (MANY_ROWS, CASES[-1]))


@pytest.mark.parametrize("seed", seeds([], range(30)))
def test_numba_with_lanes_along_vectors(seed, tmp_path):
    assert_module_is_right(body_of(seed, False, 4), tmp_path, "wide", dtype_of(seed), CASES[1:2])
