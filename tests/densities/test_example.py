"""The example runs as a program, and its paths agree with its density."""

from test_examples import numbers_after, run


def test_paths_and_density_agree(tmp_path):
    text = run("paths_and_density", "--paths", 50_000, "--picture", tmp_path / "picture.png")
    # Sampling alone moves about 0.01 of the mass.
    assert max(numbers_after(f"At t = {time}", text)[0] for time in (0.5, 2, 8)) < 0.016
    assert (tmp_path / "picture.png").exists()
