"""The results of checking claims, as text, as JSON and as HTML."""

from __future__ import annotations

import dataclasses
import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib import resources
from typing import Any

import jinja2

from .typeset import latex, mathml, plain, prose_as_html, prose_as_text

# A page that holds this is symgrad's own, and may be replaced.
SIGNATURE = '<meta name="generator" content="symgrad prove">'


@dataclasses.dataclass
class Result:
    """What checking a claim found. `steps` gives the cases in which each step held, and `values` a counterexample."""

    claim: Any
    status: str = "failed"
    reason: str = ""
    steps: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    rejected: list[str] = dataclasses.field(default_factory=list)
    values: tuple[Any, Any] | None = None

    @property
    def as_stated(self) -> bool:
        return self.status == self.claim.expected

    def _repr_html_(self) -> str:
        page: Any = _template().make_module({"topics": {}, "signature": SIGNATURE})
        return str(page.article(self))


def summary(results: Iterable[Result]) -> str:
    return ", ".join(f"{count} {status}" for status, count in Counter(result.status for result in results).items())


def counterexample(result: Result) -> str | None:
    if result.values is None:
        return None
    true, false = map(latex, result.values)
    return f"For {result.claim.case}, the true value is ${true}$ and this form gives ${false}$."


def _steps(result: Result) -> list[str]:
    return [says + (f" Checked for {'; '.join(cases)}." if cases else "") for says, cases in result.steps.items()]


def sections(result: Result) -> dict[str, Sequence[str]]:
    """All that there is to say of a result besides its statement, by heading."""
    claim, case = result.claim, counterexample(result)
    found = {
        "Hypotheses": claim.hypotheses,
        "Scope": [] if case else [claim.scope],
        "Steps": _steps(result),
        "Assumed": claim.assumes,
        "Conventions": claim.conventions,
        "Mutants rejected": result.rejected,
        "Counterexample": [case] if case else [],
    }
    return {heading: items for heading, items in found.items() if items}


def _details(result: Result) -> Iterator[str]:
    yield f"  {result.claim.title}"
    yield from (f"      {plain(line)}" for line in result.claim.statement)
    for heading, items in sections(result).items():
        yield f"  {heading}"
        yield from (f"    - {prose_as_text(item)}" for item in items)
    if result.claim.expected == "refuted":
        yield f"  The true form is {result.claim.correct.name}."
    yield ""


def as_text(results: Sequence[Result], show: bool) -> str:
    """A line for each claim, and with `show` its statement and proof."""
    width = max(len(result.claim.name) for result in results)
    lines = []
    for result in results:
        note = prose_as_text(result.reason or ("" if show else counterexample(result) or result.claim.scope))
        lines.append(f"{result.claim.name:{width}}  {result.status:7}  {note}".rstrip())
        lines.extend(_details(result) if show else [])
    return "\n".join([*lines, summary(results)])


def _row(result: Result) -> dict[str, Any]:
    claim, case = result.claim, counterexample(result)
    texts = {
        "hypotheses": claim.hypotheses,
        "assumes": claim.assumes,
        "conventions": claim.conventions,
        "steps": _steps(result),
        "mutants_rejected": result.rejected,
    }
    return {
        "name": claim.name,
        "status": result.status,
        "expected": claim.expected,
        "reason": result.reason or None,
        "title": claim.title,
        "statement": list(claim.statement),
        "scope": claim.scope,
        **{key: list(map(prose_as_text, items)) for key, items in texts.items()},
        "counterexample": case and prose_as_text(case),
    }


def as_json(results: Sequence[Result]) -> str:
    return json.dumps(list(map(_row, results)), indent=2)


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(mathml=mathml, prose=prose_as_html, sections=sections, summary=summary)
    return environment.from_string((resources.files("symgrad.templates") / "proofs.html.j2").read_text("utf-8"))


def as_page(topics: Mapping[str, Sequence[Result]]) -> str:
    """One page that needs no other file, no script and no network."""
    return _template().render(topics=topics, signature=SIGNATURE)
