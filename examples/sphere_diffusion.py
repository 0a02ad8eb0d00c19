"""Brownian motion on a sphere, from its metric alone, drawn.

python examples/sphere_diffusion.py [--picture sphere_diffusion.png]
"""

import argparse

import numpy as np
from matplotlib.figure import Figure

import symgrad as sg

DURATION, STEPS, PATHS = 0.25, 500, 4000


class Sphere(sg.Model):
    """Stereographic coordinates cover all but the south pole. Each path starts at the north pole."""

    x, dW = sg.state(2), sg.wiener(2)

    stretch = 2 / (1 + x @ x)
    x.d = sg.Metric(x, stretch**2 * sg.eye(2)).brownian(dW)
    point = sg.output(sg.concat(stretch * x, stretch - 1))


def draw(points, times):
    figure = Figure(figsize=(10, 4.5), layout="constrained")
    globe = figure.add_subplot(1, 2, 1, projection="3d", elev=75, azim=-60, computed_zorder=False)
    longitude, polar = np.meshgrid(np.linspace(0, 2 * np.pi, 49), np.linspace(0, np.pi, 25))
    surface = np.sin(polar) * np.cos(longitude), np.sin(polar) * np.sin(longitude), np.cos(polar)
    globe.plot_surface(*surface, color="0.96", shade=False, edgecolor="0.8", linewidth=0.4)
    globe.plot(*points[:1500, -1].T, ".", color="0.45", markersize=1.5)
    for path in points[:4]:
        (line,) = globe.plot(*path.T, linewidth=0.8)
        globe.plot(*path[-1:].T, "o", color=line.get_color(), markeredgecolor="black")
    globe.set(title=f"Four paths, and where others are at t = {DURATION}")
    globe.set_box_aspect((1, 1, 1), zoom=1.5)
    globe.set_axis_off()

    heights = figure.add_subplot(1, 2, 2, xlabel="time t", ylabel="mean height", title="The mean of cos θ")
    heights.plot(times[::25], points[:, ::25, 2].mean(axis=0), "o", label=f"{len(points)} paths")
    heights.plot(times, np.exp(-times), color="black", linewidth=1, label="exp(−t)")
    heights.legend(frameon=False)
    return figure


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--picture", default="sphere_diffusion.png")
    picture = parser.parse_args().picture

    points = sg.compile(Sphere).forward({}, duration=DURATION, steps=STEPS, samples=PATHS, seed=0).outputs["point"]
    times, last = np.arange(STEPS) * DURATION / STEPS, points[:, -1, 2]
    print(f"Mean height: {last.mean():.4f} +- {last.std() / PATHS**0.5:.4f}, against {np.exp(-times[-1]):.4f}")
    draw(points, times).savefig(picture, dpi=120)
    print(f"Wrote {picture}")


if __name__ == "__main__":
    main()
