"""States that read no data run once for all examples, wherever that is right."""

import numpy as np
import pytest
from harness.kinds import Filter, Panel
from modules import built, imported

import symgrad as sg
from symgrad.checking import check

RANDOM = np.random.default_rng(0)
PARAMS = {"T": RANDOM.normal(size=(5, 5)) / 4, "z": RANDOM.normal(size=5), "q": RANDOM.normal(size=5)}
Y = RANDOM.normal(size=(300, 40))
COVARIANCES = np.eye(5) * RANDOM.uniform(1, 2, (300, 1, 1))


def watched():
    """A private copy, and the names of the entry points whose kernels it runs."""
    module, names = imported(built(Panel).__file__), []
    threads = module.INTERFACE.engine.threads
    for name in ("run_here", "run_shares"):
        plain = getattr(threads, name)
        setattr(
            threads, name, lambda own, *a, plain=plain, **k: [names.append(own.plan.entry_name), plain(own, *a, **k)]
        )
    return module, names


@pytest.mark.parametrize(
    ("options", "is_common"),
    [
        ({}, True),
        ({"wrt": ["z"], "threads": 1}, True),
        ({"state": {"a": Y[:, :5], "P": COVARIANCES[0], "time": np.arange(300)}}, True),
        pytest.param({"y": Y[:2]}, False, marks=pytest.mark.slow),
        pytest.param({"state": {"P": COVARIANCES}}, False, marks=pytest.mark.slow),
        pytest.param({"wrt": ["T", "P", "y"]}, False, marks=pytest.mark.slow),
        pytest.param({"lengths": RANDOM.integers(41, size=300)}, False, marks=pytest.mark.slow),
    ],
)
def test_results_are_those_of_one_example_at_a_time(options, is_common):
    module, names = watched()
    got, want = (own.gradient(PARAMS, **{"y": Y} | options) for own in (module, built(Panel, "numpy")))
    assert ("gradient" not in names) == is_common
    np.testing.assert_allclose(got.loss, want.loss, rtol=1e-12)
    for part in ("grad", "state"):
        for name, value in getattr(want, part).items():
            np.testing.assert_allclose(getattr(got, part)[name], value, rtol=1e-10, atol=1e-12, strict=True)


def test_a_repeated_call_keeps_its_rounds_and_its_bits():
    module, names = watched()
    first, *_, last = (module.gradient(PARAMS, y=Y, threads=1) for _ in range(3 * module.CALLS_TO_A_NOTE))
    assert len(names) == 9 * module.CALLS_TO_A_NOTE
    np.testing.assert_array_equal(first.grad["T"], last.grad["T"])


def test_a_state_that_reads_data_is_not_common():
    assert built(Filter).DESCRIPTION.common_rounds == ()


@pytest.mark.slow
def test_a_common_value_that_no_example_chooses_may_be_infinite():
    class Growing(sg.Model):
        T, w, y, P = sg.param(4, 4), sg.param(), sg.series(), sg.state(4, 4)
        P.init, P.next = sg.eye(4), T @ P @ T
        loss = sg.where(y > 0, sg.log(P[0, 1] ** 2) * y, w * y)

    module, y = imported(built(Growing).__file__), abs(Y) * np.r_[-1, np.ones(39)]
    module.is_worth_rounds = lambda *costs: True
    got, want = (
        own.gradient({"T": PARAMS["T"][1:, 1:] * 2, "w": 1.0}, y=y) for own in (module, built(Growing, "numpy"))
    )
    assert np.isfinite(want.grad["T"]).all()
    np.testing.assert_allclose(got.grad["T"], want.grad["T"], rtol=1e-8)


@pytest.mark.slow
def test_the_check_takes_this_route():
    report = check(Panel)
    assert report.passed
    assert {own.status for own in report.comparisons if "common states" in own.call} == {"ok"}
