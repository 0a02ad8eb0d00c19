"""generated/ holds what the bundled models give today. `make generated`, or `--update-generated`, rewrites it."""

import difflib
import itertools

import pytest
from modules import ROOT

import symgrad as sg
from symgrad.loading import bundled_names, find_models

FOLDER = ROOT / "generated"


@pytest.mark.parametrize("name", bundled_names())
def test_the_committed_module_is_up_to_date(name, tmp_path, pytestconfig):
    (model,) = find_models(name)
    fresh, committed = sg.generate(model, tmp_path), FOLDER / f"{name}.py"
    assert fresh.name == committed.name
    if pytestconfig.getoption("--update-generated"):
        FOLDER.mkdir(exist_ok=True)
        committed.write_bytes(fresh.read_bytes())
    old, new = (path.read_text(encoding="utf-8").splitlines() if path.exists() else [] for path in (committed, fresh))
    if difference := list(itertools.islice(difflib.unified_diff(old, new, "committed", "fresh", lineterm=""), 60)):
        pytest.fail("\n".join([f"generated/{name}.py is out of date: run `make generated`", *difference]), False)


def test_the_folder_holds_nothing_else():
    # An __init__.py in particular would hide a user's own folder of this name.
    assert {path.stem for path in FOLDER.glob("*.py")} <= set(bundled_names())
