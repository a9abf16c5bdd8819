"""Each library is asked whether it would report its use, in a process that has imported posefeed."""

import os
import subprocess
import sys

import pytest

from posefeed.core.extras import NO_TELEMETRY

IS_SILENT = {
    "huggingface_hub.constants": "HF_HUB_DISABLE_TELEMETRY",
    "openvino_telemetry.main": "Telemetry.opted_out_by_env()",
    "wandb.env": "error_reporting_enabled() is False",
}


def printed(code, **variables):
    environment = {name: value for name, value in os.environ.items() if name not in NO_TELEMETRY} | variables
    return subprocess.check_output([sys.executable, "-c", code], env=environment, text=True).strip()


@pytest.mark.parametrize("module", IS_SILENT)
def test_importing_posefeed_silences_the_library(module):
    assert printed(f"import posefeed, {module}; print({module}.{IS_SILENT[module]})") == "True"


def test_the_users_own_choice_stands():
    code = "import os, posefeed; print(os.environ['HF_HUB_DISABLE_TELEMETRY'], os.environ['ORT_DISABLE_TELEMETRY'])"
    assert printed(code, HF_HUB_DISABLE_TELEMETRY="0") == "0 1"
