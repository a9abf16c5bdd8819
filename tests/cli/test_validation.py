"""What a run says of its validation frames."""

from pathlib import Path

import yaml

from tests.cli.commands import read, train
from tests.projects import POINTS, label_table

NEW = "sessions that were not trained on"


def test_a_run_says_everywhere_that_it_held_out_a_session(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for day in range(3):
        table = label_table(tmp_path / "data", f"day{day}", POINTS + day)
        table.to_csv(tmp_path / f"data/labeled-data/day{day}/CollectedData_me.csv")
    log = " ".join(train("data", "run", "dataset.split=auto").split())
    assert f"Validation is on {NEW}" in log
    assert f"px, on {NEW}." in log
    assert read("run/metrics.json")["measured_on"] == read("run/split.json")["measured_on"] == {"val": NEW}
    assert yaml.safe_load(Path("run/config.yaml").read_text())["dataset"]["split"] == "session"
    assert f"validation error is measured on {NEW}" in Path("run/report.html").read_text()
    assert "Resuming from" in train("data", "run", "dataset.split=auto", "resume=true", steps=3)
