"""Sparse Gaussian elimination for a backward Euler step, without a single subtraction.

The step's matrix has negative entries off its diagonal, and columns that sum to 1, since mass is conserved. A general
solver such as SuperLU gets each pivot as a difference, and at a step of 1e16 Euler steps nothing is left of that 1.
Here each pivot is instead the sum of its column, as in the algorithm of Grassmann, Taksar and Heyman. So the solution
is non-negative, and every value has a small relative error, however long the step is.

All entries are stored as magnitudes. The elimination returns to Python now and then, so that Ctrl-C gets through.
"""

from typing import NamedTuple

import numpy as np

from speedproof.cpu.jit import kernel

_OPERATIONS_PER_CALL = 10**8


class Pattern(NamedTuple):
    """Where a matrix with a symmetric pattern has entries off its diagonal, and where its factors have theirs."""

    starts: np.ndarray
    """(size + 1,): where each column of the matrix starts in `rows`."""
    rows: np.ndarray
    lower_starts: np.ndarray
    """(size + 1,): where each column of the lower factor starts in `lower_rows`."""
    lower_rows: np.ndarray
    upper_starts: np.ndarray
    upper_rows: np.ndarray
    """Ascending in each column."""


class Factors(NamedTuple):
    """A matrix as the product of a lower factor with a unit diagonal, and an upper one."""

    lower: np.ndarray
    upper: np.ndarray
    pivots: np.ndarray
    """The diagonal of the upper factor."""
    surplus: np.ndarray
    """The sum of each column when it was eliminated, as a fraction of its pivot."""


def analyse(starts: np.ndarray, rows: np.ndarray) -> Pattern:
    """Return the pattern of the factors of a matrix with these columns."""
    size = len(starts) - 1
    parents = np.full(size, -1)
    lower_starts = np.zeros(size + 1, np.int64)
    upper_starts = np.zeros(size + 1, np.int64)
    _count_entries(starts, rows, parents, lower_starts[1:], upper_starts[1:])
    np.cumsum(lower_starts, out=lower_starts)
    np.cumsum(upper_starts, out=upper_starts)
    entries = lower_starts[-1]
    pattern = Pattern(
        starts, rows, lower_starts, np.empty(entries, np.uint32), upper_starts, np.empty(entries, np.uint32)
    )
    _list_entries(pattern, parents, lower_starts.copy(), upper_starts.copy())
    return pattern


@kernel
def _count_entries(
    starts: np.ndarray, rows: np.ndarray, parents: np.ndarray, lower_counts: np.ndarray, upper_counts: np.ndarray
) -> None:
    """Build the elimination tree, and count the entries in each column of the factors.

    Row i of the lower factor has an entry in each column on the tree's paths from i's earlier neighbours up to i.
    """
    last_row = np.full(len(parents), -1)
    for row in range(len(parents)):
        for entry in range(starts[row], starts[row + 1]):
            column = rows[entry]
            while column < row and last_row[column] != row:
                last_row[column] = row
                lower_counts[column] += 1
                upper_counts[row] += 1
                if parents[column] < 0:
                    parents[column] = row
                column = parents[column]


@kernel
def _list_entries(pattern: Pattern, parents: np.ndarray, lower_ends: np.ndarray, upper_ends: np.ndarray) -> None:
    """Walk the same paths to list the lower factor's entries. The upper factor's are their mirror images."""
    last_row = np.full(len(parents), -1)
    for row in range(len(parents)):
        for entry in range(pattern.starts[row], pattern.starts[row + 1]):
            column = pattern.rows[entry]
            while column < row and last_row[column] != row:
                last_row[column] = row
                pattern.lower_rows[lower_ends[column]] = row
                lower_ends[column] += 1
                column = parents[column]
    for column in range(len(parents)):
        for entry in range(pattern.lower_starts[column], pattern.lower_starts[column + 1]):
            row = pattern.lower_rows[entry]
            pattern.upper_rows[upper_ends[row]] = column
            upper_ends[row] += 1


def factorise(pattern: Pattern, magnitudes: np.ndarray) -> Factors:
    """Return the factors of the matrix that has minus these `magnitudes` off its diagonal, and columns of sum 1."""
    size = len(pattern.starts) - 1
    entries = len(pattern.lower_rows)
    factors = Factors(np.empty(entries), np.empty(entries), np.empty(size), np.empty(size))
    work = np.zeros(size)
    column = 0
    while column < size:
        column = _eliminate(pattern, magnitudes, factors, work, column)
    return factors


@kernel
def _eliminate(pattern: Pattern, magnitudes: np.ndarray, factors: Factors, work: np.ndarray, column: int) -> int:
    """Compute some columns of the factors from `column` on, and return the first one that is left to do."""
    starts, rows, lower_starts, lower_rows, upper_starts, upper_rows = pattern
    lower, upper, pivots, surplus = factors
    operations = 0
    while column < len(work) and operations < _OPERATIONS_PER_CALL:
        for entry in range(starts[column], starts[column + 1]):
            work[rows[entry]] += magnitudes[entry]

        column_sum = 1.0
        for entry in range(upper_starts[column], upper_starts[column + 1]):
            earlier = upper_rows[entry]
            value = work[earlier]
            work[earlier] = 0.0
            upper[entry] = value
            column_sum += surplus[earlier] * value
            # Unsigned indices spare Numba the test for a negative one.
            for below in range(np.uint64(lower_starts[earlier]), np.uint64(lower_starts[earlier + 1])):
                work[lower_rows[below]] += lower[below] * value
            operations += lower_starts[earlier + 1] - lower_starts[earlier]
        work[column] = 0.0

        pivot = column_sum
        for entry in range(lower_starts[column], lower_starts[column + 1]):
            pivot += work[lower_rows[entry]]
        for entry in range(lower_starts[column], lower_starts[column + 1]):
            lower[entry] = work[lower_rows[entry]] / pivot
            work[lower_rows[entry]] = 0.0
        pivots[column] = pivot
        surplus[column] = column_sum / pivot
        column += 1
    return column


@kernel
def substitute(pattern: Pattern, factors: Factors, values: np.ndarray) -> None:
    """Replace the right-hand side `values` by the solution."""
    _, _, lower_starts, lower_rows, upper_starts, upper_rows = pattern
    lower, upper, pivots, _ = factors
    for column in range(len(values)):
        value = values[column]
        for entry in range(np.uint64(lower_starts[column]), np.uint64(lower_starts[column + 1])):
            values[lower_rows[entry]] += lower[entry] * value
    for column in range(len(values) - 1, -1, -1):
        value = values[column] / pivots[column]
        values[column] = value
        for entry in range(np.uint64(upper_starts[column]), np.uint64(upper_starts[column + 1])):
            values[upper_rows[entry]] += upper[entry] * value
