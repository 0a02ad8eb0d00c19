"""Long loops in a model's body: generated below the limits, and refused quickly past them."""

import functools
import sys
import time

import numpy as np
import pytest

import symgrad as sg
from symgrad import pipeline
from symgrad.calculus.entry_points import derive_entry_points
from symgrad.language.unrolling import LONGEST_CHAIN, MOST_OPERATIONS

DEEP = 1100


def repeated(step, start, count=DEEP):
    return functools.reduce(lambda z, _: step(z), range(count), start)


@pytest.mark.parametrize(
    ("step", "limit"), [(lambda z, a, n: sg.sin(z), LONGEST_CHAIN), (lambda z, a, n: a * n, MOST_OPERATIONS)]
)
def test_a_loop_without_end_is_refused_quickly(step, limit):
    start = time.process_time()
    with pytest.raises(sg.ModelError, match=rf"(?s)`z`.*{limit:,} operations.*sg.arange.*a state"):

        class Endless(sg.Model):
            a = z = sg.param()
            for n in range(10**9):
                z = step(z, a, n)

    assert time.process_time() - start < 20


def test_long_sums_are_derived_without_recursion():
    def clamped(a):
        return sg.sqrt(sg.Max(repeated(lambda z: z + a, a), 0))

    def shifted(x, a):
        return repeated(lambda z: z + a, x * x) ** 2

    class Clamped(sg.Model):
        a = sg.param()
        loss = clamped(a)

    class Exact(sg.Model):
        a = sg.param()
        x = sg.normal(a, std=1, estimator="exact")
        loss = shifted(x, a)

    assert sys.getrecursionlimit() < DEEP
    assert "curvature" in derive_entry_points(Clamped.__specification__).entry_points
    assert "estimator-exact" in derive_entry_points(Exact.__specification__).theorems


def test_a_long_chain_of_views(backend):
    class Turned(sg.Model):
        w, x = sg.param(3, 2), sg.data(3, 2)
        loss = sg.sum(repeated(lambda z: z[::-1].T, w, 302) * x)

    w, x = np.arange(12.0).reshape(2, 3, 2)
    result = sg.compile(Turned, backend).gradient({"w": w}, x=x)
    assert result.loss == np.sum(w[::-1, ::-1] * x) and np.array_equal(result.grad["w"], x[::-1, ::-1])


def test_what_is_still_too_deep_is_a_model_error(monkeypatch):
    class Small(sg.Model):
        a = sg.param()
        loss = a

    def endless(*arguments):
        return endless(*arguments)

    monkeypatch.setattr(pipeline, "derive_entry_points", endless)
    for function in (sg.derive, sg.compile):
        with pytest.raises(sg.ModelError, match=r"(?s)`Small`.*too deeply.*a state"):
            function(Small)


def test_analysing_roots_and_quotients_takes_linear_work():
    def calls(depth):
        def chain(a, x):
            return repeated(lambda z: sg.sqrt(z * a + x) / (2 + sg.sin(z)), a, depth)

        class Chain(sg.Model):
            a, x = sg.param(), sg.data()
            loss = chain(a, x)

        count = 0

        def counted(*event):
            nonlocal count
            count += 1

        sys.setprofile(counted)
        try:
            derive_entry_points(Chain.__specification__)
        finally:
            sys.setprofile(None)
        return count

    calls(1)
    assert calls(24) < 2.3 * calls(12)
