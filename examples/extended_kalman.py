"""An extended Kalman filter finds a pendulum's length and friction from a noisy record of its sideways position.

`sg.jacobian` linearises the motion and the measurement, and the fit differentiates through both. The program simulates
the record. The picture needs `pip install ".[examples]"`.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np

import symgrad as sg

GRAVITY, DT, STEPS = 9.81, 0.02, 1000
TRUTH = {"length": 1.2, "friction": 0.15, "push": 0.3, "noise": 0.1}
#: The angle and its rate when the record starts, as far as they are known.
PRIOR_MEAN, PRIOR_STD = [2.0, 0.0], 0.1


def swung(angle, rate, length, friction, sin):
    """One step of the semi-implicit Euler method."""
    rate = rate - DT * (GRAVITY / length * sin(angle) + friction * rate)
    return [angle + DT * rate, rate]


class Pendulum(sg.Model):
    """Random pushes change the rate. The loss is the filter's approximation to the negative log-likelihood."""

    length, friction = sg.param(init=1, lower=0), sg.param(init=0.3, lower=0)
    push, noise, y = sg.param(init=1, lower=0), sg.param(init=0.3, lower=0), sg.series()
    m, P = sg.state(2), sg.state(2, 2)
    m.init, P.init = PRIOR_MEAN, PRIOR_STD**2 * sg.eye(2)

    position = length * sg.sin(m[0])
    H = sg.jacobian(position, m)
    surprise, spread = y - position, H @ P @ H + noise**2
    gain = P @ H / spread
    updated, covariance = m + gain * surprise, P - spread * sg.outer(gain, gain)
    angle, angle_variance = sg.output(updated[0]), sg.output(covariance[0, 0])

    m.next = swung(updated[0], updated[1], length, friction, sg.sin)
    F = sg.jacobian(m.next, updated)
    P.next = F @ covariance @ F.T + push**2 * DT * np.diag([0, 1])
    loss = (sg.log(2 * np.pi * spread) + surprise**2 / spread) / 2


def simulate(length, friction, push, noise):
    """The true angles, and the record."""
    rng, angles = np.random.default_rng(0), np.empty(STEPS)
    angle, rate = rng.normal(PRIOR_MEAN, PRIOR_STD)
    for t in range(STEPS):
        angles[t] = angle
        angle, rate = swung(angle, rate, length, friction, np.sin)
        rate += push * np.sqrt(DT) * rng.normal()
    return angles, length * np.sin(angles) + noise * rng.normal(size=STEPS)


def draw(angles, y, outputs, path):
    figure, (above, below) = plt.subplots(2, sharex=True, figsize=(10, 6), layout="constrained")
    seconds, band = DT * np.arange(STEPS), 2 * np.sqrt(outputs["angle_variance"])
    above.plot(seconds, y, ".", color="0.6", markersize=2, label="measured position, m")
    above.plot(seconds, outputs["angle"], label="filtered angle, rad")
    above.set(title="The record, and the angle behind it")
    above.legend()
    below.fill_between(seconds, -band, band, alpha=0.2, linewidth=0)
    below.plot(seconds, outputs["angle"] - angles, linewidth=0.8)
    below.set(title="The filter's error, and its own ± 2 standard deviations", xlabel="seconds", ylabel="rad")
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--picture", default="extended_kalman.png")
    options = parser.parse_args()

    (angles, y), module = simulate(**TRUTH), sg.compile(Pendulum)
    found = sg.estimate(module, module.init(), y=y)
    print(found.summary())

    outputs = module.forward(found.params, y=y).outputs
    print("The truth:", ", ".join(f"{name} {value}" for name, value in TRUTH.items()))
    print(f"Log-likelihood: {-found.loss:.4f}")
    print(f"Root mean square error of the angle: {np.sqrt(np.mean((outputs['angle'] - angles) ** 2)):.4f}")
    draw(angles, y, outputs, options.picture)
    print(f"Wrote {options.picture}")


if __name__ == "__main__":
    main()
