"""Shows a model class as mathematics in IPython, which does not look for `_repr_latex_` on classes."""

from __future__ import annotations

import sys


def _as_latex(model: type) -> str | None:
    from .proofs.derivation import model_latex

    specification = getattr(model, "__specification__", None)
    return specification and model_latex(specification)


def register_display() -> None:
    shell = "IPython" in sys.modules and sys.modules["IPython"].get_ipython()
    if shell:
        shell.display_formatter.formatters["text/latex"].for_type_by_name(
            "symgrad.language.model", "ModelType", _as_latex
        )
