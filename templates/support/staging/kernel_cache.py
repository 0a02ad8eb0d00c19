"""Machine code on disk. Numba would run a damaged file unchecked, so each kernel has one file with a checksum."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import logging
import pickle
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile


class KernelFile(IndexDataCacheFile):
    """A kernel has one signature, so it needs no index. The checksum also covers its name and all that made it."""

    def __init__(self, folder: str, name: str, source_stamp: Any) -> None:
        super().__init__(folder, name, source_stamp)
        self.path = Path(folder, f"{name}.nbc")
        self.identity = name, source_stamp, numba.__version__, llvmlite.__version__

    def sealed(self, key: Any, pickled: bytes) -> bytes:
        return pickled + hashlib.sha256(repr((self.identity, key)).encode() + pickled).digest()

    def load(self, key: Any) -> Any:
        with contextlib.suppress(OSError):
            content = self.path.read_bytes()
            if content == self.sealed(key, pickled := content[: -hashlib.sha256().digest_size]):
                return pickle.loads(pickled)
        return None

    def save(self, key: Any, data: Any) -> None:
        with self._open_for_write(str(self.path)) as file:
            file.write(self.sealed(key, self._dump(data)))


class KernelCache(FunctionCache):
    def __init__(self, function: Any) -> None:
        super().__init__(function)
        self._cache_file = KernelFile(self.cache_path, self._impl.filename_base, self._impl.locator.get_source_stamp())

    def save_overload(self, signature: Any, compiled: Any) -> None:
        try:
            super().save_overload(signature, compiled)
        except OSError as error:
            report_uncached(f"in {self.cache_path} ({error.strerror})")


@functools.cache
def report_uncached(where: str) -> None:
    logging.getLogger("symgrad").warning(
        "symgrad cannot keep machine code %s, so every process compiles again: set NUMBA_CACHE_DIR to a folder that "
        "can be written and has room",
        where,
    )
