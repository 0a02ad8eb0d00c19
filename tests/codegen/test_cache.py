"""What is kept on disk is checked before it runs, stays within its bounds, and is never needed for an answer."""

import errno
import importlib.util
import os
import pickle
import sys
import tempfile
import uuid
from pathlib import Path

import numba
import pytest
from damage import DAMAGE
from modules import COUNTING, built, compilations, finish, imported, output_of, printed, start

import symgrad as sg
from symgrad.codegen import cache

pytestmark = pytest.mark.afresh
needs_locks = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX locks")


class Cube(sg.Model):
    a = sg.param()
    loss = a**3


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A cache folder, with bytecode and machine code where they are by default."""
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setattr(sys, "pycache_prefix", None)
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    (tmp_path / "symgrad").mkdir()
    return tmp_path / "symgrad"


def new_name():
    return f"entry_{uuid.uuid4().hex[:16]}"


def text_of(answer):
    return f"{cache.FIRST_WORDS.decode()}\nanswer = {answer}\nfiller = {'x' * 900!r}\n"


def bytecode_of(path):
    return Path(importlib.util.cache_from_source(str(path)))


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("file_of", [Path, bytecode_of])
def test_damaged_source_or_bytecode_is_made_again(folder, file_of, damage):
    name = new_name()
    own, other = (file_of(cache.load(folder, each, text_of(k)).__file__) for k, each in enumerate([name, new_name()]))
    own.write_bytes(DAMAGE[damage](own.read_bytes(), other.read_bytes()))
    del sys.modules[name]
    # A spawned process imports the files by their name.
    for module in (cache.load(folder, name, text_of(0)), imported(folder / f"{name}.py")):
        assert (module.answer, module.filler) == (0, "x" * 900)


def test_sound_bytecode_is_used_both_here_and_by_an_ordinary_import(folder, monkeypatch):
    path = cache.load(folder, name := new_name(), text_of(1)).__file__
    del sys.modules[name]
    with monkeypatch.context() as patch:
        patch.setattr("builtins.compile", None)
        answers = cache.load(folder, name, text_of(1)).answer, imported(path).answer
    assert answers == (1, 1)


def slope_and_compilations(path):
    made = compilations(module := imported(path))
    return module.gradient({"a": 2}).grad["a"], len(made)


def test_damaged_machine_code_is_compiled_again_once(folder):
    path = sg.generate(Cube, folder)
    imported(path).forward({"a": 2})
    (other,) = folder.glob("__pycache__/cube.*.nbc")
    assert slope_and_compilations(path) == (12, 1)
    (own,) = set(folder.glob("__pycache__/cube.*.nbc")) - {other}
    for damage in DAMAGE.values():
        own.write_bytes(damage(own.read_bytes(), other.read_bytes()))
        assert [slope_and_compilations(path) for _ in range(2)] == [(12, 1), (12, 0)]


def test_machine_code_that_cannot_be_kept_is_reported_once_with_what_to_set(folder, monkeypatch, caplog):
    module = imported(sg.generate(Cube, folder))

    refuse_writes(monkeypatch, errno.ENOSPC)
    assert (module.forward({"a": 2}).loss, module.gradient({"a": 2}).grad["a"]) == (8, 12)
    (message,) = caplog.messages
    assert "No space left" in message and "NUMBA_CACHE_DIR" in message


def test_numbas_switches_change_neither_a_result_nor_the_code(folder):
    program = f"""
        import runpy, sys
        gradient = runpy.run_path(sys.argv[1])["gradient"]
        {COUNTING}
        print(gradient(dict(a=2)).grad["a"], len(made) > 0)
    """
    path = sg.generate(Cube, folder)
    switches = {"NUMBA_DISABLE_JIT": 1, "NUMBA_BOUNDSCHECK": 1, "NUMBA_DEBUGINFO": 1, "NUMBA_OPT": 0}
    assert printed(program, path, XDG_CACHE_HOME=folder / "empty", **switches).split() == ["12.0", "True"]
    (code,) = folder.glob("__pycache__/cube.*.nbc")
    with_switches = code.read_bytes()
    code.unlink()
    assert (slope_and_compilations(path), code.read_bytes()) == ((12, 1), with_switches)


def test_an_unusable_folder_says_what_to_set_and_a_temporary_one_serves_until_exit(tmp_path):
    program = """
        import multiprocessing, sys, symgrad as sg
        from symgrad.models.garch import Garch

        module = sg.compile(Garch, backend="numpy")
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            print(pool.apply(module.init) == module.init(), module.__file__)
    """
    (blocked := tmp_path / "file").touch()
    done = finish(start("-c", f"if True:{program}", XDG_CACHE_HOME=blocked))
    is_same, path = done.stdout.split()
    assert (is_same, Path(path).parent.exists()) == ("True", False)
    assert str(blocked) in done.stderr and "set XDG_CACHE_HOME" in done.stderr


def refuse_writes(monkeypatch, number):
    def refuse(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(Path, "write_bytes", refuse)
    monkeypatch.setattr(os, "utime", refuse)


def test_a_full_disk_says_what_to_set(folder, monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    refuse_writes(monkeypatch, errno.ENOSPC)
    with pytest.raises(OSError, match=r"No space left.*set XDG_CACHE_HOME"):
        cache.load(folder, new_name(), text_of(1))


@pytest.mark.filterwarnings("error")
def test_a_read_only_folder_serves_what_it_has(folder, monkeypatch):
    (folder / f"{(name := new_name())}.py").write_bytes(text_of(1).encode())
    refuse_writes(monkeypatch, errno.EROFS)
    assert Path(cache.load(folder, name, text_of(1)).__file__).parent == folder


def aged(path, day, content=None):
    if content is not None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode())
    os.utime(path, (86400 * day, 86400 * day))
    return path


def room_for(monkeypatch, sources, compiled):
    monkeypatch.setattr(cache, "MOST_SOURCE_BYTES", sources * len(text_of(0)))
    monkeypatch.setattr(cache, "MOST_COMPILED_BYTES", compiled)


@needs_locks
def test_what_was_used_longest_ago_goes_first(folder, monkeypatch, tmp_path):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "numba"))
    elsewhere = tmp_path / "numba" / numba.core.caching.InTreeCacheLocator.get_suitable_cache_subpath(folder / "a.py")
    names, places = [new_name() for _ in range(5)], [folder / "__pycache__", elsewhere]
    sources = [aged(folder / f"{name}.py", day, text_of(0)) for day, name in enumerate(names, 1)]
    compiled = [[aged(place / f"{name}.kernel.nbc", 0, "x" * 50) for place in places] for name in names]
    draft = aged(folder / f".{names[1]}.py.{uuid.uuid4().hex}", 0, "x")
    cache.load(folder, names[0], text_of(0))
    bytecode_of(sources[0]).unlink()
    room_for(monkeypatch, 3, 200)
    cache.load(folder, new_name(), text_of(0))
    assert [path.exists() for path in sources] == [True, False, False, True, True]
    assert [sum(path.exists() for path in paths) for paths in compiled] == [2, 0, 0, 0, 2]
    assert not draft.exists()


@needs_locks
def test_nothing_goes_that_is_not_ours(folder, monkeypatch, tmp_path):
    lookalike, target = new_name(), aged(tmp_path / "target.py", 1, text_of(0))
    names = ["notes.txt", "generated_here.py", "__pycache__/generated_here.cpython-311.pyc", f"{new_name()}.csv"]
    others = [aged(folder / name, 1, text_of(0)) for name in [*names, f"inner/{new_name()}.py"]]
    others += [aged(folder / name, 1, "mine") for name in (f"{lookalike}.py", f"__pycache__/{lookalike}.x.pyc")]
    (link := folder / f"{new_name()}.py").symlink_to(target)
    ours = aged(folder / f"{new_name()}.py", 1, text_of(0))
    room_for(monkeypatch, 0, 0)
    cache.load(folder, new_name(), text_of(0))
    assert [path for path in [*others, link, ours] if not path.exists()] == [ours]


#: Loads a module, and uses it until it is told to end. With "fork", its child does, and it ends itself.
HOLDER = """
import os, pathlib, runpy, sys, time
cache, folder = runpy.run_path(sys.argv[1]), pathlib.Path(sys.argv[2])
cache["load"](folder, sys.argv[3], sys.argv[4])
if sys.argv[5] == "fork" and os.fork():
    sys.exit()
print("loaded", flush=True)
deadline = time.monotonic() + 60
while not (folder / "end").exists() and time.monotonic() < deadline:
    time.sleep(0.01)
"""


@needs_locks
@pytest.mark.parametrize("how", ["plain", "fork"])
def test_a_source_stays_while_any_process_uses_it(folder, monkeypatch, how):
    holder = start("-c", HOLDER, cache.__file__, folder, name := new_name(), text_of(0), how)
    assert holder.stdout.readline() == "loaded\n"
    if how == "fork":
        holder.wait()
    theirs, ours = aged(folder / f"{name}.py", 1), aged(Path(cache.load(folder, new_name(), text_of(0)).__file__), 1)
    room_for(monkeypatch, 0, 0)
    cache.load(folder, new_name(), text_of(0))
    assert (theirs.exists(), ours.exists()) == (True, True)
    (folder / "end").touch()
    output_of(holder)
    cache.load(folder, new_name(), text_of(0))
    assert (theirs.exists(), ours.exists()) == (False, True)


@needs_locks
def test_processes_load_and_prune_one_folder_at_once(folder):
    program = """if True:
        import pathlib, random, runpy, sys
        load, folder = runpy.run_path(sys.argv[1])["load"], pathlib.Path(sys.argv[2])
        load.__globals__.update(MOST_SOURCE_BYTES=0, MOST_COMPILED_BYTES=0, SETTLING_SECONDS=-1)
        texts = {f"entry_{k:016x}": f"# Generated by symgrad.\\nanswer = {k}" for k in range(60)}
        for name in random.Random(sys.argv[3]).sample(list(texts), 40):
            assert load(folder, name, texts[name]).answer == int(name[-16:], 16)
        assert all(pathlib.Path(sys.modules[name].__file__).exists() for name in texts if name in sys.modules)
    """
    for process in [start("-W", "error", "-c", program, cache.__file__, folder, seed) for seed in range(4)]:
        output_of(process)


def test_an_adapter_is_saved_and_opened_after_the_cache_has_lost_its_module():
    adapter = sg.to_jax(built(Cube, "numpy"))
    Path(adapter.module.__file__).unlink()
    assert pickle.loads(pickle.dumps(adapter)).module.gradient({"a": 2}).grad["a"] == 12
