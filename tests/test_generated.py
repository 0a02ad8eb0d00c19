"""generated/ and docs/api.md hold what the code gives today. `make generated` rewrites them."""

import difflib
import inspect
import itertools
import runpy

import pytest
from modules import ROOT

import symgrad as sg
from symgrad.loading import bundled_names, find_models

FOLDER = ROOT / "generated"


def assert_up_to_date(path, text, pytestconfig):
    if pytestconfig.getoption("--update-generated"):
        path.write_text(text, encoding="utf-8", newline="")
    old, new = path.read_text(encoding="utf-8").splitlines() if path.exists() else [], text.splitlines()
    if difference := list(itertools.islice(difflib.unified_diff(old, new, "committed", "fresh", lineterm=""), 60)):
        pytest.fail("\n".join([f"{path.relative_to(ROOT)} is out of date: run `make generated`", *difference]), False)


@pytest.mark.parametrize("name", bundled_names())
def test_the_committed_module_is_up_to_date(name, tmp_path, pytestconfig):
    (model,) = find_models(name)
    fresh, committed = sg.generate(model, tmp_path), FOLDER / f"{name}.py"
    assert fresh.name == committed.name
    assert_up_to_date(committed, fresh.read_text(encoding="utf-8"), pytestconfig)


def test_the_page_of_public_names_is_up_to_date(pytestconfig):
    text = runpy.run_path(ROOT / "tools" / "api_page.py")["text"]()
    assert [name for name in sg.__all__ if f"`sg.{name}" not in text] == []
    assert [line for line in text.splitlines() if line.endswith("|  |")] == []
    assert_up_to_date(ROOT / "docs" / "api.md", text, pytestconfig)


def test_help_shows_each_function_under_its_own_name():
    functions = {name: thing for name in sg.__all__ if inspect.isfunction(thing := getattr(sg, name))}
    assert [name for name, function in functions.items() if function.__name__ != name or not function.__doc__] == []


def test_the_folder_holds_nothing_else():
    # An __init__.py in particular would hide a user's own folder of this name.
    assert {path.stem for path in FOLDER.glob("*.py")} <= set(bundled_names())
