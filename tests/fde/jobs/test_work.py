"""The least work that a case counts is no more than its CUDA code really does."""

import pytest

from speedproof import device
from speedproof.fde.workload import Fde

from fde.jobs.preparing import prepared


@pytest.mark.emulator
@pytest.mark.parametrize("case", ["maxsim_tiny", "search_tiny"])
def test_a_bound_counts_no_more_than_the_cuda_code_really_does(case):
    data = prepared(Fde.cases[case])
    device.reset_counters()
    list(Fde().cuda(data, device.get_device("emulated")))
    counted = device.counters()["emulated"]
    work = Fde().work(data)
    assert work.launches
    for key in ("launches", "upload_bytes", "download_bytes"):
        assert (getattr(work, key) or 0) <= getattr(counted, key), key
