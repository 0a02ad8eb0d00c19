"""A model that is too large for high precision is checked in float64, and a small error still shows."""

import symgrad as sg
from symgrad.checking import Checker, Report, compare
from symgrad.codegen.files import load_text
from symgrad.generation import source_text
from symgrad.proofs.numerical.floats import Floats


class Encoder(sg.Model):
    x, label = sg.data(3, 32, 32), sg.data(index=4)
    K, V = sg.param(16, 3, 3, 3), sg.param(4, 16 * 16 * 16)
    loss = -sg.log_softmax(V @ sg.tanh(sg.conv(x, K, stride=2, padding=1)).reshape(-1))[label]


def test_a_large_model_passes_and_its_corrupted_module_fails():
    checker, text = Checker(Encoder.__specification__, "float64"), source_text(Encoder, "numpy")
    assert checker.reference.written.kind is Floats
    corrupted = text.replace("np.tanh(", "np.tanh(1.000000001 * ")
    verdicts = [Report("", compare(load_text(own, "encoder"), checker)).passed for own in (text, corrupted)]
    assert verdicts == [True, False]
