"""Each example runs as a program. To add one, write a test named after its file that checks what `run` gives."""

import re

import numpy as np
import pytest
from harness.forks import printed_by_program
from modules import ROOT, finish, start

pytestmark = pytest.mark.program

EXAMPLES = ROOT / "examples"


def run(name, *arguments):
    """What the example prints."""
    return printed_by_program(EXAMPLES / f"{name}.py", *arguments)


def numbers_after(label, text):
    """The numbers on the line that starts with `label`."""
    (rest,) = re.findall(rf"^{re.escape(label)}[: ](.*)", text, re.MULTILINE)
    return [float(number) for number in re.findall(r"-?\d+\.?\d*(?:e[-+]?\d+)?", rest)]


def test_every_example_has_a_test():
    sources = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "tests").rglob("test_*.py"))
    tests = re.findall(r"^def (test_\w+)", sources, re.MULTILINE)
    assert [path.name for path in EXAMPLES.glob("*.py") if not any(path.stem in test for test in tests)] == []


def test_char_lm_learns_a_text_that_needs_memory(tmp_path):
    # Only the letter before a space tells what follows it. A model without memory could not get below 0.41.
    (tmp_path / "a text.txt").write_text("α b c d\n" * 2000, encoding="utf-8-sig")
    text = run("char_lm", tmp_path / "a text.txt", "--model", "rnn", "--hidden", 32, "--updates", 300)
    assert numbers_after("Held-out loss", text)[0] < 0.2
    assert "α b c d\nα b c d\n" in text


def test_char_lm_beats_a_uniform_guess_on_its_default_text():
    text = run("char_lm", "--model", "rnn", "--hidden", 32, "--updates", 200)
    assert numbers_after("Held-out loss", text)[0] < 0.7 * np.log(numbers_after("Training on", text)[-1])


@pytest.mark.parametrize(("content", "words"), [(b"short", "at least 20"), ("é".encode("cp1252") * 99, "--encoding")])
def test_char_lm_explains_a_file_that_it_cannot_use(tmp_path, content, words):
    (tmp_path / "text").write_bytes(content)
    done = finish(start(EXAMPLES / "char_lm.py", tmp_path / "text"))
    assert done.returncode == 2
    assert words in done.stderr


def test_fit_series_agrees_with_arch_and_with_durbin_and_koopman():
    from arch import arch_model
    from arch.data import sp500

    text = run("fit_series")
    peer = arch_model(100 * sp500.load()["Adj Close"].pct_change().dropna()).fit(disp="off", cov_type="classic")
    printed = [numbers_after(name, text)[:2] for name in ("mu", "omega", "alpha", "beta")]
    # `arch` starts the variance from the first returns, and the bundled model from all of them.
    np.testing.assert_allclose(printed, np.transpose([peer.params, peer.std_err]), rtol=0.01)
    np.testing.assert_allclose([numbers_after(name, text)[0] for name in "rq"], [15099, 1469.1], rtol=1e-3)


@pytest.mark.slow
def test_dosing_recovers_the_truth_within_its_errors(tmp_path):
    text = run("dosing", "--out", tmp_path / "dosing.png")
    truth = numbers_after("Truth", text)
    for name, value in zip(("absorption", "clearance", "volume", "spread"), truth, strict=True):
        found, error = numbers_after(name, text)[:2]
        assert abs(found - value) < 3 * error < 0.3 * value
    assert (tmp_path / "dosing.png").stat().st_size > 10_000


def test_calibrate_heston_fits_the_smiles(tmp_path):
    text = run("calibrate_heston", "--paths", 4096, "--substeps", 8, "--plot", tmp_path / "smiles.png")
    for name, share in {"v0": 0.15, "kappa": 0.6, "theta": 0.25, "xi": 0.25, "rho": 0.1}.items():
        _, found, truth = numbers_after(name, text)
        assert found == pytest.approx(truth, rel=share)
    assert numbers_after("Largest error in implied volatility", text)[0] < 0.02
    assert (tmp_path / "smiles.png").stat().st_size > 10_000
