import pytest

from speedproof.device.emulator import Emulator


@pytest.fixture
def device():
    return Emulator()
