"""`symgrad prove`."""

from __future__ import annotations

import difflib
from pathlib import Path

from . import report
from .catalogue import CLAIMS, TOPICS


def _require_known(names: list[str]) -> None:
    for name in names:
        if name not in CLAIMS:
            close = difflib.get_close_matches(name.lower(), CLAIMS)
            hint = f" Did you mean {' or '.join(close)}?" if close else ""
            raise ValueError(f"No claim is named {name!r}.{hint} `symgrad prove` lists them all.")


def _require_ours(path: Path) -> None:
    if not path.exists():
        return
    if path.is_file():
        with path.open("rb") as file:
            if report.SIGNATURE.encode() in file.read(512):
                return
    raise ValueError(f"{path} exists and symgrad did not write it. Give --html another file name.")


def _write(path: Path, page: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(page, encoding="utf-8")
    except OSError as error:
        raise ValueError(f"Cannot write {path}: {error.strerror}.") from error


def run(names: list[str], show: bool, as_json: bool, html: Path | None) -> int:
    """Check the named claims, or all of them, and report. The exit code is 0 if each comes out as stated."""
    _require_known(names)
    if html:
        _require_ours(html)
    checked = {name: CLAIMS[name].check() for name in dict.fromkeys(names or CLAIMS)}
    results = list(checked.values())
    print(report.as_json(results) if as_json else report.as_text(results, show))
    if html:
        topics = {title: [checked[c.name] for c in claims if c.name in checked] for title, claims in TOPICS.items()}
        _write(html, report.as_page({title: found for title, found in topics.items() if found}))
    return 0 if all(result.as_stated for result in results) else 1
