"""The statements that a scheduled graph becomes."""

import functools

import pytest
from programs import derived, prepared, scheduled
from sympy import sin, tanh

import symgrad as sg
from symgrad.codegen.loops import Assignment, Kind
from symgrad.codegen.numba.fusion import fuse, lifetimes
from symgrad.codegen.numba.lowering import lower
from symgrad.codegen.schedule import SETUP
from symgrad.ir import Level
from symgrad.models.garch import Garch


class Network(sg.Model):
    H, K = sg.size(), sg.size()
    E, W, V, word, h = sg.param(K, H), sg.param(H, H), sg.param(K, H), sg.series(index=K), sg.state(H)
    h.next = tanh(W @ h + E[word])
    scores = V @ h.next
    loss = sg.logsumexp(scores)


class Swap(sg.Model):
    a, x, p, q = sg.param(2), sg.series(2), sg.state(2), sg.state(2)
    p.next = q * a
    q.next = p * p[0] + x
    loss = p @ q


class Noisy(sg.Model):
    a, h = sg.param(), sg.state()
    z = sg.normal(h, std=a)
    h.next = sin(z)
    loss = h**2


class Long(sg.Model):
    D = sg.size()
    w, x = sg.param(D), sg.data(D)
    loss = sg.sum(sin(w * x)) ** 2


@functools.cache
def lowered(model, name, wide, dtype="float64"):
    return lower(prepared(model, name), scheduled(model, name, not wide), dtype, wide)


def statements_of(*arguments):
    return [(stage, statement) for stage, own in lowered(*arguments).items() for statement in own]


def written(*arguments):
    return {buffer for _, statement in statements_of(*arguments) for buffer in statement.writes}


def test_the_wide_layout_packs_shared_matrices_once_and_multiplies_many_points():
    statements = statements_of(Network, "gradient", True)
    packed = {s.writes[0]: stage for stage, s in statements if s.writes[0].kind is Kind.PACKED}
    assert packed and set(packed.values()) == {SETUP}
    products = [s for stage, s in statements if stage != SETUP and getattr(s, "owner", None) in packed]
    assert {s.owner for s in products} == packed.keys() and all(s.batched for s in products)


def test_lanes_need_no_matrix_routines():
    kinds = {buffer.kind for buffer in written(Network, "gradient", False)}
    assert not kinds & {Kind.PACKED, Kind.OUTER_ACCUMULATOR, Kind.TABLE_ACCUMULATOR}


@pytest.mark.parametrize("wide", [False, True])
def test_no_step_makes_a_matrix_for_the_gradient_of_one(wide):
    buffers = written(Network, "gradient", wide)
    assert not [buffer for buffer in buffers if len(buffer.shape) == 2 and buffer.level is Level.STEP]


def test_the_tape_of_a_network_holds_its_states_and_not_its_scores():
    lives = lifetimes({stage: fuse(own, True) for stage, own in lowered(Network, "gradient", True).items()})
    taped = {tuple(map(str, buffer.shape)) for buffer, lifetime in lives.items() if lifetime == "TAPE"}
    assert taped == {("H",)}


@pytest.mark.parametrize("wide", [False, True])
def test_no_state_is_read_after_it_has_changed_in_a_step(wide):
    for stage, statements in lowered(Swap, "gradient", wide).items():
        changed = set()
        for statement in statements if stage.is_scan else ():
            changed |= {buffer for buffer in statement.writes if buffer.kind is Kind.STATE}
            assert not changed & {read.buffer for read in statement.reads}
        assert len(changed) == (2 if stage.is_scan else 0)


@pytest.mark.parametrize("wide", [False, True])
def test_every_sweep_and_entry_point_gets_the_same_noise(wide):
    streams = set()
    for name in ("forward", "gradient"):
        statements = [(at, s) for at, s in statements_of(Noisy, name, wide) if getattr(s, "name", "") == "draw_normals"]
        assert statements and not any(stage.is_scan for stage, _ in statements)
        streams |= {tuple(part for part in s.arguments if isinstance(part, str | int)) for _, s in statements}
    assert streams == {("noise:z", 0)}


@pytest.mark.parametrize(("dtype", "expected"), [("float32", {"D"}), ("float64", set())])
def test_a_float32_sum_knows_its_number_of_terms(dtype, expected):
    statements = statements_of(Long, "forward", True, dtype)
    assert {str(s.terms) for _, s in statements if isinstance(s, Assignment) and s.terms is not None} == expected


@pytest.mark.parametrize("wide", [False, True])
@pytest.mark.parametrize("model", [Network, Swap, Noisy, Long, Garch])
def test_what_a_statement_reads_has_been_written_whenever_it_runs(model, wide):
    for name in derived(model).entry_points:
        guards, results = {}, set()
        for _, statement in statements_of(model, name, wide):
            for read in statement.reads:
                if read.buffer.kind is not Kind.ARGUMENT:
                    needs = guards[read.buffer]
                    assert not needs or (statement.guard and set(statement.guard) <= needs), (name, read.buffer)
            for buffer in statement.writes:
                guards.setdefault(buffer, set(statement.guard))
                results |= {buffer.key} if buffer.kind in (Kind.ARGUMENT, Kind.SUMMAND) else set()
        assert results == prepared(model, name).levels.keys()
