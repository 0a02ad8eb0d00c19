"""Chooses the schedules of each entry point, and prints a function for each."""

from __future__ import annotations

import math
import re
from collections import Counter
from typing import NamedTuple

import sympy

from ..ir import Level, Role, Shape, Specification, role_of
from ..ir.operations.opaque import Opaque
from ..templates.support.interface.description import WITHOUT_LOSS
from .bundling import support_names
from .costs import BY_DIRECTIONS, work
from .naming import Names
from .numba.arrangement import arranged
from .numba.lowering import lower
from .numba.printer import print_numba
from .numpy.printer import print_numpy
from .numpy.regrouping import regrouped
from .phrases import as_tuple
from .preparation import PreparedEntryPoint
from .recomputation import with_short_tape
from .schedule import schedule
from .stretches import affine_sweeps

#: If all axes are as short as the first, lanes across points are sure to win. One past the second rules them out.
LONGEST_SMALL_AXIS, LONGEST_AXIS_IN_LANES = 8, 64
#: Forward mode may do this much more arithmetic than reverse mode, which also stores and reloads the path.
_WORTH_OF_NO_TAPE = sympy.Rational(3, 2)
#: The first two are long and seldom run. The others have an axis of columns, which fills the lanes of a vector.
_IN_ONE_LAYOUT = ("pushforward_with_inputs", "pullback_tangent", "hessian", "jacobian")
_ROUNDED = ("forward", "gradient", "per_example", "tangent", "pullback")


class KernelText(NamedTuple):
    """`layout` is wide or lanes for Numba, and arrays for NumPy."""

    layout: str
    name: str
    argument: str
    lines: list[str]
    #: Whether some clock has more sweeps than one forward and one backward.
    has_many_passes: bool


def layouts_for(model: Specification, backend: str, entry_point: str = "gradient") -> tuple[str, ...]:
    """Where there are two, each call chooses by its sizes."""
    if backend == "numpy":
        return ("arrays",)
    if model.stacked_clocks:
        # The rows in a vector would each have axes of their own length.
        return ("wide",)
    nodes = [node for node in model.equations.order() if node.level is not Level.CALL]
    if not nodes and entry_point not in BY_DIRECTIONS:
        # With parameters alone there are no points to fill lanes with, though a Hessian has its directions.
        nodes = model.equations.order()
    shapes = {part.shape for node in nodes for part in (node, *node.operands)}
    of_routines = {node.operands[0].shape for node in model.equations.order() if isinstance(node.op, Opaque)}
    if all(shape == _fixed(shape) and _fits(shape, LONGEST_SMALL_AXIS) for shape in shapes | of_routines):
        return ("lanes",)
    if entry_point in _IN_ONE_LAYOUT:
        return ("wide",)
    return ("wide", "lanes") if all(_fits(_fixed(shape), LONGEST_AXIS_IN_LANES) for shape in shapes) else ("wide",)


def _fixed(shape: Shape) -> Shape:
    return tuple(length for length in shape if length.is_Integer)


def _fits(shape: Shape, side: int) -> bool:
    """Whether it has no longer axis, and no more entries, than a square."""
    return bool(max(shape, default=1) <= side and math.prod(shape) <= side**2)


def is_tangent_better(
    tangent: list[PreparedEntryPoint], gradient: list[PreparedEntryPoint], layouts: tuple[str, ...]
) -> bool:
    """Each is the kernels that a call runs."""
    if "lanes" not in layouts:
        return False
    gain = _WORTH_OF_NO_TAPE * sympy.Add(*map(work, gradient)) - sympy.Add(*map(work, tangent))
    return bool(gain.xreplace(dict.fromkeys(gain.free_symbols, LONGEST_SMALL_AXIS)) >= 0)


def may_round(model: Specification, entry_point: PreparedEntryPoint) -> bool:
    """Whether its products may take bfloat16. Integrators and surfaces work to tolerances that assume float32."""
    is_integrated = any(role_of(key) in (Role.RULE, Role.STEP) for key in entry_point.inputs)
    is_first_order = entry_point.name.removesuffix(WITHOUT_LOSS) in _ROUNDED
    return model.options["products"] == "bfloat16" and is_first_order and not is_integrated


def print_kernel(model: Specification, entry_point: PreparedEntryPoint, layout: str, dtype: str) -> KernelText:
    argument = "group" if layout == "arrays" else "kernel"
    names = Names(support_names())
    sizes = [names(size, size.name) for size in model.kernel_sizes]
    names.given.update({size.name: name for size, name in zip(model.kernel_sizes, sizes, strict=True)})
    equations = arranged(entry_point.equations) if layout == "wide" else entry_point.equations
    program = schedule(equations, entry_point.levels, one_scan=layout == "lanes")
    if layout == "arrays":
        body = print_numpy(entry_point, with_short_tape(regrouped(program)), names, dtype)
        words = set(re.findall(r"\w+", " ".join(body)))
        sizes = [size if size in words else "_" for size in sizes] if words.intersection(sizes) else []
    else:
        is_wide = layout == "wide"
        statements = lower(entry_point, with_short_tape(program), dtype, is_wide)
        affine = {} if is_wide else affine_sweeps(program)
        body = print_numba(statements, names, dtype, is_wide, len(model.clocks) > 1, affine)
    targets = as_tuple(sizes) if len(sizes) == 1 else ", ".join(sizes)
    head = [f"{targets} = {argument}.sizes"] if sizes else []
    head += [f"real = {argument}.real"] if any("real" in line for line in body) else []
    head += [f"allow_bfloat16({argument})"] if layout == "wide" and may_round(model, entry_point) else []
    lines = [line.replace("'", '"') for line in head + body]
    sweeps = Counter(clock for clock, _ in {(own.clock, own.sweep) for own in program.stage_of.values() if own.clock})
    return KernelText(layout, f"{entry_point.name}_{layout}", argument, lines, max(sweeps.values(), default=0) > 2)
