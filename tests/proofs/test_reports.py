"""`symgrad prove`, and how claims and verdicts display."""

import json
import re
from pathlib import Path

import pytest
import sympy as sp

from symgrad.ir.operations import elementwise
from symgrad.proofs import report
from symgrad.proofs.catalogue import CLAIMS
from symgrad.proofs.command import run
from symgrad.proofs.identity import Verdict
from symgrad.proofs.rules import rule_claims
from symgrad.proofs.typeset import mathml, plain

PAIR = ["bonnet", "generator-drift-plus-sign"]


@pytest.mark.program
def test_the_whole_library_as_json_and_as_a_page(capsys, tmp_path):
    assert run([], False, True, tmp_path / "new" / "proofs.html") == 0
    rows = json.loads(capsys.readouterr().out)
    assert [row["name"] for row in rows] == list(CLAIMS)
    for row in rows:
        assert row["status"] == row["expected"]
        assert row["scope"]
        assert row["counterexample"] if row["status"] == "refuted" else row["mutants_rejected"]
    page = (tmp_path / "new" / "proofs.html").read_text("utf-8")
    assert re.findall(r'<article id="(.*?)"', page) == list(CLAIMS)
    assert not re.search(r"<script|<link|src=|https?:|url\(", page)
    assert not re.search(r"\\[a-zA-Z]|\$", page), "some LaTeX was not typeset"


def test_text(capsys):
    assert run(PAIR, False, False, None) == 0
    lines = capsys.readouterr().out.splitlines()
    assert lines[0].split()[:2] == ["bonnet", "proved"]
    assert lines[1].endswith("the true value is 1/r and this form gives −1/r.")
    assert lines[2] == "1 proved, 1 refuted"
    run(PAIR, True, False, None)
    shown = capsys.readouterr().out
    assert all(word in shown for word in ("Hypotheses", "Steps", "Assumed", "Mutants rejected", "Counterexample"))


def test_a_broken_rule_fails_the_command(capsys, monkeypatch, tmp_path):
    monkeypatch.setattr(elementwise.tanh, "own_partials", [elementwise.r])
    assert run(["derivative-tanh", "bonnet"], False, False, tmp_path / "page.html") == 1
    assert "1 failed, 1 proved" in capsys.readouterr().out
    assert "a residual is left" in (tmp_path / "page.html").read_text("utf-8")


def test_an_unknown_name_gets_a_suggestion():
    with pytest.raises(ValueError, match="Did you mean price"):
        run(["Prices"], False, False, None)


def test_only_its_own_page_is_overwritten(tmp_path):
    page, notes = tmp_path / "page.html", tmp_path / "notes.html"
    for name in PAIR:
        run([name], False, False, page)
    assert PAIR[0] not in page.read_text("utf-8")
    notes.write_text("mine")
    for path, message in [
        (notes, "did not write"),
        (tmp_path, "did not write"),
        (notes / "below.html", "Cannot write"),
    ]:
        with pytest.raises(ValueError, match=message):
            run(PAIR, False, False, path)
    assert notes.read_text() == "mine"


def test_a_claim_displays_as_mathematics():
    assert r"\nabla_\mu" in CLAIMS["bonnet"]._repr_latex_()
    assert "False" in CLAIMS[PAIR[1]]._repr_latex_()
    fragment = CLAIMS["bonnet"]._repr_html_()
    assert "<math" in fragment
    assert report.SIGNATURE not in fragment


@pytest.mark.parametrize(
    "name", ["<script>alert(1)</script>", "a$$b", r"\href{javascript:0}{x}", "{{", '"""', "&#60;b", "a%_^"]
)
def test_a_users_names_stay_text(name):
    x = sp.Symbol(name)
    verdict = Verdict(sp.Function(name)(x), x, "refuted", "", {x: sp.S.One})
    assert set(re.findall(r"</?(\w+)", verdict._repr_html_())) <= {"math", "mrow", "mi", "mo", "mn", "mtext", "mspace"}
    assert "href=" not in verdict._repr_html_()
    assert not re.search(r"(?<!\\)[$%]|<", verdict._repr_latex_()[2:-2])


def test_typesetting():
    assert plain(r"\frac{a + b}{2 c} - \sqrt{G} h_{t-1}^\top") == "(a + b)/(2c) − √G h_{t−1}ᵀ"
    assert "<mo>&lt;</mo>" in mathml("k < t")


def test_the_docs_name_every_identity():
    docs = (Path(__file__).parents[2] / "docs" / "proofs.md").read_text("utf-8")
    assert [name for name in CLAIMS if name not in rule_claims() and f"`{name}`" not in docs] == []
