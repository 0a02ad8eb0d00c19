"""The text of docs/api.md, from the public names' own signatures and docstrings. `make generated` writes it."""

from __future__ import annotations

import inspect
import re
import runpy
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import symgrad as sg

HEAD = """# Every public name

`import symgrad as sg`. `help(sg.fit)` has the rest of a description, and [the README](../README.md#documentation) lists
the pages that explain them. A generated module's `**inputs` also hold its [options](module.md#options), such as
`lengths=`, `state=` and `seed=`. This page is written from the code, by `make generated`.
"""
#: A name goes under the first heading that has the start of the module which defines it.
HEADINGS = {
    "Declaring a model": (
        "language.model",
        "language.declarations",
        "language.clocks",
        "language.constraints",
        "language.layer",
    ),
    "Draws, laws and samples": ("language.draws", "language.laws", "language.samples"),
    "Manifolds": ("language.manifolds",),
    "Operations and constants": ("language", "sympy"),
    "Compiling and proving": ("generation", "proofs", "errors"),
    "Fitting, densities and adapters": ("",),
}
NEVER_CALLED = (sg.Model, sg.Layer, sg.Estimate, sg.Fit, sg.ModelError, sg.ConvergenceError)


def _signature(thing: Any) -> str:
    """Users do not make results or errors, and they subclass a model or a layer."""
    if (
        not (inspect.isfunction(thing) or inspect.ismethod(thing) or inspect.isclass(thing))
        or thing in NEVER_CALLED
        or thing.__name__ == "Result"
    ):
        return ""
    parts = inspect.signature(thing.__init__ if inspect.isclass(thing) else thing).parameters.values()
    shown = [part.replace(annotation=part.empty) for part in parts if part.name != "self"]
    # A positional argument that is only there to be refused.
    signature = str(inspect.Signature([part for part in shown if part.name != "unnamed"]))
    return re.sub(r"<function (\w+) at \w+>", r"sg.\1", signature)


def _rows(name: str, thing: Any) -> Iterator[str]:
    doc = "Infinity, as for a mask or an open bound." if thing is sg.oo else inspect.getdoc(thing)
    summary = " ".join((doc or "").split("\n\n")[0].split()).replace("|", "\\|")
    yield f"| `{name}{_signature(thing)}` | {summary} |"
    for member, part in vars(thing).items() if inspect.isclass(thing) and thing is not sg.ModelError else ():
        if not member.startswith("_") and hasattr(part, "__get__") and not inspect.ismemberdescriptor(part):
            yield from _rows(f"{name.removeprefix('sg.')}.{member}", getattr(thing, member))


def text() -> str:
    sections: dict[str, list[str]] = defaultdict(list, {heading: [] for heading in HEADINGS})
    for name in sorted(set(sg.__all__) - {"layers"}, key=lambda name: (name.lower(), name)):
        home = getattr(sg, name).__module__.removeprefix("symgrad.")
        sections[next(h for h, starts in HEADINGS.items() if home.startswith(starts))] += _rows(
            f"sg.{name}", getattr(sg, name)
        )
    for name, layer in vars(sg.layers).items():
        if inspect.isclass(layer) and issubclass(layer, sg.Layer):
            sections["Layers"] += _rows(f"sg.layers.{name}", layer)
    module = runpy.run_path(str(Path(__file__).parent.parent / "generated" / "garch.py"))
    for name in sorted(module["__all__"], key=str.lower):
        sections["A generated module"] += _rows(name, module[name])
    tables = (
        f"## {heading}\n\n| Name | Is |\n|---|---|\n" + "\n".join(rows) + "\n" for heading, rows in sections.items()
    )
    return "\n".join([HEAD, *tables])
