"""Philox against its published answers, and the normal draws against their definition and their law."""

from __future__ import annotations

import functools
import itertools
import math

import gmpy2
import numpy as np
import pytest
from scipy import stats
from staged_kernels import ELEMENTS, PROCESSORS, Kernel, can_run, on_processor, register_lanes
from symgrad.templates.support.functions.philox import normals_from_words, philox, standard_normals, uniforms_from_words
from symgrad.templates.support.staging.values import Value

DTYPES = ("float32", "float64")
WORD = 0xFFFFFFFF
# Counter, key and result for Philox4x32-10, from kat_vectors in Random123.
KNOWN_ANSWERS = [
    ([0, 0, 0, 0], [0, 0], [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]),
    ([WORD] * 4, [WORD] * 2, [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]),
    (
        [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344],
        [0xA4093822, 0x299F31D0],
        [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1],
    ),
]
# The seeds are fixed, so each statistical test always passes or always fails. A sound generator fails one at this rate.
SIGNIFICANCE = 1e-5


def words_kernel(lanes: int) -> Kernel:
    return Kernel(lambda *x: [word & WORD for word in philox(list(x[:4]), list(x[4:]))], [("int64", lanes)] * 6)


@functools.cache
def normals_kernel(dtype: str, row_lanes: int = 16, block_lanes: int = 16, stream: int = 0) -> Kernel:
    def draw(row: Value, block: Value, seed: Value) -> list[Value]:
        return standard_normals(row, block, stream, seed, ELEMENTS[dtype])

    return Kernel(draw, [("int64", row_lanes), ("int64", block_lanes), ("int64", 1)])


def exact_normals(words: list[int], dtype: str) -> list[float]:
    """Box and Muller's transform in high precision, of a uniform that is rounded as the kernel rounds it."""
    if dtype == "float32":
        fractions = [np.float32(low & 0x7FFFFFFF | 1) / np.float32(2**31) for low in words[1::2]]
        uniforms = [float(np.float32(high) + low) / 2**32 for high, low in zip(words[::2], fractions, strict=True)]
        angles = words[1::2]
    else:
        uniforms, angles = [(words[0] << 32 | words[1] | 1) / 2**64], [words[2] << 32 | words[3]]
    info, normals = np.finfo(dtype), []
    with gmpy2.context(precision=90):
        for uniform, bits in zip(uniforms, angles, strict=True):
            radius = gmpy2.sqrt(-2 * gmpy2.log(uniform) + float(info.eps) / 4)
            half_turns = gmpy2.mpfr(bits % 2**info.nmant | 1) / 2**info.nmant - 0.5 + (bits >> info.bits - 1)
            normals += [float(radius * f(gmpy2.const_pi() * half_turns)) for f in (gmpy2.cos, gmpy2.sin)]
    return normals


def assert_equal_but_for_rounding(found: np.ndarray, exact: np.ndarray) -> None:
    radii = np.repeat(np.hypot(exact[::2], exact[1::2]), 2, axis=0)
    assert np.max(abs(found - exact) / radii) <= 4 * np.finfo(found.dtype).eps


@pytest.mark.parametrize("lanes", [1, 2, 8, 32])
def test_known_answers(lanes: int) -> None:
    counters, keys, answers = (np.array(column).T for column in zip(*KNOWN_ANSWERS, strict=True))
    np.testing.assert_array_equal(words_kernel(lanes)(*counters, *keys), answers)


def draws_in_every_layout(rows: np.ndarray, blocks: np.ndarray, stream: int, seed: int) -> list[np.ndarray]:
    """Each pair of row and block is repeated to fill the lanes, because a scalar argument reads only the first."""
    draws = []
    for dtype in DTYPES:
        lanes = register_lanes(dtype)
        for layout in ((1, 1), (lanes, 1), (1, lanes), (2 * lanes, 1)):
            kernel = normals_kernel(dtype, *layout, stream)
            draws.append(kernel(*np.repeat([rows, blocks], kernel.lanes, axis=1), seed)[:, :: kernel.lanes])
        draws += [normals_kernel(dtype, count, count, stream)(rows, blocks, seed) for count in (lanes, 4 * lanes)]
    return draws


@pytest.mark.parametrize("processor", PROCESSORS)
def test_draws_depend_only_on_the_counter_and_the_seed(processor: str) -> None:
    if not can_run(processor):
        pytest.skip("needs AVX2")
    random, stream, seed = np.random.default_rng(0), 201, -0x123456789ABCDEF1
    rows, blocks = random.integers(2**48, size=1000), random.integers(2**40, size=1000)
    counter = rows & WORD, blocks >> 32 | stream << 24, blocks & WORD, rows >> 32
    words = words_kernel(1)(*counter, seed & WORD, seed >> 32 & WORD).T.tolist()
    exact = {dtype: np.array([exact_normals(four, dtype) for four in words]).T for dtype in DTYPES}
    for found in on_processor(processor, draws_in_every_layout, rows, blocks, stream, seed):
        assert_equal_but_for_rounding(found, exact[found.dtype.name])


@pytest.mark.parametrize(("dtype", "reach"), [("float32", 7.4), ("float64", 9.4)])
def test_extreme_words_give_finite_draws_far_into_the_tail(dtype: str, reach: float) -> None:
    # With 2**19 and 2**22 the angle meets each axis in each type.
    extremes = [sign + size for sign in (0, 2**31) for size in (0, 2**19, 2**22, 2**31 - 1)]
    words = list(itertools.product(extremes, repeat=4))
    kernel = Kernel(lambda *x: normals_from_words(list(x), ELEMENTS[dtype]), [("int64", 16)] * 4)
    found = kernel(*np.array(words).T)
    assert_equal_but_for_rounding(found, np.array([exact_normals(list(four), dtype) for four in words]).T)
    assert np.all(found != 0)
    assert np.all(found.max(axis=1) > reach) and np.all(found.min(axis=1) < -reach)


@pytest.mark.parametrize("dtype", DTYPES)
def test_each_output_is_normal(dtype: str) -> None:
    for z in normals_kernel(dtype)(np.arange(2**19), 0, 1).astype(float):
        assert stats.kstest(z, "norm").pvalue > SIGNIFICANCE
        for order in range(1, 7):
            hermite = np.polynomial.HermiteE.basis(order)(z) / math.sqrt(math.factorial(order))
            assert 2 * stats.norm.sf(abs(hermite.sum()) / math.sqrt(z.size)) > SIGNIFICANCE


@pytest.mark.parametrize("dtype", DTYPES)
def test_tails_hold_their_share(dtype: str) -> None:
    kernel, rows, blocks = normals_kernel(dtype), np.arange(2**16), 600
    tails = np.concatenate([z[abs(z) > 3] for z in (kernel(rows, block, 2) for block in range(blocks))])
    for side, bound in itertools.product((1, -1), (3, 3.5, 4, 4.5, 5)):
        count = int(np.sum(side * tails > bound))
        assert stats.binomtest(count, kernel.rows * rows.size * blocks, stats.norm.sf(bound)).pvalue > SIGNIFICANCE


def assert_independent(a: np.ndarray, b: np.ndarray) -> None:
    cells = [np.minimum(stats.norm.cdf(z.ravel()) * 16, 15).astype(int) for z in (a, b)]
    assert stats.chisquare(np.bincount(16 * cells[0] + cells[1], minlength=256)).pvalue > SIGNIFICANCE


@pytest.mark.parametrize("dtype", DTYPES)
def test_outputs_of_one_counter_are_independent(dtype: str) -> None:
    for a, b in itertools.combinations(normals_kernel(dtype)(5, np.arange(2**18), 3), 2):
        assert_independent(a, b)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_bit_of_the_arguments_gives_independent_draws(dtype: str) -> None:
    kernel, counts = normals_kernel(dtype), np.arange(2**12)
    by_row, by_block = kernel(counts, 0, 0), kernel(0, counts, 0)
    for bit in range(48):
        assert_independent(by_block, kernel(1 << bit, counts, 0))
    for bit in range(40):
        assert_independent(by_row, kernel(counts, 1 << bit, 0))
    for seed in (*(1 << bit for bit in range(63)), -(1 << 63)):
        assert_independent(by_row, kernel(counts, 0, seed))
    for bit in range(8):
        assert_independent(by_row, normals_kernel(dtype, stream=1 << bit)(counts, 0, 0))


@pytest.mark.parametrize("dtype", DTYPES)
def test_uniforms_are_their_bits_and_never_0_or_1(dtype):
    kernel = Kernel(lambda *words: uniforms_from_words(list(words), ELEMENTS[dtype]), [("int64", 8)] * 4)
    words = np.array([0, 6, 2**31, 0x12345678, WORD])
    whole = words | 1 if dtype == "float32" else words + (words | 1) / 2**32
    want = np.minimum((whole / 2**32).astype(dtype), 1 - np.finfo(dtype).epsneg)
    # The upper half of a lane means nothing.
    for uniforms in kernel(*[words | 5 << 32] * 4):
        np.testing.assert_array_equal(uniforms, want)
    assert 0 < want.min() < want.max() < 1
