"""symgrad turns the equations of a model into a checked gradient and a fast, standalone module."""

import lazy_loader

from .notebooks import register_display

# The public names are listed in __init__.pyi, and imported on first use so that the command line starts at once.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

register_display()
