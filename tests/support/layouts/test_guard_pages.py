"""No kernel reads or writes outside its arrays. Numba checks no bounds on raw pointers, so the hardware does here.

`pytest -m slow` runs every case at every edge, in both dtypes and for each processor. Otherwise a part of that runs.
"""

import functools
import signal
import sys
from pathlib import Path

import pytest
from harness import flowing, kinds
from harness.attending import Causal, Decoder, Folded, Jittered
from harness.clocked import NoisyClocks, Relay, TwoLayers
from harness.forks import sweep_on
from modules import built
from staged_kernels import PROCESSORS, can_run

from symgrad.generation import compile as compile_model
from symgrad.generation import complete_module

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")

KINDS = kinds.KINDS | {
    model.__name__: model for model in (Relay, TwoLayers, NoisyClocks, Causal, Decoder, Folded, Jittered)
}
KINDS |= {"Choosing": kinds.Choosing, "Regression": kinds.Regression, "Multinomial": kinds.Multinomial}
KINDS |= {"Panel": kinds.Panel, "Chain": kinds.Chain, "Completion": kinds.Completion}
KINDS |= {"Frailty": kinds.Frailty, "Posterior": kinds.Posterior, "Cohort": kinds.Cohort}
KINDS |= {"Held": kinds.Held} | kinds.RARER | flowing.KINDS
ENTRY_POINTS = [
    "forward",
    "forward unlabelled ragged state",
    "gradient",
    "gradient inputs state mixed",
    "gradient inputs shared ragged",
    "per_example inputs ragged",
    "pullback inputs ragged",
    "pullback inputs checkpointed",
    "pullback inputs mixed",
    "gradient inputs checkpointed",
    "gradient inputs ragged checkpointed",
]
TIMELESS_ENTRY_POINTS = ["forward", "gradient", "gradient inputs mixed", "per_example inputs", "pullback inputs mixed"]
SAMPLED_ENTRY_POINTS = [
    "forward",
    "forward noise",
    "gradient",
    "gradient stderr",
    "gradient noise inputs",
    "per_example",
]
STEPPED_ENTRY_POINTS = ["gradient ragged inputs", "pullback noise inputs", "gradient inputs checkpointed"]
MESHED_ENTRY_POINTS = [
    "forward uneven ragged state",
    "gradient",
    "gradient uneven shared",
    "gradient uneven inputs ragged",
    "per_example uneven inputs",
    "pullback uneven inputs mixed",
    "gradient uneven inputs checkpointed",
]
SUBSTEPPED_ENTRY_POINTS = [f"{entry_point} substeps" for entry_point in MESHED_ENTRY_POINTS]
SAMPLER_ENTRY_POINTS = [
    f"{entry_point} {sampler}"
    for entry_point in ("forward", "gradient ragged inputs", "gradient inputs checkpointed")
    for sampler in ("sobol", "antithetic")
] + ["gradient stderr sobol"]
POOLED_ENTRY_POINTS = ["forward", "gradient windows", "gradient noise inputs ragged windows", "per_example"]
INTEGRATED_ENTRY_POINTS = ["forward", "gradient inputs", "per_example"]


def up_to(most, *names):
    return dict.fromkeys(names, (1, most))


#: A Hessian takes one run for each entry of the parameters.
TINY = up_to(3, *"DK") | {"H": (1, 9), "batch": (1, 33)}
#: Stretches take few rows, and none that add to one result.
FEW, UNSHARED = up_to(5, "batch"), [own for own in ENTRY_POINTS if "shared" not in own]
#: Each step on a mesh is many, and NumPy takes them one by one.
BRIEF = up_to(17, "N", "steps") | up_to(33, "batch", "samples")
BRIEFEST = up_to(3, "N") | up_to(9, "steps") | up_to(17, "batch")
#: A model, its layouts, its entry points, and the range of each size that has one.
TABLE = [
    ("Layers", "entries team", ENTRY_POINTS, {}),
    ("Layers", "rows steps", ENTRY_POINTS, up_to(17, *"DHK")),
    ("Filter", "rows steps", ENTRY_POINTS, {}),
    ("LSTM", "entries", ENTRY_POINTS, {}),
    (
        "LSTM",
        "entries team",
        [f"{entry_point} alone" for entry_point in ENTRY_POINTS],
        {"batch": (1, 1), "H": (1, 600)},
    ),
    ("Matrices", "entries", ENTRY_POINTS, up_to(65, *"NM")),
    ("Matrices", "rows steps", ENTRY_POINTS, up_to(9, *"NM")),
    ("Tensors", "entries", ENTRY_POINTS, {"N": (1, 5), "M": (1, 33), "steps": (0, 17), "batch": (2, 17)}),
    ("Tensors", "team", ENTRY_POINTS[2::4], {"N": (1, 5), "M": (1, 33), "steps": (0, 17), "batch": (2, 17)}),
    ("Matrices", "team", ENTRY_POINTS[2::4], up_to(65, *"NM") | up_to(17, "steps", "batch")),
    ("Tensors", "rows steps", ENTRY_POINTS, up_to(4, *"NM")),
    ("Tensors", "entries rows directions", ["hessian"], up_to(2, *"NM") | {"steps": (0, 9)}),
    ("NoisyTensors", "entries rows", SAMPLED_ENTRY_POINTS, {"N": (1, 3), "M": (1, 17), "steps": (1, 17)}),
    ("Indexed", "entries", ENTRY_POINTS, up_to(65, *"NK")),
    ("Indexed", "rows steps", ENTRY_POINTS, up_to(9, *"NK")),
    ("Indexed", "entries rows steps directions", ["hessian ragged state"], up_to(3, *"NK") | {"steps": (0, 17)}),
    ("NoisyIndexed", "entries rows", ["forward noise", "gradient noise inputs"], up_to(17, "K")),
    ("Factored", "entries team", TIMELESS_ENTRY_POINTS, {"K": (1, 19), "D": (1, 97), "batch": (1, 19)}),
    ("Factored", "rows", TIMELESS_ENTRY_POINTS, up_to(9, *"KD") | {"batch": (1, 65)}),
    ("Timeless", "entries team rows", TIMELESS_ENTRY_POINTS, {}),
    ("Frailty", "entries rows", [*TIMELESS_ENTRY_POINTS, "hvp"], {}),
    ("Panel", "entries rows steps", ["gradient common", "gradient common checkpointed"], up_to(17, "N")),
    ("Chain", "entries rows steps", ENTRY_POINTS, up_to(33, "K")),
    ("Cohort", "entries", TIMELESS_ENTRY_POINTS, up_to(19, "batch")),
    ("Cohort", "team", ["gradient alone", "pullback inputs alone"], {"batch": (1, 1), "N": (1, 600)}),
    ("Completion", "team", ["gradient alone", "pullback inputs alone"], up_to(600, *"ND") | {"batch": (1, 1)}),
    ("Completion", "entries team", [*TIMELESS_ENTRY_POINTS, "hvp"], up_to(19, "batch")),
    ("Regression", "entries", TIMELESS_ENTRY_POINTS, {}),
    ("Posterior", "entries", ["forward", "gradient", "gradient noise inputs mixed", "per_example"], up_to(19, "batch")),
    ("Relay", "entries team", ENTRY_POINTS, {}),
    ("Relay", "rows steps", ENTRY_POINTS, up_to(9, "H")),
    ("Relay", "entries rows directions", ["hessian ragged"], up_to(2, "H") | up_to(17, "steps", "source", "audio")),
    ("TwoLayers", "entries rows steps", ENTRY_POINTS[-3:], up_to(33, "H")),
    (
        "Causal",
        "entries team",
        [own.replace(" state", "") for own in ENTRY_POINTS],
        {"N": (1, 5), "K": (1, 65), "batch": (1, 17)},
    ),
    ("Causal", "entries", ["hessian ragged"], up_to(2, *"NK") | up_to(17, "steps", "batch")),
    ("Decoder", "entries", ENTRY_POINTS, up_to(65, "H", "batch")),
    ("Folded", "entries", [own for own in ENTRY_POINTS if "state" not in own], up_to(33, "H", "steps", "batch")),
    ("Jittered", "entries", ["forward noise", "gradient noise inputs ragged"], up_to(33, "H", "batch", "samples")),
    ("NoisyClocks", "entries rows", SAMPLED_ENTRY_POINTS + STEPPED_ENTRY_POINTS, up_to(17, "N")),
    ("Garch", "rows steps stretches", ["gradient", "gradient ragged"], {}),
    ("Filter", "stretches", [*UNSHARED, "hvp", "jacobian ragged state", "tangents inputs ragged checkpointed"], FEW),
    ("Layers", "stretches", UNSHARED, FEW | up_to(9, *"DHK")),
    ("Matrices", "stretches", UNSHARED, FEW | up_to(5, *"NM")),
    ("Tensors", "stretches", UNSHARED, FEW | up_to(3, *"NM")),
    ("Relay", "stretches", UNSHARED, FEW | up_to(5, "H")),
    ("TwoLayers", "stretches", UNSHARED, FEW | up_to(5, "H")),
    ("Layers", "entries team rows steps directions", ["hessian ragged"], TINY | {"steps": (0, 17)}),
    ("Timeless", "entries rows directions", ["hessian"], TINY | {"H": (1, 33)}),
    ("Filter", "rows steps directions", ["hessian", "hessian ragged state checkpointed"], {}),
    ("Layers", "entries team rows steps directions", ["jacobian ragged"], TINY | {"steps": (0, 17)}),
    ("Layers", "entries team", ["hvp ragged", "tangents inputs ragged state", "tangents inputs shared"], {}),
    ("Filter", "rows steps directions", ["jacobian", "jacobian ragged state"], {}),
    ("Filter", "rows steps", ["hvp", "tangents inputs ragged", "tangents inputs ragged checkpointed"], {}),
    ("Tensors", "entries rows directions", ["jacobian"], up_to(2, *"NM") | {"steps": (0, 9)}),
    ("Relay", "entries rows directions", ["jacobian ragged"], up_to(2, "H") | up_to(17, "steps", "source", "audio")),
    ("Relay", "entries", ["tangents inputs ragged"], up_to(33, "H")),
    ("Causal", "entries", ["jacobian ragged", "tangents inputs ragged"], up_to(2, *"NK") | up_to(17, "steps", "batch")),
    ("Regression", "entries", ["hessian whole", "jacobian whole"], up_to(65, "D")),
    ("Multinomial", "entries", ["hessian whole", "jacobian whole"], up_to(9, *"DKG") | up_to(65, "batch")),
    ("Noisy", "entries team rows", SAMPLED_ENTRY_POINTS + STEPPED_ENTRY_POINTS, up_to(65, "N")),
    ("Langevin", "entries rows", [*SAMPLED_ENTRY_POINTS, "gradient noise", "gradient ragged"], up_to(65, *"ND")),
    ("Reverting", "rows", SAMPLED_ENTRY_POINTS + STEPPED_ENTRY_POINTS, {}),
    ("Held", "entries rows", SAMPLED_ENTRY_POINTS + STEPPED_ENTRY_POINTS, up_to(17, "N")),
    ("Jumping", "entries rows", ["gradient inputs", "gradient stderr"], {}),
    ("Choosing", "entries rows", SAMPLED_ENTRY_POINTS + STEPPED_ENTRY_POINTS[::2], up_to(17, "K", "batch")),
    ("Correlated", "entries rows", ["gradient", "gradient noise inputs"], up_to(33, "K")),
    ("Integrated", "entries rows", INTEGRATED_ENTRY_POINTS, {"D": (1, 17), "batch": (1, 3)}),
    ("IntegratedScalar", "rows", INTEGRATED_ENTRY_POINTS, {"batch": (1, 9)}),
    ("Windowed", "entries", ENTRY_POINTS[1::2], up_to(17, *"CF", "steps", "batch") | up_to(33, "L")),
    ("Windowed", "rows steps", ["gradient inputs ragged"], up_to(3, *"CF") | up_to(5, "L") | up_to(33, "steps")),
    ("Stationary", "entries", TIMELESS_ENTRY_POINTS, up_to(65, "N") | up_to(19, "batch")),
    ("Stationary", "rows", TIMELESS_ENTRY_POINTS, up_to(9, "N") | up_to(65, "batch")),
    ("Stationary", "entries rows", ["hvp"], up_to(9, "N", "batch")),
    ("Special", "entries rows", ["gradient inputs mixed", "hvp"], {}),
    ("Dropped", "entries rows steps", ENTRY_POINTS[1::3], up_to(33, "H")),
    ("Dopri5", "entries rows", MESHED_ENTRY_POINTS, BRIEF),
    ("Dopri5", "steps", MESHED_ENTRY_POINTS[:4], BRIEFEST),
    ("Dopri5", "entries rows", ["hvp uneven ragged", "jacobian uneven"], BRIEFEST),
    ("Rosenbrock", "entries rows", MESHED_ENTRY_POINTS[::3], BRIEF | up_to(9, "N")),
    ("Rk4", "entries rows steps", SUBSTEPPED_ENTRY_POINTS, BRIEF),
    ("Rk4", "entries rows directions", ["hessian uneven ragged substeps"], BRIEFEST),
    ("Euler", "entries rows", ["gradient uneven inputs ragged", "gradient substeps"], BRIEF),
    ("Scattered", "rows", ["forward uneven", "gradient", "gradient uneven noise inputs ragged"], BRIEF),
    ("Turning", "rows steps", ["forward uneven ragged", "gradient uneven inputs"], BRIEF),
    ("Circling", "rows", ["gradient uneven inputs ragged", "gradient substeps sobol"], BRIEF),
    ("Kicked", "entries rows", [*MESHED_ENTRY_POINTS, "gradient uneven ragged substeps sobol"], BRIEF),
    ("Noisy", "entries rows", SAMPLER_ENTRY_POINTS, up_to(33, "N") | up_to(129, "steps")),
    ("Reverting", "rows", SAMPLER_ENTRY_POINTS, {}),
    ("Choosing", "entries rows", ["forward antithetic", "gradient sobol"], up_to(17, "K", "batch")),
    ("Pooled", "entries rows", [*POOLED_ENTRY_POINTS, "gradient stderr sobol", "hvp"], BRIEF | {"samples": (2, 129)}),
    ("Voting", "entries rows", ["gradient windows", "gradient noise inputs"], up_to(33, "K", "batch")),
    ("Reverting", "rows", ["hessian", "hessian stderr", "hvp ragged noise", "hvp checkpointed antithetic"], {}),
    ("Noisy", "entries rows", ["hvp", "hvp ragged noise"], up_to(33, "N")),
    ("Kinked", "rows", ["hessian sobol", "hvp ragged sobol"], up_to(129, "steps", "batch")),
]
CASES = {
    "-".join([model, layout, *entry_point.split()]): (model, f"{layout} {entry_point}", ranges)
    for model, layouts, entry_points, ranges in TABLE
    for layout in layouts.split()
    for entry_point in entry_points
}
#: For a word of a case's name, what must be among the kernels that it reached.
REACHED = {
    **{layout: f"across='{layout}'" for layout in ("entries", "rows", "steps", "stretches", "directions")},
    **{option: f"{option}=True" for option in ("team", "ragged", "checkpointed")},
    **{"alone": "one_row=True", "hessian": "curvature", "Garch": "tangent", "Jumping": "pilot", "noise": "given=('"},
    **{sampler: f"sampler='{sampler}'" for sampler in ("sobol", "antithetic")},
    **{"jacobian": "pushforward", "hvp": "curvature", "tangents": "pullback_tangent", "common": "round_3"},
}


complete_once = functools.cache(complete_module)


def path_of(model, backend, dtype, words):
    """The entry points that `sg.compile` leaves for later are in another file."""
    is_rare = "tangents" in words or "whole" in words or ("jacobian" in words and model != "Filter")
    is_rare |= model in ("Noisy", "Reverting", "Pooled", "Kinked") and words.split()[1] in ("hessian", "hvp")
    module = complete_once(KINDS[model], backend, dtype, None) if is_rare else built(KINDS[model], backend, dtype)
    return module.__file__


def swept(path, model, entry_point, ranges, share, processors=("host",)):
    return sweep_on(processors, str(path), path_of(model, "numpy", "float64", entry_point), entry_point, ranges, share)


def runnable(*processors):
    return [*filter(can_run, processors)] or pytest.skip(f"this machine cannot run code for {processors[0]}")


def assert_stays_inside(processors, dtype, name, share):
    model, entry_point, ranges = CASES[name]
    done = swept(path_of(model, "numba", dtype, entry_point), model, entry_point, ranges, share, processors)
    assert done.returncode == 0, done.stderr[-1500:]
    reached = REACHED | ({"hessian": "hessian_", "jacobian": "jacobian_"} if "whole" in name else {})
    reached |= {"hessian": "sampled_hvp", "hvp": "sampled_hvp"} if "sampled=True" in done.stdout else {}
    for _, kernels in zip(processors, done.stdout.splitlines(), strict=True):
        assert [word for word in name.split("-") if reached.get(word, "") not in kernels] == [], kernels


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_every_kernel_stays_inside_its_arrays_at_every_edge(dtype, name):
    assert_stays_inside(runnable(*PROCESSORS), dtype, name, share=1)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "LSTM-entries-gradient-inputs-ragged-checkpointed",
        "LSTM-entries-pullback-inputs-mixed",
        "LSTM-team-gradient-alone",
        "Layers-entries-per_example-inputs-ragged",
        "Timeless-entries-gradient-inputs-mixed",
        "Decoder-entries-gradient-inputs-shared-ragged",
    ],
)
def test_products_in_bfloat16_stay_inside_too(name):
    model, entry_point, ranges = CASES[name]
    module = compile_model(KINDS[model], dtype="float32", products="bfloat16")
    done = swept(module.__file__, model, entry_point, ranges, share=0.2)
    assert done.returncode == 0, done.stderr[-1500:]


#: Most go to the host in float64, whose kernels other tests compile anyway.
QUICK = [
    ("host", "float64", "Layers-entries-pullback-inputs-mixed"),
    ("host", "float64", "Layers-entries-gradient-inputs-ragged-checkpointed"),
    ("host", "float64", "Layers-steps-forward-unlabelled-ragged-state"),
    ("host", "float64", "Timeless-directions-hessian"),
    ("host", "float64", "Filter-stretches-gradient-inputs-ragged-checkpointed"),
    ("host", "float64", "Filter-directions-jacobian-ragged-state"),
    ("host", "float64", "Regression-entries-hessian-whole"),
    ("host", "float64", "Filter-steps-pullback-inputs-mixed"),
    ("host", "float64", "Filter-rows-per_example-inputs-ragged"),
    ("host", "float64", "Filter-rows-gradient-inputs-ragged-checkpointed"),
    ("host", "float64", "Noisy-entries-gradient-ragged-inputs"),
    ("host", "float64", "IntegratedScalar-rows-gradient-inputs"),
    ("host", "float64", "Relay-entries-gradient-inputs-shared-ragged"),
    ("host", "float32", "Causal-entries-gradient-inputs-shared-ragged"),
    ("host", "float32", "NoisyClocks-rows-gradient-ragged-inputs"),
    ("host", "float32", "Tensors-entries-gradient"),
    ("host", "float32", "Indexed-rows-gradient-inputs-ragged-checkpointed"),
    ("host", "float32", "LSTM-team-gradient-alone"),
    ("host", "float32", "Timeless-entries-gradient-inputs-mixed"),
    ("host", "float64", "Frailty-entries-pullback-inputs-mixed"),
    ("host", "float64", "Completion-team-gradient-alone"),
    ("host", "float32", "Cohort-team-gradient-alone"),
    ("host", "float32", "Frailty-rows-gradient-inputs-mixed"),
    ("host", "float32", "Posterior-entries-gradient-noise-inputs-mixed"),
    ("host", "float32", "Jumping-rows-gradient-stderr"),
    ("host", "float32", "Reverting-rows-gradient-ragged-inputs"),
    ("haswell", "float32", "Layers-entries-gradient-inputs-shared-ragged"),
    ("haswell", "float32", "Filter-rows-gradient-inputs-shared-ragged"),
    ("haswell", "float32", "Factored-team-forward"),
    ("haswell", "float64", "Garch-steps-gradient"),
    ("generic", "float32", "Timeless-entries-gradient"),
    ("generic", "float64", "Filter-steps-forward"),
]


@pytest.mark.parametrize(("processor", "dtype", "name"), QUICK)
def test_kernels_stay_inside_their_arrays_and_are_right(processor, dtype, name):
    assert_stays_inside(runnable(processor), dtype, name, share=0.4)


LONG_SUMS = [
    ("host", "Timeless-entries-gradient-inputs-mixed"),
    *(
        pytest.param(processor, name, marks=pytest.mark.slow)
        for processor in PROCESSORS
        for name in ("LSTM-team-gradient-alone", "Matrices-entries-gradient", "Layers-rows-gradient")
    ),
]


@pytest.mark.parametrize(("processor", "name"), LONG_SUMS)
def test_kernels_for_long_sums_stay_inside_their_arrays_and_are_right(processor, name, tmp_path):
    model, entry_point, ranges = CASES[name]
    text = Path(built(KINDS[model], "numba", "float32").__file__).read_text()
    (path := tmp_path / "all_long.py").write_text(text + "LONG_SUM, TERMS_IN_PART = 0, 8")
    done = swept(path, model, entry_point, ranges, 0.4, runnable(processor))
    assert done.returncode == 0, done.stderr[-1500:]
    assert "long_sums=('" in done.stdout


#: What is added to a module to make its kernels wrong, and whether a guard or else a NaN must show it.
FAULTS = {
    "a read past the end of an input": (
        "plain = Argument.__getitem__\n"
        "Argument.__getitem__ = lambda self, key: plain(self, key) + 0 * load(self.pointer, self.place(key)[0])",
        True,
    ),
    "a write before the start of a result": (
        "plain = Argument.__setitem__\n"
        "Argument.__setitem__ = lambda self, *given: [plain(self, *given), store(self.pointer, -1, 0)]",
        True,
    ),
    "a write past the end of the workspace": (
        "plain = Kernel.allocate\n"
        "Kernel.allocate = lambda k: [plain(k), store(k.arrays['call:workspace'], k.available, 0)][0]",
        True,
    ),
    "a sum that is never cleared": ("Accumulator.clear = lambda self: None", False),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_wrong_kernel_is_caught(fault, tmp_path):
    patch, touches_a_guard = FAULTS[fault]
    (path := tmp_path / "wrong.py").write_text(Path(built(KINDS["Timeless"]).__file__).read_text() + patch)
    done = swept(path, "Timeless", "entries gradient", {}, 0.1)
    if touches_a_guard:
        assert -done.returncode in (signal.SIGSEGV, signal.SIGBUS), done.stderr[-1500:]
    else:
        assert "grad[b] is off by nan" in done.stderr
