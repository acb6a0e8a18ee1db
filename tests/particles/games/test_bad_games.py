"""What a game refuses, and how it says so."""

import numpy as np
import pytest

from speedproof import InputError, particles

X = np.linspace(0, 1, 9)
GAME = {"m0": np.ones(9), "terminal_cost": X, "bounds": (0, 1), "T": 1, "Nt": 4, "sigma": 0.3, "method": "grid"}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"method": "grids"}, "did you mean 'grid'"),
        ({"method": "particles", "obstacles": X == 0.5}, "method='grid'"),
        ({"method": "particles", "exits": X == 0.5}, "method='grid'"),
        ({"method": "particles", "boundary": {"left": "absorbing"}}, "method='grid'"),
        ({"backend": "emulated"}, "only on the CPU"),
        ({"trajectories": "paths.h5"}, "no trajectories"),
        ({"terminal_cost": np.nan}, "terminal_cost is nan"),
        ({"terminal_cost": X[1:]}, r"terminal_cost has shape \(8,\)"),
        ({"exit_cost": 1}, "there is no exit"),
        ({"exit_cost": [1, 2], "boundary": "absorbing"}, "exit_cost is .1, 2.; give one number, or a mapping"),
        ({"exit_cost": {"lft": 1}, "boundary": "absorbing"}, "exit_cost: unknown exit 'lft'; did you mean 'left'"),
        ({"exit_cost": {"left": np.inf}, "boundary": "absorbing"}, r"exit_cost\['left'\] is inf"),
        ({"congestion": 1, "congestion_power": 0}, "congestion_power is 0; give a finite number above 0"),
        ({"congestion": 1, "congestion_power": 1e4, "m0": X}, "give a lower power"),
        ({"interaction": [1, 1]}, "odd size"),
        ({"interaction": [[1]]}, "give a 1-D array"),
        ({"interaction": [1, np.nan, 1]}, r"interaction\[1\] is nan"),
        ({"interaction": np.ones(11)}, "give at most 9"),
        ({"interaction": np.exp}, "interaction is a function"),
        ({"coupling": 0.5}, "A number is given as congestion"),
        ({"coupling": lambda t, x, m: m}, r"coupling\(m\) or coupling\(t, m\)"),
        ({"coupling": lambda m, t: t * m**2}, r"coupling takes \(m, t\), but is called as"),
        ({"coupling": lambda m, t=0: t * m}, r"coupling takes \(m, t\), but is called as"),
        ({"coupling": lambda x, m: x * m}, r"coupling takes \(x, m\), but is called as"),
        ({"running_cost": lambda x, t: t * x**2}, r"running_cost\(t, x\) in 1-D.*in that order"),
        ({"running_cost": lambda x, scale=2: scale * x}, r"running_cost\(t, x\) in 1-D.*in that order"),
        ({"coupling": lambda m: None}, "coupling returned None at frame 0"),
        ({"coupling": lambda m: m[1:]}, r"coupling at frame 0 \(t = 0\): the result has shape \(8,\)"),
        ({"coupling": lambda m: m + 1j}, "the result holds complex128"),
        ({"coupling": lambda t, m: np.where(t + X > 1.4, np.nan, m)}, r"frame 2 \(t = 0.5\): the result\[8\] is nan"),
        ({"running_cost": lambda x: x}, r"called as running_cost\(t, x\) in 1-D"),
        ({"running_cost": lambda t, x: np.where(t == 1, np.inf, x)}, r"running_cost at frame 4 \(t = 1\)"),
        ({"running_cost": 1e30 * X}, "check their units"),
        ({"sigma": 1e30}, "check their units"),
    ],
)
def test_a_bad_game_is_refused_with_its_cause(changes, message):
    with pytest.raises(InputError, match=message):
        particles.solve_mfg(**{**GAME, **changes})


def test_a_cost_may_be_anything_where_nobody_pays_it():
    arguments = {**GAME, "obstacles": X == 0.5, "exits": X == 0.25}
    game = particles.solve_mfg(**arguments, running_cost=lambda t, x: np.where(np.isin(x, (0.25, 0.5)), np.nan, x))
    np.testing.assert_array_equal(game.U, particles.solve_mfg(**arguments, running_cost=X).U)


def test_a_game_leaves_its_inputs_unchanged():
    arrays = {"m0": np.ones(9), "terminal_cost": X + 1, "running_cost": np.ones((5, 9)), "interaction": np.ones(9)}
    arrays |= {"obstacles": X == 0, "exits": X == 0.5}
    copies = {name: array.copy() for name, array in arrays.items()}
    particles.solve_mfg(**{**GAME, **arrays}, congestion=0.1)
    np.testing.assert_equal(arrays, copies)
