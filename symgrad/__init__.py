"""symgrad turns the equations of a model into a checked gradient and a fast, standalone module."""

import lazy_loader

from .notebooks import register_display
from .process import installation as _installation  # noqa: F401  It notes the files as they are now.
from .spellings import FIXES, mistyped
from .templates.support.threads.collector import collecting_seldom

# The public names are listed in __init__.pyi, and imported on first use so that the command line starts at once.
_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    if name not in __all__:
        close = " or ".join(f"`sg.{known}`" for known in mistyped(name, __all__))
        fix = FIXES.get(name, f"did you mean {close}?" if close else "docs/language.md lists the operations")
        # With a name and no object, Python adds no guess of its own, such as `log` for `logm`.
        raise AttributeError(f"symgrad has no `{name}`: {fix}", name=name)
    with collecting_seldom():
        return _load(name)


register_display()
