"""The examples that are built from layers run as programs, on small settings, and learn."""

import runpy
import time

import pytest
from test_examples import EXAMPLES, numbers_after, run

import symgrad as sg

pytestmark = pytest.mark.program


def printed(name, folder, *arguments):
    text = run(name, *arguments, "--backend", "numpy", "--picture", folder / "picture.png")
    assert (folder / "picture.png").exists()
    return text


def test_tagger_gains_from_reading_both_ways(tmp_path):
    text = printed("tagger", tmp_path, "--updates", 70, "--hidden", 16)
    (one_way, _), (both_ways, characters) = (numbers_after(label, text) for label in ("From the left", "Both ways"))
    assert both_ways < 0.8 * one_way < 0.2 * characters


def test_state_space_lm_beats_pairs_and_writes_words(tmp_path):
    text = printed("state_space_lm", tmp_path, "--updates", 150, "--width", 16)
    assert numbers_after("Held-out loss", text)[0] < numbers_after("Counting pairs", text)[0] - 0.1
    written = text.partition("executed, the")[2].split()
    assert written.count("the") > 3 and len(set(written)) > 50


@pytest.mark.slow
def test_a_stack_of_blocks_compiles_in_seconds():
    """It takes over a minute if LLVM can see the formulas of the buffers' addresses."""
    reader = sg.compile(runpy.run_path(str(EXAMPLES / "state_space_lm.py"))["Reader"])
    letters, started = [[0] * 32] * 32, time.process_time()
    reader.gradient(reader.init(K=100, D=64, seed=0), letter=letters, following=letters)
    assert time.process_time() - started < 30
