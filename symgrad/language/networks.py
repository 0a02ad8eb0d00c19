"""What changes how a network is trained, and not what it is: surrogate slopes."""

from __future__ import annotations

from typing import Any

from ..errors import ModelError, checks_arguments
from ..ir.operations import surrogates
from .values import Value, as_node, entry_by_entry


@entry_by_entry
def _surrogate(value: Any, like: Any) -> Value:
    return Value(surrogates.surrogate(as_node(value), as_node(like)))


@checks_arguments
def surrogate(value: Any, *unnamed: Any, like: Any = None) -> Value:
    """Exactly `value`, with the derivatives of `like`, as in `sg.surrogate(v > 0, like=sg.sigmoid(4 * v))`.

    The two broadcast. Estimators judge `like`, and do not see a jump or a draw in `value`.
    """
    if unnamed or like is None:
        raise ModelError(
            "`sg.surrogate` takes a value and, by its keyword, what gives it its derivatives",
            "write `sg.surrogate(value, like=soft)`",
        )
    return _surrogate(value, like)
