"""A suite's figures as Markdown."""

from __future__ import annotations

import re
import statistics
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .agreement import disagreements
from .store import Rows
from .suite import SUBJECT, Case, Suite


def digits(number: float) -> str:
    return np.format_float_positional(number, precision=3, fractional=False, trim="-")


def values_of(figures: Mapping[str, Any]) -> dict[str, float]:
    return {name: figure["value"] for name, figure in figures.items() if "value" in figure}


def fastest_peer(suite: Suite, figures: Mapping[str, Any]) -> str | None:
    """None unless every peer with a form for the case ran, since the one that did not might be the fastest."""
    values, peers = values_of(figures), [name for name in suite.peers if "abstains" not in figures.get(name, {})]
    return min(peers, key=values.__getitem__, default=None) if values.keys() >= set(peers) else None


def speed_ups(suite: Suite, rows: Rows) -> dict[str, float]:
    """The fastest peer's time over symgrad's, for the cases in which all ran and agree."""
    ratios = {}
    for case in suite.cases:
        figures = rows.get(case.name, {})
        values, peer = values_of(figures), fastest_peer(suite, figures)
        if peer and SUBJECT in values and not disagreements(figures, case.tolerance):
            ratios[case.name] = values[peer] / values[SUBJECT]
    return ratios


def problems(suite: Suite, rows: Rows) -> list[str]:
    """Each error once, and each disagreement."""
    found = []
    for case in suite.cases:
        figures = rows.get(case.name, {})
        found += [f"Error in {name}: {figure['error']}" for name, figure in figures.items() if "error" in figure]
        sketches = {name: figure["sketch"] for name, figure in figures.items() if "sketch" in figure}
        texts = disagreements(figures, case.tolerance) + case.objections(sketches)
        found += [f"Disagreement in {case.name}: {text}" for text in texts]
    return list(dict.fromkeys(found))


def _columns(
    suite: Suite, case: Case, figures: Mapping[str, Any], ratio: float | None, stored: Collection[str]
) -> dict[str, str]:
    values, columns = values_of(figures), {suite.heading: case.name}
    scale, unit = (1e3, " (ms)") if suite.peers else (1, "")
    for name in suite.contenders:
        absent = "error" if "error" in figures.get(name, {}) else "not run"
        columns[name + unit + "*" * (name in stored)] = digits(scale * values[name]) if name in values else absent
    own = values.get(SUBJECT)
    if suite.peers:
        unmatched = "disagree" if disagreements(figures, case.tolerance) else ""
        columns["Speed-up"] = f"{ratio:.2f}" if ratio else unmatched
    for name in suite.contenders.keys() - {SUBJECT, *suite.peers} if suite.peers else ():
        columns[f"{SUBJECT} / {name}"] = digits(own / values[name]) if own and name in values else ""
    if case.flops:
        columns[f"{SUBJECT} GFLOP/s"] = f"{case.flops / own / 1e9:.0f}" if own else ""
    if suite.charted:
        peer = fastest_peer(suite, figures)
        columns["Fastest peer"] = f"{peer}: {figures[peer]['form']}" if peer else ""
    return columns


def table(suite: Suite, rows: Rows, stored: Collection[str] = ()) -> str:
    """The contenders in `stored` are marked as not timed in this run."""
    ratios, cases = speed_ups(suite, rows), [case for case in suite.cases if case.name in rows]
    body = [_columns(suite, case, rows[case.name], ratios.get(case.name), stored) for case in cases]
    widths = {key: max(len(key), *(len(row[key]) for row in body)) for key in body[0]}
    is_text = {key: key in (suite.heading, "Fastest peer") for key in widths}
    rule = {key: "-" * (width - 1) + ("-" if is_text[key] else ":") for key, width in widths.items()}

    def line(row: Mapping[str, str]) -> str:
        cells = (row[key].ljust(width) if is_text[key] else row[key].rjust(width) for key, width in widths.items())
        return f"| {' | '.join(cells)} |"

    parts = ["\n".join(map(line, [{key: key for key in widths}, rule, *body]))]
    if ratios:
        worst = min(ratios, key=ratios.__getitem__)
        parts.append(
            f"Speed-up over {len(ratios)} of {len(cases)} cases: {statistics.geometric_mean(ratios.values()):.2f} in "
            f"geometric mean, and {ratios[worst]:.2f} at least ({worst})."
        )
    if stored:
        parts.append("* Stored figures from an earlier run. This mixed table is not stored.")
    return "\n\n".join([*parts, *problems(suite, rows)])


def summary(ratios: Mapping[str, Collection[float]]) -> str:
    """A line for each suite, from its title and its speed-ups."""
    lines = ["| Suite | Cases | Geometric mean | Least |", "|---|---:|---:|---:|"]
    for title, own in ratios.items():
        lines += (
            [f"| {title} | {len(own)} | {digits(statistics.geometric_mean(own))} | {digits(min(own))} |"] if own else []
        )
    return "\n".join(lines)


def describe(machines: Mapping[str, Mapping[str, Any]]) -> str:
    """A line for each machine, with the suites that it ran."""
    suites: dict[str, list[str]] = {}
    for suite, machine in machines.items():
        versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items() if version)
        suites.setdefault(f"{machine['cores']} cores of {machine['processor']}; {versions}", []).append(f"`{suite}`")
    return "\n".join(f"- {text}. It ran {', '.join(names)}." for text, names in suites.items())


def rewrite(page: Path, texts: Mapping[str, str]) -> None:
    """Puts each text between the markers `<!-- table:NAME -->` and `<!-- /table -->`, where the page has them."""

    def filled(match: re.Match[str]) -> str:
        return f"<!-- table:{match[1]} -->\n\n{texts[match[1]]}\n\n<!-- /table -->" if match[1] in texts else match[0]

    if page.exists():
        marked = re.compile(r"<!-- table:(\S+) -->.*?<!-- /table -->", re.DOTALL)
        page.write_text(marked.sub(filled, page.read_text(encoding="utf-8")), encoding="utf-8")
