"""What only the CPU path has: threads, blocks of a long document, and the vectors of other processors."""

import platform

import numpy as np
import pytest

from speedproof import device, fde

from fde.sample_queries import by_formula
from support import script, unit_tokens


def test_any_number_of_threads_gives_the_same_bits(scifact):
    with device.limit_threads(1):
        alone = fde.maxsim(scifact["query"][:3], scifact["doc"], backend="cpu")
    with device.limit_threads(4):
        assert np.array_equal(fde.maxsim(scifact["query"][:3], scifact["doc"], backend="cpu"), alone)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_a_document_of_several_blocks_gives_the_formula(dtype):
    rng = np.random.default_rng(0)
    queries = [unit_tokens(rng, 70, 1001)]
    docs = [unit_tokens(rng, length, 1001).astype(dtype) for length in (100, 30, 31)]  # A block has 30 such tokens.
    np.testing.assert_allclose(fde.maxsim(queries, docs, backend="cpu"), by_formula(queries, docs), rtol=1e-5)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86 processor")
@pytest.mark.parametrize(("features", "panel"), [("+avx2,+fma,+f16c", 16), ("", 8)])
def test_other_processors_get_the_same_scores(tmp_path, features, panel):
    code = """
        import numpy as np
        from speedproof import fde
        from speedproof.fde.search.exact.cpu.kernel import PANEL

        items = [np.random.default_rng(n).integers(-4, 5, (n, 37)).astype(np.float16) for n in (1, 0, 50, 17)]
        print(PANEL, np.array_equal(*(fde.maxsim(items, items, backend=name) for name in ("cpu", "reference"))))
    """
    variables = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": features, "NUMBA_CACHE_DIR": str(tmp_path)}
    assert script(code, **variables) == f"{panel} True\n"
