"""The public config of an encoding, its limits, and the check that turns it into a `Problem`."""

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import TypeVar

import numpy as np

from speedproof.core.arguments import require_int
from speedproof.core.messages import unknown_name
from speedproof.core.records import Json
from speedproof.device.arrays import require_host_array
from speedproof.device.dispatch import device_of
from speedproof.errors import InputError
from speedproof.fde.constants import MAX_VALUE
from speedproof.fde.tensors import plain_tensor
from speedproof.fde.types import Problem

MAX_DIMENSION = 2**16
MAX_REPETITIONS = 2**12
MAX_BITS = 24
MAX_WIDTH = 2**28
MAX_PLANE_VALUES = 2**26
FILL_RULES = ("compatible", "nearest")


class EncodingType(enum.Enum):
    """What `generate_fde` stores for each bucket. A config also takes "sum" or "average".

    Attributes
    ----------
    DEFAULT_SUM
        The sum of the bucket's tokens, as for a query.
    AVERAGE
        Their mean, as for a document.

    Examples
    --------
    >>> from speedproof import fde
    >>> fde.FixedDimensionalEncodingConfig(encoding_type="average").encoding_type is fde.EncodingType.AVERAGE
    True
    """

    DEFAULT_SUM = 0
    AVERAGE = 1


class ProjectionType(enum.Enum):
    """How each bucket's block is projected. A config also takes "identity", "ams_sketch" or "ams".

    Attributes
    ----------
    DEFAULT_IDENTITY
        Not at all: a block is as wide as a token.
    AMS_SKETCH
        To `projection_dimension` values. Each of a token's values is added to one of them, with a random sign.

    Examples
    --------
    >>> from speedproof import fde
    >>> fde.FixedDimensionalEncodingConfig(projection_type="ams", projection_dimension=16).projection_type.name
    'AMS_SKETCH'
    """

    DEFAULT_IDENTITY = 0
    AMS_SKETCH = 1


_Member = TypeVar("_Member", EncodingType, ProjectionType)


@dataclass
class FixedDimensionalEncodingConfig:
    """The parameters of an encoding. Documents and queries must share them, except for the filling of buckets.

    A row has `num_repetitions * 2**num_simhash_projections` blocks, one for each bucket of each repetition. A block has
    `dimension` values, or `projection_dimension` with the AMS sketch.

    Wherever a call takes a config, any other object with these fields will do, such as muvera-py's own config with its
    own enums. It needn't have `fill_rule` and `center`.

    Parameters
    ----------
    dimension
        The number of values in a token.
    num_repetitions
        How many times the tokens are hashed, each time with other planes.
    num_simhash_projections
        The number of planes in a repetition. Each gives one bit of a token's bucket.
    seed
        Repetition `r` draws from `numpy.random.default_rng(seed + r)`.
    encoding_type
        An `EncodingType` or its name. Only `generate_fde` reads it.
    projection_type
        A `ProjectionType` or its name.
    projection_dimension
        The width of a block with the AMS sketch. It is ignored with the identity.
    fill_empty_partitions
        Whether a document's empty bucket gets its nearest token instead of zeros. Queries are never filled.
    final_projection_dimension
        If given, the whole row is projected to this width.
    fill_rule
        How the nearest token is found. "nearest" measures from the sign bits that really map to the bucket, as the
        paper means. "compatible" inverts the Gray code the other way, as muvera-py and muvera-python do.
    center
        A vector of shape (dimension,) to subtract from every token first, such as the result of `token_mean`.

    Raises
    ------
    InputError
        If a field is out of range, or a row would be too large. A field that is changed later is checked by the next
        call that uses the config.

    Examples
    --------
    >>> import numpy as np
    >>> from speedproof import fde
    >>> config = fde.FixedDimensionalEncodingConfig(dimension=8, num_repetitions=3, num_simhash_projections=2)
    >>> fde.generate_query_fde(np.eye(8), config).shape  # 3 repetitions x 4 buckets x 8 values
    (96,)
    """

    dimension: int = 128
    num_repetitions: int = 10
    num_simhash_projections: int = 6
    seed: int = 42
    encoding_type: EncodingType = EncodingType.DEFAULT_SUM
    projection_type: ProjectionType = ProjectionType.DEFAULT_IDENTITY
    projection_dimension: int | None = None
    fill_empty_partitions: bool = False
    final_projection_dimension: int | None = None
    fill_rule: str = "compatible"
    center: Sequence[float] | None = None

    def __post_init__(self) -> None:
        self.encoding_type = require_member("encoding_type", EncodingType, self.encoding_type)
        self.projection_type = require_member("projection_type", ProjectionType, self.projection_type)
        # The checked centre is a tuple, which keeps configs comparable with ==.
        self.center = require_config(self).center


CONFIG_FIELDS = tuple(field.name for field in fields(FixedDimensionalEncodingConfig))
# Other libraries' configs lack our two fields. Those that always encode one side have no `encoding_type`.
_OPTIONAL_FIELDS = ("encoding_type", "fill_rule", "center")


def as_config(config: object) -> FixedDimensionalEncodingConfig:
    """Return `config` as our class. It may be any object with the same fields, such as muvera-py's config."""
    if isinstance(config, FixedDimensionalEncodingConfig):
        return config
    if isinstance(config, type):
        raise InputError(f"config is the class {config.__name__} itself; give an instance, as in {config.__name__}().")
    if isinstance(config, Mapping) and not hasattr(config, "dimension"):
        raise InputError(
            "config is a mapping, not a fde.FixedDimensionalEncodingConfig; pass it to that class with **."
        )
    values = {name: getattr(config, name) for name in CONFIG_FIELDS if hasattr(config, name)}
    for name in CONFIG_FIELDS:
        if name not in values and name not in _OPTIONAL_FIELDS:
            raise InputError(
                f"config is a {type(config).__name__}, not a fde.FixedDimensionalEncodingConfig, "
                f"and lacks its field {name!r}."
            )
    return FixedDimensionalEncodingConfig(**values)


def require_config(config: FixedDimensionalEncodingConfig, *, is_query: bool = False) -> Problem:
    """Return the `Problem` that `config` describes, or raise `InputError`."""
    config = as_config(config)
    fill_rule = _require_fill_rule(config, is_query)
    dimension = require_int("dimension", config.dimension, 1, MAX_DIMENSION)
    ams_dimension = None
    if require_member("projection_type", ProjectionType, config.projection_type) is ProjectionType.AMS_SKETCH:
        ams_dimension = require_int("projection_dimension", config.projection_dimension, 1, MAX_DIMENSION)
    problem = Problem(
        dimension=dimension,
        repetitions=require_int("num_repetitions", config.num_repetitions, 1, MAX_REPETITIONS),
        bits=require_int("num_simhash_projections", config.num_simhash_projections, 0),
        seed=require_int("seed", config.seed, 0),
        ams_dimension=ams_dimension,
        final_dimension=_require_final_dimension(config.final_projection_dimension),
        center=_require_center(config.center, dimension),
        is_query=is_query,
        fill_rule=fill_rule,
    )
    _check_size(problem)
    return problem


def _require_fill_rule(config: FixedDimensionalEncodingConfig, is_query: bool) -> str | None:
    if config.fill_rule not in FILL_RULES:
        raise InputError(unknown_name("fill_rule", config.fill_rule, FILL_RULES))
    if config.fill_empty_partitions not in (True, False):
        raise InputError(f"fill_empty_partitions is {config.fill_empty_partitions!r}; give true or false.")
    if not config.fill_empty_partitions:
        return None
    if is_query:
        raise InputError("queries are never filled: encode them with fill_empty_partitions=False.")
    return config.fill_rule


def _require_final_dimension(value: int | None) -> int | None:
    if value is None:
        return None
    # Zero also means that there is no final projection.
    return require_int("final_projection_dimension", value, 0, MAX_WIDTH) or None


def _require_center(values: Sequence[float] | None, dimension: int) -> tuple[float, ...] | None:
    if values is None:
        return None
    if device_of(values):
        values = require_host_array("center", values).tolist()
    try:
        center = np.asarray(plain_tensor(values), np.float64)
    except (TypeError, ValueError):
        center = None
    if center is None or center.shape != (dimension,) or not np.all(np.abs(center) <= MAX_VALUE):
        raise InputError(f"center must be a vector of {dimension} finite numbers, such as fde.token_mean(docs).")
    # Every back end subtracts in float32, so those are the values to keep and to store.
    return tuple(center.astype(np.float32).tolist())


def _check_size(problem: Problem) -> None:
    # The bits are tested first: with a billion of them, even computing the width would take long.
    if problem.bits > MAX_BITS or problem.unprojected_width > MAX_WIDTH:
        size = f"{problem.repetitions} x 2^{problem.bits} x {problem.block_width}"
        if problem.bits < 64:
            size += f" = {problem.unprojected_width:,} values ({4 * problem.unprojected_width / 2**30:,.1f} GiB)"
        raise InputError(
            f"num_simhash_projections={problem.bits} gives an output size of {size} for each document; "
            f"the limits are {MAX_BITS} bits and {MAX_WIDTH:,} values."
        )
    plane_values = problem.repetitions * max(problem.bits, 1) * problem.dimension
    if plane_values > MAX_PLANE_VALUES:
        raise InputError(
            f"num_repetitions x num_simhash_projections x dimension is {plane_values:,}; "
            f"the limit is {MAX_PLANE_VALUES:,}."
        )


def require_member(name: str, enum_type: type[_Member], value: object) -> _Member:
    """Return the member that `value` is or names. "AMS_SKETCH", "ams-sketch" and "ams" all name the same one."""
    if isinstance(value, enum_type):
        return value
    if isinstance(value, enum.Enum):  # Such as muvera-py's own enum.
        spelling = value.name
    else:
        spelling = str(value)
    spelling = spelling.lower().replace("-", "_")
    for member in enum_type:
        short_name = _short_name(member)
        if spelling in (member.name.lower(), short_name, short_name.partition("_")[0]):
            return member
    raise InputError(unknown_name(name, value, map(_short_name, enum_type)))


def _short_name(member: enum.Enum) -> str:
    return member.name.lower().removeprefix("default_")


def config_to_json(config: FixedDimensionalEncodingConfig) -> dict[str, Json]:
    """Return the config's fields as plain values, which its constructor takes back."""
    config = as_config(config)
    # A new config is checked again, which also normalises fields that were assigned after it was made.
    checked = FixedDimensionalEncodingConfig(**{name: getattr(config, name) for name in CONFIG_FIELDS})
    return {name: _plain_value(getattr(checked, name)) for name in CONFIG_FIELDS}


def _plain_value(value: object) -> Json:
    if isinstance(value, enum.Enum):
        return _short_name(value)
    if isinstance(value, np.generic):
        return value.item()
    return value
