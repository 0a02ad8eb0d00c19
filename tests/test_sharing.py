"""What the tests share changes nothing that they see."""

import pytest
from modules import compilations, imported

import symgrad as sg
from symgrad.ir.operations import elementwise
from symgrad.proofs.verify import VerificationError


class Wave(sg.Model):
    a = sg.param()
    loss = sg.sin(a)


def test_a_module_run_in_sections_shares_its_machine_code_with_its_file():
    module = sg.compile(Wave)
    loss = module.forward({"a": 1}).loss
    made = compilations(copy := imported(module.__file__))
    assert (copy.forward({"a": 1}).loss, made) == (loss, [])


def test_a_shared_verification_does_not_vouch_for_a_changed_rule():
    sg.compile(Wave, "numpy")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(elementwise.sin, "own_partials", (2 * elementwise.sin.partial(0),))
        with pytest.raises(VerificationError, match="failed verification"):
            sg.compile(Wave, "numpy")
