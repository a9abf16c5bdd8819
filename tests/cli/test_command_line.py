"""Names that look like numbers, and the habits that people bring from other programs."""

import os
import shlex
import subprocess
import sys

import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser

from posefeed.api.overrides import quote_overrides
from tests.cli.commands import REPOSITORY, command
from tests.platforms import ON_WINDOWS

ODD = ["1.10", "1e3", "007", "1_000", "-1", "true", "null", "nan", "nose"]


def parsed(*arguments):
    return OverridesParser.create().parse_overrides(quote_overrides(arguments)[:1])[0]


@pytest.mark.parametrize(
    "key",
    [
        *("keypoints", "individuals", "views", "dataset.keypoints", "dataset.individuals", "dataset.classes"),
        *("priors.mirrored_views", "postprocess.mirrored_views", "logger.tags", "input", "dataset.labels"),
    ],
)
def test_a_list_keeps_its_names(key):
    assert parsed(f"{key}=[{','.join(ODD)}]").value() == ODD
    assert parsed(f"{key}=[1.10, 'a,b', épaule]").value() == ["1.10", "a,b", "épaule"]


@pytest.mark.parametrize(
    "key", ["keypoints", "run_id", "detection.anchor", "format.scorer", "format.file", "logger.name", "output_dir"]
)
def test_a_single_name_is_kept(key):
    assert [parsed(f"{key}={name}").value() for name in ("1.10", "1e3", "true", "null")] == [
        "1.10",
        "1e3",
        "true",
        None,
    ]
    assert [each.text for each in parsed(f"{key}=1.10,1e3", "-m").sweep_iterator()] == ["1.10", "1e3"]


@pytest.mark.parametrize(
    ("override", "value"),
    [
        ("skeleton=[[1.10,1e3], [a,07]]", [["1.10", "1e3"], ["a", "07"]]),
        ("dataset.flip_pairs=[[1.10,1.1]]", [["1.10", "1.1"]]),
        ("keypoints=nez,épaule", ["nez", "épaule"]),
        ("keypoints=[]", []),
        ("input=[${oc.env:A,b},c]", ["${oc.env:A,b}", "c"]),
        ("optimizer.lr=1e-3", 0.001),
        ("oks_sigma={nose:0.10}", {"nose": 0.1}),
    ],
)
def test_pairs_keep_their_names_and_numbers_stay_numbers(override, value):
    assert parsed(override).value() == value


@pytest.mark.parametrize(
    ("typed", "shown"),
    [
        ("predict run videos", "checkpoint=run input=videos"),
        ("predict run a.mp4 b.mp4 h5=true", "checkpoint=run 'input=[a.mp4,b.mp4]' h5=true"),
        ("predict run a,b.mp4 c.mp4", """checkpoint=run 'input=["a,b.mp4","c.mp4"]'"""),
        ("predict checkpoint=run 'my videos'", "'input=my videos' checkpoint=run"),
        ("predict --checkpoint run --input=videos", "checkpoint=run input=videos"),
        ("predict --checkpoint", "input=VIDEOS checkpoint=RUN"),
        ("smooth a.csv --output-dir out --overwrite", "input=a.csv output_dir=out overwrite=true"),
        ("train lab -m", "dataset=project dataset.root=lab"),
    ],
)
def test_other_forms_are_answered_with_keys_and_values(typed, shown):
    name, *arguments = shlex.split(typed)
    if ON_WINDOWS and '"' not in shown:
        shown = shown.replace("'", '"')
    assert f"\n  posefeed {name} {shown}\n" in command(name, *arguments, status=1)


def test_hydras_own_flags_still_work(capsys):
    command("export", "--cfg", "job", "checkpoint=run", "-p", "checkpoint")
    assert "run" in capsys.readouterr().out


def test_a_script_names_itself():
    result = subprocess.run(
        [sys.executable, REPOSITORY / "predict.py", "a", "b"], capture_output=True, text=True, check=False
    )
    assert "python predict.py checkpoint=a input=b" in result.stderr


@pytest.mark.parametrize(
    ("program", "unbuffered"),
    [([REPOSITORY / "train.py"], "1"), (["-c", "from posefeed.cli.main import main; main()"], "")],
)
def test_help_ends_quietly_when_its_reader_has_left(program, unbuffered):
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing) as pipe:
        environment = os.environ | {"PYTHONUNBUFFERED": unbuffered}
        line = [sys.executable, *program, "--help"]
        result = subprocess.run(line, stdout=pipe, stderr=subprocess.PIPE, env=environment, check=False)
    assert (result.returncode, result.stderr) == (0, b"")
