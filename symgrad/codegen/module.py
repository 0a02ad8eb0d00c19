"""The text of a generated module."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jinja2
import numpy as np
import sympy
from jinja2.bccache import Bucket

from ..calculus.analysis.cuts import obstacle_to_cutting
from ..calculus.common_states import IN_COMMON
from ..calculus.constraints import described_relations
from ..calculus.diffusions.path_checks import only_for_loss
from ..calculus.diffusions.substeps import is_on_mesh
from ..calculus.draws.differences import DIFFERENCES
from ..calculus.draws.pooled_scores import POOLED_SCORES
from ..calculus.draws.watches import with_watches
from ..calculus.entry_points import Derived, forward_without_loss
from ..calculus.residuals import residuals_entry_point
from ..calculus.tangents import MATRICES
from ..ir import Equations, Level, Node, Role, Specification, role_of
from ..ir.lengths import as_formula
from ..ir.operations.pools import differing, has_pools
from ..ir.types import DEFAULT_CLOCK
from ..process.forking import aside
from ..templates.support.interface.description import RESIDUALS
from .accuracy import counters, long_sums
from .bundling import bundle, support_names
from .bundling.invariants import invariants
from .costs import costs, footprint, setup_in_lanes, team_work, weights, work
from .files import UNSIGNED, signed
from .kernels import is_tangent_better, layouts_for, print_kernel
from .lookups import looked_up_tables
from .naming import PER, number_literal
from .numpy.starts import print_starts
from .phases import Phases, phases_of_result, with_values
from .phrases import Phrase, as_tuple
from .preparation import PreparedEntryPoint, is_sampled, leaves_of, output_level, prepare, sampled_leaves
from .records import Records
from .rounds import Rounds, common_rounds, without_pools
from .second_model import sample_loss, with_second_model

#: The nodes of all kernels together, from which to print them takes several times as long as to fork.
_WORTH_A_FORK = 1500


class _CompiledTemplates(jinja2.BytecodeCache):
    def __init__(self) -> None:
        self.records = Records()

    def load_bytecode(self, bucket: Bucket) -> None:
        bucket.bytecode_from_string(self.records.get(f"template {bucket.key}") or b"")

    def dump_bytecode(self, bucket: Bucket) -> None:
        self.records.keep({f"template {bucket.key}": bucket.bytecode_to_string()})


@functools.cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("symgrad.templates", "."),
        bytecode_cache=_CompiledTemplates(),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(literal=_literal, docstring=_as_docstring_text)
    return environment


def _literal(value: Any) -> str:
    """Python source for numbers, text and nests of them."""
    if isinstance(value, jinja2.Undefined):
        return str(value)
    if isinstance(value, Phrase):
        return value.text
    if isinstance(value, list):
        return f"[{', '.join(map(_literal, value))}]"
    if isinstance(value, tuple):
        return as_tuple([_literal(part) for part in value])
    if isinstance(value, dict):
        return f"{{{', '.join(f'{_literal(key)}: {_literal(part)}' for key, part in value.items())}}}"
    if isinstance(value, str):
        return f'"{_as_docstring_text(value)}"'.replace("\n", "\\n")
    return number_literal(value) if isinstance(value, float) else repr(value)


def _as_docstring_text(text: str) -> str:
    escaped = text.replace("\\", "\\\\").replace('"', '\\"')
    return "".join(c if c.isprintable() or c == "\n" else c.encode("unicode_escape").decode() for c in escaped)


def _with_samples(derived: Derived) -> set[str]:
    """The keys of the draws, and the names of the states and the outputs, that have a sample axis."""
    forward, noises = derived.entry_points["forward"], sampled_leaves(derived)
    named = derived.model.declared(Role.STATE) | forward.results_of(Role.OUTPUT)
    sampled = differing(forward, noises.values())
    return {*noises, *(name for name, node in named.items() if node in sampled)}


def _fields(derived: Derived, starts: dict[str, dict[str, Any]], passed: dict[str, Node]) -> dict[str, str]:
    """What is `passed` goes from one round of an entry point to another."""
    model, forward = derived.model, derived.entry_points["forward"]
    optional, sampled = only_for_loss(forward), _with_samples(derived)
    unread = set(model.leaves.values()) - set(forward.order())
    fields, reasons = {}, model.undifferentiable
    for name, node in model.declared(Role.PARAM, Role.DATA, Role.SERIES, Role.STATE).items():
        leaf, options = node.leaf, dict(model.settings[name])
        if start := starts.get(name):
            options["init"] = Phrase(
                f"StartingFormula({start['name']}, {', '.join(map(_literal, start['description']))})"
            )
        options |= {"index": str(leaf.index)} if leaf.index is not None else {}
        options |= {"optional": True} if leaf.role in (Role.DATA, Role.SERIES) and node in optional | unread else {}
        options |= {"no_gradient": reasons[name]} if name in reasons else {}
        options |= {"no_hessian": derived.no_hessian[name]} if name in derived.no_hessian else {}
        level = Level.ROW if leaf.role is Role.STATE else node.level
        fields[name] = _field(leaf.role, level, node, options | {"sampled": True} if name in sampled else options)
    for name, node in forward.results_of(Role.OUTPUT).items():
        fields[name] = _field("output", output_level(model, name), node, {"sampled": True} if name in sampled else {})
    for key, node in (leaves_of(derived, Role.NOISE, Role.MASK, Role.BASELINE) | passed).items():
        role = node.leaf.role
        marks = {"sampled": key in sampled or role is Role.TERMS, "uniform": node.leaf.is_uniform}
        fields[key] = _field(role, node.level, node, {mark: True for mark, holds in marks.items() if holds})
    if context := derived.entry_points.get("context"):
        drawn = differing(context, sampled_leaves(derived).values())
        for key, node in context.results.items():
            fields[key] = _field("context", node.level | Level.ROW, node, {"sampled": True} if node in drawn else {})
    for name, node in (
        residuals.results_of(Role.RESIDUAL) if (residuals := residuals_entry_point(derived)) else {}
    ).items():
        fields[Role.RESIDUAL.of(name)] = _field(Role.RESIDUAL, node.level | Level.ROW, node, {})
    for name in (name for name in MATRICES if name in derived.entry_points):
        for key, node in derived.entry_points[name].results.items():
            if role_of(key) == name:
                fields[key] = _field(name, Level.ROW if name == Role.JACOBIAN else Level.CALL, node, {})
    return fields


def _field(role: str, level: Level, node: Node, options: dict[str, Any]) -> str:
    shape = [_literal(tuple(map(as_formula, node.shape)))] if node.shape else []
    options = options | {"clock": node.level.clock} if node.level.clock not in ("", DEFAULT_CLOCK) else options
    return ", ".join(
        [_literal(role), PER[level], *shape, *(f"{key}={_literal(value)}" for key, value in options.items())]
    )


def _entry_point(
    model: Specification, entry_point: PreparedEntryPoint, layouts: Sequence[str], dtype: str
) -> dict[str, Any]:
    values = entry_point.values
    levels = {key: level for key, level in entry_point.levels.items() if Phases.WHOLE in phases_of_result(key, values)}
    return {
        "has_phases": bool(values),
        "rounds": (),
        "inputs": {key: PER[node.level] for key, node in entry_point.inputs.items()},
        "sums": tuple(key for key, level in levels.items() if level is Level.CALL),
        "results": {key: PER[level] for key, level in levels.items() if level is not Level.CALL},
        "added": entry_point.added,
        "work": str(sympy.expand(work(entry_point))),
        "costs": {layout: str(sympy.expand(cost)) for layout, cost in costs(entry_point, layouts).items()},
        "footprint": str(sympy.expand(footprint(entry_point))),
        "team_work": tuple(str(sympy.expand(count)) if "wide" in layouts else "0" for count in team_work(entry_point)),
        "setup": str(sympy.expand(setup_in_lanes(entry_point))) if len(layouts) > 1 else "0",
        "weights": tuple(str(sympy.expand(count)) for count in weights(entry_point)),
        "integers": entry_point.integers,
        "long_sums": long_sums(entry_point.equations, dtype),
        "lookups": looked_up_tables(entry_point.equations)
        if entry_point.name == "gradient" and "wide" in layouts
        else {},
        "kernels": (kernels := [print_kernel(model, entry_point, layout, dtype) for layout in layouts]),
        "has_many_passes": any(kernel.has_many_passes for kernel in kernels),
    }


def _add_values_to_pullbacks(entry_points: dict[str, Equations]) -> dict[str, tuple[str, ...]]:
    """Gives the keys of those values. Both parts have been verified, and neither changes."""
    values = {}
    for ending in ("", "_without_loss"):
        pullback, forward = entry_points.get(name := f"pullback{ending}"), entry_points.get(f"forward{ending}")
        if pullback and forward and (joined := with_values(pullback, forward)):
            entry_points[name], values[name] = joined, tuple(forward.results)
    return values


def _described(
    model: Specification,
    entry_points: dict[str, PreparedEntryPoint],
    layouts: dict[str, tuple[str, ...]],
    dtype: str,
    may_fork: bool,
) -> dict[str, dict[str, Any]]:
    """A copy of the process takes half of a large model's."""

    def describe(names: list[str]) -> dict[str, dict[str, Any]]:
        return {name: _entry_point(model, entry_points[name], layouts[name], dtype) for name in names}

    nodes = {name: len(own.equations.order()) * len(layouts[name]) for name, own in entry_points.items()}
    if not may_fork or sum(nodes.values()) < _WORTH_A_FORK:
        return describe(list(entry_points))
    halves: tuple[list[str], list[str]] = [], []
    for name in sorted(nodes, key=nodes.__getitem__, reverse=True):
        min(halves, key=lambda half: sum(map(nodes.__getitem__, half))).append(name)
    # Both need the support code's names, which are read once.
    support_names()
    with aside(functools.partial(describe, halves[0]), may_fork) as others:
        described = describe(halves[1]) | others()
    return {name: described[name] for name in entry_points}


def module_draft(
    derived: Derived,
    backend: str,
    dtype: str,
    layouts: tuple[str, ...] | None = None,
    may_fork: bool = False,
    constraints: Derived | None = None,
) -> Callable[[dict[str, Any]], str]:
    """A function from the header to the module's text, with all the work done.

    The header has the "equations" and the "evidence" for the docstring. `layouts` overrides the compiler's choice.
    `constraints` is the second model that stands for the first one's, and shares its support code.
    """
    context = _context(derived, backend, dtype, layouts, may_fork) | {"part": "main", "relations": ()}
    contexts, known = [context], invariants(context)
    if constraints:
        context["relations"] = described_relations(derived.model)
    # The arrays of all its steps would make the mesher look large, so it takes the first model's layouts.
    others = {
        "constraints": (constraints, None),
        "mesher": (derived.mesher, layouts or layouts_for(derived.model, backend)),
    }
    for part, (other, own_layouts) in others.items():
        if not other:
            continue
        second = _context(other, backend, dtype, own_layouts, False)
        contexts.append(second | {"part": part, "relations": ()})
        for own in second["entry_points"].values():
            own["kernels"] = [kernel._replace(name=f"{part}_{kernel.name}") for kernel in own["kernels"]]
        known = dict(known.items() & invariants(second).items())
    render = _templates().get_template
    code, binding = ("".join(map(render(f"{part}.py.j2").render, contexts)) for part in ("kernels", "description"))
    imports, support = bundle(code, binding, known)
    shell, parts = render("module.py.j2"), {"imports": imports, "kernels": code, "support": support, "binding": binding}
    return lambda header: signed(shell.render(context | parts | header))


def _context(
    derived: Derived, backend: str, dtype: str, layouts: tuple[str, ...] | None, may_fork: bool
) -> dict[str, Any]:
    """What the templates are given."""
    derived, watches = with_watches(derived)
    derived, watches, streams = with_second_model(derived, watches)
    model = derived.model
    layouts_of = {name: layouts or layouts_for(model, backend, name) for name in derived.entry_points}
    layouts = layouts or layouts_for(model, backend)
    tables: dict[Node, str] = {}
    wanted = derived.entry_points | forward_without_loss(derived.entry_points["forward"])
    wanted |= {RESIDUALS: residuals} if (residuals := residuals_entry_point(derived)) else {}
    in_common = wanted.pop(IN_COMMON, None)
    common, of_common = common_rounds(in_common) if in_common and backend == "numba" else ([], {})
    wanted |= {part.name: part.equations for part in common}
    # Quadrature runs a kernel many times, at points that depend on what it integrates.
    is_pooled = has_pools(derived.entry_points["forward"])
    has_mesh = is_on_mesh(model) and bool(leaves_of(derived, Role.STEP))
    values = {} if leaves_of(derived, Role.RULE) or is_pooled or has_mesh else _add_values_to_pullbacks(wanted)
    rounds = Rounds(_with_samples(derived))
    cut = {name: rounds.of(name, equations) for name, equations in wanted.items() if is_pooled}
    for name, own in cut.items():
        wanted |= {name: without_pools(wanted[name])} | {part.name: part.equations for part in own}
        layouts_of |= dict.fromkeys((part.name for part in own), layouts_of.get(name, layouts)) | {name: ()}
    entry_points = {
        name: dataclasses.replace(
            prepare(model, name, equations, tables, streams, dtype, pads=backend == "numpy"),
            values=values.get(name, ()),
        )
        for name, equations in wanted.items()
    }
    # Of an entry point in rounds, only those that run for every sample count.
    runs = {name: [part.name for part in own if part.is_sampled] for name, own in cut.items()}
    rivals = ([entry_points[own] for own in runs.get(name, [name])] for name in ("tangent", "gradient"))
    if "tangent" in entry_points and not is_tangent_better(next(rivals), next(rivals), layouts):
        for name in ["tangent", *(part.name for part in cut.pop("tangent", ()))]:
            del entry_points[name]
    read = {key for entry_point in entry_points.values() for key in entry_point.inputs}
    layouts_of = dict.fromkeys(entry_points, layouts) | layouts_of
    described = _described(model, entry_points, layouts_of, dtype, may_fork)
    for name, own in cut.items():
        described[name]["rounds"] = tuple((part.name, part.is_sampled) for part in own)
    starts = print_starts(model)
    keys = read.union(*(own.levels for own in entry_points.values()))
    passed = {key: node for key, node in (rounds.leaves | of_common).items() if key in keys}
    return {
        "model": model,
        "backend": backend,
        "dtype": dtype,
        "fingerprint": UNSIGNED,
        "sizes": tuple(size.name for size in model.sizes),
        "constraints": tuple(
            (as_formula(bound), model.size_refusal(bound, node).for_a_module())
            for bound, node in model.size_constraints().items()
        ),
        "inputs": list(model.declared(Role.DATA, Role.SERIES)),
        "fields": _fields(derived, starts, passed) | dict.fromkeys(watches, '"watch", PER_ROW, ("4",)'),
        "starts": list(starts.values()),
        "watches": watches,
        "has_several_clocks": len(model.clocks) > 1,
        "stacked_clocks": model.stacked_clocks,
        "is_random": is_sampled(streams),
        "has_dropout": model.has_dropout,
        "has_rule": bool(leaves_of(derived, Role.RULE)),
        "is_complete": derived.is_complete,
        "has_matrices": derived.has_matrices,
        "has_pools": is_pooled,
        "common_rounds": tuple((part.name, part.is_sampled) for part in common),
        "has_differences": DIFFERENCES in derived.theorems,
        "has_pooled_scores": POOLED_SCORES in derived.theorems,
        "sample_loss": sample_loss(derived) if is_sampled(streams) else "",
        "has_pooled_hvp": derived.second is not None and POOLED_SCORES in derived.second.theorems,
        "has_duration": bool(leaves_of(derived, Role.STEP)),
        "has_mesh": has_mesh,
        "is_adaptive": bool(derived.mesher),
        "checks": {Role.CHECK.of(key): message for key, message in model.checks.items()},
        "counters": counters(model.equations) if dtype == "float32" else {},
        "limits": tuple({limit[:2]: tuple(limit) for own in entry_points.values() for limit in own.limits}.values()),
        "tables": {
            key: np.array(node.attributes[1], object).reshape(tuple(map(int, node.shape))).tolist()
            for node, name in tables.items()
            if (key := Role.TABLE.of(name)) in read
        },
        "loss_clock": loss.level.clock if (loss := model.equations.results.get("loss")) else "",
        "cannot_carry": obstacle_to_cutting(derived.entry_points["forward"]),
        "entry_points": described,
        "layouts": list(dict.fromkeys(layout for own in described.values() for layout in own["costs"])),
        "has_teams": "wide" in layouts
        and any({own["weights"][0], *own["team_work"]} != {"0"} for own in described.values()),
    }
