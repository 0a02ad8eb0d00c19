"""What `sg.param` takes for `init=`, `lower=` and `upper=`."""

from __future__ import annotations

from typing import Any

import numpy as np
import sympy

from ..errors import ModelError
from ..ir import INPUT, STATE, Node, Role, Shape, constant_value, show, topological_order
from ..ir.lengths import clocks_in
from ..ir.operations import DIVERGENCE, GRADIENT, LOG_DENSITY, Fold, arrays, is_draw, masks
from ..ir.operations.gradients import function_for
from .body import current_body
from .columns import is_column
from .conversion import as_node_for
from .dispatch import holds_a_value, leaves
from .values import holds_stand_ins


def parameter_settings(shape: Shape, **given: Any) -> dict[str, Any]:
    """Each is a float or nested lists of floats. `init` may also be a node."""
    if _is_an_expression(given["init"]):
        given["init"] = _expression(given["init"], shape)
    settings: dict[str, Any] = {
        name: value if isinstance(value, Node) else _numbers(name, value, shape)
        for name, value in given.items()
        if value is not None
    }
    low, high, init = settings.get("lower", -np.inf), settings.get("upper", np.inf), settings.get("init", np.nan)
    # The module holds an expression to the bounds, once it has the sizes and the seed.
    init = np.nan if isinstance(init, Node) else init
    try:
        is_crossed, is_outside = np.greater(low, high), np.less(init, low) | np.greater(init, high)
    except ValueError:
        raise ModelError("`init=`, `lower=` and `upper=` have shapes that do not fit", "make them equal") from None
    if is_crossed.any():
        raise ModelError("`lower` is above `upper`", "swap them")
    if is_outside.any():
        raise ModelError("`init` is outside the bounds", "put it between `lower` and `upper`")
    return settings


def _is_an_expression(value: Any) -> bool:
    parts = (part for part in leaves(value) if isinstance(part, sympy.Basic | sympy.MatrixBase))
    return holds_a_value(value) or any(part.free_symbols or holds_stand_ins(part) for part in parts)


def _expression(value: Any, shape: Shape) -> Node | sympy.Expr:
    node = as_node_for(shape, value)
    for part in (order := topological_order([node])):
        if read := _forbidden(part):
            raise ModelError(
                f"`init=` is computed before any call, so it cannot read {read}",
                "write it with sizes, numbers and draws, or set it in the dict that the module's `init` returns",
            )
    if node.rank > len(shape) or any(n not in (1, m) for n, m in zip(node.shape[::-1], shape[::-1], strict=False)):
        raise _misfit("init", show(node.shape), shape)
    # The numbers in the names of the model's other draws should not count these.
    for declaration in current_body().declarations if (draws := set(filter(is_draw, order))) else ():
        if declaration.role is Role.DRAW and declaration.thing.node in draws:
            declaration.stem = f"init_{declaration.thing.node.op.name}"
    number = constant_value(arrays.unstretched(node))
    return number if number is not None and number.is_number else node


def _forbidden(node: Node) -> str:
    if node is masks.TRAINING or masks.is_mask(node):
        return "an `sg.dropout`"
    if node.op in (INPUT, STATE):
        return f"the {node.leaf.role} `{current_body().names.get(node, node.leaf.role)}`"
    if node.op in (GRADIENT, DIVERGENCE, LOG_DENSITY):
        return f"an {function_for(node.operands[0]) if node.op is GRADIENT else f'`sg.{node.op.name}`'}"
    is_timed = node.level.clock or isinstance(node.op, Fold) or (node.level and not node.operands)
    return "time" if is_timed or clocks_in(*node.shape, *node.op.lengths_read(node.attributes)) else ""


def _numbers(name: str, value: Any, shape: Shape) -> Any:
    """A float or nested lists of floats, which broadcast to `shape`."""
    try:
        array = np.asarray(list(value) if is_column(value) and len(shape) == 1 else value, dtype=float)
    except (TypeError, ValueError, ModelError):
        fix = "compute it with NumPy; only `init=` also takes an expression of sizes and draws"
        raise ModelError(f"`{name}=` takes a number or an array of numbers", fix) from None
    if np.isnan(array).any():
        raise ModelError(f"`{name}=` holds None or NaN", "give numbers, with `np.inf` or `-np.inf` for no bound")
    fits = all(
        given == 1 or given == length or not length.is_Integer
        for given, length in zip(array.shape[::-1], shape[::-1], strict=False)
    )
    if array.ndim > len(shape) or not fits:
        raise _misfit(name, str(array.shape), shape)
    return array.tolist()


def _misfit(name: str, given: str, shape: Shape) -> ModelError:
    return ModelError(f"`{name}=` has the shape {given}, and the parameter {show(shape)}", "make them equal")
