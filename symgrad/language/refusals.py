"""Methods that refuse what Python or SymPy would otherwise do with a model value."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

from ..errors import ModelError, WrongType


def refusal(rule: str, fix: str, error: type[ModelError] = ModelError) -> Callable[..., NoReturn]:
    def refuse(*arguments: Any, **keywords: Any) -> NoReturn:
        raise error(rule, fix)

    return refuse


no_truth = refusal(
    "a model value has no truth value, so `if`, `and`, `or`, `not`, `max`, `min` and `a < x < b` cannot read it",
    "use `sg.where`, join conditions with `&`, `|` and `~`, and use `sg.Max`, `sg.Min` or `sg.max`",
    WrongType,
)
no_caret = refusal("`^` is not a power in Python", "write `**`")
no_diff = refusal(
    "`sympy.diff` cannot see through a model's named lines",
    "use `sg.grad(scalar, x)` or `sg.jacobian(value, x)`, or let `gradient` derive it",
)
no_number = refusal(
    "a model value is not a Python number, so `math` functions, `float` and `int` cannot take it",
    "use the function of the same name from `sg` or SymPy, such as `sg.exp`",
    WrongType,
)
no_variable = refusal(
    "SymPy cannot see how a model's values depend on one another, so none is a variable for it",
    "write the formula as a Python function of that value, or in SymPy symbols and put the value in with `.subs`",
)
