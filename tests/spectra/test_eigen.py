import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, stats

from speedproof import DeviceError, InputError, device, spectra
from speedproof.device.emulator import Emulator

from support import BACKENDS, DEVICES

every_backend = pytest.mark.parametrize("backend", BACKENDS)


def with_values(rng, values, is_complex):
    turn = (
        (stats.unitary_group if is_complex else stats.ortho_group).rvs(len(values), random_state=rng)
        if len(values) > 1
        else np.eye(1)
    )
    return turn * values @ turn.conj().T, turn


def assert_solved(H, values, vectors, expected):
    scale = np.abs(expected).max(initial=0)
    np.testing.assert_allclose(values, expected, rtol=0, atol=1e-12 * scale)
    np.testing.assert_allclose(H @ vectors, vectors * values[..., None, :], rtol=0, atol=1e-12 * scale)
    assert np.abs(vectors.conj().swapaxes(-1, -2) @ vectors - np.eye(H.shape[-1])).max() < 1e-12


@every_backend
@given(
    sizes=st.lists(st.sampled_from([1, 2, 3, 7, 8, 9, 21, 64, 170]), min_size=1, max_size=3),
    count=st.sampled_from([1, 3, 11]),
    is_complex=st.booleans(),
    kind=st.sampled_from(["spread", "repeated", "graded", "zero"]),
    scale=st.sampled_from([1e-90, 1, 1e90]),
)
def test_shuffled_blocks_with_known_values(backend, sizes, count, is_complex, kind, scale):
    rng = np.random.default_rng(sizes)
    values = rng.normal(size=sum(sizes))
    values = scale * {"spread": values, "repeated": np.round(values), "graded": values**15, "zero": 0 * values}[kind]
    order = rng.permutation(len(values))
    parts = np.split(values, np.cumsum(sizes)[:-1])
    Hs = np.array(
        [
            linalg.block_diag(*(with_values(rng, part, is_complex)[0] for part in parts))[order][:, order]
            for _ in range(count)
        ]
    )
    Hs.flags.writeable = False
    assert_solved(Hs, *spectra.diagonalize_batch(Hs, backend=backend), np.tile(np.sort(values), (count, 1)))


@every_backend
def test_forty_thousand_small_matrices_and_none(backend):
    a, b, c = np.random.default_rng(0).normal(size=(3, 40_000))
    Hs = np.moveaxis([[a, b], [b, c]], 2, 0)
    expected = (a + c)[:, None] / 2 + np.hypot((a - c) / 2, b)[:, None] * [-1, 1]
    assert_solved(Hs, *spectra.diagonalize_batch(Hs, backend=backend), expected)
    assert [part.shape for part in spectra.diagonalize_batch(np.zeros((0, 5, 5)), backend=backend)] == [
        (0, 5),
        (0, 5, 5),
    ]
    assert [part.size for part in spectra.diagonalize_batch([], backend=backend)] == [0, 0]


@every_backend
def test_repeated_eigenvalues_of_a_complex_matrix_span_their_subspace(backend):
    expected = np.array([-1, 2, 2, 2, 5.0])
    H, turn = with_values(np.random.default_rng(0), expected, True)
    values, vectors = spectra.diagonalize(H, backend=backend)
    assert_solved(H, values, vectors, expected)
    assert linalg.subspace_angles(vectors[:, 1:4], turn[:, 1:4]).max() < 1e-7


@every_backend
@pytest.mark.parametrize(
    ("H", "message"),
    [
        ([[1, 2], [0, 1]], r"H is not Hermitian: H\[0, 1\] is 2, but H\[1, 0\] is 0"),
        ([[1, 1j], [1j, 1]], "not Hermitian"),
        ([[1j, 0], [0, 1]], "which is not real"),
        ([[1, np.nan], [0, 1]], r"H\[0, 1\] is nan"),
        ([[1, 0], [0, np.inf]], r"H\[1, 1\] is inf"),
        (np.ones((2, 3)), r"has shape \(2, 3\)"),
        (np.ones((2, 2, 2)), "diagonalize_batch takes several"),
        (np.broadcast_to(0.0, (10**5, 10**5)), "the limits are"),
        ([[1, 2], [3]], "not an array of one shape"),
    ],
)
def test_a_bad_matrix_is_refused(backend, H, message):
    with pytest.raises(InputError, match=message):
        spectra.diagonalize(H, backend=backend)


def test_float32_is_really_float32():
    H = spectra.load_state("173YbOH X010").matrix(60, 10)
    assert 1e-4 < np.abs(spectra.diagonalize(H, variant="float32")[0] - np.linalg.eigvalsh(H)).max() < 0.1


@pytest.mark.parametrize("backend", DEVICES)
def test_only_blocks_go_to_the_device_and_a_device_array_stays_there(backend):
    there = device.get_device(backend)
    spectra.diagonalize(np.kron(np.ones((3, 3)), np.eye(10)), backend=backend)
    assert device.counters()[backend].upload_bytes == 8 * 10 * 9
    for dtype in (complex, float, np.float32):
        H = np.array([[[0, 1j], [-1j, 0]]] if dtype is complex else [[[0, 1], [1, 0]]], dtype)
        assert_solved(H, *map(there.download, spectra.diagonalize_batch(there.upload(H), backend=backend)), [[-1, 1]])
        for bad, message in ((2, r"Hs\[0, 0, 1\] is 2"), (np.nan, "is nan")):
            H[0, 0, 1] = bad
            with pytest.raises(InputError, match=message):
                spectra.diagonalize_batch(there.upload(H), backend=backend)


def test_a_small_device_gets_parts_and_wrong_vectors_are_caught(monkeypatch):
    Hs, small = np.ones((300, 6, 6)), Emulator(memory_bytes=20_000)
    assert_solved(Hs, *spectra.diagonalize_batch(Hs, backend=small), np.tile([0] * 5 + [6], (300, 1)))
    monkeypatch.setattr(small, "_eigh", lambda one: (small.zeros(one.shape[:-1]), small.upload(np.ones(one.shape))))
    with pytest.raises(DeviceError, match="not orthonormal"):
        spectra.diagonalize_batch(Hs[:2], backend=small)


@pytest.mark.emulator
@pytest.mark.parametrize(
    ("count", "order", "is_there", "calls"),
    [
        (2, 513, False, [(513, 513)] * 2),
        (2, 513, True, [(513, 513)] * 2),
        (1, 3, True, [(3, 3)]),
        (2, 3, True, [(2, 3, 3)]),
    ],
)
def test_large_and_lone_matrices_get_the_solver_for_one(monkeypatch, count, order, is_there, calls):
    Hs, there, seen = np.ones((count, order, order)), Emulator(), []
    monkeypatch.setattr(there, "_eigh", lambda one: seen.append(one.shape) or Emulator._eigh(there, one))
    found = spectra.diagonalize_batch(there.upload(Hs) if is_there else Hs, backend=there)
    assert_solved(Hs, *(map(there.download, found) if is_there else found), [[0] * (order - 1) + [order]] * count)
    assert seen == calls


def test_the_counters_have_the_original_names(capsys):
    spectra.diagonalize(np.eye(2))
    spectra.load_state("174YbF X").eigensystem()
    spectra.diagonalize_batch([np.eye(2)])
    calls = {name: count for name, count in spectra.GPU_PROFILING.items() if name.endswith("calls")}
    assert calls == {
        f"diagonalize{kind}{on}_calls": count * (on != "_cuda")
        for kind, count in (("", 2), ("_batch", 1))
        for on in ("", "_cuda", "_cpu")
    }
    assert spectra.GPU_PROFILING["total_time_batch_cpu"] > spectra.GPU_PROFILING["total_time_cuda"] == 0
    spectra.print_gpu_profile_checkpoint("After the fit")
    assert "After the fit\n  diagonalize: 2 calls, 0 on cuda" in capsys.readouterr().out
