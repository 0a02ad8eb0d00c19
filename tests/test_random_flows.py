"""Random ODEs and random functions of means, against the model in high precision and between guard pages."""

import contextlib
import random
import sys

import numpy as np
import pytest
from harness.forks import sweep_on
from harness.trials import Trial, arguments_of, differences, outcome
from modules import built
from random_flows import FlowWriter, PoolingWriter
from random_models import model_of, random_body

import symgrad as sg
from symgrad.checking import check

pytestmark = pytest.mark.slow
SCHEMES = ("dopri5", "rosenbrock", "rk4", "euler")


def flow(seed, scheme):
    return model_of(body := random_body(seed, True, 4, FlowWriter), scheme=scheme), "\n".join(body)


def pooled(seed):
    for attempt in range(20):
        body = random_body(1000 * seed + attempt, seed % 3 == 0, 4, PoolingWriter)
        with contextlib.suppress(sg.ModelError):
            if built(model := model_of(body), "numpy").DESCRIPTION.has_pools:
                return model, "\n".join(body)
    raise AssertionError("every model was refused")


@pytest.mark.parametrize("seed", range(20))
def test_an_adaptive_gradient_is_the_slope_of_another_schemes_loss(seed):
    """At uneven times, through jumps and moving switches."""
    (model, text), (other, _) = flow(seed, SCHEMES[seed % 2]), flow(seed, SCHEMES[1 - seed % 2])
    module, peer = built(model, "numpy"), built(other, "numpy")
    trial = Trial("gradient uneven ragged", {"batch": 2, "steps": 7, "threads": 1}, seed)
    got = outcome(module, trial, tolerance=1e-10)
    assert not differences(got, outcome(peer, trial, tolerance=1e-10), 1e-6), text
    params, keywords = arguments_of(module.DESCRIPTION, trial)
    direction = {name: np.cos(9 * value) for name, value in params.items()}
    ahead, behind = (
        peer.forward({name: params[name] + h * direction[name] for name in params}, **keywords | {"tolerance": 1e-12})
        for h in (1e-5, -1e-5)
    )
    slope = sum(np.sum(got[f"grad[{name}]"] * direction[name]) for name in params)
    assert slope == pytest.approx((ahead.loss - behind.loss) / 2e-5, rel=1e-4, abs=1e-4), text


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("kind", ["flow", "pooled"])
def test_the_check_passes(kind, seed):
    model, text = flow(100 + seed, SCHEMES[seed % 4]) if kind == "flow" else pooled(seed)
    assert (report := check(model, "numpy")).passed, f"{report}\n{text}"


@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
@pytest.mark.parametrize("seed", range(32))
@pytest.mark.parametrize("kind", ["flow", "pooled"])
def test_numba_agrees_with_numpy(kind, seed):
    rng = random.Random(seed)
    model, text = flow(200 + seed, SCHEMES[seed % 4]) if kind == "flow" else pooled(100 + seed)
    module, plain = built(model, "numba", rng.choice(["float64", "float64", "float32"])), built(model, "numpy")
    description, options = module.DESCRIPTION, ["inputs", "mixed", *["ragged"] * module.DESCRIPTION.has_time]
    options += ["uneven", "substeps"] if kind == "flow" else ["windows", "noise"]
    entry_point = "gradient" if "gradient" in description.entry_points else "pullback"
    words = [entry_point, rng.choice(["entries", "rows"]), *(option for option in options if rng.random() < 0.6)]
    ranges = dict.fromkeys(description.sizes, (1, 9)) | {"batch": (1, 33)}
    ranges |= {"steps": (1, 17)} if description.has_time else {}
    ranges |= {"samples": (2, 65)} if description.is_random else {}
    done = sweep_on(["host"], module.__file__, plain.__file__, " ".join(words), ranges, 0.3, True)
    assert done.returncode == 0, f"{done.stderr[-1500:]}\n{text}"
