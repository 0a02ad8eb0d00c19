"""No kernel reads or writes outside its arrays. Numba checks no bounds on raw pointers, so the hardware does here.

`pytest -m slow` runs every case at every edge, in both dtypes and for each processor. Otherwise a part of that runs.
"""

import re
import signal
import sys
from pathlib import Path

import pytest
from module.kinds import KINDS
from module.trials import sweep_on
from modules import built
from staged_kernels import PROCESSORS, can_run

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")

FEW, MANY = {"batch": (1, 5)}, {"batch": (6, 513)}
JOBS = [
    "forward",
    "forward ragged state",
    "gradient",
    "gradient inputs state",
    "gradient inputs shared ragged",
    "per_example inputs ragged",
    "pullback inputs",
    "gradient inputs checkpointed",
    "gradient inputs ragged checkpointed",
]
SAMPLED_JOBS = ["forward", "forward noise", "gradient", "gradient stderr", "gradient noise inputs", "per_example"]
STEPPED_JOBS = ["gradient ragged inputs", "pullback noise inputs", "gradient inputs checkpointed"]
INTEGRATED_JOBS = ["forward", "gradient inputs", "per_example"]
#: A Hessian takes one run for each entry of the parameters.
TINY = dict.fromkeys("DKMN", (1, 3)) | {"batch": (1, 33), "steps": (0, 17)}
#: The model, the job, the range of each size that has one, and a pattern for each kernel that must be reached.
CASES = [
    *(("Layers", job, {}, ["_wide.*entries"]) for job in JOBS),
    *(("Filter", job, FEW, ["_lanes.*steps"]) for job in JOBS),
    *(("Filter", job, MANY, ["_lanes.*rows"]) for job in JOBS),
    *(("LSTM", job, {}, ["_wide"]) for job in JOBS),
    *(("LSTM", job, {"batch": (1, 1), "H": (1, 513)}, ["_wide"]) for job in JOBS),
    *(("Matrices", job, {"N": (1, 65), "M": (1, 65)}, ["_wide"]) for job in JOBS),
    *(("Timeless", job, {}, ["_wide"]) for job in ("forward", "gradient", "per_example inputs", "pullback inputs")),
    *(("Garch", job, {}, ["tangent.*rows", "tangent.*steps"]) for job in ("gradient", "gradient ragged")),
    ("Layers", "hessian ragged", TINY | {"H": (1, 9)}, ["curvature_wide"]),
    ("Timeless", "hessian", TINY | {"H": (1, 65)}, ["curvature_wide"]),
    ("Filter", "hessian", {}, ["curvature.*rows", "curvature.*steps"]),
    *(("Noisy", job, {}, ["_wide", "_lanes"]) for job in SAMPLED_JOBS + STEPPED_JOBS),
    *(("Langevin", job, {}, ["_wide", "_lanes"]) for job in [*SAMPLED_JOBS, "gradient noise", "gradient ragged"]),
    *(("Reverting", job, {}, ["_lanes"]) for job in SAMPLED_JOBS + STEPPED_JOBS),
    *(("Jumping", job, {}, ["pilot_wide", "pilot_lanes"]) for job in ("gradient inputs", "gradient stderr")),
    *(("Correlated", job, {"K": (1, 65)}, ["_wide", "_lanes"]) for job in ("gradient", "gradient noise inputs")),
    *(("Integrated", job, {"D": (1, 17), "batch": (1, 3)}, ["_wide"]) for job in INTEGRATED_JOBS),
    *(("IntegratedScalar", job, {"batch": (1, 9)}, ["_lanes"]) for job in INTEGRATED_JOBS),
]


def swept(path, model, job, ranges, share, processor="host"):
    return sweep_on(processor, str(path), built(KINDS[model], "numpy").__file__, job, ranges, share)


def assert_stays_inside(processor, dtype, model, job, ranges, kernels, share):
    if not can_run(processor):
        pytest.skip(f"this machine cannot run code for {processor}")
    done = swept(built(KINDS[model], "numba", dtype).__file__, model, job, ranges, share, processor)
    assert done.returncode == 0, done.stderr[-1500:]
    for pattern in [*kernels, *["checkpointed=True"] * ("checkpointed" in job)]:
        assert re.search(pattern, done.stdout), done.stdout


def name_of(case):
    return "-".join([case[0], *case[1].split(), *(f"{size}{a}to{b}" for size, (a, b) in list(case[2].items())[:1])])


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES, ids=name_of)
@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("processor", PROCESSORS)
def test_every_kernel_stays_inside_its_arrays_at_every_edge(processor, dtype, case):
    assert_stays_inside(processor, dtype, *case, share=1)


#: Most go to the host in float64, whose kernels other tests compile anyway.
QUICK = [
    ("host", "float64", "Layers-forward"),
    ("host", "float64", "Layers-pullback-inputs"),
    ("host", "float64", "Layers-per_example-inputs-ragged"),
    ("host", "float64", "Layers-gradient-inputs-ragged-checkpointed"),
    ("host", "float64", "Timeless-hessian-D1to3"),
    ("host", "float64", "Filter-pullback-inputs-batch1to5"),
    ("host", "float64", "Filter-per_example-inputs-ragged-batch6to513"),
    ("host", "float64", "Filter-gradient-inputs-ragged-checkpointed-batch6to513"),
    ("host", "float64", "Noisy-gradient-noise-inputs"),
    ("host", "float64", "IntegratedScalar-gradient-inputs-batch1to9"),
    ("host", "float32", "LSTM-gradient-batch1to1"),
    ("host", "float32", "Matrices-gradient-inputs-state-N1to65"),
    ("host", "float32", "Jumping-gradient-stderr"),
    ("host", "float32", "Reverting-gradient"),
    ("haswell", "float32", "Layers-gradient-inputs-shared-ragged"),
    ("haswell", "float32", "Filter-gradient-inputs-shared-ragged-batch6to513"),
    ("haswell", "float64", "Garch-gradient"),
    ("haswell", "float64", "Noisy-forward"),
    ("generic", "float32", "Layers-gradient-inputs-shared-ragged"),
    ("generic", "float64", "Filter-forward-batch1to5"),
]


@pytest.mark.parametrize(("processor", "dtype", "name"), QUICK)
def test_kernels_stay_inside_their_arrays_and_are_right(processor, dtype, name):
    (case,) = (case for case in CASES if name_of(case) == name)
    assert_stays_inside(processor, dtype, *case, share=0.5)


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
    "a sum that is never cleared": ("Tally.clear = lambda self: None", False),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_wrong_kernel_is_caught(fault, tmp_path):
    patch, touches_a_guard = FAULTS[fault]
    (path := tmp_path / "wrong.py").write_text(Path(built(KINDS["Timeless"]).__file__).read_text() + patch)
    done = swept(path, "Timeless", "forward", {}, 0.1)
    if touches_a_guard:
        assert -done.returncode in (signal.SIGSEGV, signal.SIGBUS), done.stderr[-1500:]
    else:
        assert "loss is off by nan" in done.stderr
