import os
import re
from importlib.util import find_spec
from pathlib import Path

import pytest

from posefeed.core.extras import NO_TELEMETRY
from posefeed.core.process import available_cpus, thread_limits
from tests.platforms import UNDER_WINE, refuse_symlink

MAY_BE_ABSENT = {
    *("nvidia", "nvidia.dali", "openvino", "nncf", "onnx", "onnxruntime", "onnxscript", "jax"),
    *("tables", "sleap_io", "tensorboard", "wandb", "hypothesis", "monai", "nibabel"),
    *("pynwb", "ndx_pose", "nwbinspector", "selenium", "nbformat", "nbclient"),
}

os.environ.update(NO_TELEMETRY)
if UNDER_WINE:
    os.symlink = refuse_symlink
if workers := int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 0)):  # Before torch is imported.
    os.environ.update(thread_limits(max(1, available_cpus() // workers)))


def pytest_addoption(parser):
    parser.addoption("--skip-absent", action="store_true", help="skip the tests that need a library that is absent")


def pytest_sessionstart():
    if os.environ.get("POSEFEED_TEST_ACCELERATOR") == "gpu":
        import torch

        if not torch.cuda.is_available():
            pytest.exit("The tests were asked to use a GPU, but torch finds none.", pytest.ExitCode.USAGE_ERROR)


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


def skip_if_a_library_is_absent(report, node):
    """With --skip-absent, turn a failure to import one of `MAY_BE_ABSENT` into a skip, even in a command's log."""
    if report.failed and node.config.getoption("--skip-absent"):
        for module in re.findall(r"No module named '([\w.]+)'", report.longreprtext):
            if module in MAY_BE_ABSENT and find_spec(module) is None:
                report.outcome, report.longrepr = "skipped", (str(node.path), None, f"{module} is not installed")


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    report = yield
    skip_if_a_library_is_absent(report, collector)
    if report.skipped and os.environ.get("POSEFEED_REQUIRE") == "all":
        report.outcome, report.longrepr = "failed", f"POSEFEED_REQUIRE forbids this skip: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """POSEFEED_REQUIRE=kvikio,gpu turns a skip of a test with one of those marks into a failure; `all`, of any."""
    report = yield
    skip_if_a_library_is_absent(report, item)
    required = os.environ.get("POSEFEED_REQUIRE", "").split(",")
    if report.skipped and ("all" in required or any(mark.name in required for mark in item.iter_markers())):
        report.outcome = "failed"
        report.longrepr = f"POSEFEED_REQUIRE forbids this skip: {report.longrepr}"
    return report
