"""The file that `Fit.save` writes."""

import dataclasses
import signal
import sys

import numpy as np
import pytest
from modules import built, finish, start

import symgrad as sg


class Line(sg.Model):
    w, x = sg.param(2), sg.data(2)
    loss = (w @ x - 1) ** 2


def fit(params=None, model=Line, **options):
    return sg.fit(built(model, "numpy"), params, x=np.eye(2), progress=False, **options)


@pytest.fixture
def path(tmp_path):
    fit({"w": [1, 2], "other.b": 3.0}, epochs=2).save(path := tmp_path / "run")
    return path


def test_the_file_is_an_npz_of_plain_arrays_under_the_name_given(path):
    assert [file.name for file in path.parent.iterdir()] == ["run"]
    with np.load(path, allow_pickle=False) as stored:
        arrays = dict(stored)
    loaded = sg.Fit.load(str(path))
    assert arrays["symgrad_fit_format"] == 1 and loaded.epochs == len(loaded.losses) == 2
    np.testing.assert_equal(loaded.params, {"w": arrays["params/w"], "other.b": 3})


def test_what_is_no_array_is_left_out_with_a_warning(path):
    with pytest.warns(UserWarning, match="'notes'"):
        fit({"w": [1, 2], "notes": {"a": 1}}).save(path)
    assert list(sg.Fit.load(path).params) == ["w"]


def test_a_file_that_is_cut_short_is_refused(path):
    content = path.read_bytes()
    for length in [0, 2, *range(5, len(content), 97), len(content) - 1]:
        path.write_bytes(content[:length])
        with pytest.raises(ValueError, match="cut short"):
            fit(resume=path)


@pytest.mark.parametrize("stride", [11, pytest.param(1, marks=pytest.mark.slow)])
def test_a_wrong_byte_is_refused_or_changes_nothing(path, stride):
    content, whole, refused = path.read_bytes(), dataclasses.asdict(sg.Fit.load(path)), 0
    for place in range(0, len(content), stride):
        path.write_bytes(content[:place] + bytes([content[place] ^ (1 << place % 8)]) + content[place + 1 :])
        try:
            np.testing.assert_equal(dataclasses.asdict(sg.Fit.load(path)), whole)
        except ValueError as error:
            assert "damaged" in str(error)
            refused += 1
    assert refused > len(content) // stride // 2


def test_other_files_are_refused_with_the_reason(path):
    with np.load(path) as stored:
        arrays = dict(stored)
    for changed, reason in [
        (arrays | {"symgrad_fit_format": 2}, "format 2, from a later symgrad"),
        (arrays | {"params/w": np.array([print])}, "damaged"),
        ({"w": np.ones(2)}, "not a file that Fit.save wrote"),
    ]:
        np.savez(other := path.with_name("other.npz"), **changed)
        with pytest.raises(ValueError, match=reason):
            fit(resume=other)
    path.write_text("w = 1, 2")
    with pytest.raises(ValueError, match=r"not a file that Fit\.save wrote"):
        fit(resume=path)
    with pytest.raises(FileNotFoundError):
        fit(resume=path.with_name("absent.npz"))


def test_another_models_file_is_refused(path):
    class Curve(sg.Model):
        w, x = sg.param(2), sg.data(2)
        loss = (w @ x**2) ** 2

    class Line(sg.Model):
        w, c, x = sg.param(2), sg.param(), sg.data(2)
        loss = (w @ x - c) ** 2

    for model, reason in [(Curve, "it trained Line, this module is Curve"), (Line, "differ in c")]:
        with pytest.raises(ValueError, match=f"another model's.*{reason}"):
            fit(model=model, resume=path)


KILLED = """
import os, signal, sys, numpy as np
from symgrad.fitting.results import Fit

fit, write, written = Fit.load(sys.argv[1]), np.lib.format.write_array, []
fit.params["w"] = np.zeros(10**5)

def dying(file, array, **options):
    write(file, array, **options)
    if array.size == 10**5:
        os.kill(os.getpid(), signal.SIGKILL)

np.lib.format.write_array = dying
fit.save(sys.argv[1])
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_a_save_that_is_killed_leaves_the_old_file_whole(path):
    content = path.read_bytes()
    assert finish(start("-c", KILLED, path)).returncode == -signal.SIGKILL
    (draft,) = set(path.parent.iterdir()) - {path}
    assert draft.stat().st_size > 10**5 and path.read_bytes() == content
    assert fit(resume=path).epochs == 3
