"""A module has all the support code that it can run, and none of what it cannot. Nothing here is compiled."""

import ast
import builtins
import functools
import itertools
import re
import symtable
import textwrap
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from modules import ROOT
from programs import derived, loaded, staging_only, unverified_text

import symgrad as sg
from symgrad.codegen import module as printing
from symgrad.codegen.bundling import support_names
from symgrad.codegen.bundling.library import Source
from symgrad.codegen.bundling.live_code import LiveCode, edited
from symgrad.codegen.bundling.readings import reading_of_kernels
from symgrad.models.garch import Garch


class Cell(sg.Model):
    W, x, h = sg.param(70, 70), sg.series(70), sg.state(70)
    h.next = sg.tanh(W @ h + x)
    loss = h @ h


class Line(sg.Model):
    D = sg.size()
    w, x = sg.param(D), sg.data(D)
    loss = (w @ x) ** 2


class Drawn(sg.Model):
    w, x = sg.param(), sg.data()
    z = sg.normal(w, std=1)
    loss = sg.tanh(z * x)


#: The sizes and the arguments of a call.
CALLS = {
    Garch: ({}, {"y": np.ones((3, 5))}),
    Cell: ({}, {"x": np.ones((3, 5, 70))}),
    Line: ({"D": 100}, {"x": np.ones((3, 100))}),
    Drawn: ({}, {"x": np.ones(3), "samples": 4, "seed": 0}),
}


@functools.cache
def text_of(model, backend, with_all_branches=False):
    invariants = (lambda _: {}) if with_all_branches else printing.invariants
    with mock.patch.object(printing, "invariants", invariants):
        return unverified_text(derived(model), backend)


def defined_in(text):
    return set(re.findall(r"^\s*(?:def|class) (\w+)", text, re.MULTILINE))


TILES = {"multiply_tile", "Packed", "OuterAccumulator"}
TEAMS = {"share_matrix", "team_size", "run_in_team"}
TIME = {"sweep", "Examples", "_run_ragged", "require_time_along_steps"}
DRAWS = {"SampledInterface", "seed_bits"}


@pytest.mark.parametrize(
    ("model", "backend", "present", "absent"),
    [
        (Garch, "numba", {"LaneKernel", *TIME}, {"WideKernel", "standard_normals", *TILES, *TEAMS, *DRAWS}),
        (Cell, "numba", {"WideKernel", *TILES, *TEAMS}, {"LaneKernel", "DirectionKernel", "TableAccumulator"}),
        (Line, "numba", {"WideKernel", "LaneKernel"}, {"_move_states", "dealt_out", *TILES, *TEAMS, *TIME}),
        (Drawn, "numba", {"standard_normals", *DRAWS}, {"judge_watches", "draw_end_to_end", "integrate", *TIME}),
        (Garch, "numpy", {"Block", *TIME}, {"NoiseTiles", "layout_costs", "NumbaEngine", "outer_total", *DRAWS}),
        (Drawn, "numpy", {"NoiseTiles"}, {"Block", "require_unit_interval", "poisson_quantiles", *TIME}),
    ],
    ids=lambda part: getattr(part, "__name__", part if isinstance(part, str) else ""),
)
def test_a_module_has_only_what_its_model_needs(model, backend, present, absent):
    defined = defined_in(text_of(model, backend))
    assert present <= defined and not absent & defined
    # A name that the support code no longer has would be absent from every module.
    support = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "templates" / "support").rglob("*.py"))
    assert absent <= defined_in(support)


@pytest.mark.parametrize("model", CALLS)
def test_a_numpy_module_has_no_llvm(model):
    assert not re.search(r"^(import|from) (llvmlite|numba)", text_of(model, "numpy"), re.MULTILINE)


def test_the_parts_come_in_the_order_in_which_they_are_read():
    marks = ["result = gradient(", "def gradient(", "def forward_lanes(", "# Support code", "class Plan"]
    places = [text_of(Garch, "numba").index(mark) for mark in marks]
    assert places == sorted(places)


@pytest.mark.parametrize("model", CALLS)
def test_every_global_name_is_defined(model, backend):
    tables = [symtable.symtable(text := text_of(model, backend), "bundled", "exec")]
    for table in tables:
        tables += table.get_children()
    read = {name.get_name() for table in tables for name in table.get_symbols() if name.is_global()}
    # The last is given to the one function that reads it.
    assert read - {*vars(loaded(text)), *dir(builtins), "__annotations__", "staged_body"} == set()


@pytest.mark.parametrize("model", CALLS)
def test_the_words_of_kernels_tell_what_their_syntax_does(model, backend):
    text = text_of(model, backend).partition("# Support code")[0]
    kernels = "".join(re.findall(r"^def \w+_(?:wide|lanes|arrays)\(.*\n(?: .*\n|\n)+", text, re.MULTILINE))
    kernels += 'tanh("erf.# \\" sqrt", log=x).first  # cos\n'
    source, words = Source("", kernels.encode()), reading_of_kernels(kernels)
    parsed = LiveCode(source, source.tree.body, {})
    assert len(source.tree.body) > 2 and words.names & support_names() == parsed.names & support_names()
    assert set(filter(str.isidentifier, words.attributes)) == parsed.attributes


def test_what_the_adapters_fit_and_check_reach_for_is_there(backend):
    module = loaded(text_of(Drawn, backend))
    owners = {"interface": module.INTERFACE, "model": module.DESCRIPTION, "module": module}
    owners["plan"] = module.INTERFACE.prepare("gradient", module.init(), dict(CALLS[Drawn][1]))[0]
    paths = [path for part in ("interop", "fitting") for path in (ROOT / "symgrad" / part).glob("*.py")]
    reached = {
        (owner, node.attr)
        for path in [*paths, ROOT / "symgrad" / "checking" / "checker.py"]
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Attribute) and not node.attr.startswith("__")
        if (owner := ast.unparse(node.value).removeprefix("self.")) in owners
        if owner != "model" or path.parent.name != "checking"
    }
    assert ("interface", "run_window") in reached and ("module", "flattened") in reached
    assert {(owner, name) for owner, name in reached if not hasattr(owners[owner], name)} == set()


def test_what_modules_share_through_the_pool_is_the_same_in_all():
    def shared(text):
        classes = [node for node in ast.parse(text).body if getattr(node, "name", "") in ("Pool", "Worker")]
        return [ast.dump(node) for node in classes]

    assert len(workers := shared(text_of(Cell, "numba"))) == 2
    assert shared(text_of(Drawn, "numba")) == workers and shared(text_of(Drawn, "numpy")) == workers[:1]


def staged_code(text, model):
    """The LLVM that some calls would compile: plain and ragged, with checkpoints, and in a team."""
    code = staging_only(module := loaded(text))
    module.team_size = lambda plan: plan.threads
    sizes, inputs = CALLS[model]
    with np.errstate(all="ignore"):
        module.gradient(module.init(**sizes), **inputs, threads=1)
        if module.DESCRIPTION.has_time:
            module.forward(module.init(**sizes), **inputs, lengths=[5, 2, 1], threads=2 if model is Cell else 1)
    return code


@pytest.mark.parametrize("model", CALLS)
def test_the_branches_that_are_cut_change_no_kernel(model):
    code = staged_code(text_of(model, "numba"), model)
    assert code and code == staged_code(text_of(model, "numba", with_all_branches=True), model)
    assert any(variant.checkpointed for variant, _ in code) == (model in (Garch, Cell))
    assert any(variant.team for variant, _ in code) == (model is Cell)


BRANCHES = """
def f(m, x, log):
    if m.a:
        log("a")
    elif m.b:
        # A comment.
        log("b")
    elif x:
        log("x")
    else:
        log("none")

    for k in range(2):
        if not m.a and m.b:
            log(k)
    if m.a or m.b:
        while not log("loop"):
            if m.b:
                break
            if m.a:
                break
    if x:
        log("é", ("a" if m.a else "é") if not m.b else (y := 3), m.a and x, m.b or not m.a or (x and 2), (m.a) and x)
    elif m.a:
        if m.b:
            log(
                "both"
            )
    log(
        (1
        + x) if m.a and not m.b else 2
    )
    if log("evaluated") and m.a:
        log("never")

    def steps():
        if m.a:
            yield 1

    log(list(steps()))
    if m.b:
        if not m.a:
            return "early"
    else:
        log("else")
    return "late"
"""


def cut(text, known):
    source = Source("", textwrap.dedent(text).encode())
    (function,) = source.tree.body
    live = LiveCode(source, [function], known)
    return edited(source, source.lines_of(function), live.edits), live


@pytest.mark.parametrize("names", ["a", "b", "ab"])
@pytest.mark.parametrize("has_generator", [False, True])
def test_cutting_branches_keeps_the_meaning(names, has_generator):
    def trace(text, truths, x):
        exec(text, scope := {})
        logged = []
        return scope["f"](SimpleNamespace(**truths), x, lambda *parts: logged.append(parts)), logged

    text = BRANCHES if has_generator else BRANCHES.replace("yield 1", "return [1]\n        return []")
    for a, b, x in itertools.product([False, True], repeat=3):
        truths = {"a": a, "b": b}
        shorter, _ = cut(text, {f"m.{name}": truths[name] for name in names})
        assert trace(shorter, truths, x) == trace(text, truths, x), shorter
        assert has_generator or len(shorter) < len(text) - 30


def test_only_live_code_counts_as_a_use():
    text = """
    def f(plan: Plan, local=DEFAULT):
        if not plan.model.has_time:
            return local.early(kept, getattr(plan, "reflected"))
        return dropped.late()
    """
    _, live = cut(text, {"model.has_time": False})
    assert live.names == {"DEFAULT", "kept", "getattr"}
    assert live.attributes == {"early", "reflected"}
    assert [name.id for name in live.annotations] == ["Plan"]
