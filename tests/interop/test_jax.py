import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from interop.cases import LENGTHS, Decay, as_inputs, assert_same, mixed, native_tagger, problem, tagger
from modules import built
from sampled_cases import crossed
from symgrad.templates.support.threads import pool

import symgrad as sg

ALL = ("loss", "y", "last")


@pytest.fixture(autouse=True)
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def entry_points(monkeypatch):
    """The entry points that the model without a penalty runs, each with its batch size."""
    interface, seen = tagger(penalised=False).INTERFACE, []
    run = interface.run
    monkeypatch.setattr(
        interface, "run", lambda plan, arrays: seen.append((plan.entry_name, plan.batch)) or run(plan, arrays)
    )
    return seen


def both(penalised=True, **options):
    """The adapter and its native twin, as functions of (params, reals, label, lengths)."""
    ways = sg.to_jax(tagger(penalised=penalised, **options)), functools.partial(native_tagger, jnp, penalised=penalised)
    return [lambda p, reals, label, lengths=None, f=f: f(p, **as_inputs(reals, label, lengths=lengths)) for f in ways]


def agree(transform, *arguments, penalised=True, **options):
    ours, native = map(transform, both(penalised, **options))
    assert_same(jax.jit(ours)(*arguments), jax.jit(native)(*arguments))


def slopes(f, keys=ALL):
    return jax.value_and_grad(lambda *arguments: mixed(f(*arguments), keys), (0, 1))


@pytest.mark.parametrize("keys", [["loss"], ["y"], ALL])
def test_values_and_gradients_with_and_without_jit(keys):
    params, reals, label = problem()
    arguments = params, reals | {"bias": reals["bias"][0]}, label, LENGTHS
    ours, native = (slopes(f, keys) for f in both())
    want = jax.jit(native)(*arguments)
    assert_same(ours(*arguments), want)
    assert_same(jax.jit(ours)(*arguments), want)


def test_compiled_kernels_read_jax_buffers():
    agree(slopes, *problem(), backend="numba")


SHARED_BIAS = (None, {"x": 0, "h": 0, "bias": None}, 0, 0)


def weighted(f):
    return lambda *arguments: {"loss": f(*arguments)["loss"] * jnp.arange(3.0)}


TRANSFORMS = {
    "vmap of grad": lambda f: jax.vmap(slopes(f, ["loss"]), SHARED_BIAS),
    "vmap of grad of outputs": lambda f: jax.vmap(slopes(f), SHARED_BIAS),
    "vmap of grad for inputs": lambda f: jax.vmap(jax.grad(lambda *a: mixed(f(*a), ["y"]), 1), SHARED_BIAS),
    "grad of vmap": lambda f: slopes(jax.vmap(f, SHARED_BIAS), ["y", "last"]),
    "grad of mean loss": lambda f: jax.grad(lambda *a: jax.vmap(f, SHARED_BIAS)(*a)["loss"].mean(), (0, 1)),
    "grad of weighted loss": lambda f: slopes(weighted(jax.vmap(jax.jit(f), SHARED_BIAS)), ["loss"]),
}


@pytest.mark.parametrize(("penalised", "name"), crossed([False, True], TRANSFORMS))
def test_vmap_over_examples(name, penalised):
    params, reals, label = problem(steps=3)
    arguments = params, reals | {"bias": reals["bias"][0]}, label, np.array([3, 1, 2])
    agree(TRANSFORMS[name], *arguments, penalised=penalised)


def test_vmap_over_parameters_batches_and_other_axes():
    params, reals, label = problem(steps=2)
    ensemble = {name: np.stack([array, array / 2], -1) for name, array in params.items()}
    agree(lambda f: slopes(jax.vmap(f, (-1, None, None))), ensemble, reals, label)
    nested = problem(batch=(2, 3), steps=2)
    agree(lambda f: slopes(jax.vmap(f, (None, 1, 1))), *nested, penalised=False)
    agree(lambda f: jax.vmap(slopes(jax.vmap(f, (None, 0, 0)), ["y"]), (None, 0, 0)), *nested, penalised=False)
    agree(lambda f: jax.vmap(slopes(f), (None, 0, 0)), *problem(batch=(0,), steps=2))


def test_jacrev_checkpoint_and_scan():
    arguments = problem(batch=(), steps=2)
    agree(lambda f: jax.jacrev(f, (0, 1)), *arguments)
    agree(lambda f: slopes(jax.checkpoint(f)), *arguments)

    def chained(f):
        def run(params, reals, label):
            def chunk(h, _):
                out = f(params, reals | {"h": h}, label)
                return out["last"], out

            return jax.lax.scan(chunk, reals["h"], length=3)[1]

        return slopes(run)

    agree(chained, *arguments)


@pytest.mark.parametrize(
    ("transform", "expected"),
    [
        (lambda f: slopes(f, ["loss"]), [("gradient", 3)]),
        (lambda f: slopes(f, ["y"]), [("forward", 3), ("pullback", 3)]),
        (lambda f: jax.vmap(jax.grad(lambda *a: f(*a)["loss"]), (None, 0, 0)), [("per_example", 3)]),
        (lambda f: slopes(jax.vmap(f, (None, 0, 0)), ["y"]), [("forward", 3), ("pullback", 3)]),
        (lambda f: jax.grad(lambda *a: jax.vmap(f, (None, 0, 0))(*a)["loss"].mean()), [("gradient", 3)]),
    ],
)
def test_jit_runs_only_the_batched_entry_points_that_it_needs(entry_points, transform, expected):
    jax.block_until_ready(jax.jit(transform(both(penalised=False)[0]))(*problem()))
    assert entry_points == expected


def test_float64_is_refused_when_jax_has_it_off():
    params, reals, label = problem()
    with jax.enable_x64(False):
        with pytest.raises(TypeError, match="jax_enable_x64"):
            both()[0](params, reals, label)
        ours, native = (jax.jit(slopes(f))(params, reals, label) for f in both(dtype="float32"))
    assert_same(ours, native, 1e-5)


def test_a_long_loop_of_float32_calls_keeps_its_sum():
    f = sg.to_jax(built(Decay, "numpy", "float32"))

    def total(rate):
        # Each mapped call is a batch, so they cannot be joined into one.
        paths = jax.vmap(lambda start: f({"rate": rate}, start=start, steps=1)["path"])(jnp.full((3000, 1), 0.1))
        return paths.sum()

    assert jax.grad(total)(1.0) == pytest.approx(300, 1e-6)


def test_gradients_have_the_dtype_of_their_arguments():
    params, reals, label = problem()
    ours, native = (jax.jit(slopes(f))(params, reals, label) for f in both(dtype="float32"))
    assert (ours[0].dtype, ours[1][0]["W"].dtype) == (np.float32, np.float64)
    assert_same(ours, native, 1e-5)


def along_itself(f):
    return lambda p, reals, *rest: jax.jvp(lambda *moved: f(*moved, *rest), (p, reals), (p, reals))[1]


def total(f, keys=ALL):
    return lambda *arguments: mixed(f(*arguments), keys)


def pullback_transposed(f):
    def run(p, *rest):
        out, pullback = jax.vjp(lambda p: f(p, *rest), p)
        return jax.linear_transpose(pullback, out)((p,))

    return run


SLOW = pytest.mark.slow
HIGHER = [
    pytest.param(along_itself, id="jvp"),
    pytest.param(lambda f: jax.hessian(total(f), (0, 1)), id="hessian", marks=SLOW),
    pytest.param(lambda f: jax.hessian(lambda *a: f(*a)["loss"]), id="hessian of the loss"),
    pytest.param(lambda f: slopes(along_itself(f)), id="reverse over forward", marks=SLOW),
    pytest.param(lambda f: along_itself(jax.grad(total(jax.vmap(f, (None, 0, 0))))), id="hvp of vmap"),
    pytest.param(lambda f: jax.jacfwd(f, (0, 1)), id="jacfwd", marks=SLOW),
    pytest.param(lambda f: jax.jacrev(jax.grad(total(f))), id="reverse over reverse", marks=SLOW),
    pytest.param(lambda f: along_itself(along_itself(lambda *a: f(*a)["loss"])), id="loss forward twice", marks=SLOW),
    pytest.param(lambda f: jax.vmap(along_itself(jax.jit(f)), (None, 0, 0)), id="vmap of jvp", marks=SLOW),
    pytest.param(pullback_transposed, id="transpose of vjp", marks=SLOW),
]


@pytest.mark.parametrize("transform", HIGHER)
def test_forward_mode_and_second_derivatives(transform):
    arguments = problem(batch=(2,), steps=2, H=2)
    ours, native = map(transform, both())
    want = jax.jit(native)(*arguments)
    assert_same(jax.jit(ours)(*arguments), want)
    if transform is along_itself:
        assert_same(ours(*arguments), want)


@pytest.mark.parametrize(
    ("transform", "key", "message"),
    [
        (lambda f: jax.grad(jax.hessian(f)), "loss", "third derivative"),
        (lambda f: jax.grad(jax.grad(jax.grad(f))), "path", "third derivative"),
        (lambda f: jax.jacfwd(jax.jacfwd(f)), "path", "forward mode over forward mode"),
    ],
)
def test_other_derivatives_raise(transform, key, message):
    f = sg.to_jax(built(Decay, "numpy"))
    with pytest.raises(RuntimeError, match=message):
        jax.jit(transform(lambda rate: f({"rate": rate}, start=1.0, steps=3)[key].sum()))(0.5)


@pytest.mark.parametrize("mapped", [False, True])
def test_a_pullback_reads_the_tape_of_its_own_call(monkeypatch, mapped):
    interface, phases = tagger(penalised=False).INTERFACE, []
    run = interface.run
    monkeypatch.setattr(interface, "run", lambda plan, arrays: phases.append(plan.phase) or run(plan, arrays))
    (params, reals, label), (ours, native) = problem(), both(penalised=False)

    @jax.jit
    def vjp(reals):
        return jax.vjp(lambda p: (jax.vmap(ours, (None, 0, 0)) if mapped else ours)(p, reals, label)["y"], params)

    monkeypatch.setattr(pool, "IDLE_SECONDS", 60)
    others, want = jax.tree.map(np.negative, reals), jax.jit(jax.grad(lambda *a: (native(*a[:3])["y"] * a[3]).sum()))
    (y, first), (_, second) = jax.block_until_ready([vjp(reals), vjp(others)])
    for pullback, given in (first, reals), (second, others), (first, reals):
        assert_same(pullback(y)[0], want(params, given, label, y))
    assert phases == ["forward", "forward", "backward", "backward", ""]


def test_a_stream_resumes_from_the_returned_state():
    module, start = built(Decay, "numpy"), np.array([0.1, 2.0])
    f = sg.to_jax(module)

    def second_loss(params, cut):
        _, state = f.with_state(params, start=start, steps=2)
        return f.loss(params, start=start, steps=3, state=cut(state))

    state = module.forward({"rate": 0.5}, start=start, steps=2).state
    want = module.gradient({"rate": 0.5}, start=start, steps=3, state=state)
    got = jax.jit(jax.value_and_grad(second_loss), static_argnums=1)({"rate": 0.5}, jax.lax.stop_gradient)
    assert_same(got, (want.loss, want.grad))
    with pytest.raises(RuntimeError, match=r"sg.output\(h.final\)"):
        jax.grad(second_loss)({"rate": 0.5}, lambda state: state)


def test_bad_arguments_are_named_under_jit():
    (params, reals, label), f = problem(), jax.jit(both()[0])
    with pytest.raises(ValueError, match="x must have the shape"):
        f(params, reals | {"x": np.zeros((3, 4, 7))}, label)
    with pytest.raises(TypeError, match="x must hold real numbers"):
        f(params, reals | {"x": 1j * reals["x"]}, label)
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"label must hold whole numbers in range\(3\)"):
        jax.block_until_ready(f(params, reals, label + 3))
    with pytest.raises(ValueError, match="no derivative can be taken for label"):
        jax.grad(lambda label: f(params, reals, label)["loss"])(label.astype(float))
    with pytest.raises(TypeError, match="pass steps="):
        jax.jit(sg.to_jax(built(Decay, "numpy")))({"rate": 0.5}, start=1.0, lengths=LENGTHS)
