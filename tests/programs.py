"""The stages of the code generator on a model's entry point, with nothing verified or compiled."""

import functools
from types import ModuleType

from llvmlite import ir

from symgrad.calculus.entry_points import derive_entry_points
from symgrad.codegen.module import module_draft
from symgrad.codegen.preparation import prepare, streams_of
from symgrad.codegen.schedule import schedule


@functools.cache
def derived(model):
    return derive_entry_points(model.__specification__)


@functools.cache
def prepared(model, name):
    return prepare(derived(model).model, name, derived(model).entry_points[name], {}, streams_of(derived(model)))


@functools.cache
def scheduled(model, name, one_scan=False):
    return schedule(prepared(model, name).equations, prepared(model, name).levels, one_scan)


def named(program, name):
    """The value that the model calls so."""
    (node,) = (node for node in program.order if program.equations.names.get(node) == name)
    return node


def unverified_text(derived, backend, layouts=None, dtype="float64"):
    return module_draft(derived, backend, dtype, layouts)({"equations": [], "evidence": []})


def loaded(text):
    exec(text, vars(module := ModuleType("loaded")))
    return module


def staging_only(module):
    """Makes a module's calls stage their kernels, and neither compile nor run them. Gives the list of their LLVM.

    Each is listed with its variant. A ragged one claims a tape that is large enough to need checkpoints.
    """
    code, kinds = [], {"float64": ir.DoubleType(), "int64": ir.IntType(64), "uint8": ir.IntType(8)}

    def stage(body, dtypes, name, variant):
        types = [*(module.PointerTo(kinds[dtype]) for dtype in dtypes), *[kinds["int64"]] * (len(dtypes) + 2)]
        function = ir.Function(ir.Module(), ir.FunctionType(kinds["int64"], types), "kernel")
        *arrays, first, count = map(module.Value, function.args)
        with module.staging(ir.IRBuilder(function.append_basic_block()), module.Target(128, 16, False, False)):
            body(arrays[: len(dtypes)], arrays[len(dtypes) :], first, count)
        code.append((variant, str(function.module)))
        return lambda arrays, first, count: 2**40 if first < 0 and variant.ragged else 0

    module.compile_staged, module.allowed_processors, module.Threads.run_shares = stage, lambda: 1, lambda *_: None
    return code
