import os
from pathlib import Path

import pytest

from posefeed.core.cpus import available_cpus, thread_limits
from posefeed.core.extras import NO_TELEMETRY

os.environ.update(NO_TELEMETRY)
if workers := int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 0)):  # Before torch is imported.
    os.environ.update(thread_limits(max(1, available_cpus() // workers)))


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


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "real_data" in item.fixturenames:
            item.add_marker("cpu_only")


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    report = yield
    if report.skipped and os.environ.get("POSEFEED_REQUIRE") == "all":
        report.outcome, report.longrepr = "failed", f"POSEFEED_REQUIRE forbids this skip: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """POSEFEED_REQUIRE=kvikio,gpu turns a skip of a test with one of those marks into a failure; `all`, of any."""
    report = yield
    required = os.environ.get("POSEFEED_REQUIRE", "").split(",")
    if report.skipped and ("all" in required or any(mark.name in required for mark in item.iter_markers())):
        report.outcome = "failed"
        report.longrepr = f"POSEFEED_REQUIRE forbids this skip: {report.longrepr}"
    return report
