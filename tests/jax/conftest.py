import numpy as np
import pytest

jax = pytest.importorskip("jax")
pytest.importorskip("nvidia.dali")
jax.config.update("jax_num_cpu_devices", 4)


@pytest.fixture(scope="session")
def files(tmp_path_factory):
    """Each holds its own number, three times."""
    folder = tmp_path_factory.mktemp("numbers")
    for number in range(32):
        np.full(3, number, np.uint8).tofile(folder / f"{number}.bin")
    return [str(folder / f"{number}.bin") for number in range(32)]
