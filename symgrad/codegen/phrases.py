"""Elementwise expressions as Python text, with no more parentheses than their order of evaluation needs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

_ATOM, _UNARY = 9, 7
_INFIX = {
    **{"less": ("<", 1), "less_equal": ("<=", 1), "greater": (">", 1), "greater_equal": (">=", 1)},
    **{"equal": ("==", 1), "not_equal": ("!=", 1), "logical_or": ("|", 2), "logical_and": ("&", 3)},
    **{"add": ("+", 5), "subtract": ("-", 5), "multiply": ("*", 6), "divide": ("/", 6)},
}
_PREFIX = {"negative": "-", "logical_not": "~"}


class Phrase(NamedTuple):
    """`binding` is the precedence of its outermost operator. A `literal` is a Python number, which has no type yet."""

    text: str
    binding: int = _ATOM
    literal: bool = False

    def tighter_than(self, binding: int) -> str:
        return self.text if self.binding > binding else f"({self.text})"

    @property
    def atom(self) -> str:
        return self.tighter_than(_ATOM - 1)

    def typed(self) -> Phrase:
        return Phrase(f"real({self.text})") if self.literal else self


def literal(text: str) -> Phrase:
    return Phrase(text, _UNARY if text.startswith("-") else _ATOM, literal=True)


def applied(op: str, operands: Sequence[Phrase], function_name: Callable[[str], str]) -> Phrase:
    operands = list(operands)
    if all(operand.literal for operand in operands[op == "where" :]):
        operands[-1] = operands[-1].typed()
    if op in _PREFIX:
        return Phrase(_PREFIX[op] + operands[0].atom, _UNARY)
    if op in _INFIX:
        symbol, binding = _INFIX[op]
        left = operands[0].tighter_than(binding if binding == 1 else binding - 1)
        return Phrase(f"{left} {symbol} {operands[1].tighter_than(binding)}", binding)
    return Phrase(f"{function_name(op)}({', '.join(operand.text for operand in operands)})")


def as_tuple(parts: Sequence[str]) -> str:
    return f"({', '.join(parts)}{',' if len(parts) == 1 else ''})"


def indented(lines: Sequence[str], levels: int = 1) -> list[str]:
    return ["    " * levels + line if line else line for line in lines]


def with_guards_merged(lines: list[str], opening: str) -> list[str]:
    """A guard, which starts with `opening`, is left out if it repeats the one just before it."""
    merged, last = [], ""
    for line in lines:
        if not (line == last and line.startswith(opening)):
            merged.append(line)
        last = last if line.startswith(" ") else line
    return merged
