import re

import pandas as pd
import pytest
from test_examples import numbers_after, run

pytestmark = pytest.mark.program


def test_translate_dates_learns_to_translate_held_out_dates(tmp_path):
    text = run("translate_dates", "--examples", 5000, "--epochs", 2, "--picture", tmp_path / "a picture.png")
    assert (tmp_path / "a picture.png").stat().st_size > 20_000
    first, *_, last = numbers_after("Validation loss after each epoch", text)
    assert last < first
    assert numbers_after("Exactly right", text)[0] >= 95

    shown = re.findall(r"(?m)^ +(.*) -> (.*)$", text)
    read = [pd.to_datetime(written.removeprefix("the "), dayfirst="." in written).isoformat() for written, _ in shown]
    assert sum(len(found) >= 7 and iso.startswith(found) for iso, (_, found) in zip(read, shown, strict=True)) >= 6
