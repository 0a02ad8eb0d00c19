"""What earlier processes worked out with the same code: the texts of modules, and the outcomes of proofs.

A record is one checked file. One that is missing, damaged or cannot be written costs only the time to work it out.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import zlib
from collections.abc import Mapping
from pathlib import Path

import platformdirs

from ..process.installation import code_digest
from . import cache

MOST_BYTES = 64 * 2**20
#: Records, and the drafts that a killed writer leaves.
_FILES = re.compile(r"\.?([0-9a-f]{64})(\.[0-9a-f]{32})?")
_SEAL_BYTES = hashlib.sha256().digest_size


class Records:
    """Texts by their subjects. A program that patches the compiler as it runs sets SYMGRAD_AFRESH, and has none."""

    def __init__(self) -> None:
        self._code = None if os.environ.get("SYMGRAD_AFRESH") else code_digest()
        self._folder = platformdirs.user_cache_path("symgrad") / "records"

    def _path(self, subject: str) -> Path:
        return self._folder / hashlib.sha256(f"{self._code} {subject}".encode()).hexdigest()

    def get(self, subject: str) -> str | None:
        if not self._code:
            return None
        try:
            content = (path := self._path(subject)).read_bytes()
        except OSError:
            return None
        if content != _sealed(path, packed := content[:-_SEAL_BYTES]):
            return None
        # What was used longest ago goes first.
        with contextlib.suppress(OSError):
            os.utime(path)
        return zlib.decompress(packed).decode()

    def keep(self, texts: Mapping[str, str]) -> None:
        # The files may have changed while this was worked out, and before the compiler had read them all.
        if texts and self._code and self._code == code_digest():
            with contextlib.suppress(OSError):
                cache.trim(self._folder, _FILES, MOST_BYTES)
                for subject, text in texts.items():
                    cache.replace_file(path := self._path(subject), _sealed(path, zlib.compress(text.encode(), 1)))


def _sealed(path: Path, packed: bytes) -> bytes:
    return packed + hashlib.sha256(path.name.encode() + packed).digest()
