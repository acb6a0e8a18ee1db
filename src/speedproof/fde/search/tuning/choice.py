"""The goal, and the rule that picks a trial for it. The rule never reads a timing, so it is repeatable."""

from collections.abc import Sequence
from dataclasses import dataclass

from speedproof.core.arguments import require_int, require_number
from speedproof.errors import InputError
from speedproof.fde.search.tuning.types import Trial

DEFAULT_RECALL = 0.9
NEGLIGIBLE_RECALL = 0.003
"""A gain in recall that isn't worth more bytes or more candidates."""


@dataclass(frozen=True)
class Goal:
    """What the user wants. At least one of `recall` and `max_bytes` is set."""

    recall: float | None
    max_bytes: int | None
    k: int

    def is_small_enough(self, trial: Trial) -> bool:
        """Return whether the trial's index is within the wanted size."""
        return self.max_bytes is None or trial.size_bytes <= self.max_bytes

    def is_met_by(self, trial: Trial) -> bool:
        """Return whether the trial is small enough, and has the wanted recall even after sampling error."""
        return self.is_small_enough(trial) and (self.recall is None or trial.recall_lower_bound >= self.recall)


def require_goal(recall: float | None, max_bytes: float | None, k: int) -> Goal:
    """Return the goal, or raise `InputError`."""
    if recall is None and max_bytes is None:
        recall = DEFAULT_RECALL
    if recall is not None:
        recall = require_number("recall", recall)
        if not 0 < recall < 1:  # No sample of queries can show that nothing will ever be missed.
            raise InputError(
                f"recall is {recall:g}; give a fraction above 0 and below 1, such as 0.95.", arguments=("recall",)
            )
    if max_bytes is not None:
        max_bytes = int(require_number("max_bytes", max_bytes, 1))
    return Goal(recall, max_bytes, require_int("k", k, 1))


def choose(trials: Sequence[Trial], goal: Goal) -> Trial:
    """Return the cheapest trial that meets the goal, or else the one that comes closest. Size goes before recall."""
    small_enough = [trial for trial in trials if goal.is_small_enough(trial)]
    if not small_enough:
        smallest_bytes = min(trial.size_bytes for trial in trials)
        small_enough = [trial for trial in trials if trial.size_bytes == smallest_bytes]

    good_enough = [trial for trial in small_enough if goal.is_met_by(trial)]
    if goal.recall is None or not good_enough:
        best_recall = max(trial.recall for trial in small_enough)
        good_enough = [trial for trial in small_enough if trial.recall >= best_recall - NEGLIGIBLE_RECALL]
    return min(good_enough, key=_cost)


def _cost(trial: Trial) -> float:
    # The candidates stand in for a query's time. Doubling them costs as much as a 19% larger index does.
    return float(trial.size_bytes * trial.candidates**0.25)
