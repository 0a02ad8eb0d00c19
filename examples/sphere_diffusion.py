"""Brownian motion on a whole sphere, from its equation alone, drawn.

python examples/sphere_diffusion.py [--duration 4] [--picture sphere_diffusion.png]
"""

import argparse
import math

import numpy as np
from matplotlib.figure import Figure

import symgrad as sg

LONGEST_STEP, PATHS, LOOKS = 0.005, 16_000, 20


class Sphere(sg.Model):
    """Each path starts at the north pole."""

    x, dW = sg.state(3), sg.wiener(3)

    x.init = [0, 0, 1]
    x.d = sg.Surface(x, x @ x - 1).brownian(dW)


def positions(module, duration, looks, paths):
    """Where the paths are at evenly spaced times. Each call resumes the one before."""
    options = {"duration": duration / looks, "steps": math.ceil(duration / looks / LONGEST_STEP)}
    state = None
    for _ in range(looks):
        state = module.forward({}, state=state, samples=paths, seed=0, **options).state
        yield state["x"]


def draw(points, tracks, duration):
    figure = Figure(figsize=(10, 4.5), layout="constrained")
    globe = figure.add_subplot(1, 2, 1, projection="3d", elev=40, azim=-60, computed_zorder=False)
    longitude, polar = np.meshgrid(np.linspace(0, 2 * np.pi, 49), np.linspace(0, np.pi, 25))
    surface = np.sin(polar) * np.cos(longitude), np.sin(polar) * np.sin(longitude), np.cos(polar)
    globe.plot_surface(*surface, color="0.96", shade=False, edgecolor="0.8", linewidth=0.4)
    globe.plot(*points[-1, :1500].T, ".", color="0.45", markersize=1.5)
    for track in tracks.transpose(1, 2, 0):
        (line,) = globe.plot(*track, linewidth=0.8)
        globe.plot(*track[:, -1:], "o", color=line.get_color(), markeredgecolor="black")
    globe.set(title=f"How four paths begin, and where others are at t = {duration:g}")
    globe.set_box_aspect((1, 1, 1), zoom=1.5)
    globe.set_axis_off()

    heights = figure.add_subplot(1, 2, 2, xlabel="time t", ylabel="mean height", title="The mean of cos θ")
    times = np.linspace(0, duration, 20 * LOOKS + 1)
    heights.plot(times[20::20], points[:, :, 2].mean(axis=1), "o", label=f"{PATHS} paths")
    heights.plot(times, np.exp(-times), color="black", linewidth=1, label="exp(−t)")
    heights.legend(frameon=False)
    return figure


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--duration", type=float, default=4)
    parser.add_argument("--picture", default="sphere_diffusion.png")
    options, module = parser.parse_args(), sg.compile(Sphere)

    points = np.stack(list(positions(module, options.duration, LOOKS, PATHS)))
    tracks = np.stack(list(positions(module, min(options.duration, 1), 500, 4)))
    last, exact = points[-1, :, 2], np.exp(-options.duration)
    print(f"Mean height: {last.mean():.4f} +- {last.std() / PATHS**0.5:.4f}, against {exact:.4f}")
    print(f"Furthest from the sphere: {abs(np.linalg.norm(points, axis=2) - 1).max():.1e}")
    draw(points, tracks, options.duration).savefig(options.picture, dpi=120)
    print(f"Wrote {options.picture}")


if __name__ == "__main__":
    main()
