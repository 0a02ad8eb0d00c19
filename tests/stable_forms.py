"""Compares a model's stable forms with the same model computed as written, and both with high precision."""

import contextlib
import random
from unittest import mock

import numpy as np
from programs import unverified_text

import symgrad as sg
from symgrad.calculus import entry_points
from symgrad.calculus.stable.exponents import FEW_ROWS
from symgrad.generation import load_text
from symgrad.ir.points import Point
from symgrad.language.model import specification_of
from symgrad.proofs.numerical.precise import evaluate

#: Enough for 1 - erf(30), and for 1 + exp(-1600).
BITS = 2600
NAMES = {name: getattr(sg, name) for name in sg.__all__}
NAMES |= {"sg": sg, "np": np, "inf": np.inf, "Phi": lambda z: (1 + sg.erf(z / sg.sqrt(2))) / 2}
#: The inputs of a form: exponents a, b, c and v, and the weights w, u, A and B, which may be 0.
SHAPES = {"a": (), "b": (), "c": (), "v": (3,), "w": (), "u": (3,), "A": (3, 3), "B": (FEW_ROWS + 1, 3)}
WEIGHTS = ("w", "u", "A", "B")


def composition(rng, depth=2):
    """The text of a positive value that is built from the forms that have stable ones."""
    if not depth:
        z = rng.choice(["a", "b", "c", "(-a)", "(a - b)", "(2 * c)"])
        forms = ["exp(Z)"] * 4 + ["sigmoid(Z)", "(1 - sigmoid(Z))", "(1 + exp(Z))", "(1 / (1 + exp(Z)))", "Phi(Z)"]
        forms += ["(1 - Phi(Z))", "softplus(Z)", "cosh(Z)", "(u @ exp(v))", "softmax(v)[0]", "sg.sum(exp(v))"]
        return rng.choice(forms).replace("Z", z)
    p, q = composition(rng, depth - 1), composition(rng, rng.randrange(depth))
    sums = [f"({p} + {q})", f"(w * {p} + (1 - w) * {q})", f"(1 + {p})", f"({p} / ({p} + {q}))"]
    return rng.choice([*sums, f"({p} * {q})", f"({p} / {q})", f"(w * {p})", f"sqrt({p})", f"{p} ** 2", f"{p} ** w"])


def compositions(seed, count):
    rng = random.Random(seed)
    return [rng.choice(["log({})", "log({})", "{}"]).format(composition(rng, rng.choice([1, 2]))) for _ in range(count)]


def points(dtype, count, seed):
    """Exponents of every size out to overflow, often close to one another, and weights that are often 0."""
    rng, top = np.random.default_rng(seed), np.log(np.finfo(dtype).max)
    reach = rng.choice([1e-6, 1, 5, 12, top / 4, top / 2, top, top], (count, 1))
    centre = rng.uniform(-1, 1, (count, 1)) * reach
    apart = rng.uniform(-1, 1, (count, 6)) * np.where(rng.random((count, 6)) < 0.7, reach, 1)
    exponents = np.where(rng.random((count, 1)) < 0.4, centre + rng.uniform(-2, 2, (count, 6)), apart)
    inputs = dict(zip("abc", exponents.T, strict=False)) | {"v": exponents[:, 3:]}
    for name in WEIGHTS:
        shape = (count, *SHAPES[name])
        inputs[name] = np.where(rng.random(shape) < 0.3, 0, rng.uniform(0.05, 0.95, shape))
    return {name: array.astype(dtype) for name, array in inputs.items()}


def derived(form, is_stable, weights):
    class Form(sg.Model):
        step = sg.series()
        for name, shape in SHAPES.items():
            if name in compile(form, "form", "eval").co_names:
                vars()[name] = (weights if name in WEIGHTS else sg.data)(*shape)
        value = sg.output(sg.sum_over_time(sg.sum(eval(form, NAMES, dict(vars())))) + 0 * sg.sum_over_time(step))
        loss = value

    as_written = mock.patch.object(entry_points, "stabilise", lambda equations: (equations, []))
    with contextlib.nullcontext() if is_stable else as_written:
        return entry_points.derive_entry_points(specification_of(Form))


def with_one_step(equations, inputs):
    inputs = inputs | {"step": np.zeros(len(next(iter(inputs.values()))))}
    return {name: x[:, None] if equations.model.leaves[name].leaf.role == "series" else x for name, x in inputs.items()}


def computed(equations, backend, dtype, inputs):
    """The value and each slope, as columns."""
    module = load_text(unverified_text(equations, backend, dtype=dtype), "form")
    given = with_one_step(equations, inputs)
    with np.errstate(all="ignore"):
        slopes = module.gradient({}, **given, wrt=tuple(inputs)).grad
        return columns([module.forward({}, **given).outputs["value"], *(slopes[name] for name in inputs)])


def precise(written, inputs):
    gradient, rows = written.entry_points["gradient"], len(next(iter(inputs.values())))
    results = {"value": written.entry_points["forward"].results["output:value"]}
    results |= {name: gradient.results[f"grad:{name}"] for name in inputs}
    point = Point(
        {}, (1,) * rows, {name: array.astype(float) for name, array in with_one_step(written, inputs).items()}
    )
    found = evaluate(gradient.with_results(results), point, BITS)
    return columns(found.values())


def columns(arrays):
    return np.column_stack([np.reshape(array, (len(array), -1)).astype(float) for array in arrays])


def faults(form, count=40, seed=0, backend="numpy", weights=sg.data):
    """Each number that the written form gets right and the stable one gets worse, as text.

    The written form's error is its largest among neighbouring points, since at one it can be small by luck. With
    `weights=sg.series` the weights vary faster than the exponents, as inputs do beside parameters.
    """
    stable, written = derived(form, True, weights), derived(form, False, weights)
    for dtype in ("float32", "float64") if stable.identities else ():
        info, rng = np.finfo(dtype), np.random.default_rng(seed)
        inputs = {name: array for name, array in points(dtype, count, seed).items() if name in stable.model.leaves}
        nudged = {
            name: np.concatenate(
                [x, *(x * (1 + info.eps * rng.integers(-4, 5, x.shape)) for _ in range(7))], dtype=dtype
            )
            for name, x in inputs.items()
        }
        truth, found = precise(written, inputs), computed(stable, backend, dtype, inputs)
        labels = ["value", *(name for name in inputs for _ in range(int(np.prod(SHAPES[name]))))]
        with np.errstate(all="ignore"):
            noise = abs(computed(written, backend, dtype, nudged).reshape(8, *truth.shape) - truth).max(0)
            # Terms of size 1 that cancel may be rounded in another order, but three digits must be left.
            cancelled = np.where(abs(truth) < info.tiny, 4 * info.eps, np.minimum(4 * info.eps, 1e-3 * abs(truth)))
            allowed = 16 * noise + 64 * info.eps * abs(truth) + cancelled + info.tiny / info.eps
            # A slope counts only where the value does, and where a float can hold it.
            is_right = (noise <= 1e-3 * abs(truth) + info.tiny) & (abs(truth) < info.max * info.eps)
            is_worse = is_right & np.isfinite(noise[:, :1]) & ~(abs(found - truth) <= allowed)
        for row, column in np.argwhere(is_worse):
            at = {name: array[row].tolist() for name, array in inputs.items()}
            numbers = f"{found[row, column]:.9g} for {truth[row, column]:.9g}"
            yield f"{form} in {dtype}: {labels[column]} is {numbers} at {at}"
