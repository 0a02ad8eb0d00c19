"""For all but model values SymPy is its own, and a class body leaves Python's hooks alone."""

import cProfile
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import sympy as sp
from modules import built, output_of, start

import symgrad as sg

#: Prints what SymPy does, with a model defined first, last (of the imports) or never.
PROGRAM = """
import copy, inspect, pickle, sys

def define():
    import symgrad as sg, sympy
    class Held(sg.Model):
        a = sg.param()
        loss = sympy.Matrix([a]).norm()
    return Held

held = define() if sys.argv[1] == "first" else None
from sympy import *
held = define() if sys.argv[1] == "last" else held

class twice(Function):
    @classmethod
    def eval(cls, x):
        return 2 * x if x.is_Number else None

class Tagged(Add):
    def __new__(cls, *terms, tag=None):
        return super().__new__(cls, *terms, evaluate=False)

x, y = symbols("x y")
A = Matrix([[x, 1], [0, y]])
things = [
    0 * Abs(x), sin(pi), Add(x, x, evaluate=False), Pow(b=x, e=2), sqrt(4), Max(x, 1, 2), Function("f")(x), twice(2),
    twice(x), Tagged(x, x, tag=1), Piecewise((1, x < 3), (2, x >= 3)), Eq(x, x), ~(x < 1), ITE(x, y, True), x ^ y,
    Heaviside(0, H0=1), Sum(x, (x, 1, 3)).doit(), integrate(exp(x), x), limit(sin(x) / x, x, 0), exp(x).series(x, 0, 2),
    A.inv(), A.det(), 0 * A, A**0, diag(1, [x], A), SparseMatrix([[x, 0]]), Array([x]), Trace(A), nan + x, nan == nan,
    S(1) != 1, S.Half == 0.5, pi == "pi", oo == float("inf"), x != None, {S(1): 2}[1], hash(pi) == hash(pi),
]
for thing in things:
    print(srepr(thing), srepr(pickle.loads(pickle.dumps(thing))), srepr(copy.deepcopy(thing)))
for head in (Add, Pow, sin, Max, Piecewise, Eq, Lt, And, Integral, Trace, Matrix.inv, Matrix.diag, Expr.series):
    print(*inspect.signature(head).parameters, len(head.__doc__), head.__new__.__qualname__, head.__new__.__module__)
for mistake in (lambda: sin(x, y), lambda: sin(x, k=1), lambda: Piecewise(), lambda: Piecewise(x), lambda: nan < 1):
    try:
        mistake()
    except Exception as error:
        print(repr(error))
sum_once, hits = x + y, Add.__new__.cache_info().hits
print(x + y is sum_once, Add.__new__.cache_info().hits - hits, len(sys.modules["sympy.core.cache"].CACHE) > 0)
"""


def test_sympy_does_the_same_whichever_is_imported_first():
    never, first, last = map(output_of, [start("-c", PROGRAM, when) for when in ("never", "first", "last")])
    assert never.splitlines() == first.splitlines() == last.splitlines()


def test_a_value_made_before_any_model_is_handed_over():
    program = "import sympy, symgrad as sg; print(0 * sympy.sin(sg.time))"
    assert output_of(start("-c", program)) == "<model value of shape ()>\n"


def test_threads_define_models_while_others_use_sympy():
    def shape_kept(length):
        class Kept(sg.Model):
            v = sg.param(length)
            z = sg.output(0 * sp.exp(v))

        x = sp.Symbol(f"x{length}")
        return Kept.z.shape, 0 * sp.exp(x), sp.diag(x, 2).det() / x

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(shape_kept, range(1, 40))) == [((length,), 0, 2) for length in range(1, 40)]


def helper(a):
    return sp.tanh(a) ** 2


def define_generate_and_call(backend):
    hooks = sys.getprofile(), sys.gettrace()

    class Profiled(sg.Model):
        a = sg.param()
        assert (sys.getprofile(), sys.gettrace()) == hooks
        loss = helper(a) + a

    assert built(Profiled, backend).gradient({"a": 0}).grad["a"] == 1
    assert (sys.getprofile(), sys.gettrace()) == hooks


def test_cprofile_sees_into_the_body(backend):
    with cProfile.Profile() as profile:
        define_generate_and_call(backend)
    assert helper.__code__ in [entry.code for entry in profile.getstats()]


def test_a_sampling_profiler_runs_throughout(backend):
    with pytest.importorskip("pyinstrument").Profiler() as profiler:
        define_generate_and_call(backend)
    assert "define_generate_and_call" in profiler.output_text()
