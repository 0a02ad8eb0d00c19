"""What `sg.fit` returns, and its file."""

from __future__ import annotations

import dataclasses
import json
import os
import struct
import warnings
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from ..codegen.cache import replacing
from .rules import Rule

Arrays = dict[str, np.ndarray]
#: The version of the file. It rises whenever an earlier symgrad would misread one.
FORMAT = 1
_MARK = "symgrad_fit_format"
#: What reading raises, by which byte is wrong.
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    struct.error,
    EOFError,
    OSError,
    RuntimeError,
    ValueError,
    LookupError,
    TypeError,
)


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """All that a run needs to go on, besides the `Fit` itself."""

    #: The model's name, and the role of each of its parameters, inputs and states.
    model: str
    roles: dict[str, str]
    loss_digest: str
    rule: Rule
    #: The keywords of `sg.fit` whose defaults would quietly make it another run.
    wrt: list[str] | None
    carry_state: bool
    #: The updates of each parameter.
    counts: dict[str, int]
    seed: int
    #: What the source of batches needs to find its place.
    place: dict[str, Any]
    #: The epochs since the best one, if `Fit.params` are the best ones.
    since_best: int | None
    #: The parameters after the last update, if they are not `Fit.params`.
    latest: Arrays
    totals: Arrays
    squares: Arrays
    #: The state to carry into the next batch.
    state: Arrays


_GROUPS = ("latest", "totals", "squares", "state")


@dataclasses.dataclass
class Fit:
    """The trained `params`, the `losses` of the updates, and the `validation_losses` after each of the `epochs`.

    Losses are for one example at one step. A run that was resumed includes those from before.
    """

    params: dict[str, np.ndarray]
    losses: list[float]
    validation_losses: list[float] = dataclasses.field(default_factory=list)
    epochs: int = 0
    checkpoint: Checkpoint | None = dataclasses.field(default=None, repr=False, compare=False)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes an `.npz` for `resume=` and `Fit.load`. It replaces `path` in one step, under exactly that name."""
        if self.checkpoint is None:
            raise ValueError("this Fit did not come from sg.fit, so it has no run to save")
        header: dict[str, Any] = vars(self.checkpoint) | {"epochs": self.epochs}
        groups = {group: header.pop(group) for group in _GROUPS} | {"params": _storable(self.params)}
        header["names"] = {group: list(named) for group, named in groups.items()}
        arrays: dict[str, Any] = {_MARK: FORMAT, "header": json.dumps(header)}
        arrays |= {name: np.array(getattr(self, name), np.float64) for name in ("losses", "validation_losses")}
        arrays |= {f"{group}/{name}": array for group, named in groups.items() for name, array in named.items()}
        # A link stays a link.
        with replacing(Path(os.path.realpath(path))) as draft, draft.open("wb") as file:
            np.savez(file, **arrays)
            file.flush()
            os.fsync(file.fileno())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Fit:
        """The `Fit` that `save` wrote. Nothing in the file is executed."""
        with open(path, "rb") as file:
            if not b"PK\x03\x04".startswith(file.read(4)):
                raise ValueError(f"{path} is not a file that Fit.save wrote, or its start is damaged")
            try:
                with np.lib.npyio.NpzFile(file, allow_pickle=False) as stored:
                    # NumPy would believe a damaged shape, and stop reading before the checksum.
                    if member := stored.zip.testzip():  # type: ignore[union-attr]
                        raise zipfile.BadZipFile(f"{member} fails its checksum")
                    if (version := int(stored[_MARK]) if _MARK in stored else None) == FORMAT:
                        return cls._of(stored)
            except _DAMAGE as error:
                raise ValueError(f"{path} is cut short or damaged ({error}): use an earlier copy") from None
        if version is None or version < FORMAT:
            raise ValueError(f"{path} is not a file that Fit.save wrote. Arrays of your own go in as `params`")
        raise ValueError(f"{path} has format {version}, from a later symgrad, and this one reads {FORMAT}: upgrade it")

    @classmethod
    def _of(cls, stored: Any) -> Fit:
        header = json.loads(stored["header"].item())
        groups = {group: {n: stored[f"{group}/{n}"] for n in names} for group, names in header.pop("names").items()}
        params, epochs = groups.pop("params"), header.pop("epochs")
        checkpoint = Checkpoint(**header | groups | {"rule": Rule(*header["rule"])})
        return cls(params, stored["losses"].tolist(), stored["validation_losses"].tolist(), epochs, checkpoint)


def _storable(params: dict[Any, Any]) -> Arrays:
    """`params` may hold anything under the keys that the model lacks."""
    arrays = {}
    for name, value in params.items():
        try:
            array = np.asarray(value)
        except (TypeError, ValueError, RuntimeError):
            array = None
        if array is None or array.dtype.hasobject or not isinstance(name, str) or not name.isprintable():
            warnings.warn(f"params[{name!r}] is not saved: the file holds only arrays, by name", stacklevel=3)
        else:
            arrays[name] = array
    return arrays
