"""Traps of Numba and LLVM that no wrong number would reveal."""

import llvmlite
import numpy as np
import pytest
from harness.kinds import Jumping
from llvmlite import ir
from modules import COUNTING, built, compilations, imported, printed
from staged_kernels import can_run
from symgrad.templates.support.functions import floats
from symgrad.templates.support.staging import machine_code
from symgrad.templates.support.staging.instructions import Target
from symgrad.templates.support.staging.values import FLOAT64, Value, staging

import symgrad as sg


@pytest.mark.parametrize("has_fma", [False, True])
def test_a_strictly_fused_product_is_asked_only_of_a_processor_that_has_one(has_fma):
    function = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), [FLOAT64]), "f")
    with staging(ir.IRBuilder(function.append_basic_block()), Target(128, 16, has_fma, has_avx512=False)):
        x = Value(function.args[0])
        floats.polynomial_at(floats.product_and_error(x, x)[1], [1.0, 2.0, 3.0])
    assert ("llvm.fma." in str(function)) == has_fma


def test_an_unknown_release_of_llvmlite_gives_the_same_code_through_its_documented_calls(monkeypatch):
    text = "define double @f(double %x) {\n %y = fmul double %x, 1.0\n %z = fadd double %y, %x\n ret double %z\n}"
    known = machine_code.object_codes([text])
    monkeypatch.setattr(llvmlite, "__version__", "0.500.0")
    monkeypatch.delattr(machine_code, "unlocked")
    assert machine_code.object_codes([text]) == known


def test_one_kernel_serves_whatever_it_is_given():
    class Line(sg.Model):
        w, x = sg.param(3), sg.data(3)
        loss = w @ x

    module, x = imported(built(Line).__file__), np.ones((8, 3))
    made = compilations(module)
    for given in (x, np.broadcast_to(x, x.shape), np.asfortranarray(x), x.astype(np.float32)):
        assert module.gradient({"w": np.ones(3)}, x=given).loss == 24
    assert len(made) == 1


def test_a_second_process_compiles_no_kernel_of_a_threaded_call_and_never_imports_numba():
    program = f"""
        import runpy, sys, threading
        module = runpy.run_path(sys.argv[1])
        gradient = module["gradient"]
        {COUNTING}
        gradient(module["init"](D=2, K=2), x=[1, 2], samples=10**6, threads=2)
        print(len(made), threading.active_count() > 1, "numba" in sys.modules)
    """
    *_, second = (printed(program, built(Jumping).__file__, PYTHONHASHSEED=seed) for seed in (1, 2))
    assert second.split() == ["0", "True", "False"]


@pytest.mark.skipif(not can_run("haswell"), reason="needs AVX2")
def test_code_held_to_avx2_uses_its_registers_and_no_wider_ones(tmp_path):
    class Wave(sg.Model):
        N = sg.size()
        W, x = sg.param(N, N), sg.data(N)
        loss = sg.sum(sg.tanh(W @ x))

    program = """
        import runpy, sys
        module = runpy.run_path(sys.argv[1])
        names, listings, plain = module["forward"].__globals__, [], module["emitted"]
        names["emitted"] = lambda unit, own: listings.append(own.emit_assembly(unit.clone())) or plain(unit, own)
        module["forward"]({"W": [[1]]}, x=[1])
        code = "".join(listings)
        print("ymm" in code, "zmm" in code)
    """
    held = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "", "NUMBA_CACHE_DIR": tmp_path}
    assert printed(program, sg.generate(Wave, tmp_path), **held).split() == ["True", "False"]
