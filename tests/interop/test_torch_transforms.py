"""Forward mode, second derivatives and `torch.func`, against the same equations written in PyTorch."""

import gc

import numpy as np
import pytest
import torch
from interop.cases import LENGTHS, as_inputs, assert_same, mixed, native_tagger, noisy_model, problem, tagger
from modules import built
from torch import func
from torch.autograd import forward_ad, functional

import symgrad as sg
from symgrad.interop import tapes

KEYS = {"loss": ["loss"], "outputs": ["y", "last"], "all": ["loss", "y", "last"]}


def point(seed=0, **sizes):
    """The parameters and the real inputs in one dict, and the labels."""
    params, reals, label = problem(**{"steps": 4, "D": 2, "H": 2, "K": 2, "seed": seed} | sizes)
    return {name: torch.tensor(value) for name, value in (params | reals).items()}, torch.tensor(label)


def twins(way="all", **options):
    """Two functions from that dict and the labels to a scalar. `way` may also be "alone", for `f.loss`."""
    f = sg.to_torch(tagger())
    ours = (lambda *a, **k: {"loss": f.loss(*a, **k)}) if way == "alone" else f

    def scalar(g):
        return lambda x, label: mixed(g(x, **as_inputs(x, label, **options)), KEYS.get(way, ["loss"]))

    return scalar(ours), scalar(lambda *a, **k: native_tagger(torch, *a, **k))


def dot(a, b):
    return sum((a[name] * b[name]).sum() for name in a)


def leaves(x):
    return {name: value.clone().requires_grad_() for name, value in x.items()}


def slopes(scalar, x, **options):
    return dict(zip(x, torch.autograd.grad(scalar, list(x.values()), **options), strict=True))


def by_duals(g, x, v):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(g({name: forward_ad.make_dual(x[name], v[name]) for name in x})).tangent


def duals_over_reverse(g, x, v):
    with forward_ad.dual_level():
        duals = {name: forward_ad.make_dual(leaf, v[name]) for name, leaf in leaves(x).items()}
        return {name: forward_ad.unpack_dual(slope).tangent for name, slope in slopes(g(duals), duals).items()}


def twice_backward(g, x, v):
    x = leaves(x)
    return slopes(dot(slopes(g(x), x, create_graph=True), v), x)


def of_tuples(transform):
    def run(g, x, v):
        return transform(lambda *own: g(dict(zip(x, own, strict=True))), tuple(x.values()), tuple(v.values()))

    return run


def in_two(g, x):
    return lambda W, h: g(x | {"W": W, "h": h})


TRANSFORMS = {
    "grad": lambda g, x, v: func.grad(g)(x),
    "vjp": lambda g, x, v: func.vjp(g, x)[1](torch.tensor(2.0, dtype=torch.float64)),
    "vjp, later with no grad": lambda g, x, v: torch.no_grad()(func.vjp(g, x)[1])(x["gain"]),
    "jvp": lambda g, x, v: func.jvp(g, (x,), (v,)),
    "jacrev": lambda g, x, v: func.jacrev(g)(x),
    "jacfwd": lambda g, x, v: func.jacfwd(in_two(g, x), (0, 1))(x["W"], x["h"]),
    "hessian": lambda g, x, v: func.hessian(in_two(g, x), (0, 1))(x["W"], x["h"]),
    "hessian with no grad": lambda g, x, v: torch.no_grad()(func.hessian(in_two(g, x)))(x["W"], x["h"]),
    "jacrev of jacrev": lambda g, x, v: func.jacrev(func.jacrev(in_two(g, x)))(x["W"], x["h"]),
    "jvp of grad": lambda g, x, v: func.jvp(func.grad(g), (x,), (v,)),
    "grad of jvp": lambda g, x, v: func.grad(lambda x, v: func.jvp(g, (x,), (v,))[1], (0, 1))(x, v),
    "vmap of grad": lambda g, x, v: func.vmap(func.grad(g))({n: torch.stack([x[n], v[n]]) for n in x}),
    "duals": by_duals,
    "duals over reverse": duals_over_reverse,
    "create_graph": twice_backward,
    "functional.jvp": of_tuples(functional.jvp),
    "functional.hvp": of_tuples(functional.hvp),
}


@pytest.mark.parametrize("way", ["alone", *KEYS])
@pytest.mark.parametrize("name", TRANSFORMS)
def test_each_transform_equals_that_of_the_native_twin(name, way):
    (x, label), (v, _) = point(), point(1)
    options = {"lengths": torch.tensor(LENGTHS)} if way == "all" else {}
    got, want = (TRANSFORMS[name](lambda x, g=g: g(x, label), x, v) for g in twins(way, **options))
    assert_same(got, want)


OVER_EXAMPLES = {
    "values": lambda each: each,
    "each gradient": None,
    "grad": lambda each: func.grad(lambda *a: each(*a).square().sum()),
    "jvp": lambda each: lambda x, label: func.jvp(lambda x: each(x, label), (x,), (point(1)[0],)),
    "hvp": lambda each: lambda x, label: twice_backward(lambda x: each(x, label).square().sum(), x, point(1)[0]),
}


@pytest.mark.parametrize("way", ["alone", "all"])
@pytest.mark.parametrize("name", OVER_EXAMPLES)
def test_vmap_over_examples(name, way):
    x, label = point()
    places = {key: 0 if key in ("x", "bias", "h") else None for key in x}, 0
    around = OVER_EXAMPLES[name]
    mapped = (around(func.vmap(g, places)) if around else func.vmap(func.grad(g), places) for g in twins(way))
    assert_same(*(g(x, label) for g in mapped))


def test_an_output_has_a_jacobian_in_both_modes_beside_plain_arrays():
    (x, label), f = point(), sg.to_torch(tagger())
    plain = {"x": x["x"].numpy(), "bias": x["bias"].tolist(), "lengths": torch.tensor(LENGTHS)}
    theirs = {"x": x["x"], "bias": x["bias"], "lengths": plain["lengths"], "label": label}
    want = func.jacrev(lambda W: native_tagger(torch, x | {"W": W}, **theirs)["y"])(x["W"])
    for jacobian in (func.jacrev, func.jacfwd):
        assert_same(jacobian(lambda W: f(x | {"W": W}, **plain)["y"])(x["W"]), want)


def test_the_final_state_has_a_tangent():
    (x, label), (v, _), f = point(), point(1), sg.to_torch(tagger())
    got = func.jvp(lambda x: f.with_state(x, **as_inputs(x, label))[1]["h"], (x,), (v,))
    assert_same(got, func.jvp(lambda x: native_tagger(torch, x, **as_inputs(x, label))["last"], (x,), (v,)))


@pytest.mark.parametrize("way", ["alone", "all"])
def test_what_a_module_lacks_is_refused(way):
    (x, label), g = point(), twins(way)[0]
    g = in_two(lambda x, g=g: g(x, label), x)
    for third in (func.jacrev(func.hessian(g)), func.hessian(func.jacrev(g))):
        with pytest.raises(RuntimeError, match="third derivative"):
            third(x["W"], x["h"])
    with pytest.raises(RuntimeError, match="forward mode over forward mode"):
        func.jacfwd(func.jacfwd(g))(x["W"], x["h"])
    with pytest.raises(ValueError, match="label"):
        func.jvp(lambda label: twins(way)[0](x, label), (label.double(),), (label.double(),))
    W = x["W"].requires_grad_()
    scalar = g(W, x["h"])
    for _ in range(2):
        scalar = torch.autograd.grad(scalar, W, create_graph=True)[0].sum()
    with pytest.raises(RuntimeError, match="third derivative"):
        scalar.backward()


def test_a_sampled_model_has_only_first_derivatives_in_reverse_mode():
    f, mu = sg.to_torch(built(noisy_model(), "numpy")), torch.tensor(0.5, dtype=torch.float64)

    def loss(mu):
        return f.loss({"mu": mu, "scale": 0.0}, target=2.0, samples=4, seed=0)

    assert_same(func.grad(loss)(mu), 2 * (mu - 2) + 2 * mu)
    for transform in (func.jacfwd, func.hessian):
        with pytest.raises(TypeError, match="is sampled"):
            transform(loss)(mu)


def test_a_second_derivative_needs_the_operands_as_they_were():
    x, label = point()
    x, g = leaves(x), twins("alone")[0]
    want, loss = slopes(g(x, label), x), g(x, label)
    label.zero_()
    assert_same(slopes(loss, x, retain_graph=True), want)
    with pytest.raises(RuntimeError, match="label has been modified by an inplace operation"):
        slopes(loss, x, create_graph=True)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["jvp", "grad", "duals"])
def test_transforms_stay_right_inside_compiled_code(name):
    (x, label), (v, _) = point(), point(1)
    ours, theirs = (lambda x, g=g: g(x, label) for g in twins())
    torch.compiler.reset()
    got = torch.compile(lambda x, v: TRANSFORMS[name](ours, x, v), backend="aot_eager")(x, v)
    assert_same(got, TRANSFORMS[name](theirs, x, v))


def test_a_compiled_loss_refuses_a_second_derivative():
    x, label = point()
    x, f = leaves(x), sg.to_torch(tagger())
    compiled = torch.compile(lambda x: f.loss(x, **as_inputs(x, label)), fullgraph=True, backend="aot_eager")
    slope = slopes(compiled(x), x, create_graph=True)["W"]
    with pytest.raises(RuntimeError, match="double backward"):
        torch.autograd.grad((slope + x["gain"]).sum(), x["gain"])


@pytest.mark.parametrize("way", ["eager", "compiled", "checkpointed"])
def test_the_backward_pass_reads_a_tape_which_then_goes(monkeypatch, way):
    (x, label), interface, phases = point(), tagger().INTERFACE, []
    ours, theirs = twins()
    torch.compiler.reset()
    x, plain = leaves(x), interface.run
    monkeypatch.setattr(interface, "run", lambda plan, arrays: phases.append(plan.phase) or plain(plan, arrays))
    run = {
        "eager": ours,
        "compiled": torch.compile(ours, fullgraph=True, backend="aot_eager"),
        "checkpointed": lambda *given: torch.utils.checkpoint.checkpoint(ours, *given, use_reentrant=False),
    }[way]
    gc.collect()
    before, scalar = len(tapes._TAPES), run(x, label)
    assert len(tapes._TAPES) == before + (way != "checkpointed")
    assert_same(slopes(scalar, x), slopes(theirs(x, label), x))
    assert len(tapes._TAPES) == before
    with torch.no_grad():
        ours(x, label)
    assert phases == ["forward"] * (1 + (way == "checkpointed")) + ["backward", ""]


def test_a_copy_of_what_was_saved_serves_as_well():
    x, label = point()
    x, (ours, theirs) = leaves(x), twins()
    with torch.autograd.graph.saved_tensors_hooks(lambda saved: np.array(saved.detach().numpy()), torch.from_numpy):
        scalar = ours(x, label)
    assert_same(slopes(scalar, x), slopes(theirs(x, label), x))
