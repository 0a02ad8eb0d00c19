import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest
from interop.cases import noisy_model, problem, tagger
from modules import built, printed

import symgrad as sg


class Lookup(sg.Model):
    """Its index is computed from a parameter."""

    shift, table = sg.param(), sg.param(3, init=[1, 2, 3])
    y = sg.series()
    loss = (table[sg.argmax(sg.stack([-shift, shift])) * 3] + shift - y) ** 2


@pytest.fixture(scope="module")
def f():
    module = built(Lookup)
    return module.objective(module.init() | {"shift": -1.0}, y=np.arange(5.0))


@numba.njit
def compiled(kernel, x, grad):
    return kernel(x, grad)


@numba.njit(parallel=True)
def in_parallel(kernel, points):
    losses, grads = np.zeros(len(points)), np.zeros_like(points)
    for k in numba.prange(len(points)):
        losses[k] = kernel(points[k], grads[k])
    return losses, grads


def plain(kernel, x, grad):
    return kernel(x, grad)


def assert_agrees(f, call, dtype="float64"):
    x = (f.x0 * 0.9).astype(dtype)
    x.flags.writeable, grad = False, np.empty_like(x)
    loss = call(f.kernel, x, grad)
    assert (loss, grad.tolist()) == (f(x)[0], f(x)[1].tolist())


@pytest.mark.parametrize("call", [plain, compiled])
def test_it_gives_the_bits_of_the_objective(f, call):
    assert_agrees(f, call)


@pytest.mark.parametrize("wrt", ["shift", "table"])
def test_it_follows_wrt(wrt):
    module = built(Lookup)
    assert_agrees(module.objective(module.init() | {"shift": -1.0}, wrt=wrt, y=np.arange(5.0)), plain)


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "lengths"), [("float32", [4, 0, 3]), ("float64", None)])
def test_matrices_states_indices_and_lengths(dtype, lengths):
    params, reals, label = problem()
    inputs = {"x": reals["x"], "bias": reals["bias"][0], "state": {"h": reals["h"]}, "label": label}
    f = tagger(backend="numba", dtype=dtype).objective(params, **inputs, lengths=lengths)
    for call in plain, compiled:
        assert_agrees(f, call, dtype)


@pytest.mark.parametrize("call", [plain, compiled])
def test_wrong_vectors_raise(f, call):
    x, grad, frozen = f.x0.copy(), np.zeros(4), np.frombuffer(bytes(32))
    for given in (x[:3], grad), (x, np.zeros(5)), (np.repeat(x, 2)[::2], grad), (x, grad[::-1]):
        with pytest.raises(ValueError, match=r"length 4|shape \(4,\)|contiguous"):
            call(f.kernel, *given)
    for given in (x.astype("f4"), grad), (x, grad.astype(int)), (x[None], grad), (x, frozen), (tuple(x), grad):
        with pytest.raises((TypeError, ValueError, numba.TypingError), match=r"float64|shape|read-only"):
            call(f.kernel, *given)
    assert not grad.any()


def test_arrays_that_are_not_plain_serve_too(f):
    x, grad = pickle.loads(pickle.dumps(f.x0)), np.empty(4).view(np.recarray)
    assert (f.kernel(x, grad), grad.tolist()) == (f(x)[0], f(x)[1].tolist())
    with pytest.raises(TypeError, match="grad"):
        f.kernel(x)


@pytest.mark.parametrize("call", [plain, compiled])
def test_a_failed_check_has_the_message_of_a_normal_call(f, call):
    x, grad = np.array([1.0, 1, 2, 3]), np.zeros(4)
    with pytest.raises(ValueError, match="table") as normal:
        f(x)
    with pytest.raises(ValueError) as fault:
        call(f.kernel, x, grad)
    assert str(fault.value) == str(normal.value)
    assert np.isnan(grad).all()


def test_threads_and_prange(f):
    points = -np.random.default_rng(0).uniform(size=(2000, 4))
    losses, grads = (np.array(part) for part in zip(*map(f, points), strict=True))
    np.testing.assert_equal(in_parallel(f.kernel, points), (losses, grads))
    found = np.empty_like(points)
    with ThreadPoolExecutor(3) as pool:
        np.testing.assert_equal((list(pool.map(f.kernel, points, found)), found), (losses, grads))
    points[-1, 0] = 1
    if numba.get_num_threads() > 1:
        with pytest.warns(RuntimeWarning, match="table"):
            got, _ = in_parallel(f.kernel, points)
        np.testing.assert_equal(got, [*losses[:-1], np.nan])


def test_it_keeps_its_data_and_lets_go_of_them():
    module, x, grad = built(Lookup), np.array([-1.0, 1, 2, 3]), np.empty(4)
    f = module.objective(module.init(), y=np.arange(5.0))
    data, want, held = weakref.ref(f.arrays["y"]), f(x)[0], numba.typed.List([f.kernel])
    del f
    gc.collect()
    assert data() is not None
    assert compiled(held[0], x, grad) == pickle.loads(pickle.dumps(held[0]))(x, grad) == want
    del held
    assert data() is None


@pytest.mark.slow
def test_a_global_a_handler_and_the_cache(tmp_path):
    (tmp_path / "loops.py").write_text(
        "import numba\n@numba.njit(cache=True)\ndef call(kernel, x, grad):\n    return kernel(x, grad)\n"
    )
    program = """
        import gc, sys, loops, numba, numpy as np, symgrad as sg

        class Bowl(sg.Model):
            a = sg.param()
            loss = int(sys.argv[1]) * a**2

        kernel, x = sg.compile(Bowl).objective({"a": 3}).kernel, np.array([3.0])
        print(loops.call(kernel, x, x.copy()), sum(loops.call.stats.cache_hits.values()))
        try:
            loops.call(kernel, x[:0], x)
        except ValueError as error:
            print(error)

        @numba.njit
        def frozen(x):
            try:
                return kernel(x, x.copy())
            except Exception:
                return -1.0

        frozen(x)
        del kernel
        gc.collect()
        print(frozen(x), frozen(x[:0]))
    """
    for k in 1, 2:
        lines = [f"{9.0 * k} {k - 1}", "x and grad must both have the length 1", f"{9.0 * k} -1.0"]
        assert printed(program, k, cwd=tmp_path).splitlines() == lines


def test_where_there_is_none_it_says_why():
    with pytest.raises(AttributeError, match='backend="numba"'):
        _ = built(Lookup, "numpy").objective(built(Lookup).init(), y=[1.0]).kernel
    with pytest.raises(AttributeError, match="has draws"):
        _ = built(noisy_model(), "numpy").objective({"mu": 0, "scale": 1}, target=0, samples=4, seed=0).kernel
