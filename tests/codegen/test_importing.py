"""However a module is imported, it stands alone, runs its own code, and is compiled only once."""

import os
import shutil
import sys
from pathlib import Path

import pytest
from modules import COUNTING, built, imported, printed

import symgrad as sg

pytestmark = pytest.mark.afresh


def line(factor):
    class Line(sg.Model):
        a, x = sg.param(), sg.series()
        loss = factor * a * x

    return Line


#: Prints the factor of the module that some lines import as `line`, and whether it had to compile.
USE = """
import sys
sys.modules["symgrad"] = sys.modules["sympy"] = sys.modules["numba"] = None
{}
gradient = line.gradient
COUNTING
print(int(gradient({{"a": 1}}, x=[1, 0]).loss), len(made) > 0)
""".replace("COUNTING", COUNTING)
IMPORTS = {
    "from_its_package": "from generated import line",
    "from_its_folder": "sys.path.insert(0, 'generated'); import line",
    "not_in_sys_modules": (
        "import importlib.util as util; spec = util.spec_from_file_location('other', 'generated/line.py'); "
        "spec.loader.exec_module(line := util.module_from_spec(spec))"
    ),
}


def use(folder, how="from_its_package", **variables):
    return printed(USE.format(IMPORTS[how]), cwd=folder, **variables).split()


def test_a_later_process_compiles_nothing_under_any_import_name(tmp_path):
    sg.generate(line(2), tmp_path / "generated")
    assert use(tmp_path, "not_in_sys_modules") == ["2", "True"]
    for how in IMPORTS:
        assert use(tmp_path, how) == ["2", "False"]


def test_generating_the_same_text_again_keeps_the_machine_code(tmp_path):
    path = sg.generate(line(2), tmp_path)
    imported(path).gradient({"a": 1}, x=[1, 0])
    files = {file: file.stat().st_mtime_ns for file in tmp_path.rglob("*")}
    sg.generate(line(2), tmp_path)
    assert {file: file.stat().st_mtime_ns for file in tmp_path.rglob("*")} == files


def test_no_stale_code_runs_from_a_file_with_the_same_size_and_time(tmp_path):
    sizes = set()
    for factor in (4, 5):
        path = sg.generate(line(factor), tmp_path / "generated")
        os.utime(path, (86400, 86400))
        sizes.add(path.stat().st_size)
        assert use(tmp_path) == [str(factor), "True"]
        assert list(path.parent.glob("__pycache__/line.*.pyc"))
    assert len(sizes) == 1


def test_a_module_replaced_after_it_was_imported_does_not_spoil_its_successor(tmp_path):
    old = imported(sg.generate(line(2), tmp_path))
    new = imported(sg.generate(line(3), tmp_path))
    assert [module.gradient({"a": 1}, x=[1, 0]).loss for module in (old, new, imported(new.__file__))] == [2, 3, 3]


def test_a_folder_and_a_home_where_nothing_can_be_written(tmp_path):
    # Permissions do not bind root, but nobody can make a folder where there is a file.
    sg.generate(line(2), tmp_path / "generated")
    (blocked := tmp_path / "generated" / "__pycache__").touch()
    assert use(tmp_path, HOME=blocked, XDG_CACHE_HOME=blocked) == ["2", "True"]


def test_a_damaged_cache_is_compiled_again(tmp_path, monkeypatch):
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    path = sg.generate(line(2), tmp_path)
    imported(path).gradient({"a": 1}, x=[1, 0])
    (code,) = tmp_path.glob("__pycache__/line.*.nbc")
    code.write_bytes(code.read_bytes()[:100])
    assert imported(path).gradient({"a": 1}, x=[1, 0]).loss == 2


@pytest.mark.skipif(sys.platform == "win32", reason="limits the size of files")
def test_a_disk_too_full_for_the_cache(tmp_path):
    sg.generate(line(2), tmp_path / "generated")
    limit = "from generated import line; import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
    assert printed(USE.format(limit), cwd=tmp_path).split() == ["2", "True"]


def test_a_module_runs_after_its_file_is_gone(tmp_path):
    module = imported(sg.generate(line(2), tmp_path / "generated"))
    shutil.rmtree(tmp_path / "generated")
    assert module.gradient({"a": 1}, x=[1, 0]).loss == 2


def test_twenty_modules_of_one_name_live_in_one_process(tmp_path):
    paths = [sg.generate(line(factor), tmp_path / str(factor)) for factor in range(1, 21)]
    # The second round loads from disk what the first compiled.
    modules = [imported(path) for path in paths * 2]
    for _ in range(2):
        assert [module.forward({"a": 1}, x=[1, 0]).loss for module in modules] == [*range(1, 21)] * 2


def test_the_numpy_back_end_needs_only_numpy(tmp_path):
    sg.generate(line(2), tmp_path, backend="numpy")
    program = """
        import sys
        sys.modules.update(dict.fromkeys(["symgrad", "sympy", "numba", "llvmlite", "scipy"]))
        import line
        print(line.gradient({"a": 1}, x=[1, 0]).loss)
    """
    assert float(printed(program, cwd=tmp_path)) == 2


def test_compile_keeps_one_module_for_each_text_and_mends_its_file():
    module = sg.compile(line(7), backend="numpy")
    assert module.__file__.startswith(os.environ["XDG_CACHE_HOME"])
    Path(module.__file__).write_text("raise SystemExit")
    assert sg.compile(line(7), backend="numpy") is module is not built(line(8), "numpy")
    assert imported(module.__file__).forward({"a": 1}, x=[1, 0]).loss == 7
