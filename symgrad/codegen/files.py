"""Writing and importing generated modules, so that no user's file is lost and no stale code runs."""

from __future__ import annotations

import glob
import hashlib
import importlib
import keyword
import re
from pathlib import Path
from types import ModuleType

import platformdirs

from . import cache

#: What stands for a module's fingerprint while that is being computed.
UNSIGNED = "0" * 16
_FINGERPRINT = re.compile(r"(\n    fingerprint=.)([0-9a-f]{16})(.,\n\)\nINTERFACE)")


def fingerprint_of(text: str) -> str:
    return hashlib.sha256(_FINGERPRINT.sub(rf"\g<1>{UNSIGNED}\3", text).encode()).hexdigest()[: len(UNSIGNED)]


def signed(text: str) -> str:
    """`text` with a hash of itself in its description. That names its compiled code, and shows any later edit."""
    return _FINGERPRINT.sub(rf"\g<1>{fingerprint_of(text)}\3", text)


def module_name(class_name: str) -> str:
    name = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z0-9])(?=[A-Z][a-z])", "_", class_name).lower()
    return re.sub(r"\W", "_", name) + ("_" if keyword.iskeyword(name) else "")


def write_module(path: Path, text: str) -> Path:
    """Replaces `path` in one step, unless it holds anything but an unedited generated module."""
    if path.exists():
        existing = path.read_text(encoding="utf-8", errors="replace")
        if not _FINGERPRINT.search(existing) or signed(existing) != existing:
            raise FileExistsError(
                f"{path} was not written by symgrad, or has been edited since: move it, or choose another directory"
            )
        if existing == text:
            return path
    cache.replace_file(path, text.encode())
    # Python trusts bytecode whose source has the same size and second, and old machine code is only clutter.
    for folder in cache.compiled_folders(path.parent):
        for stale in folder.glob(f"{glob.escape(path.stem)}.*"):
            stale.unlink(missing_ok=True)
    importlib.invalidate_caches()
    return path


def load_text(text: str, name: str) -> ModuleType:
    """The module with this text, by way of the user's cache folder."""
    return cache.load(platformdirs.user_cache_path("symgrad"), f"{name}_{fingerprint_of(text)}", text)
