"""Index maps against NumPy's own views, at ranks 0 to 5. Every entry of a source differs, so each view is pinned."""

import itertools
import math
import random

import numpy as np
import pytest
import sympy

from symgrad.ir.index_maps import broadcasting, picking, reshaping, slicing, transposing
from symgrad.ir.shapes import as_ints, size_symbol, with_lengths

RANKS = range(6)


def exact(shape):
    return tuple(map(sympy.Integer, shape))


def numbered(shape):
    return np.arange(math.prod(shape := as_ints(shape))).reshape(shape)


def viewed(view, x):
    return np.broadcast_to(x[as_ints(view).places()], as_ints(view.shape))


def same(a, b):
    return np.shape(a) == np.shape(b) and np.array_equal(a, b)


def transposed(generator, x):
    order = tuple(generator.sample(range(x.ndim), x.ndim))
    return transposing(exact(x.shape), order), x.transpose(order)


def stretched(generator, x):
    new = generator.choices([1, 2], k=generator.randint(0, 2))
    shape = (*new, *(generator.choice([1, 3]) if length == 1 else length for length in x.shape))
    return broadcasting(exact(x.shape), exact(shape)), np.broadcast_to(x, shape)


def sliced(generator, x):
    if not x.ndim:
        return transposed(generator, x)
    axis, step = generator.randrange(x.ndim), generator.choice([1, 1, 2, -1, -2])
    places = range(x.shape[axis])[generator.randrange(x.shape[axis]) :: step][: generator.randint(1, 4)]
    return slicing(exact(x.shape), axis, *exact((places.start, len(places))), step), x.take(places, axis)


def regrouped(generator, x):
    """Each run of axes is kept, split or merged, and axes of length 1 come and go."""
    shape, left = [], list(x.shape)
    while left:
        count = generator.randint(1, 3)
        length, left = math.prod(left[:count]), left[count:]
        shape += [2, length // 2] if count == 1 and length % 2 == 0 else [length] if length > 1 else []
    if generator.random() < 0.3:
        shape.insert(generator.randint(0, len(shape)), 1)
    return reshaping(exact(x.shape), exact(shape)), x.reshape(shape)


KINDS = [transposed, stretched, sliced, regrouped]


def cases(rank, kinds=KINDS, count=25):
    generator = random.Random(rank)
    for kind, _ in itertools.product(kinds, range(count)):
        x = numbered(tuple(generator.choices([1, 2, 2, 3, 4, 6], k=rank)))
        yield generator, x, *kind(generator, x)


@pytest.mark.parametrize("rank", RANKS)
def test_a_map_reads_what_numpy_does(rank):
    for _, x, view, expected in cases(rank):
        assert same(viewed(view, x), expected), view
        assert min(view.bounds(), default=0) >= 0, view


@pytest.mark.parametrize("rank", RANKS)
def test_what_a_map_says_of_itself_is_true(rank):
    for _, x, view, y in cases(rank):
        read = len(np.unique(y))
        assert view.stretches == (read < y.size), view
        assert not view.covers or read == x.size, view
        assert not view.is_reshape or same(y, x.reshape(y.shape)), view
        assert not view.is_broadcast or same(y, np.broadcast_to(x, y.shape)), view
        assert view.inverse is None or (same(viewed(view.inverse, y), x) and x.size == y.size), view
        assert view.permutation is None or same(y, x.transpose(view.permutation)), view
        if view.span:
            axis, start, length = as_ints(view.span)
            assert same(y, x.take(range(start, start + length), axis)), view


@pytest.mark.parametrize("rank", RANKS)
def test_a_map_knows_its_kind(rank):
    assert all(view.permutation is not None and view.covers for *_, view, _ in cases(rank, [transposed]))
    assert all(view.is_broadcast and view.covers for *_, view, _ in cases(rank, [stretched]))
    assert all(view.is_reshape and view.inverse.is_reshape for *_, view, _ in cases(rank, [regrouped]))
    for axis in range(rank):
        assert slicing(exact([4] * rank), axis, *exact((1, 2))).span == (axis, 1, 2)


@pytest.mark.parametrize("rank", RANKS)
def test_two_maps_in_one(rank):
    joined = 0
    for generator, x, inner, y in cases(rank):
        for kind in KINDS:
            outer, expected = kind(generator, y)
            if (both := outer.after(inner)) is not None:
                assert same(viewed(both, x), expected), (outer, inner)
                joined += 1
    assert joined > 50


@pytest.mark.parametrize("rank", RANKS)
@pytest.mark.parametrize("length", [1, 3])
def test_a_last_axis_is_kept_whole(rank, length):
    for _, x, view, y in cases(rank, count=10):
        with_axis = viewed(view.with_last_axis(sympy.Integer(length)), x[..., None] * length + np.arange(length))
        assert same(with_axis, y[..., None] * length + np.arange(length)), view


def test_a_bound_is_negative_just_where_a_slice_is_empty_or_leaves_its_array():
    for start, length, step in itertools.product(range(-1, 6), range(4), [-2, -1, 1, 2]):
        fits = length > 0 and all(0 <= start + k * step < 5 for k in range(length))
        assert (min(slicing(exact((2, 5)), 1, *exact((start, length)), step).bounds()) >= 0) == fits


def test_any_reshape_is_right_or_refused_and_a_merge_and_a_split_always_do():
    shapes = [shape for rank in range(1, 5) for shape in itertools.product([1, 2, 3, 4, 6, 12], repeat=rank)]
    shapes, generator = [shape for shape in shapes if math.prod(shape) == 12], random.Random(0)
    for old, new in (generator.sample(shapes, 2) for _ in range(200)):
        x, view = numbered(old), reshaping(exact(old), exact(new))
        assert view is None or same(viewed(view, x), x.reshape(new))
        flat = viewed(reshaping(exact(old), exact([12])), x)
        assert same(viewed(reshaping(exact([12]), exact(new)), flat), x.reshape(new))
    assert reshaping(exact((2, 3)), exact((7,))) is None


@pytest.mark.parametrize("rank", RANKS[1:])
def test_picks_index_as_numpy_does(rank):
    generator = np.random.default_rng(rank)
    for axis, count, own in itertools.product(range(rank), (1, 2), [(), (3,), (1, 2)]):
        if axis + count <= rank:
            x = numbered(tuple(generator.integers(1, 4, rank).tolist()))
            picks = [generator.integers(0, length, own) for length in x.shape[axis : axis + count]]
            view = as_ints(picking(exact(x.shape), axis, count, exact(own)))
            # Arrays with picks have the interpreter's two hidden axes.
            found = x[..., None, None][view.places(*(pick[..., None, None] for pick in picks))]
            assert same(found[..., 0, 0], x[(*[slice(None)] * axis, *picks)])


@pytest.mark.parametrize("sizes", [(2, 3), (1, 3), (2, 1), (1, 1)])
def test_a_map_of_symbolic_lengths_holds_at_every_size(sizes):
    H, K = symbols = size_symbol("H"), size_symbol("K")
    h, k = sizes
    x = numbered((h, 2 * k, 3))

    def at_sizes(view):
        return with_lengths(view, lambda length: length.subs(dict(zip(symbols, sizes, strict=True))))

    source, two, three = (H, 2 * K, sympy.Integer(3)), *exact((2, 3))
    for view, expected in [
        (reshaping(source, (H, two, K, three)), x.reshape(h, 2, k, 3)),
        (reshaping(source, (2 * H * K, three)), x.reshape(-1, 3)),
        (transposing(source, (2, 0, 1)), x.transpose(2, 0, 1)),
        (slicing(source, 1, K, K), x[:, k:]),
        (slicing(source, 1, 2 * K - 1, K, -2), x[:, ::-2]),
    ]:
        assert same(viewed(at_sizes(view), x), expected)
        assert view.inverse is None or same(viewed(at_sizes(view.inverse), expected), x)
