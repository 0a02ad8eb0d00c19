"""What earlier processes worked out with the same code: modules, outcomes of proofs, and parsed templates.

A record is one checked file. One that is missing, damaged or cannot be written costs only the time to work it out.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import pickle
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import platformdirs

from ..process.installation import code_digest
from . import cache

MOST_BYTES = 128 * 2**20
#: Records, and the drafts that a killed writer leaves.
_FILES = re.compile(r"\.?([0-9a-f]{64})(\.[0-9a-f]{32})?")
_SEAL_BYTES = hashlib.sha256().digest_size


class Records:
    """Values by their subjects. With SYMGRAD_AFRESH set, none is read or written."""

    def __init__(self) -> None:
        self._code = None if os.environ.get("SYMGRAD_AFRESH") else code_digest()
        # The folder above is on `sys.path`, so this name must not be one that a program could import.
        self._folder = platformdirs.user_cache_path("symgrad") / "work-records"

    def _path(self, subject: str) -> Path:
        return self._folder / hashlib.sha256(f"{self._code} {subject}".encode()).hexdigest()

    def get(self, subject: str) -> Any:
        """None if there is no sound record."""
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
        return pickle.loads(packed)

    def keep(self, values: Mapping[str, Any]) -> None:
        # The files may have changed while this was worked out, and before the compiler had read them all.
        if values and self._code and self._code == code_digest():
            with contextlib.suppress(OSError):
                cache.trim(self._folder, _FILES, MOST_BYTES)
                for subject, value in values.items():
                    cache.replace_file(path := self._path(subject), _sealed(path, pickle.dumps(value)))


def _sealed(path: Path, packed: bytes) -> bytes:
    return packed + hashlib.sha256(path.name.encode() + packed).digest()
