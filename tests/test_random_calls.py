"""Random models, draws and SDEs included, under random calls. `pytest -m slow` takes many more seeds.

Numba is compared with NumPy between guard pages. What the two share is tested by calls that must agree with each other.
"""

import contextlib
import random
import sys

import numpy as np
import pytest
from harness.forks import sweep_on
from harness.trials import Trial, arguments_of, differences, outcome
from modules import built
from random_draws import DrawingWriter, IntegrableWriter
from random_models import Writer, model_of, random_body
from random_tensors import TENSOR_WRITERS
from staged_kernels import can_run

import symgrad as sg


def seeds(quick, slow):
    return [*quick, *(pytest.param(seed, marks=pytest.mark.slow) for seed in slow)]


def writers(seed):
    """From 1000 on, the models are of rank 3 and 4."""
    return (Writer, DrawingWriter, IntegrableWriter) if seed < 1000 else TENSOR_WRITERS


def first_valid(seed, drawn, length=8):
    """A model that is not refused, its text, and its module for NumPy."""
    for attempt in range(20):
        body = random_body(1000 * seed + attempt, seed % 3 == 0, length, writers(seed)[drawn])
        with contextlib.suppress(sg.ModelError):
            return (model := model_of(body)), "\n".join(body), built(model, "numpy")
    raise AssertionError("every model was refused")


def random_words(rng, model):
    entry_points = ["forward", "per_example", "pullback", "curvature", *["gradient"] * 3]
    entry_point = rng.choice(
        [entry_point for entry_point in entry_points if entry_point in model.entry_points]
    ).replace("curvature", "hessian")
    options = [
        "mixed",
        *["inputs"] * (entry_point not in ("forward", "hessian")),
        *["unlabelled"] * (entry_point == "forward"),
    ]
    options += [*["ragged", "state"] * model.has_time]
    options += ["noise", *["stderr"] * (entry_point != "pullback")] * model.is_random
    return [entry_point, *(option for option in options if rng.random() < 0.5)]


@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
@pytest.mark.parametrize("seed", seeds([], [*range(100), *range(1000, 1060)]))
def test_numba_agrees_with_numpy(seed):
    rng, (model, text, plain) = random.Random(seed), first_valid(seed, drawn=seed % 2)
    module = built(model, "numba", rng.choice(["float64", "float32"]))
    processor = rng.choice(["host", "host", "haswell" if can_run("haswell") else "generic"])
    for _ in range(2):
        words = random_words(rng, description := module.DESCRIPTION)
        words += [
            rng.choice(["entries", "entries", "team", "rows", "steps", *["directions"] * 5 * ("hessian" in words)])
        ]
        words += ["checkpointed"] * (words[0] != "forward" and description.has_time and rng.random() < 0.3)
        most = 3 if "hessian" in words else 49 if {"entries", "team"} & set(words) else 9
        most = min(most, 49 if seed < 1000 else 5 if most < 49 else 9)
        ranges = dict.fromkeys(description.sizes, (1, most)) | {
            "batch": rng.choice([(1, 1), (1, 5), (6, 129), (2, 129)])
        }
        # Over more steps, a slope of 1.5 would overflow float32.
        ranges |= {"steps": (int("ragged" not in words), 129)} if description.has_time else {}
        ranges |= {"samples": (2, 129)} if description.is_random else {}
        done = sweep_on([processor], module.__file__, plain.__file__, " ".join(words), ranges, 0.3, True)
        assert done.returncode == 0, f"{processor}\n{done.stderr[-1500:]}\n{text}"


def example_of(model, keywords, row):
    """The keywords of one example alone: no batch axis, and no steps past its length."""

    def own(key, array, extra=0):
        field = model.fields[key]
        has_steps = field.per == "step"
        array = array[row] if array.ndim > len(field.shape) + has_steps + extra else array
        return array[(slice(None),) * extra + (slice(steps),)] if has_steps else array

    steps = keywords["lengths"][row] if "lengths" in keywords else keywords.get("steps")
    alone = keywords | {name: own(name, keywords[name]) for name in model.named("data", "series")}
    if "noise" in keywords:
        alone["noise"] = {name: own(f"noise:{name}", eps, 1) for name, eps in keywords["noise"].items()}
    if "state" in keywords:
        alone["state"] = {
            key: start[row] if key == "time" else own(key, start) for key, start in alone["state"].items()
        }
    if "duration" in keywords:
        alone["duration"] *= steps / keywords["steps"]
    return alone | ({"steps": steps, "lengths": None} if model.has_time else {})


def random_sizes(rng, model, **chosen):
    return {name: rng.randint(1, 5) for name in (*model.sizes, "steps")} | {"threads": 1} | chosen


@pytest.mark.parametrize("seed", seeds([*range(4), 1001], [*range(4, 200), *range(1002, 1100)]))
def test_a_batch_is_the_sum_of_its_examples(seed):
    rng, (_, text, module) = random.Random(seed), first_valid(seed, drawn=seed % 2)
    model = module.DESCRIPTION
    # An estimator's own draws go by the row, so with those only the values can be compared.
    has_slopes = "gradient" in model.entry_points and "pilot" not in model.entry_points
    for turn in range(4):
        words = ["noise", "inputs", *(word for word in ("shared", "ragged", "state") if rng.random() < 0.6)]
        params, keywords = arguments_of(
            model, Trial(" ".join(words), random_sizes(rng, model, batch=3, samples=2), turn)
        )
        wrt, examples = keywords.pop("wrt"), [example_of(model, keywords, row) for row in range(3)]
        whole, *parts = (module.forward(params, **own) for own in (keywords, *examples))
        for row, part in enumerate(parts):
            want = part.outputs | part.state
            got = {name: value[row] for name, value in (whole.outputs | whole.state).items()}
            got = {name: value[tuple(map(slice, np.shape(want[name])))] for name, value in got.items()}
            assert not differences(got, want, 1e-10), text
        if has_slopes:
            whole, *parts = (module.gradient(params, wrt=wrt, per_example=True, **own) for own in (keywords, *examples))
            for name, slope in whole.grad.items():
                own = [part.grad[name] for part in parts]
                want = np.zeros_like(slope)
                for row, part in enumerate(own):
                    want[*[row] * (slope.ndim > part.ndim), *map(slice, part.shape)] += part
                assert not differences({name: slope}, {name: want}, 1e-10), text


@pytest.mark.parametrize("seed", seeds([1, 2, 1000], [*range(3, 200), *range(1001, 1100)]))
def test_all_estimators_that_are_allowed_estimate_one_gradient(seed):
    rng, estimates = random.Random(seed), {}
    for attempt in range(100):
        _, drawing, integrable = writers(seed)
        body = random_body(1000 * seed + attempt, seed % 3 == 0, *((5, drawing) if seed % 2 else (3, integrable)))
        # The score differentiates a draw's law whatever `stop_gradient` hides.
        if "ESTIMATOR" not in (text := "\n".join(body)) or "stop_gradient" in text or "\nloss" not in text:
            continue
        estimates = {}
        for estimator in ("reparam", "score", "price", "quadrature", "exact"):
            with contextlib.suppress(sg.ModelError):
                estimates[estimator] = built(model_of(body, estimator), "numpy")
        if len(estimates) > 1:
            break
    sizes = random_sizes(rng, next(iter(estimates.values())).DESCRIPTION, batch=2, samples=20_000)
    first, *others = (outcome(module, Trial("gradient stderr", sizes, seed)) for module in estimates.values())
    assert others
    for estimator, other in zip(list(estimates)[1:], others, strict=True):
        for key in (key for key in first if key.startswith(("loss", "grad"))):
            error = f"stderr[{key.removeprefix('grad[').removesuffix(']')}]"
            # An event too rare to be drawn shows in no standard error.
            allowed = 6 * (first[error] + other[error]) + 1 / sizes["samples"]
            assert np.all(abs(first[key] - other[key]) <= allowed), f"{estimator}, {key}\n{text}"
