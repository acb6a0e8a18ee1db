"""The parts of a compressed token, which stands for `centroid + scale * (digits - 1.5) @ directions`."""

import functools
from dataclasses import dataclass

import numpy as np

CENTROID_ZERO = 64
"""The byte that stands for zero in a centroid. Its values have seven bits, which every processor multiplies exactly."""
DIGIT_ZERO = 1.5
"""A digit is 0, 1, 2 or 3, so this is the middle of its range."""
DIGITS_PER_WORD = 16
MAX_CENTROIDS = 2**16
"""A token names its centroid in 16 bits."""

DIGIT_SHIFTS = np.array([8 * byte + 2 * pair for pair in range(4) for byte in range(4)], np.uint32)
"""Where each of a word's digits lies. In this order, one shift and one mask give four consecutive digits as bytes."""


def quantize_rows(vectors: np.ndarray, largest: int) -> tuple[np.ndarray, np.ndarray]:
    """Return int8 rows within ±`largest`, and the float32 scale of each that makes it approximate its vector.

    The rows are filled up with zeros to a multiple of four values.
    """
    count, width = vectors.shape
    peaks = np.maximum(vectors.max(axis=1), -vectors.min(axis=1))
    # A row of zeros, or of values so small that their scale would underflow, becomes zeros.
    scales = np.maximum(peaks / largest, 1e-30).astype(np.float32)
    values = np.zeros((count, width + -width % 4), np.int8)
    values[:, :width] = np.rint(vectors / scales[:, None])
    return values, scales


@dataclass(frozen=True)
class Centroids:
    """Typical tokens. Centroid i is `(values[i] - CENTROID_ZERO) * scales[i]`."""

    values: np.ndarray
    """uint8 of shape (centroids, dimension rounded up to a multiple of four)."""
    scales: np.ndarray
    """float32 of shape (centroids,)."""

    @classmethod
    def from_vectors(cls, vectors: np.ndarray) -> "Centroids":
        """Round float vectors to centroids."""
        values, scales = quantize_rows(vectors, CENTROID_ZERO - 1)
        return cls((values + CENTROID_ZERO).view(np.uint8), scales)

    def __len__(self) -> int:
        return len(self.scales)

    def take(self, indices: np.ndarray) -> "Centroids":
        """Return a copy of some of the centroids."""
        return Centroids(self.values[indices], self.scales[indices])

    def followed_by(self, other: "Centroids") -> "Centroids":
        """Return these centroids and then the other ones."""
        return Centroids(np.concatenate([self.values, other.values]), np.concatenate([self.scales, other.scales]))

    def vectors(self) -> np.ndarray:
        """Return the centroids as float32, in the shape of `values`."""
        return (self.values - np.float32(CENTROID_ZERO)) * self.scales[:, None]

    @functools.cached_property
    def squared_norms(self) -> np.ndarray:
        """The squared length of each centroid, as float32."""
        signed = self.values.view(np.int8) - CENTROID_ZERO
        return np.einsum("ij,ij->i", signed, signed, dtype=np.int32).astype(np.float32) * self.scales**2


@dataclass(frozen=True)
class Basis:
    """How a residual is rounded: along each of its principal axes, to one of `4**digit_count` evenly spaced levels."""

    axes: np.ndarray
    """float32 of shape (dimension, dimension). Each row is a unit vector."""
    steps: np.ndarray
    """float32 of shape (dimension,): the distance between levels, for a token whose scale is 1."""
    digit_counts: np.ndarray
    """uint8 of shape (dimension,): how many digits of two bits each axis has."""

    @property
    def word_count(self) -> int:
        """The number of 32-bit words that hold a token's digits."""
        return -(-int(self.digit_counts.sum()) // DIGITS_PER_WORD)

    @functools.cached_property
    def digit_layout(self) -> tuple[np.ndarray, np.ndarray]:
        """The axis of each of a token's digits, and its place in that axis's level, counted from the lowest.

        The digits are in the order of the axes. Any that only fill up the last word are put at axis 0 and place 0.
        """
        counts = self.digit_counts.astype(np.int64)
        axes = np.repeat(np.arange(len(counts)), counts)
        places = np.arange(len(axes)) - (np.cumsum(counts) - counts)[axes]
        spare = self.word_count * DIGITS_PER_WORD - len(axes)
        return np.pad(axes, (0, spare)), np.pad(places, (0, spare))

    @functools.cached_property
    def directions(self) -> np.ndarray:
        """What one unit of each digit adds to a token, as float64 of shape (16 * words, dimension)."""
        axes, places = self.digit_layout
        directions = self.axes[axes] * (self.steps[axes] * 4.0**places)[:, None]
        directions[int(self.digit_counts.sum()) :] = 0
        return directions


@dataclass(frozen=True)
class CompressedTokens:
    """Tokens as an index stores them."""

    codes: np.ndarray
    """uint16 of shape (tokens,): the number of each token's centroid."""
    scales: np.ndarray
    """uint16 of shape (tokens,): the size of each residual, as the upper half of a float32 (bfloat16)."""
    digits: np.ndarray
    """uint32 of shape (tokens, words). See `DIGIT_SHIFTS`."""


def narrow_scales(scales: np.ndarray) -> np.ndarray:
    """Round float32 scales to their stored form."""
    return ((scales.view(np.uint32) + 0x8000) >> 16).astype(np.uint16)


def widen_scales(scales: np.ndarray) -> np.ndarray:
    """Return stored scales as float32."""
    return (scales.astype(np.uint32) << 16).view(np.float32)


def unpack_digits(words: np.ndarray) -> np.ndarray:
    """Return the digits of some tokens, in the shape (tokens, 16 * words)."""
    return (words[:, :, None] >> DIGIT_SHIFTS & 3).reshape(len(words), words.shape[1] * DIGITS_PER_WORD)
