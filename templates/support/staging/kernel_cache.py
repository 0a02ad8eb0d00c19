"""Machine code on disk, in the folders that Numba would use. Damaged code could do anything, so it has a checksum."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import logging
import marshal
import os
import sys
from pathlib import Path
from typing import Any

import llvmlite

from .machine_code import chosen_processor

#: It changes whenever the same text for LLVM would give other machine code, as with another pipeline of passes.
CODE_FORMAT = 2
#: The library holds the functions of some dozens of models, and is written again in milliseconds.
MOST_LIBRARY_BYTES = 4 * 2**20
#: Later versions write what depends on reference counts.
PLAIN_MARSHAL = 2


def code_folders(source: Path) -> list[Path]:
    """For the machine code of this file: NUMBA_CACHE_DIR, or else `__pycache__`, or else the user's cache."""
    own = f"{source.parent.name}_{hashlib.sha1(bytes(source.parent), usedforsecurity=False).hexdigest()}"
    usual = os.path.expanduser("~/Library/Caches" if sys.platform == "darwin" else "~/.cache")
    users = os.environ.get("LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME") or usual
    chosen = [Path(folder, own)] if (folder := os.environ.get("NUMBA_CACHE_DIR")) else []
    return [*chosen, source.parent / "__pycache__", Path(users, "numba", own)]


def library_folders(folders: list[Path]) -> list[Path]:
    """Of those, NUMBA_CACHE_DIR and the user's cache are the same for all modules, so they come first."""
    *chosen, beside, users = folders
    return [*(folder.with_name("symgrad") for folder in (*chosen, users)), beside]


class CodeFile:
    """Some object files, under a name. The checksum also covers that, the processor, and what they are `made_from`."""

    def __init__(self, folders: list[Path], name: str, made_from: bytes) -> None:
        makers = (
            CODE_FORMAT,
            chosen_processor(),
            llvmlite.__version__,
            sys.implementation.cache_tag,
            object.__basicsize__,
        )
        self.name = f"{name}.{hashlib.sha256(repr(makers).encode()).hexdigest()[:8]}.nbc"
        self.folders, self.identity = folders, repr((name, makers)).encode() + made_from

    def sealed(self, content: bytes) -> bytes:
        return content + hashlib.sha256(self.identity + content).digest()

    def read(self) -> Any:
        """Nothing, if there is no sound file."""
        for folder in self.folders:
            with contextlib.suppress(OSError):
                stored = (folder / self.name).read_bytes()
                if stored == self.sealed(content := stored[: -hashlib.sha256().digest_size]):
                    return marshal.loads(content)
        return []

    def write(self, objects: Any) -> str:
        """A reader finds the old file or the new, and never a part. Says why it failed, if it did."""
        fault = "for a module whose file is gone: generate or compile its model again"
        for folder in self.folders:
            draft = folder / f".{self.name}.{os.urandom(8).hex()}"
            try:
                folder.mkdir(parents=True, exist_ok=True)
                draft.write_bytes(self.sealed(marshal.dumps(objects, PLAIN_MARSHAL)))
                draft.replace(folder / self.name)
                return ""
            except OSError as error:
                fault = (
                    f"in {self.folders[0]} ({error.strerror}), so every process compiles again: set NUMBA_CACHE_DIR to "
                    "a folder that can be written and has room"
                )
                with contextlib.suppress(OSError):
                    draft.unlink()
        return fault


class Library:
    """The object files that were last used on this machine, in one file. `known` has those of this process."""

    def __init__(self, folders: list[Path], known: dict[bytes, bytes]) -> None:
        self.file, self.known = CodeFile(folders and library_folders(folders), "library", b""), known
        self.objects, self.has_news, self.is_read = known.copy(), False, False

    def key(self, text: str) -> bytes:
        return hashlib.sha256(self.file.identity + text.encode()).digest()

    def __contains__(self, text: str) -> bool:
        if (key := self.key(text)) not in self.objects and not self.is_read:
            self.objects, self.is_read = dict(self.file.read()) | self.objects, True
        return key in self.objects

    def add(self, objects: dict[str, bytes]) -> None:
        self.objects |= {self.key(text): code for text, code in objects.items()}
        self.has_news |= bool(objects)

    def take(self, texts: list[str]) -> list[bytes]:
        """They become the newest. What another process has added meanwhile is kept too."""
        used = [(key, self.objects[key]) for key in map(self.key, texts)]
        stored = self.file.read() if self.has_news else self.objects.items()
        newest, room = dict([*used, *stored, *self.known.items()]), MOST_LIBRARY_BYTES
        self.known.clear()
        self.known |= {key: code for key, code in newest.items() if (room := room - len(code)) >= 0}
        if self.has_news:
            self.file.write(list(self.known.items()))
        return [code for _, code in used]


@functools.cache
def report_uncached(fault: str) -> None:
    logging.getLogger("symgrad").warning("symgrad cannot keep machine code %s", fault)
