"""The limits on what Python's loops and SymPy's sums write out. They are checked while a model's body runs."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import sympy

from ..errors import ModelError, running_body
from ..ir import Node, Specification, topological_order

#: Generation takes some milliseconds for each operation, so a model at these limits takes minutes.
MOST_OPERATIONS, LONGEST_CHAIN, MOST_TERMS = 40_000, 10_000, 2_000
_ROLLED = (
    "compute on whole arrays, as in `sg.sum(w * x**sg.arange(K))`, and write a loop that repeats one step as a state, "
    "`h.next = f(h)`, called with `steps=`"
)


def count_in_body(root: Node) -> None:
    """Adds a new value to those of the model that is being written, and refuses one that has grown too large."""
    if (body := running_body()) is None:
        return
    depths = body.depths
    for node in topological_order([root], known=depths):
        depths[node] = max((depths[operand] + 1 for operand in node.operands), default=0)
    if depths[root] > LONGEST_CHAIN:
        raise ModelError(f"this makes a chain of more than {LONGEST_CHAIN:,} operations, each on the last", _ROLLED)
    if len(depths) > MOST_OPERATIONS:
        raise ModelError(f"this takes the model past {MOST_OPERATIONS:,} operations and constants", _ROLLED)


@contextlib.contextmanager
def refusing_depth(model: Specification) -> Iterator[None]:
    """SymPy, and a few analyses of draws and conditions, recurse into what they read."""
    try:
        yield
    except RecursionError as error:
        rule = "a formula of this model is nested too deeply to be analysed"
        raise ModelError(rule, _ROLLED, model.declared_at[""]) from error


def not_written_out(whole: Any) -> ModelError:
    """For a `Sum` or a `Product` that is still one."""
    name, variable = whole.func.__name__, whole.limits[-1][0].name
    terms = f"`{variable} = sg.arange(K)`"
    if isinstance(whole, sympy.Sum):
        fix = f"compute all terms at once from {terms}, and add them with `sg.sum`, as in `sg.sum(w * x**{variable})`"
    else:
        fix = (
            f"compute all factors at once from {terms}, and write `sg.exp(sg.sum(sg.log(factors)))` if all are positive"
        )
    for _, *bounds in whole.limits:
        if len(bounds) != 2 or not all(bound.is_finite and bound.is_integer for bound in bounds):
            return ModelError(f"a `{name}` is written out, so its bounds must be fixed whole numbers", fix)
    if not all(bound.free_symbols <= set(whole.variables) for _, *bounds in whole.limits for bound in bounds):
        return ModelError(f"a `{name}` is written out, so its bounds cannot be sizes or other symbols", fix)
    return ModelError(
        f"a `{name}` is written out, so with those inside it it can have {MOST_TERMS:,} terms at most", fix
    )
