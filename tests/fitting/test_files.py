"""The file that `Fit.save` writes."""

import dataclasses
import signal
import sys

import numpy as np
import pytest
from modules import built, finish, start

import symgrad as sg
from symgrad.ir.digest import loss_digest_of
from symgrad.language.model import specification_of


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


def network(width=2, activation=sg.tanh, decay=0.5, start=0, reverse=False, cut=1, weight=1, is_dressed=False):
    class Net(sg.Model):
        D = sg.size()
        w, x = sg.param(D, width, **({"init": 1, "lower": -9} if is_dressed else {})), sg.series(D)
        h = sg.state(reverse=reverse)
        if is_dressed:
            shown, named = sg.output(2 * (x @ w)), sg.output(x @ w)
        h.init = start
        h.next = activation(decay * h + sg.sum((x @ w)[:cut]))
        loss, penalty = (h.next - 1) ** 2, weight * sg.sum(w**2)

    return Net


def digest(**changes):
    return loss_digest_of(specification_of(network(**changes)))


def test_every_change_to_the_loss_changes_its_digest():
    changes = {"width": 3, "activation": sg.sin, "decay": 0.25, "start": 1, "reverse": True, "cut": 2, "weight": 2}
    assert len({digest(), *(digest(**{name: value}) for name, value in changes.items())}) == len(changes) + 1


def test_an_unchanged_loss_keeps_its_digest_so_that_saved_runs_resume():
    assert digest() == digest(is_dressed=True) == "dfb45aabe9dd355a"


def test_a_model_of_the_same_names_resumes_only_with_the_same_shapes_and_equations(tmp_path):
    def run(module, params=None, **options):
        return sg.fit(module, params, x=np.ones((4, 3)), progress=False, **options)

    module, path = built(network(), "numpy"), tmp_path / "run.npz"
    run(module, start := module.init(D=3, seed=0)).save(path)
    for other, reason in [(network(width=3), r"w has .*\(3, 2\).*\(D, 3\)"), (network(decay=1), "other equations")]:
        with pytest.raises(ValueError, match=rf"run\.npz is another model's.*{reason}"):
            run(built(other, "numpy"), resume=path)
    same = sg.compile(network(is_dressed=True), "numpy", "float32", sizes={"D": 3})
    np.testing.assert_allclose(run(same, resume=path).params["w"], run(module, start, epochs=2).params["w"], rtol=1e-5)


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
