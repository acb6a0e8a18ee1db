"""Anderson's acceleration of the iteration to an equilibrium."""

import math

import numpy as np

_HISTORY = 10  # The iterates that are mixed, the latest among them.
_RIDGE = 2e-2  # Successive gaps are nearly parallel, so their Gram matrix needs this much more on its diagonal.
_MIN_DAMPING = 1e-4
_MAX_DAMPING_CHANGE = 2.0  # As a factor, from one iteration to the next.
_KEPT_FRACTION = 0.3  # A guess keeps at least this much of the lesser of the last guess and its result.


class AndersonMixer:
    """Chooses each guess: the mix of the last guesses whose gaps cancel best, and a damped step from it.

    A gap is the density that resulted from a guess, less that guess. The sums are `einsum`'s, since those of BLAS
    would depend on the number of threads.
    """

    def __init__(self, damping: float, size: int) -> None:
        """Start with `damping`, for guesses of `size` values."""
        self._damping = damping
        # Each iterate replaces the oldest, so only its own row and column of the Gram matrix are new.
        self._guesses = np.empty((_HISTORY, size))
        self._gaps = np.empty((_HISTORY, size))
        self._gram = np.empty((_HISTORY, _HISTORY))
        self._count = 0

    def next_guess(self, guess: np.ndarray, density: np.ndarray) -> np.ndarray:
        """Return what the agents should expect next, given that `density` resulted from `guess`."""
        latest = self._count % _HISTORY
        self._count += 1
        kept = min(self._count, _HISTORY)
        guesses, gaps, gram = self._guesses[:kept], self._gaps[:kept], self._gram[:kept, :kept]
        guesses[latest] = guess.ravel()
        np.subtract(density.ravel(), guesses[latest], out=gaps[latest])
        gram[latest] = gram[:, latest] = np.einsum("ij,j->i", gaps, gaps[latest])
        if kept > 1:
            self._adapt_damping(guesses[latest] - guesses[latest - 1], gaps[latest] - gaps[latest - 1])

        # The weights that sum to 1, and make the mixed gap shortest.
        lengths = np.sqrt(np.maximum(np.diag(gram), 1e-300))
        cosines = gram / np.outer(lengths, lengths)
        weights = np.linalg.solve(cosines + _RIDGE * np.eye(kept), lengths.min() / lengths) / lengths
        weights /= weights.sum()
        mixed = np.einsum("i,ij->j", weights, guesses)
        mixed += np.einsum("i,ij->j", self._damping * weights, gaps)
        # Weights may be negative, but a density may not. A floor of 0 would dig a pit into a coupling such as log m.
        return np.maximum(mixed.reshape(guess.shape), _KEPT_FRACTION * np.minimum(guess, density))

    def _adapt_damping(self, guess_change: np.ndarray, gap_change: np.ndarray) -> None:
        """Move the damping towards the inverse of the gap's slope along the last step, which is Newton's step there."""
        rise = math.sqrt(np.einsum("i,i", gap_change, gap_change))
        run = math.sqrt(np.einsum("i,i", guess_change, guess_change))
        damping = self._damping * _MAX_DAMPING_CHANGE
        if run < damping * rise:
            damping = max(run / rise, self._damping / _MAX_DAMPING_CHANGE)
        self._damping = min(max(damping, _MIN_DAMPING), 1.0)
