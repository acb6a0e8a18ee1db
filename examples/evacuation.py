"""Evacuate a room with a pillar and two doors, and draw it: `python examples/evacuation.py evacuation.png`.

Everyone wants to be out soon, and dislikes a crush. The main door is nearer and wider, but part of the crowd takes
the side door.
"""

import sys

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Circle

from speedproof import particles

# Lengths are in metres, and times in seconds.
WIDTH, DEPTH = 12, 8
PILLAR_CENTRE, PILLAR_RADIUS = (7, 4), 1.1
DURATION, STEPS = 15, 50
MOBILITY = 1.0  # With a running cost of 1, an agent who is alone walks at sqrt(2 * MOBILITY) m/s.
DOOR_COLOURS = {"main door": "tab:blue", "side door": "tab:green"}
SNAPSHOT_FRAMES = (0, 8, 15, 23)

x, y = np.meshgrid(np.linspace(0, WIDTH, 73), np.linspace(0, DEPTH, 49), indexing="ij")
times = np.linspace(0, DURATION, STEPS + 1)
pillar = np.hypot(x - PILLAR_CENTRE[0], y - PILLAR_CENTRE[1]) < PILLAR_RADIUS
doors = {"main door": (x == WIDTH) & (abs(y - 3) < 0.7), "side door": (y == DEPTH) & (abs(x - 11.2) < 0.3)}


def evacuate():
    """Return the equilibrium of the crowd."""
    return particles.solve_mfg(
        m0=np.exp(-(((x - 2.5) / 1.8) ** 4) - ((y - 3.2) / 2.4) ** 4),
        terminal_cost=10,  # For being inside at the end.
        running_cost=1,  # For each second inside.
        congestion=10,  # The density integrates to 1, and starts near 0.07 per m².
        obstacles=pillar,
        exits=doors,
        bounds=((0, WIDTH), (0, DEPTH)),
        boundary="reflecting",
        T=DURATION,
        Nt=STEPS,
        sigma=0.5,
        coefCT=MOBILITY,
        method="grid",
    )


def draw_room(axes, game, frame, peak):
    """Draw the crowd at one frame, with an arrow for its velocity wherever there is someone."""
    density = game.density[frame]
    image = axes.pcolormesh(x, y, density, shading="gouraud", cmap="Oranges", vmin=0, vmax=peak)
    along_x, along_y = np.gradient(-MOBILITY * game.U[frame], x[:, 0], y[0])
    shown = np.zeros(x.shape, bool)
    shown[2::4, 2::4] = density[2::4, 2::4] > 0.02 * peak
    axes.quiver(x[shown], y[shown], along_x[shown], along_y[shown], scale=38, width=0.004, pivot="middle", alpha=0.75)
    axes.add_patch(Circle(PILLAR_CENTRE, PILLAR_RADIUS, color="dimgray", zorder=3))
    for name, door in doors.items():
        axes.plot(
            x[door], y[door], color=DOOR_COLOURS[name], linewidth=7, solid_capstyle="butt", clip_on=False, zorder=4
        )
    inside = 1 - sum(escaped[frame] for escaped in game.escaped.values())
    axes.set(title=f"{times[frame]:.1f} s: {inside:.0%} inside", aspect="equal", xticks=[], yticks=[])
    axes.set(xlim=(0, WIDTH), ylim=(0, DEPTH))
    return image


def draw(game, path):
    """Save four snapshots of the room, and the flux through each door."""
    figure = Figure(figsize=(11, 5.4), layout="constrained")
    rooms, chart = figure.subfigures(1, 2, width_ratios=(2, 1))
    panels = rooms.subplots(2, 2).ravel()
    peak = 1.5 * game.density[0].max()
    for axes, frame in zip(panels, SNAPSHOT_FRAMES, strict=True):
        image = draw_room(axes, game, frame, peak)
    rooms.colorbar(
        image, ax=panels, location="bottom", shrink=0.5, aspect=35, extend="max", label="Fraction of the crowd per m²"
    )

    axes = chart.subplots()
    middles = (times[:-1] + times[1:]) / 2
    for name, flux in game.flux.items():
        axes.plot(middles, flux, color=DOOR_COLOURS[name], linewidth=2, label=f"{name}: {game.escaped[name][-1]:.0%}")
        axes.fill_between(middles, flux, color=DOOR_COLOURS[name], alpha=0.12)
    axes.set(title="Flux through each door", xlabel="Time (s)", ylabel="Fraction of the crowd per second")
    axes.set(xlim=(0, DURATION), ylim=(0, 1.15 * np.max(list(game.flux.values()))))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(path, dpi=110)


def main(path="evacuation.png"):
    """Solve the game, say who left where, and draw it."""
    game = evacuate()
    print(f"Residual {game.residual:.1e} after {len(game.residuals)} iterations.")
    for name, escaped in game.escaped.items():
        print(f"{name}: {escaped[-1]:.1%}")
    draw(game, path)
    print(f"Wrote {path}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
