"""Generation writes the same whole file every time, or nothing, and never over a file of the user's."""

import signal
import sys
from textwrap import dedent

import pytest
from modules import built, finish, imported, output_of, start

import symgrad as sg
from symgrad.ir.operations import elementwise
from symgrad.models.garch import Garch
from symgrad.proofs.verify import VerificationError

SOURCE = """
import sympy
import symgrad as sg

class Wave(sg.Model):
    N, M = sg.size(), sg.size()
    a, b, c, W = sg.param(N), sg.param(N), sg.param(), sg.param(N, M)
    x, h = sg.series(M), sg.state(N)
    z = sympy.sin(a) * sympy.cos(b) + sympy.Max(a, b, c) * sympy.exp(h) + sympy.tanh(b) / sympy.cosh(c)
    h.next = sg.where(sympy.And(a > 0, b > 0, c > 0), z, W @ x)
    loss = sg.sum(h.next)
"""


class Sine(sg.Model):
    a = sg.param()
    loss = sg.sin(a)


@pytest.mark.program
def test_the_text_is_the_same_under_any_hash_seed(tmp_path):
    (tmp_path / "wave_model.py").write_text(SOURCE)
    program = (
        "import sys, symgrad, wave_model\n"
        "for backend in ('numba', 'numpy'): symgrad.generate(wave_model.Wave, f'{sys.argv[1]}/{backend}', backend)"
    )
    for seed in range(3):
        output_of(start("-c", program, seed, cwd=tmp_path, PYTHONHASHSEED=seed))
    for backend in ("numba", "numpy"):
        assert len({(tmp_path / f"{seed}/{backend}/wave.py").read_bytes() for seed in range(3)}) == 1


def test_the_text_does_not_depend_on_what_the_process_did_before(tmp_path):
    texts = set()
    for _ in range(4):
        exec(SOURCE, namespace := {})
        texts.add(sg.generate(namespace["Wave"], tmp_path).read_bytes())
    assert len(texts) == 1


def test_a_planted_wrong_rule_fails_and_writes_nothing(tmp_path, monkeypatch):
    path = sg.generate(Sine, tmp_path)
    before = path.read_bytes()
    monkeypatch.setattr(elementwise.sin, "own_partials", (1.000001 * elementwise.sin.partial(0),))
    for folder in (tmp_path, tmp_path / "new"):
        with pytest.raises(VerificationError, match="sin"):
            sg.generate(Sine, folder)
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    "change",
    [lambda _: b"", lambda _: b"\xff\xfe not text", lambda text: text[:200], lambda text: text + b"# a note\n"],
    ids=["empty", "binary", "same_header", "edited"],
)
def test_no_file_of_the_users_is_overwritten(tmp_path, change):
    path = sg.generate(Sine, tmp_path, "numpy")
    path.write_bytes(own := change(path.read_bytes()))
    with pytest.raises(FileExistsError, match=r"sine\.py"):
        sg.generate(Sine, tmp_path, "numpy", "float32")
    assert path.read_bytes() == own


def test_a_module_checked_out_with_crlf_is_still_replaced(tmp_path):
    path = sg.generate(Sine, tmp_path, "numpy")
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert imported(sg.generate(Sine, tmp_path, "numpy", "float32")).init()["a"].dtype == "float32"


@pytest.mark.skipif(sys.platform == "win32", reason="limits the size of files")
def test_a_generation_killed_as_it_writes_leaves_the_old_module_whole(tmp_path):
    # The system kills the process when a file passes the limit, which is in the middle of the module.
    program = (
        "import resource, signal, symgrad; from symgrad.models.garch import Garch\n"
        "signal.signal(signal.SIGXFSZ, signal.SIG_DFL); resource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (10000, 10000)); symgrad.generate(Garch, '.')"
    )
    path = sg.generate(Garch, tmp_path, "numpy")
    before = path.read_bytes()
    assert finish(start("-B", "-c", program, cwd=tmp_path)).returncode == -signal.SIGXFSZ
    assert [file.stat().st_size for file in tmp_path.iterdir() if file != path] == [10000]
    assert path.read_bytes() == before
    assert sg.generate(Garch, tmp_path).read_bytes() != before


@pytest.mark.program
def test_two_processes_generate_and_compile_one_model_at_once(tmp_path):
    program = """
        import pathlib, sys, time, symgrad
        from symgrad.models.garch import Garch

        def meet(stage):
            pathlib.Path(f"{stage}.{sys.argv[1]}").touch()
            while len(list(pathlib.Path().glob(f"{stage}.*"))) < 2:
                time.sleep(0.001)

        meet("imported")
        symgrad.generate(Garch)
        from generated import garch
        for module in (garch, symgrad.compile(Garch)):
            meet(module.__name__.replace(".", "_"))
            print(module.gradient(module.init(), y=[1, -2, 3]).loss)
    """
    together = [start("-c", dedent(program), k, cwd=tmp_path, XDG_CACHE_HOME=tmp_path / "cache") for k in range(2)]
    losses = [float(loss) for process in together for loss in output_of(process).split()]
    later, reference = imported(tmp_path / "generated" / "garch.py"), built(Garch, "numpy")
    want = reference.forward(reference.init(), y=[1, -2, 3]).loss
    assert [*losses, later.gradient(later.init(), y=[1, -2, 3]).loss] == pytest.approx([want] * 5, rel=1e-13)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backend": "c"}, "numba or numpy"),
        ({"dtype": "int32"}, "float64 or float32"),
        ({"sizes": {"H": 3}}, "no size 'H'"),
        ({"model": "sine"}, "sg.Model"),
    ],
)
def test_a_bad_option_is_named_and_writes_nothing(tmp_path, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        sg.generate(**{"model": Sine, "directory": tmp_path} | options)
    assert not list(tmp_path.iterdir())
