"""Calls of any generated module on random arguments of chosen sizes, made from the module's own description."""

import functools
import math
from typing import NamedTuple

import numpy as np
from staged_kernels import ELEMENTS, Kernel
from symgrad.templates.support.functions.philox import standard_normals, standard_uniforms

TOLERANCES = {"bfloat16": 0.05, "float64": 1e-10, "float32": 1e-3}


class Trial(NamedTuple):
    """`sizes` has the model's, and batch, steps, samples and threads, and the steps of any other clock under its name.

    `words` name an entry point and then its options.

    ragged: with lengths, and poison past them.      inputs: the gradient is also for inputs and states.
    shared: every other input has no batch axis.     state: from a given state.
    noise: the noise is given, and not seeded.       stderr, checkpointed: as they say.
    unlabelled: without what only the loss reads.    entries, rows, steps, directions, team: in that layout.
    common: states that read no data run once.
    whole: a regression's matrices are taken in one run.
    uneven: with `times=`, some of which repeat.     substeps: several in each step.
    sobol, antithetic: with that sampler.            windows: a log-sum-exp takes a few samples at a time.
    mixed: chance picks what has a batch axis, which states and cotangents are given, and what the gradient is for.
    """

    words: str
    sizes: dict
    seed: int = 0
    #: A relative change of every real argument.
    nudge: float = 0

    def has(self, word):
        return word in self.words.split()


def draws_of(model):
    return [key for key in model.named("noise") if "." not in key and key.count(":") == 1]


def steps_of(model, trial):
    return {clock: trial.sizes["steps" if clock == "time" else clock] for clock in model.clocks}


def on_mesh(model, trial, keywords, generator):
    """The keywords with the options of time. Times are shared if anything is, and are poison past the lengths."""
    steps, options = trial.sizes["steps"], {}
    if model.is_adaptive:
        options["tolerance"] = 1e-6
    elif trial.has("substeps"):
        options["substeps"] = 2 + trial.seed % 2
    if trial.has("uneven"):
        rows = () if trial.has("shared") and "state" not in keywords else (trial.sizes["batch"],)
        gaps = generator.integers(4, size=(*rows, steps + 1)) / max(128, 2 ** steps.bit_length())
        gaps[..., 0] = keywords.get("state", {}).get("time", 0)
        options |= {"times": (times := gaps.cumsum(-1)), "duration": None}
        if rows and "lengths" in keywords:
            times[np.arange(steps + 1) > keywords["lengths"][:, None]] = np.nan
    return keywords | options


def arguments_of(model, trial):
    """The parameters, and the keywords. Every real number is a float32, so both dtypes get the same."""
    generator, steps_on = np.random.default_rng(trial.seed), steps_of(model, trial)
    sizes = trial.sizes | {f"__steps_on_{clock}": steps for clock, steps in steps_on.items()}
    batch = sizes["batch"]

    def by_clock(values):
        return values if model.has_several_clocks else values[model.clocks[0]]

    def random(key, *axes):
        field = model.fields[key]
        shape = (*axes, *([steps_on[field.clock]] if field.per == "step" else []), *model.shape_of(key, sizes))
        if field.index:
            return generator.integers(eval(field.index, dict(sizes)), size=shape)
        values = generator.uniform(0, 0.999, shape) if field.uniform else generator.standard_normal(shape)
        if field.role == "param":
            values *= 0.6 / math.sqrt(max(shape) if len(shape) > 1 else 1)
            values = values if field.init is None else field.init * (1 + np.tanh(values) / 10)
        return np.array(np.float64(np.float32(values)) * (1 + float(trial.nudge)), model.dtype)

    def some(names, share=0.6):
        return [name for name in names if not trial.has("mixed") or generator.random() < share]

    params, names = {name: random(name) for name in model.named("param")}, model.named("data", "series")
    names = [name for name in names if not (model.fields[name].optional and trial.has("unlabelled"))]
    batched = names[::2] if trial.has("shared") else some(names)
    keywords = {name: random(name, *[batch] * (name in batched)) for name in names}
    if model.has_time:
        keywords |= {"steps": by_clock(steps_on)} | (
            {"duration": min(0.01 * sizes["steps"], 1)} if model.has_duration else {}
        )
        if trial.has("state"):
            states = some(model.named("state"))
            keywords["state"] = {name: abs(random(name, *[batch] * len(some([name])))) for name in states}
            keywords["state"] |= dict.fromkeys(model.clocks, np.arange(batch) % 3)
        elif 1 in steps_on.values() and batched and all(keywords[name].ndim == 2 for name in batched):
            # Something must show that a column is a batch.
            keywords["state"] = {model.clocks[0]: np.zeros(batch, int)}
        if trial.has("ragged"):
            lengths = {c: generator.integers(c in model.stacked_clocks, n + 1, batch) for c, n in steps_on.items()}
            keywords["lengths"] = by_clock(lengths)
            for name in set(model.named("series")) & set(batched):
                is_index, clock = model.fields[name].index, model.fields[name].clock
                keywords[name][np.arange(steps_on[clock]) >= lengths[clock][:, None]] = 2**40 if is_index else np.nan
    if model.has_mesh:
        keywords = on_mesh(model, trial, keywords, generator)
    if model.has_dropout:
        keywords |= {"training": True, "seed": trial.seed}
    if model.is_random:
        keywords |= {"samples": sizes["samples"], "seed": trial.seed}
        for sampler in filter(trial.has, ("sobol", "antithetic")):
            keywords["sampler"] = sampler
        if trial.has("noise"):
            keywords["noise"] = {
                key.partition(":")[2]: random(key, *[batch] * len(some([key])), sizes["samples"])
                for key in draws_of(model)
            }
    if trial.has("inputs"):
        fields = {name: model.fields[name] for name in (*params, *names, *model.named("state"))}
        keywords["wrt"] = some(name for name, field in fields.items() if not (field.index or field.no_gradient))
    return params, keywords | {"threads": sizes["threads"]} | ({"stderr": True} if trial.has("stderr") else {})


@functools.cache
def generator_of(dtype, is_uniform):
    law = standard_uniforms if is_uniform else standard_normals
    return Kernel(lambda *words: law(*words, ELEMENTS[dtype]), [("int64", 4)] * 4)


def seeded_noise(module, trial):
    """The draws that a Numba module should make, placed by plain indexing. The generator has tests of its own."""
    model, sizes, noise = module.DESCRIPTION, trial.sizes, {}
    options = " ".join(set(trial.words.split()) - {"inputs", "stderr"})
    plan, arrays = module.INTERFACE.prepare("forward", *arguments_of(model, trial._replace(words=options)))
    seed = module.INTERFACE.key_for(trial.seed, *module.INTERFACE.start_times(arrays))
    rows = (plan.samples,) if plan.batch is None else (plan.batch, plan.samples)
    each = 16 // np.dtype(model.dtype).itemsize
    # The noise that only second derivatives read comes last.
    read = {key for name, own in model.entry_points.items() if "hvp" not in name for key in own.inputs}
    streams = sorted(model.named("noise"), key=lambda key: (key not in read, key))
    for key in draws_of(model):
        shape, field = model.shape_of(key, sizes), model.fields[key]
        steps = (plan.steps_on[field.clock],) if field.per == "step" else ()
        height, width = math.prod(shape[:-1]), (1, *shape)[-1]
        row, t, i, j = np.indices((math.prod(rows), math.prod(steps), height, width)).reshape(4, -1)
        is_twin = row % plan.samples % 2 * trial.has("antithetic")
        row = row - is_twin
        counter, which = ((t // each * height + i) * width + j, t) if steps else (i * -(-width // each) + j // each, j)
        normals = generator_of(model.dtype, field.uniform)(row, counter, streams.index(key), seed)
        normals = normals[which % each, np.arange(len(row))]
        normals = np.where(is_twin, field.uniform - normals, normals)
        noise[key.partition(":")[2]] = normals.reshape(*rows, *steps, *shape)
    return noise


def outcome(module, trial, arguments=None, **changes):
    """All that the call gives, as one flat dict."""
    params, keywords = arguments or arguments_of(module.DESCRIPTION, trial)
    keywords = keywords | changes
    if trial.has("hessian"):
        return {"hessian": np.array(module.hessian(params, **keywords))}
    if trial.has("hvp"):
        return module.hvp(params, {name: np.cos(x) for name, x in params.items()}, **keywords)
    if trial.has("jacobian"):
        each = {of: module.jacobian(params, of, **keywords) for of in (*module.INTERFACE.outputs, "loss")}
        return {f"{of}[{name}]": matrix for of, own in each.items() for name, matrix in own.items()}
    if trial.has("tangents"):
        interface, wrt = module.INTERFACE, keywords.pop("wrt")
        plan, arrays = interface.prepare("forward", params, keywords, wrt)
        directions = {name: np.full(module.moved_shape(plan, name), 0.5) for name in wrt}
        cotangents = {name: np.ones(plan.results[f"output:{name}"]) for name in interface.outputs} | {"loss": 0.5}
        shapes = {name: np.shape(x) for name, x in cotangents.items()}
        bends = interface.pullback_tangent(plan, arrays, shapes, cotangents, directions)
        return bends | interface.pushforward(plan, arrays, directions)
    if trial.has("forward"):
        result = module.forward(params, **keywords)
    elif trial.has("pullback"):
        result, pullback = module.vjp(params, **keywords)
        cotangents = {name: np.cos(np.arange(y.size)).reshape(y.shape) for name, y in result.outputs.items()}
        cotangents |= {} if result.loss is None else {"loss": 0.5}
        left_out = list(cotangents)[trial.seed % 4 :][: trial.has("mixed") and len(cotangents) > 1]
        result.grad = pullback({name: value for name, value in cotangents.items() if name not in left_out})
    else:
        result = module.gradient(params, **keywords, per_example=trial.has("per_example"))
    parts = {part: getattr(result, part) or {} for part in ("grad", "outputs", "state", "stderr")}
    flat = {f"{part}[{name}]": value for part, values in parts.items() for name, value in values.items()}
    return flat | ({} if result.loss is None else {"loss": result.loss})


def expected(module, reference, trial, arguments=None):
    """What `reference`, the NumPy back end, gives for the same draws.

    An estimator's own draws cannot be given. Then the gradient is that of `module` itself, on one thread. With
    dropout everything is, since each back end has its own masks. They do have the same points of Sobol's.
    """
    model = module.DESCRIPTION
    if model.has_dropout:
        return outcome(module, trial, arguments, threads=1)
    if not model.is_random:
        return outcome(reference, trial, arguments)
    is_shared = trial.has("noise") or trial.has("sobol")
    want = outcome(reference, trial, arguments, **({} if is_shared else {"noise": seeded_noise(module, trial)}))
    has_pilot = "pilot" in model.entry_points and not trial.has("sobol")
    if has_pilot or len(draws_of(model)) < len(model.named("noise")):
        own = outcome(module, trial, arguments, threads=1)
        want |= {key: own[key] for key in own if key.startswith(("grad", "stderr")) and key != "stderr[loss]"}
    return want


def tolerance_of(model, trial):
    """The back ends turn Sobol's points into normals in different ways, which agree to 2e-8."""
    return max(TOLERANCES.get(model.products, TOLERANCES[model.dtype]), 1e-6 * trial.has("sobol"))


def differences(got, want, tolerance):
    """A line for each array that has a NaN, or is off by over `tolerance` times its largest entry, or 1."""
    assert got.keys() == want.keys()
    lines = []
    for key in want:
        assert np.shape(got[key]) == np.shape(want[key]), key
        gaps = np.subtract(got[key], want[key], out=np.zeros(np.shape(want[key])), where=got[key] != want[key])
        error = np.max(np.abs(gaps), initial=0) / np.max(np.abs(want[key]), initial=1, where=np.isfinite(want[key]))
        lines += [] if error <= tolerance else [f"{key} is off by {error:.2g}"]
    return lines
