"""The config: its fields, and what it refuses."""

import dataclasses
import enum
from types import SimpleNamespace

import muvera
import numpy as np
import pytest

from speedproof import InputError, fde
from speedproof.fde import FixedDimensionalEncodingConfig as Config

from fde.sample_documents import CONFIG, DOCS


def test_the_config_has_muvera_pys_fields_and_defaults():
    assert list(dataclasses.asdict(Config()).items())[:9] == [
        ("dimension", 128),
        ("num_repetitions", 10),
        ("num_simhash_projections", 6),
        ("seed", 42),
        ("encoding_type", fde.EncodingType.DEFAULT_SUM),
        ("projection_type", fde.ProjectionType.DEFAULT_IDENTITY),
        ("projection_dimension", None),
        ("fill_empty_partitions", False),
        ("final_projection_dimension", None),
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_simhash_projections": -1}, "num_simhash_projections is -1"),
        ({"num_simhash_projections": 40}, "output size of 10 x 2\\^40 x 128 = 1,407,374,883,553,280 values"),
        ({"num_simhash_projections": 10**9}, "output size"),
        ({"num_repetitions": 0}, "num_repetitions is 0"),
        ({"dimension": 12.5}, "dimension is 12.5"),
        ({"seed": -1}, "seed is -1"),
        ({"projection_type": fde.ProjectionType.AMS_SKETCH}, "projection_dimension is None"),
        ({"fill_rule": "neerest"}, "did you mean 'nearest'"),
        ({"center": [1, 2]}, "center must be a vector of 128"),
    ],
)
def test_a_bad_config_is_refused_at_once_and_also_when_changed_later(options, message):
    with pytest.raises(InputError, match=message):
        Config(**options)
    config = Config()
    vars(config).update(options)
    with pytest.raises(InputError, match=message):
        fde.generate_document_fde_batch([], config)


def test_queries_refuse_fill():
    with pytest.raises(InputError, match="fill_empty_partitions"):
        fde.generate_query_fde(DOCS[0], dataclasses.replace(CONFIG, fill_empty_partitions=True))


def foreign_config(**changes):
    """A config as muvera-py defines it: without our two fields, and with enums of its own."""
    fields = {
        **dict(list(vars(CONFIG).items())[:9]),
        "encoding_type": enum.Enum("EncodingType", {"DEFAULT_SUM": 0, "AVERAGE": 1}).AVERAGE,
        "projection_type": enum.Enum("ProjectionType", {"DEFAULT_IDENTITY": 0, "AMS_SKETCH": 1}).AMS_SKETCH,
        "projection_dimension": 4,
    }
    return SimpleNamespace(**{**fields, **changes})


def test_any_object_with_the_fields_is_a_config(tmp_path):
    ours = dataclasses.replace(CONFIG, encoding_type="average", projection_type="ams", projection_dimension=4)
    for encode in (fde.generate_fde, fde.generate_query_fde, fde.generate_document_fde):
        assert np.array_equal(encode(DOCS[0], foreign_config()), encode(DOCS[0], ours))
    fde.generate_document_fde_batch(DOCS, foreign_config(), memmap_path=tmp_path / "docs")
    assert fde.open_index(tmp_path / "docs").config == ours


def test_the_peers_encoder_is_a_config_that_gives_its_rows():
    peer = muvera.Muvera(num_repetitions=2, num_simhash_projections=3, dimension=16)
    np.testing.assert_allclose(fde.generate_document_fde(DOCS[0], peer), peer.encode_documents(DOCS[0]), atol=1e-6)
    with pytest.raises(InputError, match="has no encoding_type"):
        fde.generate_fde(DOCS[0], peer)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (None, "is a NoneType"),
        (SimpleNamespace(dimension=16), "lacks its field 'num_repetitions'"),
        ({"dimension": 16}, "is a mapping"),
        (Config, "give an instance"),
        (foreign_config(seed=-1), "seed is -1"),
    ],
)
def test_what_is_no_config_is_refused(config, message):
    with pytest.raises(InputError, match=message):
        fde.generate_fde(DOCS[0], config)
