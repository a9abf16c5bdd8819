import pytest

from tests.cli.conftest import in_tmp_path, project, trained  # noqa: F401
from tests.slurm.cluster import running_cluster


@pytest.fixture(scope="session")
def cluster(request, tmp_path_factory, private_cache_dir):
    if request.config.option.markexpr != "slurm":
        pytest.skip("only `make test-slurm` starts a Slurm")
    with running_cluster(tmp_path_factory.mktemp("slurm")) as cluster:
        yield cluster


@pytest.fixture
def slurm(cluster):
    """The cluster. Jobs that a test leaves behind are cancelled."""
    yield cluster
    cluster.cancel_jobs()
