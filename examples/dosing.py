"""Fits a dosing model to patients who took a drug, and were seen, at uneven times, and plots the fit.

    python examples/dosing.py [--patients 40] [--out dosing.png]

The patients are simulated from the model's closed form, so the estimates can be compared with the truth.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np

import symgrad as sg

TRUTH = {"absorption": 1.1, "clearance": 4.0, "volume": 30.0, "spread": 0.12}


class Dosing(sg.Model):
    """One compartment, fed from the gut. Clearance and volume are those of a patient of 70 kg."""

    absorption = sg.param(init=2, lower=0.01)
    clearance = sg.param(init=1, lower=0.01)
    volume = sg.param(init=10, lower=1)
    spread = sg.param(init=1, lower=0.001)
    weight, dose, seen = sg.data(), sg.series(), sg.series()
    gut, body = sg.state(), sg.state()

    litres = volume * weight / 70
    gut.jump = dose
    gut.d = -absorption * gut * sg.dt
    body.d = (absorption * gut - clearance * (weight / 70) ** 0.75 * body / litres) * sg.dt
    level = sg.output(body.next / litres)
    loss = sg.where(sg.isnan(seen), 0, sg.log(spread) + (sg.log(seen / level) / spread) ** 2 / 2)


def true_level(weight, doses, hours):
    """Bateman's function, summed over the doses, which are a dict from the hour to the milligrams."""
    litres = TRUTH["volume"] * weight / 70
    fast, slow = TRUTH["absorption"], TRUTH["clearance"] * (weight / 70) ** 0.75 / litres
    since = np.maximum(hours[:, None] - [*doses], 0)
    return (np.exp(-slow * since) - np.exp(-fast * since)) @ [*doses.values()] * fast / (fast - slow) / litres


def patient(rng):
    """A weight, two to four doses about twelve hours apart, and three to nine measurements."""
    weight, count = rng.uniform(45, 110), rng.integers(2, 5)
    doses = {12 * k + (k and rng.uniform(-2, 2)): rng.choice([100.0, 200.0]) for k in range(count)}
    hours = np.sort(rng.uniform(0.2, 12 * count + 6, rng.integers(3, 10)))
    levels = true_level(weight, doses, hours) * rng.lognormal(0, TRUTH["spread"], len(hours))
    return weight, doses, dict(zip(hours, levels, strict=True))


def inputs_for(patients):
    """A step ends at each dose and at each measurement. A dose belongs to the step that it begins."""
    times = [sorted({*doses, *seen}) for _, doses, seen in patients]
    return {
        "weight": [weight for weight, _, _ in patients],
        "times": times,
        "dose": [[doses.get(t, 0) for t in own[:-1]] for own, (_, doses, _) in zip(times, patients, strict=True)],
        "seen": [[seen.get(t, np.nan) for t in own[1:]] for own, (_, _, seen) in zip(times, patients, strict=True)],
    }


def plot(module, params, patients, path):
    figure, panels = plt.subplots(2, 3, figsize=(11, 6), sharex=True, sharey=True, layout="constrained")
    for panel, (weight, doses, seen) in zip(panels.flat, patients, strict=False):
        inputs = inputs_for([(weight, doses, dict.fromkeys(np.linspace(0, 54, 300), np.nan))])
        panel.plot(inputs["times"][0][1:], module.forward(params, **inputs).outputs["level"][0], label="fitted")
        panel.plot([*seen], [*seen.values()], "o", label="measured")
        panel.plot([*doses], np.zeros(len(doses)), "k^", label="dose")
        panel.set_title(f"{weight:.0f} kg")
    panels[0, 0].legend()
    figure.supxlabel("hours")
    figure.supylabel("mg per litre")
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--patients", type=int, default=40)
    parser.add_argument("--out", default="dosing.png")
    arguments = parser.parse_args()

    rng, module = np.random.default_rng(0), sg.compile(Dosing)
    patients = [patient(rng) for _ in range(arguments.patients)]
    estimate = sg.estimate(module, module.init(), **inputs_for(patients))
    print(estimate.summary())
    print("Truth:", ", ".join(f"{name} {value:g}" for name, value in TRUTH.items()))
    plot(module, estimate.params, patients, arguments.out)
    print(f"Wrote {arguments.out}")


if __name__ == "__main__":
    main()
