import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session", autouse=True)
def private_cache_dir(tmp_path_factory):
    """Keep the tests, and the commands that they start, out of the user's own cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("POSEFEED_CACHE_DIR", str(tmp_path_factory.mktemp("user-cache")))
        yield


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("POSEFEED_DATA"):
        pytest.skip("POSEFEED_DATA does not name the folder of real data")
    return Path(os.environ["POSEFEED_DATA"]).resolve()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """POSEFEED_REQUIRE=kvikio,gpu turns a skip of a test with one of those marks into a failure."""
    report = yield
    required = os.environ.get("POSEFEED_REQUIRE", "").split(",")
    if report.skipped and any(mark.name in required for mark in item.iter_markers()):
        report.outcome = "failed"
        report.longrepr = f"POSEFEED_REQUIRE forbids this skip: {report.longrepr}"
    return report
