"""Python normalises the names in a model (NFKC) but not the keys of a dict, so "ℓ" must find what it calls `l`."""

from __future__ import annotations

import unicodedata
from collections.abc import Collection, Iterable, Mapping, MutableMapping
from typing import Any


def known_as(name: Any, known: Collection[Any]) -> Any:
    """The one of `known` that Python takes for the same name, or else `name` itself."""
    if not isinstance(name, str) or name in known:
        return name
    normal = unicodedata.normalize("NFKC", name)
    return next((own for own in known if isinstance(own, str) and unicodedata.normalize("NFKC", own) == normal), name)


def spellings_in(what: str, typed: Iterable[Any], known: Collection[str]) -> dict[Any, Any]:
    """Each name that was typed, under the model's own spelling of it."""
    found: dict[Any, Any] = {}
    for name in typed:
        if (other := found.setdefault(known_as(name, known), name)) != name:
            raise ValueError(
                f"{what} has both {other!r} ({other!a}) and {name!r} ({name!a}), which are one name to Python: keep one"
            )
    return found


class AnySpelling(dict[Any, Any]):
    """A dict that finds a name under each of its spellings. It is pickled as a plain dict."""

    get, update, setdefault = Mapping.get, MutableMapping.update, MutableMapping.setdefault  # type: ignore[assignment]

    def __missing__(self, name: Any) -> Any:
        if name not in self:
            raise KeyError(name)
        return self[known_as(name, self.keys())]

    def __contains__(self, name: Any) -> bool:
        return known_as(name, self.keys()) in self.keys()

    def __setitem__(self, name: Any, value: Any) -> None:
        super().__setitem__(known_as(name, self.keys()), value)

    def __delitem__(self, name: Any) -> None:
        super().__delitem__(known_as(name, self.keys()))

    def pop(self, name: Any, *default: Any) -> Any:
        return super().pop(known_as(name, self.keys()), *default)

    def copy(self) -> AnySpelling:
        return AnySpelling(self)

    def __ior__(self, other: Any) -> AnySpelling:  # type: ignore[override]
        self.update(other)
        return self

    def __or__(self, other: Any) -> AnySpelling:  # type: ignore[override]
        return self.copy().__ior__(other)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def as_typed(named: dict[str, Any], spellings: Mapping[str, str]) -> dict[str, Any]:
    """It stays a plain dict unless one of its names has another spelling."""
    if spellings.keys().isdisjoint(named):
        return named
    return AnySpelling({spellings.get(name, name): value for name, value in named.items()})


def typed_names(plan: Any, arrays: Any) -> dict[str, str]:
    """The spellings in the model, in `wrt` and in the arguments of a call."""
    return {**plan.spellings, **getattr(arrays, "spellings", {})}


def respelled(result: Any, spellings: Mapping[str, str]) -> Any:
    """The `Result`, with the keys that the caller typed."""
    for part in ("grad", "outputs", "state", "stderr") if spellings else ():
        if (named := getattr(result, part)) is not None:
            setattr(result, part, as_typed(named, spellings))
    return result
