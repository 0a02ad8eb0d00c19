"""The Kalman smoother among the examples, against that of statsmodels."""

import numpy as np
import pytest
from statsmodels.datasets import co2
from statsmodels.tsa.statespace.structural import UnobservedComponents
from test_examples import numbers_after, run

pytestmark = pytest.mark.program

WEEKS_IN_A_YEAR = 365.25 / 7


def test_kalman_smoother_agrees_with_statsmodels(tmp_path):
    text = run("kalman_smoother", "--picture", tmp_path / "a picture.png")
    assert (tmp_path / "a picture.png").stat().st_size > 20_000
    y, seasons = co2.load().data["co2"], [{"period": WEEKS_IN_A_YEAR, "harmonics": 2}]
    peer = UnobservedComponents(y.to_numpy(), "local linear trend", freq_seasonal=seasons, loglikelihood_burn=0)
    peer.ssm.initialize_known(np.array([315.0, 0, 0, 0, 0, 0]), np.diag([100, 0.01, 25, 25, 25, 25]))
    noises = ("measurement", "level", "slope", "seasons")
    variances = np.ravel([numbers_after(f"Standard deviation of the {name}", text) for name in noises]) ** 2
    found = peer.smooth(variances)
    np.testing.assert_allclose(numbers_after("Log-likelihood", text), found.llf, atol=1e-3)
    assert all(peer.loglike(variances * (1 + move)) < found.llf for move in np.kron([[0.1], [-0.1]], np.eye(4)))

    rows = {"CO2 on 1964-03-28": np.array([1.0, 0, 1, 0, 1, 0]), "Growth on 1980-01-05": WEEKS_IN_A_YEAR * np.eye(6)[1]}
    for label, weights in rows.items():
        week = y.index.get_loc(label.split()[-1])
        for kind in ("filtered", "smoothed"):
            mean, cov = (getattr(found, f"{kind}_{part}")[..., week] for part in ("state", "state_cov"))
            want = [weights @ mean, np.sqrt(weights @ cov @ weights)]
            np.testing.assert_allclose(numbers_after(f"{label}, {kind}", text), want, atol=1e-4)
