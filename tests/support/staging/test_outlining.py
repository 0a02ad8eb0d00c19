"""Parts of kernels as functions of their own, and the library in which models share their machine code."""

import re
import sys

import numpy as np
import pytest
from modules import imported
from symgrad.templates.support.staging import kernel_cache
from symgrad.templates.support.staging.compiling import compile_staged
from symgrad.templates.support.staging.memory import load, store
from symgrad.templates.support.staging.outlining import apart, without_unused
from symgrad.templates.support.staging.values import FLOAT64, INT64, Value, Variable, emitter, loop, staged, when
from symgrad.templates.support.threads.mailboxes import as_task, store_words

import symgrad as sg


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """One that has compiled nothing. Calling it forgets what only this process knows."""
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "machine"))

    def restart():
        monkeypatch.setitem(vars(sys).setdefault("_symgrad_shared_1", {}), "object files", {})

    restart()
    return restart


def test_a_part_reads_earlier_values_assigns_variables_and_can_end_the_kernel(machine):
    def add_up(x, count, most):
        total, twice = Variable(staged(0, FLOAT64)), count * 2
        for turn in loop(0, count):
            with apart():
                with when(turn == most):
                    emitter().ret(INT64(7))
                total.value += load(x, turn) * twice.to(FLOAT64)
            store(x, turn, total.value)
        # This was computed in the part too, where it is out of reach.
        store(x, count, twice.to(FLOAT64))

    def body(pointers, _, *integers):
        values, record = [pointers[0], *integers], pointers[1]
        store_words(record, 0, values)
        return Value(emitter().call(as_task(add_up, [value.element for value in values]), [record.llvm]))

    kernel = compile_staged(body, ["float64", "int64"], "add_up", ())
    for most, returned, expected in [(9, 0, [6, 18, 36, 6]), (2, 7, [6, 18, 3, 4])]:
        x = np.arange(1.0, 5)
        assert (kernel((x, np.zeros(3, np.int64)), 3, most), x.tolist()) == (returned, expected)


def cells(depth):
    class Cells(sg.Model):
        D = sg.size()
        x, weights = sg.series(D), []
        features = x
        for _ in range(depth):
            weights.append(sg.param(D))
            features = sg.tanh(weights[-1] * features - sg.mean(sg.lag(features)))
        loss = sg.sum(features**2)

    return Cells


def compiled_texts(module):
    """A list that gains what this module gives to LLVM."""
    texts, plain = [], module.on_all_processors
    module.on_all_processors = lambda new: texts.extend(new) or plain(new)
    return texts


def gradient_and_functions(path, **options):
    texts = compiled_texts(module := imported(path))
    x = np.random.default_rng(0).normal(size=(3, 4, 70))
    grad = module.gradient(module.init(0, D=70), x=x, **options).grad
    return np.concatenate(list(grad.values())).tobytes(), texts


def test_other_layers_variants_and_folders_reuse_machine_code(machine, tmp_path):
    _, first = gradient_and_functions(path := sg.generate(cells(3), tmp_path / "a"))
    machine()
    assert len(gradient_and_functions(path, lengths=[1, 4, 2])[1]) < len(first) / 2
    assert len(gradient_and_functions(sg.generate(cells(5), tmp_path / "b"))[1]) < len(first) / 2


def test_a_damaged_library_is_not_run_and_a_sound_one_changes_no_bit(machine, tmp_path):
    text = sg.generate(cells(1), tmp_path).read_bytes()

    def afresh(name):
        machine()
        (path := tmp_path / f"{name}.py").write_bytes(text)
        return gradient_and_functions(path)

    cold, texts = afresh("cold")
    assert afresh("warm") == (cold, [])
    (library,) = tmp_path.glob("machine/symgrad/library.*.nbc")
    content = bytearray(library.read_bytes())
    content[len(content) // 2] ^= 1
    library.write_bytes(content)
    assert afresh("damaged") == (cold, texts)


def test_a_part_loses_unused_chains_and_keeps_every_effect():
    unused = ["  %v1 = load i64, ptr %v0", "  %v2 = add i64 %v1, 1"]
    kept = [
        "  %v10 = add i64 %v9, 1",
        "  store i64 %v10, ptr %v0",
        '  %v11 = call i64 @"routine"(ptr %v0)',
        "  %v12 = load atomic i64, ptr %v0 monotonic, align 8",
        "  %v13 = atomicrmw xchg ptr %v0, i64 0 acq_rel",
    ]
    assert without_unused("\n".join(unused + kept)).split("\n") == kept


def test_the_library_keeps_the_newest_within_its_size(tmp_path, monkeypatch):
    monkeypatch.setattr(kernel_cache, "MOST_LIBRARY_BYTES", 25)
    folders = [tmp_path / "beside", tmp_path / "users" / "own"]
    for text in "abac":
        library = kernel_cache.Library(folders, {})
        library.add({text: bytes(10)})
        library.take([text])
    assert [text in kernel_cache.Library(folders, {}) for text in "abc"] == [True, False, True]


def test_a_much_used_function_is_called_and_still_serves_far_angles(machine, tmp_path):
    class Terms(sg.Model):
        a, y = sg.param(), sg.data()
        total = 0
        for k in range(70):
            total = total + sg.sin(a * y + k)
        loss = total

    module, y = imported(sg.generate(Terms, tmp_path)), np.array([0.5, 2.0**40, -3, 2.0**45] * 8)
    texts, angles = compiled_texts(module), y[:, None] + np.arange(70)
    result = module.gradient({"a": 1}, y=y, per_example=True)
    np.testing.assert_allclose(result.grad["a"], y * np.cos(angles).sum(1), rtol=1e-11)
    assert any(re.search(r'define internal .*"routine\.sin\.v.* noinline', text) for text in texts)
