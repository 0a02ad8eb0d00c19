"""An unchanged model is not derived again, and any other is: a stale record would be a wrong number in silence."""

import concurrent.futures
import dataclasses
import linecache
import os
import shutil
import sys
import textwrap
import uuid
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import sympy
from damage import DAMAGE
from modules import ROOT, output_of, start

import symgrad as sg
from symgrad import pipeline
from symgrad.codegen import cache, records
from symgrad.codegen.bundling import readings
from symgrad.codegen.records import Records
from symgrad.generation import source_text
from symgrad.ir.digest import digest_of
from symgrad.loading import find_models
from symgrad.process import installation
from symgrad.proofs import derivation
from symgrad.proofs.verify import VerificationError

MODEL = """
RATE, TABLE = 0.1, np.array([1.0, 2.0, 3.0])

def helper(u):
    return sg.tanh(u) ** 2

class Edited(sg.Model, dtype="float64"):
    "A model to edit."
    D = sg.size()
    W, a, unread = sg.param(3, D), sg.param(lower=0, init=0.5), sg.param(2, init=START)
    x, label, h = sg.series(D), sg.series(index=3), sg.state(3)
    z = sg.normal(a, std=1, estimator=ESTIMATOR)
    h.init = 1
    h.next = helper(W @ x + RATE * h) + TABLE * x[OFFSET]  # The cell.
    y = sg.output(sg.lag(h, LAG))
    loss = h[label] * z - SQUASH(a)
"""
GLOBALS = {"START": [1.0, 2.0], "ESTIMATOR": "reparam", "OFFSET": 1, "LAG": 1, "SQUASH": sympy.sin}
EDITS = {
    "a helper": ("** 2", "** 3"),
    "a helper's function": ("sg.tanh(u)", "sg.sin(u)"),
    "a constant's last bit": ("0.1,", "0.10000000000000002,"),
    "an entry of a table": ("2.0, 3.0", "2.5, 3.0"),
    "the order of a table": ("1.0, 2.0, 3.0", "2.0, 1.0, 3.0"),
    "the class's name": ("class Edited", "class Other"),
    "the docstring": ("to edit", "to change"),
    "a class keyword": ("float64", "float32"),
    "a size's name": ("D", "E"),
    "a parameter's name": ("unread", "idle"),
    "a bound": ("lower=0", "lower=-1"),
    "a start": ("h.init = 1", "h.init = 2"),
    "a quoted comment": ("The cell", "A cell"),
    "the line numbers": ("def helper", "\ndef helper"),
    # These leave every line as it is.
    "a start from outside": {"START": [1.0, 3.0]},
    "the sign of a zero": {"START": [1.0, -0.0]},
    "a zero": {"START": [1.0, 0.0]},
    "an estimator": {"ESTIMATOR": "score"},
    "a position": {"OFFSET": 2},
    "a lag": {"LAG": 2},
    "a function": {"SQUASH": sympy.cos},
}


def model_in(text, file="recorded.py", **names):
    """As if it were imported from a file of that name."""
    linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
    exec(compile(text, file, "exec"), scope := {"sg": sg, "np": np, "__name__": "model", **GLOBALS, **names})
    return list(scope.values())[-1]


def digest(*arguments, **names):
    return digest_of(model_in(*arguments, **names).__specification__)


def test_every_edit_gives_another_digest():
    digests = {
        name: digest(MODEL, **edit) if isinstance(edit, dict) else digest(MODEL.replace(*edit))
        for name, edit in EDITS.items()
    }
    digests |= {"the file's name": digest(MODEL, "other.py"), "none": digest(MODEL)}
    assert None not in digests.values()
    assert list({value: name for name, value in digests.items()}.values()) == list(digests)
    assert digest(MODEL) == digest(MODEL, "elsewhere/recorded.py") == digests["none"]


def test_the_bundled_models_can_all_be_read():
    names = [path.stem for path in (ROOT / "symgrad" / "models").glob("[a-z]*.py")]
    digests = [digest_of(model.__specification__) for model in find_models(*names)]
    assert None not in digests and len(set(digests)) == len(digests) >= len(names)


@pytest.mark.parametrize("stranger", [object(), np.ones(2), sympy.Function("f")(1), type("Own", (tuple,), {})()])
def test_a_model_that_holds_anything_unknown_has_no_digest(stranger):
    assert digest_of(dataclasses.replace(model_in(MODEL).__specification__, options={"new": stranger})) is None


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Records are kept, although the tests have patched the compiler."""
    monkeypatch.delenv("SYMGRAD_AFRESH")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setattr(installation, "_is_patched", lambda: False)
    monkeypatch.setattr(installation, "_AT_IMPORT", (installation._own_stamps(), installation._library_stamps()))
    return tmp_path / "symgrad" / "work-records"


@pytest.fixture
def generations(folder, monkeypatch):
    """What is asked of the pipeline, which here only gives a new text each time."""
    monkeypatch.setattr(pipeline, "verified_text", counted := mock.Mock(side_effect=lambda *_: uuid.uuid4().hex * 9))
    return counted


def test_each_option_has_a_record_of_its_own(generations):
    options = [{}, {"backend": "numpy"}, {"dtype": "float32"}, {"sizes": {"D": 3}}, {"sizes": {"D": 4}}]
    first, again = ([source_text(model_in(MODEL), **own) for own in [*options, {"layouts": ("wide",)}]] for _ in "12")
    assert first == again and generations.call_count == len(set(first)) == 6


def test_a_failure_leaves_no_record(generations, folder):
    generations.side_effect = VerificationError("wrong", "", "")
    for _ in range(2):
        with pytest.raises(VerificationError):
            source_text(model_in(MODEL))
    assert not folder.exists()


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_record_is_made_again(generations, folder, damage):
    source_text(model_in(MODEL), "numpy")
    (other,) = folder.iterdir()
    before = source_text(model_in(MODEL))
    (own,) = set(folder.iterdir()) - {other}
    own.write_bytes(DAMAGE[damage](own.read_bytes(), other.read_bytes()))
    assert before != source_text(model_in(MODEL)) == source_text(model_in(MODEL))
    assert generations.call_count == 3


def test_a_folder_that_cannot_be_written_costs_only_time(generations, folder):
    folder.parent.write_text("A file is in the way.")
    assert source_text(model_in(MODEL)) != source_text(model_in(MODEL))


def test_afresh_reads_and_writes_nothing(generations, folder, monkeypatch):
    kept = source_text(model_in(MODEL))
    monkeypatch.setenv("SYMGRAD_AFRESH", "1")
    assert source_text(model_in(MODEL)) != kept
    monkeypatch.delenv("SYMGRAD_AFRESH")
    assert source_text(model_in(MODEL)) == kept


def test_a_reader_never_meets_part_of_a_record(folder):
    values = [str(k) * 200_000 for k in range(4)]
    Records().keep({"subject": values[0]})

    def write_and_read(value):
        (own := Records()).keep({"subject": value})
        return own.get("subject")

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert set(pool.map(write_and_read, values * 5)) <= set(values)


def test_what_was_used_longest_ago_goes_first(folder, monkeypatch):
    monkeypatch.setattr(records, "MOST_BYTES", 2 * 4096)
    (own := Records()).keep(dict.fromkeys("abc", "value"))
    (draft := folder / f".{'0' * 64}.{'0' * 32}").write_text("Its writer was killed.")
    (foreign := folder / "notes.txt").write_text("Not ours.")
    for age, path in enumerate([*map(own._path, "cba"), draft, foreign], 2):
        os.utime(path, (when := path.stat().st_mtime - age * cache.SETTLING_SECONDS, when))
    own.get("a")
    own.keep({"d": "value"})
    assert set(folder.iterdir()) == {foreign, *map(own._path, "acd")}


def test_a_proof_is_checked_once_unless_it_fails(folder, monkeypatch):
    class Sine(sg.Model, backend="numpy"):
        a = sg.param()
        loss = sg.sin(a)

    monkeypatch.setattr(derivation, "rule_status", status := mock.Mock(return_value="failed"))
    for _ in range(2):
        with pytest.raises(VerificationError, match="fails its proof"):
            source_text(Sine)
    status.return_value = "proved"
    source_text(Sine)
    status.reset_mock()
    assert "derivative-sin: proved" in source_text(Sine, dtype="float32") and not status.called


def test_the_recorded_support_code_is_cut_anew_for_each_model(folder):
    def cuts(own, truth):
        parts = [(x, method) for x in own.library.defining["Interface"] for method in (None, *x.methods)]
        return [own.of(*part, {"model.has_time": truth}) for part in parts]

    with_time = cuts(first := readings.Readings(), True)
    first.keep()
    with mock.patch.object(readings, "read_library", None):
        later = readings.Readings()
    assert cuts(later, True) == with_time != cuts(later, False) == cuts(first, False)


PROGRAM = """
import sys
import symgrad as sg
{patch}
class Power(sg.Model, backend="numpy"):
    a = sg.param()
    loss = a ** int(sys.argv[1])

module = sg.compile(Power)
print(module.gradient({{"a": 2}}).loss, module.DESCRIPTION.fingerprint, "symgrad.calculus.entry_points" in sys.modules)
print(sg.__file__)
"""


@pytest.fixture
def run(tmp_path):
    """Starts processes with one cache, on a copy of symgrad in `tmp_path`. Each gives its loss and its module."""
    for part, place in (("symgrad", "symgrad"), ("templates", "symgrad/templates")):
        shutil.copytree(ROOT / part, tmp_path / place)

    def run(*powers, patch="", **variables):
        (tmp_path / "program.py").write_text(PROGRAM.format(patch=textwrap.dedent(patch)))
        variables |= {"XDG_CACHE_HOME": tmp_path / "cache", "SYMGRAD_AFRESH": ""}
        started = [start("program.py", n, cwd=tmp_path, PYTHONHASHSEED=k, **variables) for k, n in enumerate(powers)]
        outputs = [output_of(process).split(maxsplit=3) for process in started]
        assert {Path(file.strip()).parent for *_, file in outputs} == {tmp_path / "symgrad"}
        return [
            (float(loss), module, "derived" if derived == "True" else "kept") for loss, module, derived, _ in outputs
        ]

    return run


@pytest.mark.program
def test_later_processes_need_no_compiler_until_symgrad_changes(run, tmp_path):
    (loss, square, _), (other, same, _) = run(2, 2)
    assert loss == other == 4 and square == same
    assert run(3, 2) == [(8, mock.ANY, "derived"), (4, square, "kept")]
    # The edit keeps the file's size and its time.
    before = (path := tmp_path / "symgrad" / "templates" / "module.py.j2").stat()
    path.write_bytes(path.read_bytes().replace(b"# Support code", b"# SUPPORT CODE"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    ((_, changed, how),) = run(2)
    assert changed != square and how == "derived"


def test_a_patched_compiler_and_changed_files_have_no_records(run, tmp_path):
    checks = """
    import importlib, pathlib, pkgutil, symgrad.pipeline
    from unittest import mock
    from symgrad.ir import Equations
    from symgrad.ir.operations import elementwise
    from symgrad.process.installation import code_digest

    for part in "ir", "language", "calculus", "proofs", "codegen":
        for module in pkgutil.walk_packages([f"symgrad/{part}"], f"symgrad.{part}."):
            importlib.import_module(module.name)
    usual = code_digest()
    for owner, name in (symgrad.pipeline, "verify"), (Equations, "rebuild"), (elementwise.exp, "adjoint"):
        for other in lambda: None, mock.Mock():
            with mock.patch.object(owner, name, other):
                assert code_digest() is None
    assert usual and code_digest() == usual
    with mock.patch("sympy.__version__", "0"):
        assert code_digest() != usual
    pathlib.Path("symgrad/calculus/expand.py").touch()
    """
    assert run(2, patch=checks)[0][0] == 4
    assert not (tmp_path / "cache" / "symgrad" / "work-records").exists()
