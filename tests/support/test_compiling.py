"""Two traps of Numba and LLVM that no wrong number would reveal."""

import numpy as np
import pytest
from llvmlite import ir
from modules import built
from symgrad.templates.support import floats
from symgrad.templates.support.staging import FLOAT64, Target, Value, staging

import symgrad as sg


@pytest.mark.parametrize("has_fma", [False, True])
def test_a_strictly_fused_product_is_asked_only_of_a_processor_that_has_one(has_fma):
    function = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), [FLOAT64]), "f")
    with staging(ir.IRBuilder(function.append_basic_block()), Target(128, 16, has_fma, has_avx512=False)):
        x = Value(function.args[0])
        floats.polynomial_at(floats.product_and_error(x, x)[1], [1.0, 2.0, 3.0])
    assert ("llvm.fma." in str(function)) == has_fma


def test_each_compiled_function_keeps_one_signature_whatever_it_is_given():
    class Line(sg.Model):
        w, x = sg.param(3), sg.data(3)
        loss = w @ x

    module, x = built(Line), np.ones((8, 3))
    for given in (x, np.broadcast_to(x, x.shape), np.asfortranarray(x), x.astype(np.float32)):
        assert module.gradient({"w": np.ones(3)}, x=given).loss == 24
    assert {len(dispatcher.signatures) for dispatcher in module.DISPATCHERS} == {1}
