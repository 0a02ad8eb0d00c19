"""The command line: what it writes and prints, and that a user's mistake gives a message and no traceback."""

import codecs
import signal
from pathlib import Path

import pytest
from modules import finish, imported, printed, start

from symgrad.cli import main
from symgrad.loading import bundled_names

HEAD = "import sympy\nimport symgrad as sg\n"
SCALED = "class Scaled(sg.Model):\n    Δ = sg.size()\n    λ = sg.param(Δ)\n    loss = 3 * sg.sum(λ)\n"
SQUARE = "class Square(sg.Model, dtype='float32', backend='numpy'):\n    a = sg.param()\n    loss = a**2\n"


@pytest.fixture
def symgrad(tmp_path, monkeypatch, capsys):
    """Runs a command in an empty folder. Gives its status, and what it printed on either stream."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        try:
            status = main(arguments)
        except SystemExit as stop:
            status = stop.code
        return status, "".join(capsys.readouterr())

    return run


def write(text, name="model.py"):
    Path(name).write_text(HEAD + text, encoding="utf-8")


def written():
    return sorted(path.name for path in Path("generated").glob("*"))


def test_generate_takes_bundled_names_files_and_classes(symgrad):
    write(SCALED + SQUARE)
    assert symgrad("generate", "model.py:Square") == (0, f"{Path('generated/square.py')}\n")
    assert written() == ["square.py"]
    assert symgrad("generate", "garch", "model.py")[0] == 0
    assert written() == ["garch.py", "scaled.py", "square.py"]


def test_a_model_named_twice_is_generated_once(symgrad):
    write(SQUARE)
    assert symgrad("generate", "model.py", "model.py:Square") == (0, f"{Path('generated/square.py')}\n")


def test_a_model_that_a_file_only_imports_is_not_generated(symgrad):
    write(SQUARE, "beside_the_model.py")
    write("from beside_the_model import Square\n" + SCALED + "if __name__ == '__main__':\n    raise SystemExit(9)")
    assert symgrad("generate", "model.py")[0] == 0
    assert written() == ["scaled.py"]


def test_options_override_class_keywords(symgrad):
    write(SQUARE)
    for options, described in [
        ((), "float32, on numpy"),
        (("--dtype=float64", "--backend=numba"), "float64, on numba"),
    ]:
        assert symgrad("generate", "model.py", "-o", "a/b", *options)[0] == 0
        assert described in imported("a/b/square.py").__doc__


def test_size_goes_to_the_models_that_have_it(symgrad):
    write(SCALED + SQUARE)
    assert symgrad("generate", "model.py", "--size", "Δ=5")[0] == 0
    assert imported("generated/scaled.py").init()["λ"].shape == (5,)


def test_a_model_file_with_a_bom_crlf_greek_names_and_a_space_in_its_path(symgrad):
    write(SCALED)
    Path("my models").mkdir()
    Path("my models/a b.py").write_bytes(codecs.BOM_UTF8 + (HEAD + SCALED).replace("\n", "\r\n").encode())
    assert symgrad("generate", "model.py")[0] == symgrad("generate", "my models/a b.py:Scaled", "-o", "o t")[0] == 0
    assert Path("o t/scaled.py").read_bytes() == Path("generated/scaled.py").read_bytes()


def test_models_lists_each_and_prints_a_file_to_start_from(symgrad):
    assert [line.split()[0] for line in symgrad("models")[1].splitlines()] == bundled_names()
    Path("mine.py").write_text(symgrad("models", "garch")[1], encoding="utf-8")
    assert symgrad("generate", "mine.py", "-o", "mine")[0] == symgrad("generate", "garch")[0] == 0
    assert Path("mine/garch.py").read_bytes() == Path("generated/garch.py").read_bytes()


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("", "COMMAND"),
        ("generate lsmt", "lstm"),
        ("generate missing.py", "missing.py"),
        ("generate .", "neither a file nor"),
        ("generate model.py:Scald", "Scaled"),
        ("generate model.py --size H=3", "no size 'H'"),
        ("generate model.py --size Δ=0", "positive"),
        ("generate model.py --size Δ", "H=128"),
        ("generate model.py --dtype half", "float32"),
        ("generate model.py -o model.py", "model.py"),
        ("generate model.py -o generated/mine.py", "expected a folder"),
        ("generate model.py scaled.py", "rename one"),
        ("generate scaled.py -o .", "not written by symgrad"),
        ("derive missing", "missing"),
        ("check missing", "missing"),
        ("models missing", "garch"),
    ],
)
def test_a_mistake_in_the_command(symgrad, command, words):
    write(SCALED)
    write(SCALED, "scaled.py")
    status, message = symgrad(*command.split())
    assert status != 0
    assert words in message
    assert not written()
    assert Path("scaled.py").read_text(encoding="utf-8") == HEAD + SCALED


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("loss = a*a^2", "`**`"),
        ("loss = sympy.sin(a)^2", "`**`"),
        ("loss = max(sympy.sin(a), 0)", "`sg.Max`"),
        ("loss = math.exp(sympy.sin(a))", "`sg`"),
        ("N = sg.size(); loss = a * math.sqrt(2 * N)", "`sg`"),
        ("N = sg.size(); loss = a * np.log(2 * N)", "`sg`"),
        ("N = sg.size(); loss = a * (2 * N) ^ 2", "`**`"),
        ("loss = tanh(a)", "tanh"),
        ("loss = sg.tahn(a)", "`sg.tanh`"),
        ("loss = (a", "SyntaxError"),
    ],
)
def test_a_mistake_in_the_file_points_at_its_line(symgrad, line, words):
    write(f"import math, numpy as np\nclass Wrong(sg.Model):\n    a, v = sg.param(), sg.param(2)\n    {line}\n")
    status, message = symgrad("generate", "model.py")
    assert status == 1
    assert "model.py, line 6" in message
    assert words in message
    assert not written()


def test_a_file_without_a_model(symgrad):
    write("")
    assert symgrad("generate", "model.py") == (1, "symgrad: model.py defines no class that derives from sg.Model\n")


def test_the_program_exits_non_zero_without_a_traceback(tmp_path):
    (tmp_path / "model.py").write_text(HEAD + SCALED.replace("sg.sum", ""), encoding="utf-8")
    done = finish(start("-m", "symgrad", "generate", "model.py", cwd=tmp_path))
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith("symgrad: model.py, line 6, in `loss`")
    assert "Traceback" not in done.stderr


def test_ctrl_c_ends_the_program_by_its_signal_without_a_traceback(tmp_path):
    (tmp_path / "model.py").write_text("print('begun')\nraise KeyboardInterrupt")
    done = finish(start("-m", "symgrad", "generate", "model.py", cwd=tmp_path))
    assert (done.returncode, done.stdout, done.stderr) == (-signal.SIGINT, "begun\n", "")


def test_help_imports_nothing_heavy():
    program = """
        import contextlib, sys, symgrad.cli
        with contextlib.suppress(SystemExit):
            symgrad.cli.main(["--help"])
        print([name for name in ("numpy", "sympy", "numba", "jinja2") if name in sys.modules])
    """
    text = printed(program)
    assert "generate" in text
    assert text.endswith("[]\n")
