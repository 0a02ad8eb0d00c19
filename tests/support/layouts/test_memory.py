"""How much memory a call takes: checkpoints for long sequences, no growth over calls, and refusal of the impossible."""

import os
import re
import sys
import tracemalloc

import numpy as np
import pytest
from harness.kinds import Jumping, Reverting, Timeless
from harness.problems import LAYOUTS, normals
from harness.references import assert_same_result
from modules import built, held_to, imported, own_pool, printed

import symgrad as sg
from symgrad.models.garch import Garch

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads or limits memory as Linux does")


class Decay(sg.Model):
    """It has no series, so any number of steps costs the caller nothing."""

    H = sg.size()
    a, h = sg.param(H), sg.state(H)
    h.next = sg.tanh(a * h + 1)
    y, z, w = sg.output(h), sg.output(2 * h), sg.output(3 * h)
    loss = sg.sum(h.next**2)


def with_peak(function, *arguments, **keywords):
    """The result, and the most bytes that NumPy and Python held for it."""
    tracemalloc.start()
    try:
        return function(*arguments, **keywords), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("ragged", [False, True])
def test_recomputing_from_checkpoints_equals_the_stored_path(layout, ragged):
    problem = LAYOUTS[layout](steps=700)
    stored, recomputing = (held_to(built(problem.model), layout) for _ in range(2))
    recomputing.MOST_WORKSPACE_BYTES = 1
    arguments = problem.inputs | {"wrt": problem.differentiable(), "lengths": problem.lengths() if ragged else None}
    assert_same_result(*(module.gradient(problem.params, **arguments) for module in (recomputing, stored)), 1e-12)
    assert any(variant.checkpointed for _, variant in recomputing.INTERFACE.engine.kernels)


def test_a_million_steps_at_hidden_256_take_under_256_megabytes():
    module, params = built(Decay), {"a": np.full(256, 0.5)}
    # The state settles within a hundred steps, and each later step adds the same.
    early, later = (module.gradient(params, steps=n).grad["a"] for n in (100, 200))
    result, peak = with_peak(module.gradient, params, steps=10**6)
    assert peak < 256e6
    np.testing.assert_allclose(result.grad["a"], early + (later - early) * 9999, rtol=1e-9)


def test_working_memory_does_not_grow_with_the_batch(backend):
    module, params = imported(built(Decay, backend).__file__), {"a": np.full(64, 0.5)}
    module.gradient(params, steps=1)
    few, many = normals(h=(200, 64)), normals(h=(2000, 64))
    peaks = [with_peak(module.gradient, params, steps=100, state=state, threads=1)[1] for state in (few, many)]
    assert peaks[1] < peaks[0] + 4 * many["h"].nbytes


@on_linux
def test_memory_is_flat_over_a_hundred_thousand_calls():
    program = """
        import gc, mmap, pathlib, runpy, sys
        import numpy as np

        garch, y = runpy.run_path(sys.argv[1]), np.sin(np.arange(1000))
        params = garch["init"]()
        for _ in range(11):
            for call in range(10**4):
                # One call in ten has a shape that was last seen long ago.
                garch["gradient"](params, y=y[: 20 if call % 10 else 2 + call % 997])
            gc.collect()
            print(int(pathlib.Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE)
    """
    before, *_, after = map(int, printed(program, built(Garch).__file__).split())
    assert after - before < 2**21


def bytes_named(message):
    found = re.findall(r"([\d.,]+) ?([KMGTPE])i?B", message)
    return [float(number.replace(",", "")) * 1024 ** ("KMGTPE".index(unit) + 1) for number, unit in found]


@on_linux
@pytest.mark.parametrize("request_", ["one_huge_output", "outputs_that_fit_only_one_at_a_time", "huge_hessian"])
def test_a_request_that_cannot_fit_is_refused_at_once_with_its_size(backend, request_):
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    call = {
        "one_huge_output": "forward({'a': [1]}, steps=10**14)",
        "outputs_that_fit_only_one_at_a_time": f"forward({{'a': [1]}}, steps={installed // 12})",
        "huge_hessian": "hessian({'a': np.ones(10**7)}, steps=1)",
    }[request_]
    # The limit keeps a call that is not refused from taking the machine's memory.
    program = f"""
        import resource, runpy, sys, types
        import numpy as np

        module = types.SimpleNamespace(**runpy.run_path(sys.argv[1]))
        resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))
        try:
            module.{call}
        except MemoryError as error:
            print(error)
    """
    message = printed(program, built(Decay, backend).__file__, OPENBLAS_NUM_THREADS=1)
    assert max(bytes_named(message), default=0) > installed, message


GIB = 2**30
#: The files of a container that may use 1 GiB and one and a half processors, in either version of cgroups.
CONTAINERS = {
    "v2": {
        "proc/self/cgroup": "0::/pod/job\n",
        "sys/fs/cgroup/pod/memory.max": f"{GIB}\n",
        "sys/fs/cgroup/pod/job/memory.max": "max\n",
        "sys/fs/cgroup/pod/cpu.max": "max 100000\n",
        "sys/fs/cgroup/pod/job/cpu.max": "150000 100000\n",
    },
    "v1": {
        "proc/self/cgroup": "5:cpu,cpuacct:/docker/1f\n4:memory:/docker/1f\n0::/\n",
        "sys/fs/cgroup/memory/memory.limit_in_bytes": f"{GIB}\n",
        "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "150000\n",
        "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000\n",
    },
}
MACHINE = {
    "proc/meminfo": "MemTotal: 67108864 kB\nMemAvailable:   8388608 kB\nSwapFree: 1048576 kB\n",
    "proc/self/status": "Name:\tpython\nRssAnon:\t  262144 kB\n",
}


def on_machine(module, files, folder):
    """A private copy of the module, which believes that these are the system's files."""
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    module = imported(module.__file__)
    module.SYSTEM_ROOT = folder
    return module


@pytest.mark.parametrize(("container", "free", "threads"), [("v1", 0.75, 2), ("v2", 0.75, 2), (None, 9, 64)])
def test_the_limits_of_a_container_are_respected(container, free, threads, tmp_path, monkeypatch):
    monkeypatch.delenv("NUMBA_NUM_THREADS", raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    module = on_machine(built(Decay, "numpy"), MACHINE | CONTAINERS.get(container, {}), tmp_path)
    assert (module.free_bytes(), module.default_threads()) == (free * GIB, threads)


def group(folder, version, limit, used, **figures):
    """The files of a control group, from figures in GiB."""
    names = ("memory.limit_in_bytes", "memory.usage_in_bytes") if version == 1 else ("memory.max", "memory.current")
    unlimited = 2**63 - 4096 if version == 1 else "max"
    return {
        f"{folder}/{names[0]}": f"{limit * GIB if limit else unlimited}\n",
        f"{folder}/{names[1]}": f"{used * GIB}\n",
        f"{folder}/memory.stat": "".join(f"{name} {amount * GIB}\n" for name, amount in figures.items()),
    }


V1, V2 = "sys/fs/cgroup/memory", "sys/fs/cgroup"
IN_V1, IN_V2 = {"proc/self/cgroup": "4:memory:/pod/job\n0::/\n"}, {"proc/self/cgroup": "0::/pod/job\n"}
#: A container's files, and the GiB that it has left. This process uses a quarter of one.
NEIGHBOURS = {
    "v2": (IN_V2 | group(f"{V2}/pod/job", 2, 8, 7, anon=7), 1),
    "v2_page_cache": (
        IN_V2 | group(f"{V2}/pod/job", 2, 8, 8, active_file=2, inactive_file=3, slab_reclaimable=1),
        6,
    ),
    "v2_shared_memory": (IN_V2 | group(f"{V2}/pod/job", 2, 8, 7, file=6, shmem=5, inactive_file=1), 2),
    "v2_full_parent": (IN_V2 | group(f"{V2}/pod/job", 2, 8, 1) | group(f"{V2}/pod", 2, 16, 14), 2),
    "v2_only_a_parent": (IN_V2 | group(f"{V2}/pod/job", 2, None, 1) | group(f"{V2}/pod", 2, 8, 5), 3),
    "v2_own_namespace": ({"proc/self/cgroup": "0::/\n"} | group(V2, 2, 4, 3), 1),
    "v2_over_its_limit": (IN_V2 | group(f"{V2}/pod/job", 2, 4, 5), 0),
    "v2_no_limit": (IN_V2 | group(f"{V2}/pod/job", 2, None, 50), 9),
    "v1": (IN_V1 | group(V1, 1, 8, 7, total_rss=7), 1),
    "v1_page_cache": (IN_V1 | group(V1, 1, 8, 8, inactive_file=0, total_inactive_file=3, total_active_file=1), 4),
    "v1_kernel_cache": (IN_V1 | group(V1, 1, 8, 7) | {f"{V1}/memory.kmem.usage_in_bytes": f"{2 * GIB}\n"}, 3),
    "v1_full_parent": (IN_V1 | group(f"{V1}/pod/job", 1, None, 1) | group(f"{V1}/pod", 1, 16, 14), 2),
    "v1_hidden_parent": (IN_V1 | group(V1, 1, None, 3, hierarchical_memory_limit=4), 1),
    "v1_below_the_mounted_group": (
        IN_V1
        | {"proc/self/mountinfo": "40 36 0:36 /pod /groups/ram rw shared:9 - cgroup cgroup rw,memory\n"}
        | group("groups/ram", 1, 8, 3)
        | group("groups/ram/job", 1, 4, 2),
        2,
    ),
}


@pytest.mark.parametrize("container", NEIGHBOURS)
def test_what_other_processes_use_of_a_container_is_not_free(container, tmp_path):
    files, free = NEIGHBOURS[container]
    assert on_machine(built(Decay, "numpy"), MACHINE | files, tmp_path).free_bytes() == free * GIB


def repeated(value, *shape):
    return np.broadcast_to(value, shape)


def on_equal_rows(module, function, batch, x=0.0, **options):
    return getattr(module, function)(module.init(D=128, H=64, K=2), x=repeated(x, batch, 128), label=0, **options)


A = {"a": np.ones(128)}
#: A model, a call that takes almost no memory to make, and the GiB that it would need at least.
REQUESTS = {
    "init": (Timeless, lambda m: m.init(D=2**13, H=2**13, K=2**13), 1),
    "outputs": (Decay, lambda m: m.forward(A, steps=2**19), 1.5),
    "a_trillion_steps": (Decay, lambda m: m.vjp(A, steps=10**12), 2e6),
    "states": (Decay, lambda m: m.gradient(A, steps=1, state={"h": repeated(0.0, 2**20, 128)}), 1),
    "per_example": (Timeless, lambda m: on_equal_rows(m, "gradient", 2**14, per_example=True), 1),
    "hessian": (Decay, lambda m: m.hessian({"a": np.ones(2**14)}, steps=1), 2),
    "a_converted_input": (Timeless, lambda m: on_equal_rows(m, "gradient", 2**20, np.float32(0)), 1),
    "a_kept_input": (Timeless, lambda m: on_equal_rows(m, "objective", 2**20), 1),
    "indices": (Timeless, lambda m: m.gradient(m.init(D=1, H=1, K=2), x=[0], label=repeated(0, 2**27)), 1),
    "a_list_of_one_row": (Timeless, lambda m: m.gradient(m.init(D=1, H=1, K=2), x=[[0.0] * 2**14] * 2**14), 2),
    "paths": (Reverting, lambda m: m.forward(m.init(), level=0, steps=2**10, duration=1, samples=2**17), 1),
    "noise": (Jumping, lambda m: m.forward(m.init(D=1, K=2), x=[0], noise={"xi": repeated(0, 2**26, 2)}), 1),
    "stderr": (
        Jumping,
        lambda m: m.gradient(m.init(D=64, K=64), x=np.ones((2**12, 64)), per_example=True, samples=2, stderr=True),
        0.875,
    ),
}


@pytest.mark.parametrize("request_", REQUESTS)
def test_a_request_beyond_a_containers_memory_is_refused_before_it_takes_any(backend, request_, tmp_path):
    model, ask, least = REQUESTS[request_]
    module = on_machine(built(model, backend), MACHINE | CONTAINERS["v2"], tmp_path)
    refusal, peak = with_peak(pytest.raises, MemoryError, ask, module)
    needed, free = bytes_named(str(refusal.value))
    assert least * GIB <= needed <= 3 * least * GIB
    assert (free, peak < 2**24) == (0.75 * GIB, True)


def test_a_strided_input_is_refused_only_by_the_back_end_that_copies_it(tmp_path):
    little = MACHINE | {"proc/meminfo": "MemAvailable: 65536 kB"}
    plain, compiled = (on_machine(built(Timeless, backend), little, tmp_path) for backend in ("numpy", "numba"))
    assert on_equal_rows(plain, "forward", 70_000).loss == pytest.approx(70_000 * np.log(2))
    with pytest.raises(MemoryError, match="copy of x"):
        on_equal_rows(compiled, "forward", 70_000)


def test_a_call_that_once_fitted_is_refused_when_the_memory_has_gone(tmp_path):
    module = on_machine(built(Decay), MACHINE, tmp_path)
    module.forward(A, steps=2**15)
    (tmp_path / "proc/meminfo").write_text("MemAvailable: 1024 kB")
    with pytest.raises(MemoryError, match=r"0\.09 GiB"):
        module.forward(A, steps=2**15)


def test_a_workspace_that_was_given_up_is_not_taken_again_when_the_memory_has_gone(tmp_path):
    module = on_machine(built(Decay), MACHINE, tmp_path)
    module.gradient(A, steps=5000)
    module.MODEST_BYTES = 0
    (tmp_path / "proc/meminfo").write_text("MemAvailable: 1 kB")
    module.gradient(A, steps=5000)
    own_pool(module)
    with pytest.raises(MemoryError):
        module.gradient(A, steps=5000)


@pytest.mark.parametrize("steps", [10**16, 10**19])
def test_more_steps_than_a_kernel_can_count_the_bytes_of_are_refused(backend, steps):
    with pytest.raises(ValueError, match="steps must be at most"):
        built(Decay, backend).gradient(A, steps=steps)
