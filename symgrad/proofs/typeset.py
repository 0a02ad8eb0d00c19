"""LaTeX as MathML, which a browser typesets without a script, and as plain text for a terminal."""

from __future__ import annotations

import html
import re
from collections.abc import Callable
from xml.etree import ElementTree

import sympy as sp
from markupsafe import Markup, escape
from sympy.printing.latex import LatexPrinter

#: The characters that LaTeX's mathematics mode would read as markup.
MATH_ESCAPES = {c: "\\" + c for c in "_{}#$%& "} | {
    "\\": r"\backslash ",
    "<": r"\lt ",
    ">": r"\gt ",
    "^": r"\wedge ",
    "~": r"\sim ",
}
_MATHEMATICAL_NAME = re.compile(r"\\?[^\W_]+([_^]([^\W_]+|\{[^\W_]+\}))*")
_SPACED = set("=+−⊙∘⇒→≥≤≠<>~∣‖")
_RAISED = {"⊤": "ᵀ", "−⊤": "⁻ᵀ", "−1": "⁻¹", "′": "′", "2": "²"}
_ACCENTS = {"˙": "\N{COMBINING DOT ABOVE}", "¯": "\N{COMBINING MACRON}"}
_ONE_FACTOR = r"\d+|[∂d√]?\w(_\w+)?"


def _literal(name: str) -> str | None:
    """The LaTeX for a name that must not be read as LaTeX."""
    return None if _MATHEMATICAL_NAME.fullmatch(name) else rf"\mathrm{{{name.translate(str.maketrans(MATH_ESCAPES))}}}"


class _Printer(LatexPrinter):
    def _deal_with_super_sub(self, string: str, style: str = "plain") -> str:
        return _literal(string) or super()._deal_with_super_sub(string, style)

    def _hprint_Function(self, func: str) -> str:
        # SymPy uses this name as a format string.
        return (_literal(func) or super()._hprint_Function(func)).replace("%", "%%")


def latex(expr: sp.Basic) -> str:
    """`sympy.latex`, except that a name which holds markup stays text."""
    return _Printer({"mat_str": "pmatrix", "mat_delim": ""}).doprint(expr)


def _tree(source: str, display: str) -> ElementTree.Element:
    # Imported here because generation, which loads this file, prints no HTML.
    from latex2mathml.converter import convert_to_element

    root = convert_to_element(source, display=display)
    for node in root.iter():
        # The converter leaves character references in the text, and its own serialiser escapes nothing.
        node.text = node.text and html.unescape(node.text)
        node.attrib.pop("href", None)
        if node.tag == "mi" and node.text in ("log", "sin", "cos"):
            node.set("style", "padding-right: .15em")
    del root.attrib["xmlns"]
    return root


def mathml(source: str, display: str = "inline") -> Markup:
    return Markup(ElementTree.tostring(_tree(source, display), encoding="unicode", method="html"))


def _script(mark: str, text: str) -> str:
    text = "".join(text.split())
    if mark == "^" and text in _RAISED:
        return _RAISED[text]
    return mark + (text if text.isalnum() else f"{{{text}}}") + " "


def _operand(text: str, simple: str) -> str:
    text = text.strip()
    return text if re.fullmatch(simple, text) else f"({text})"


def _flatten(node: ElementTree.Element) -> str:
    parts = [_flatten(child) for child in node]
    match node.tag, parts:
        case "mfrac", ["1", "2"]:
            return " ½ "
        case "mfrac", [above, below]:
            return f" {_operand(above, '[^+−]*')}/{_operand(below, _ONE_FACTOR)} "
        case "msqrt", _:
            return f"√{_operand(''.join(parts), _ONE_FACTOR)} "
        case "msub" | "munder", [base, below]:
            return base.rstrip() + _script("_", below)
        case "msup", [base, above]:
            return base.rstrip() + _script("^", above)
        case "msubsup", [base, below, above]:
            return base.rstrip() + _script("_", below).rstrip() + _script("^", above) + " "
        case "mover", [base, accent] if accent in _ACCENTS:
            return base + _ACCENTS[accent]
        case "mtable" | "mtr", _:
            return ("; " if node.tag == "mtable" else ", ").join(parts)
        case "mspace", _:
            return " "
    text = node.text or ""
    spaced = text in _SPACED or (len(text) > 1 and text.isalpha())
    return f" {text} " if spaced else text + (" " if text == "," else "") + "".join(parts)


def plain(source: str) -> str:
    """LaTeX as one line of Unicode."""
    text = " ".join(_flatten(_tree(source, "inline")).split())
    text = re.sub(r"(^|[(=,≥] ?)([−+]) ", r"\1\2", text)
    return re.sub(r"(?<=[(\[]) | (?=[)\],/])|(?<=[a-z]{2}) (?=\()", "", text)


def _prose(text: str, words: Callable[[str], str], mathematics: Callable[[str], str]) -> str:
    return "".join(mathematics(part) if place % 2 else words(part) for place, part in enumerate(text.split("$")))


def prose_as_html(text: str) -> Markup:
    """Text with mathematics between dollar signs, as HTML."""
    return Markup(_prose(text, escape, mathml))


def prose_as_text(text: str) -> str:
    """Text with mathematics between dollar signs, for a terminal."""
    return _prose(text, str, plain)
