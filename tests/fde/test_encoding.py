"""The numbers: against the definition, a peer, and the reference on real embeddings."""

import dataclasses
import itertools
import math
import platform

import muvera
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from speedproof import fde
from speedproof.fde import FixedDimensionalEncodingConfig as Config

from support import BACKENDS, TUNED, script, unit_tokens

pytestmark = pytest.mark.filterwarnings("ignore:bucket collapse")

FILLS = [{}, {"fill_empty_partitions": True}, {"fill_empty_partitions": True, "fill_rule": "nearest"}]
PROJECTIONS = [{}, {"projection_type": "ams_sketch", "projection_dimension": 16}]
FINALS = [{}, {"final_projection_dimension": 2048}]
OPTIONS = [
    {"num_simhash_projections": 4, **fill, **projection, **final}
    for fill, projection, final in itertools.product(FILLS, PROJECTIONS, FINALS)
] + [
    {"num_simhash_projections": 0, "fill_empty_partitions": True},
    {"num_simhash_projections": 6, "seed": 7, **FILLS[1]},
    {"num_simhash_projections": 5, "num_repetitions": 20, **PROJECTIONS[1]},
    {"num_simhash_projections": 4, "projection_type": "ams_sketch", "projection_dimension": 128},
    # Too many buckets for shared memory.
    {"num_simhash_projections": 9, "num_repetitions": 2, **FILLS[2], **PROJECTIONS[1]},
    {"num_simhash_projections": 7, "num_repetitions": 3, **FILLS[1]},
    {"num_simhash_projections": 4, "center": [0.01] * 128},
]


def name(options):
    return "-".join(str(value)[:10] for value in options.values())


def both_sides(scifact, config, backend, count):
    for_queries = dataclasses.replace(config, fill_empty_partitions=False)
    return (
        fde.generate_document_fde_batch(scifact["doc"][:count], config, backend=backend),
        fde.generate_query_fde_batch(scifact["query"][:count], for_queries, backend=backend),
    )


@pytest.mark.parametrize("backend", TUNED)
@pytest.mark.parametrize("options", OPTIONS, ids=name)
def test_tuned_paths_agree_with_the_reference_on_scifact(scifact, options, backend):
    config, count = Config(**options), 3 if backend == "emulated" else None
    expected = both_sides(scifact, config, "reference", count)
    for found, wanted in zip(both_sides(scifact, config, backend, count), expected, strict=True):
        assert (found.dtype, found.shape) == (np.float32, wanted.shape)
        assert np.abs(found - wanted).max() <= 1e-5


@pytest.mark.parametrize("options", [item for item in OPTIONS if not item.keys() & {"fill_rule", "center"}], ids=name)
def test_the_compatible_mode_agrees_with_muvera_python(scifact, options):
    defaults = {"num_repetitions": 10, "dimension": 128, "projection_type": "identity", "projection_dimension": None}
    defaults |= {"fill_empty_partitions": False, "final_projection_dimension": None, "seed": 42}
    peer = muvera.Muvera(**{**defaults, **options})
    documents, queries = ([item.astype(np.float32) for item in scifact[side][:100]] for side in ("doc", "query"))
    expected = peer.encode_documents(documents), peer.encode_queries(queries)
    config = Config(**options)
    seeds = range(config.seed, config.seed + config.num_repetitions)
    normals = np.hstack([planes(128, config.num_simhash_projections, seed) for seed in seeds]).astype(float)
    for backend in ("reference", "cpu"):
        ours = both_sides(scifact, config, backend, 100)
        for items, found, wanted in zip((documents, queries), ours, expected, strict=True):
            differing = np.flatnonzero(np.abs(found - wanted).max(axis=1) > 1e-5)
            # The peer hashes in float32, so a product within its rounding of zero may get the other sign.
            assert len(differing) <= 1
            assert all(np.abs(items[row] @ normals).min() < 1e-6 for row in differing)


def planes(dimension, bits, seed=42):
    return np.random.default_rng(seed).normal(size=(dimension, bits)).astype(np.float32)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        # Buckets 0 to 7 have the sign words 000 001 011 010 110 111 101 100. Token 0 is 011, token 1 is 110.
        ("nearest", [0, 0, 0, 0, 1, 0, 0, 1]),
        # The compatible targets are 000 001 011 010 111 110 100 101; bucket 4 holds token 1 itself.
        ("compatible", [0, 0, 0, 0, 1, 1, 1, 0]),
    ],
)
def test_fill_rules_on_a_case_worked_out_from_the_definition(backend, rule, expected):
    tokens = (np.array([[-1.0, 1, 1], [1, 1, -1]]) @ np.linalg.inv(planes(3, 3))).astype(np.float32)
    config = Config(3, 1, 3, fill_empty_partitions=True, fill_rule=rule)
    assert np.array_equal(fde.generate_document_fde(tokens, config, backend=backend).reshape(8, 3), tokens[expected])


def buckets_of(tokens, config, backend):
    """The bucket of each token in each repetition."""
    rows = fde.generate_query_fde_batch(tokens[:, None], config, backend=backend)
    return rows.reshape(len(tokens), config.num_repetitions, -1, config.dimension).any(axis=3).argmax(axis=2)


def exact_bucket(token, normals):
    bucket = 0
    for normal in normals.T:
        bucket = 2 * bucket + ((math.fsum(token.astype(float) * normal.astype(float)) > 0) ^ (bucket & 1))
    return bucket


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("scale", [1, 1e-20, 1e20, 1e-41])
def test_a_product_near_zero_has_the_exact_sign(backend, scale):
    rng, normals = np.random.default_rng(1), planes(128, 3)
    basis = np.linalg.qr(normals.astype(float))[0]
    tokens = rng.normal(size=(120, 128))
    tokens -= tokens @ basis @ basis.T
    # From float32's rounding up to past the 16-bit error bound.
    tokens += np.geomspace(1e-9, 1e-2, len(tokens))[:, None] * rng.normal(size=(len(tokens), 3)) @ basis.T
    tokens[0] = (normals[:, 0].reshape(-1, 2)[:, ::-1] * [1, -1]).ravel()  # Exactly at right angles.
    tokens = (tokens * scale).astype(np.float32)
    expected = [exact_bucket(token, normals) for token in tokens]
    assert buckets_of(tokens, Config(128, 1, 3), backend)[:, 0].tolist() == expected


def test_float32_alone_would_get_those_signs_wrong():
    normal = planes(128, 1)
    tokens = np.random.default_rng(1).normal(size=(200, 128))
    tokens = (tokens - tokens @ normal @ normal.T / (normal.T.astype(float) @ normal)).astype(np.float32)
    exact = np.array([exact_bucket(token, normal) for token in tokens])
    assert ((tokens @ normal > 0)[:, 0] != exact).any()
    assert np.array_equal(buckets_of(tokens, Config(128, 1, 1), "cpu")[:, 0], exact)


@pytest.mark.parametrize("backend", TUNED)
@given(
    dimension=st.sampled_from([1, 3, 16, 31, 33, 64, 96, 130, 240]),
    repetitions=st.integers(1, 14),
    bits=st.integers(0, 6),
    lengths=st.lists(st.sampled_from([0, 1, 2, 15, 16, 17, 32, 33, 130]), min_size=1, max_size=4),
    ams=st.sampled_from([None, 1, 5, 16, 40, 150]),
    final=st.sampled_from([None, 1, 130]),
    fill=st.sampled_from(FILLS),
    dtype=st.sampled_from([np.float16, np.float32, np.float64]),
    centred=st.booleans(),
)
def test_any_shape_and_option_agrees_with_the_reference(
    backend, dimension, repetitions, bits, lengths, ams, final, fill, dtype, centred
):
    rng = np.random.default_rng(sum(lengths))
    docs = [unit_tokens(rng, length, dimension).astype(dtype) for length in lengths]
    config = Config(
        dimension, repetitions, bits, projection_type="ams" if ams else "identity", projection_dimension=ams,
        final_projection_dimension=final, center=rng.normal(size=dimension) / 50 if centred else None, **fill,
    )  # fmt: skip
    before = [doc.copy() for doc in docs]
    expected = fde.generate_document_fde_batch(docs, config, backend="reference")
    found = fde.generate_document_fde_batch(docs, config, backend=backend)
    # Folding a whole row into one value adds up to 200,000 terms.
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-3 if final == 1 else 1e-5)
    assert all(map(np.array_equal, docs, before))


@pytest.mark.parametrize("backend", TUNED)
def test_every_finite_float16_is_read_exactly(backend):
    values = np.arange(2**16, dtype=np.uint16).view(np.float16)
    token = values[np.isfinite(values)][None]
    found = fde.generate_query_fde(token, Config(token.size, 1, 0), backend=backend)
    assert np.array_equal(found, token[0].astype(np.float32))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86 processor")
@pytest.mark.parametrize(
    ("features", "as_x86", "lanes"), [("+avx2,+fma,+f16c", True, 8), ("", True, 4), ("", False, 4)]
)
def test_other_processors_get_the_same_rows(tmp_path, features, as_x86, lanes):
    code = f"""
        import numpy as np
        from speedproof import fde
        from speedproof.device import simd

        simd._X86 = {as_x86}
        docs = [np.random.default_rng(n).normal(size=(n, 123)).astype(np.float16) for n in (1, 50, 700)]
        config = fde.FixedDimensionalEncodingConfig(123, 7, 5, 1, "sum", "ams", 21, True)
        rows = [fde.generate_document_fde_batch(docs, config, backend=backend) for backend in ("cpu", "reference")]
        print(simd.LANES, np.abs(rows[0] - rows[1]).max() < 1e-5)
    """
    variables = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": features, "NUMBA_CACHE_DIR": str(tmp_path)}
    assert script(code, **variables) == f"{lanes} True\n"
