"""What a user can choose for an index. It is fixed when the index is created."""

import math
from dataclasses import dataclass

from speedproof.core.arguments import require_choice, require_int, require_number
from speedproof.core.records import Json
from speedproof.errors import InputError
from speedproof.fde.config import FixedDimensionalEncodingConfig, config_to_json, require_config

DEFAULT_BITS = 2.25
MIN_BITS = 0.5
MAX_BITS = 6
FIRST_STAGES = ("centroids", "fde")
MAX_DIMENSION = 2048
MAX_ENCODING_WIDTH = 2**20
"""The most values in the FDEs of a first stage, so that their integer products fit in 32 bits."""

_DEFAULT_ENCODING = {
    "num_repetitions": 20,
    "num_simhash_projections": 5,
    "projection_type": "ams_sketch",
    "projection_dimension": 16,
}
_MIN_CANDIDATES = 100
_CANDIDATES_PER_HIT = 4


@dataclass(frozen=True)
class Settings:
    """The checked arguments of `SearchIndex.create`."""

    bits: float
    candidates: int | None
    first_stage: str
    fde_config: dict[str, Json] | None
    """The fields of the user's config. None for the default one, or if the first stage uses no FDEs."""

    def encoding_config(self, dimension: int) -> FixedDimensionalEncodingConfig:
        """Return the config of the documents' FDEs."""
        return FixedDimensionalEncodingConfig(**(self.fde_config or {**_DEFAULT_ENCODING, "dimension": dimension}))

    def candidates_for(self, k: int, document_count: int) -> int:
        """Return how many documents to rerank for `k` hits, unless the search says so itself."""
        if self.candidates is not None:
            return self.candidates + _CANDIDATES_PER_HIT * max(0, k - 10)  # The setting is meant for ten hits.
        # A larger collection has more near misses, and its first stage takes longer, which hides a longer rerank.
        return max(_MIN_CANDIDATES, _CANDIDATES_PER_HIT * k, round(1.5 * math.sqrt(document_count)))


def require_settings(
    bits: float, candidates: int | None, first_stage: str, fde_config: FixedDimensionalEncodingConfig | None
) -> Settings:
    """Return the settings, or raise `InputError`."""
    first_stage = require_choice("first_stage", first_stage, FIRST_STAGES)
    if candidates is not None:
        candidates = require_int("candidates", candidates, 1)
    fields = None
    if fde_config is not None:
        if first_stage != "fde":
            raise InputError("fde_config has no effect unless first_stage is 'fde'.", arguments=("fde_config",))
        problem = require_config(fde_config)
        require_dimension(problem.dimension)
        if problem.width > MAX_ENCODING_WIDTH:
            raise InputError(f"fde_config gives rows of {problem.width:,} values; the limit is {MAX_ENCODING_WIDTH:,}.")
        fields = config_to_json(fde_config)
    return Settings(require_number("bits", bits, MIN_BITS, MAX_BITS), candidates, first_stage, fields)


def require_dimension(dimension: int) -> int:
    """Return the dimension of tokens, if an index can hold them."""
    if not 1 <= dimension <= MAX_DIMENSION:
        raise InputError(f"the tokens have {dimension:,} dimensions; an index takes from 1 to {MAX_DIMENSION:,}.")
    return dimension
