"""The examples, the tutorial and the manual's page all run."""

import os
import re

import nbformat
import pytest
import torch
from interop.cases import assert_same
from modules import ROOT, WITH_RECORDS, built, output_of, start
from nbclient import NotebookClient

import symgrad as sg
from symgrad.models.gru import GRU
from symgrad.models.lstm import LSTM
from symgrad.models.rnn import RNN

pytestmark = pytest.mark.program


def numbers(pattern, text):
    return [float(number) for number in re.findall(pattern + r" (-?\d+\.\d+)", text)]


@pytest.mark.parametrize("name", ["torch_cell", "jax_cell"])
def test_torch_cell_and_jax_cell_learn_what_needs_memory(name):
    # Beside other tests, PyTorch's threads would spend their time waiting for one another.
    losses = numbers("loss", output_of(start(ROOT / "examples" / f"{name}.py", OMP_NUM_THREADS=1, **WITH_RECORDS)))
    assert losses[-1] < losses[0] / 20


def test_dask_shards_finds_the_truth():
    text = output_of(start(ROOT / "examples" / "dask_shards.py", **WITH_RECORDS))
    assert numbers("(?:phi|sigma):", text) == pytest.approx([0.8, 0.5], abs=0.002)


@pytest.fixture(scope="module")
def shown(tmp_path_factory):
    """What the tutorial's cell that holds some text displays, by type."""
    notebook = nbformat.read(ROOT / "examples" / "tutorial.ipynb", 4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    NotebookClient(notebook, timeout=120).execute(
        cwd=tmp_path_factory.mktemp("notebook"), env=os.environ | WITH_RECORDS
    )

    def shown(text):
        (cell,) = [cell for cell in notebook.cells if cell.cell_type == "code" and text in cell.source]
        return cell.outputs[0].get("data") or "".join(output.text for output in cell.outputs)

    return shown


def test_the_tutorial_gives_the_answers_that_it_promises(shown):
    table = shown("sg.estimate(")
    assert float(re.search(r"alpha +(\S+)", table["text/plain"])[1]) == pytest.approx(0.3, abs=0.02)
    assert "<th>alpha</th>" in table["text/html"]
    estimate, error, exact = numbers("(?:estimate:|±|exact:)", shown("class Cosine"))
    assert abs(estimate - exact) < 4 * error < 0.002
    assert "loss = sg.sum(W @ x)" in shown("class Mismatched")


@pytest.mark.parametrize(
    ("cell", "mathematics"),
    [("class Smoothing", r"\alpha"), ("sg.derive", r"\partial"), ("sp.tanh", "proved"), ("sp.sqrt", "refuted")],
)
def test_the_tutorial_displays_mathematics(shown, cell, mathematics):
    assert mathematics in shown(cell).get("text/latex", "") + shown(cell).get("text/markdown", "")


@pytest.fixture(scope="module")
def carry_over():
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "interop.md").read_text(encoding="utf-8"), re.DOTALL)
    (block,) = [block for block in blocks if "def carry_over" in block]
    exec(block, names := {"sg": sg, "torch": torch})
    return names["carry_over"]


@pytest.mark.parametrize("model", [RNN, GRU, LSTM])
def test_weights_carry_over_from_pytorch(carry_over, model):
    torch.manual_seed(0)
    layer, head = getattr(torch.nn, model.__name__)(3, 6).double(), torch.nn.Linear(6, 4).double()
    x, starts, lengths = torch.randn(5, 2, 3).double(), torch.randn(2, 1, 2, 6).double(), torch.tensor([5, 3])
    packed = torch.nn.utils.rnn.pack_padded_sequence(x, lengths)
    hidden, _ = torch.nn.utils.rnn.pad_packed_sequence(layer(packed, tuple(starts) if model is LSTM else starts[0])[0])
    want = head(hidden).softmax(-1).transpose(0, 1) * (torch.arange(5) < lengths[:, None])[..., None]

    state = dict(zip("hc" if model is LSTM else "h", starts[:, 0], strict=False))
    f = sg.to_torch(built(model, "numpy"))
    got = f(carry_over(layer, head), x=x.transpose(0, 1), state=state, lengths=lengths)["y"]
    weights = [*layer.parameters(), *head.parameters()]
    assert_same(*([y, torch.autograd.grad(y.square().sum(), weights)] for y in (got, want)))
