import json
import os
import re
import shutil
import tracemalloc
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By

from posefeed import read_tracks
from posefeed.formats.calibration import write_calibration
from posefeed.report.page import round_ticks, write_page
from posefeed.report.predictions import PredictionsReport
from posefeed.report.quality import Quality
from posefeed.tracks import Columns, LazyTracks, PoseTracks, animal_names
from tests.boards import CAMERAS
from tests.cli.commands import command, predict, read
from tests.generated_tracks import seen, wandering
from tests.marked_videos import write_frames
from tests.tracking import animals

HOSTILE = "<img src=x onerror=document.title=1>"


def report(source, *overrides, **options):
    return command("report", f"input={source}", *overrides, **options)


def save(name, jumps=0, names=None):
    points = wandering()
    points[20 : 20 + 10 * jumps : 10, 1] += 150
    Path("out").mkdir(exist_ok=True)
    seen(points, names=names).to_dataframe().to_csv(f"out/{name}.csv")
    return Path(f"out/{name}.csv")


def chromium():
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    quiet = "--disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync"
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    for flag in ["--headless", "--disable-gpu", *quiet.split(), *as_root]:
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    return webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver")))


def firefox():
    options = webdriver.FirefoxOptions()
    options.binary_location = shutil.which("firefox-esr")
    options.add_argument("--headless")
    return webdriver.Firefox(options, webdriver.FirefoxService(shutil.which("geckodriver")))


@pytest.fixture(
    scope="module",
    params=[
        pytest.param((chromium, "chromium", "chromedriver"), marks=pytest.mark.chromium, id="chromium"),
        pytest.param((firefox, "firefox-esr", "geckodriver"), marks=pytest.mark.firefox, id="firefox"),
    ],
)
def browser(request):
    start, *programs = request.param
    if not all(map(shutil.which, programs)):
        pytest.skip(f"{' and '.join(programs)} are not on the PATH")
    with start() as driver:
        yield driver


def opened(browser, path):
    """Return the page's text, once it has loaded without an error or a broken picture, and nothing is cut off."""
    browser.get(Path(path).absolute().as_uri())
    assert browser.name == "firefox" or browser.get_log("browser") == []
    assert browser.execute_script("return [...document.images].every(image => image.naturalWidth)")
    for width in (700, 800, 1366):  # A4 paper has room for the first.
        browser.set_window_size(width, 768)
        assert browser.execute_script("return document.documentElement.scrollWidth <= innerWidth")
    return browser.find_element(By.TAG_NAME, "body").text


def test_training_writes_a_report_with_its_figures_and_pictures(trained):
    page, metrics = (trained / "report.html").read_text(), read(trained / "metrics.json")
    assert f">{metrics['test']['keypoints']['left_ear']['pixel_error_mean']:.2f}<" in page
    assert page.count("data:image/") == 5
    assert "of the animal&#39;s size" in page
    assert str(trained.parent) not in page
    assert not re.search(r"https?://|<link", page)


def test_the_worst_video_comes_first_and_smoothing_is_compared():
    tables = [save("calm"), save("wild", jumps=6), save("some", jumps=2)]
    command("smooth", "input=out/wild.csv", "output_dir=out")
    Path("out/bad.csv").write_text("not a table")
    found = PredictionsReport()([*tables, Path("out/bad.csv")])
    assert [video["name"] for video in found["videos"]] == ["wild", "some", "calm"]
    assert [video["jumps"] for video in found["videos"]] == [
        {"raw": 40, "smoothed": 0},
        {"raw": 4000 / 300},
        {"raw": 0},
    ]
    assert "bad.csv" in found["problems"][0]
    found = PredictionsReport()([save("wild", jumps=3)])
    assert found["videos"][0]["jumps"] == {"raw": 20}
    assert "was made from earlier predictions" in found["problems"][0]


def test_the_camera_that_is_off_has_the_largest_error():
    write_calibration(Path("calibration.toml"), CAMERAS)
    world = np.random.default_rng(0).uniform(-40, 40, (50, 3, 3))
    for camera, shift in zip(CAMERAS, (0, 0, 12), strict=True):
        seen(camera.project(world) + shift, noise=0.1).to_dataframe().to_csv(f"day_{camera.name}.csv")
    videos = PredictionsReport(calibration=Path("calibration.toml"))(sorted(Path().glob("*.csv")))["videos"]
    errors = videos[0]["cameras"]
    assert errors["top"] > max(errors["left"], errors["right"], 3)


def test_only_our_own_report_is_replaced_and_mistakes_are_named(trained):
    save("day")
    report("out")
    report("out")
    Path("out/report.html").write_text("mine")
    assert "is not a report of posefeed's" in report("out", status=1)
    assert "does not exist" in report("nowhere", status=1)
    shutil.copytree(trained, "run", ignore=shutil.ignore_patterns("metrics.json"))
    assert "has not finished" in report("run", status=1)


@pytest.mark.slow
def test_a_hundred_videos_of_an_hour_stay_under_ten_megabytes():
    """A video's part of the page does not depend on the others', so one video of noise stands for all of them."""
    random, length = np.random.default_rng(0), 30 * 3600
    write_frames(Path("noise.mp4"), random.integers(0, 255, (8, 480, 640, 3), np.uint8), codec="libx264", options={})
    tracks = seen(random.uniform(0, 480, (length, 2, 2)))
    tracks.confidence[:] = random.uniform(0.4, 1, tracks.confidence.shape)
    tracks.to_dataframe().to_csv("hour.csv")
    Path("smoothed").mkdir()
    shutil.copy("hour.csv", "smoothed")
    seen(wandering(8)).to_dataframe().to_csv("noise.csv")
    record = {"table_bytes": Path("noise.csv").stat().st_size, "frames": 8, "video": {"path": "noise.mp4"}}
    Path("noise.json").write_text(json.dumps(record))

    (hour,), values = PredictionsReport()([Path("hour.csv")])["videos"], PredictionsReport()([Path("noise.csv")] * 100)
    assert all(sum(bool(each["picture"]) for each in video["moments"]) == 4 for video in values["videos"])
    values["videos"] = [video | {"charts": hour["charts"]} for video in values["videos"]]
    write_page(Path("report.html"), "predictions", values | {"folder": Path.cwd()})
    assert Path("report.html").stat().st_size < 10_000_000


@pytest.mark.slow
def test_in_a_browser_the_table_sorts_and_names_stay_text(browser, project, trained):
    predict(trained, project / "videos", "postprocess=smooth")
    save(HOSTILE, jumps=3, names=["a", HOSTILE])
    save("zz" * 60)
    report("out")
    text = opened(browser, "out/report.html")
    assert "earlier predictions" not in text
    assert text.count(HOSTILE) >= 4
    assert browser.title == "Predictions: out"
    pictures, dialog = browser.find_elements(By.TAG_NAME, "img"), browser.find_element(By.TAG_NAME, "dialog")
    assert len(pictures) == 4
    pictures[0].click()
    assert browser.find_element(By.CSS_SELECTOR, "dialog img").size["width"] > 3 * pictures[0].size["width"]
    assert "clip.MP4, frame" in dialog.text
    dialog.click()

    def column(number):
        return [cell.text for cell in browser.find_elements(By.CSS_SELECTOR, f"#videos td:nth-child({number})")]

    for order in (["40", "300", "300"], ["300", "300", "40"]):
        browser.find_element(By.XPATH, "//button[text()='Frames']").click()
        assert column(4) == order
    for _ in ("ascending", "descending"):
        browser.find_element(By.XPATH, "//button[text()='After smoothing']").click()
        assert column(6)[1:] == ["\N{EN DASH}"] * 2


@pytest.mark.slow
def test_in_a_browser_ticked_swaps_join_the_earlier_corrections(browser):
    animals.as_tracks(animals.filmed(animals.walking(3, 60, arena=3), arena=3)).to_dataframe().to_csv("day.csv")
    Path("fix.csv").write_text("frame,animal,other\n30,animal2,animal3\n")
    line = "track", "input=day.csv", "output_dir=out", "animals=3", "corrections=fix.csv"
    command(*line)
    rows = [
        "frame individual other risk cause",
        "40 animal1 animal3 1 near",
        "10 animal1 animal2 1 near",
        "5 animal2 animal3 1 near",
    ]
    swaps = Path("out/diagnostics/day_swaps.tsv")
    own = swaps.read_bytes()
    swaps.write_text("\n".join(rows).replace(" ", "\t"))
    report("out")
    swaps.write_bytes(own)
    assert "Frame 10" in opened(browser, "out/report.html")
    for box in browser.find_elements(By.TAG_NAME, "input")[1:]:
        box.click()
    link = browser.find_element(By.CSS_SELECTOR, "a[download]").get_attribute("href")
    Path("fix.csv").write_text(unquote(link.partition(",")[2]))
    shown = read_tracks("out/day.csv").keypoints
    command(*line)
    expected = np.concatenate([shown[:10], shown[10:40, [1, 0, 2]], shown[40:, [1, 2, 0]]])
    np.testing.assert_array_equal(read_tracks("out/day.csv").keypoints, expected)


@pytest.mark.slow
def test_in_a_browser_a_run_and_a_sweep_show(browser, trained):
    assert "What to do next" in opened(browser, trained / "report.html")
    for job in range(3):
        config = Path(shutil.copytree(trained, f"sweep/{job}"), "config.yaml")
        config.write_text(config.read_text().replace("seed: 0", f"seed: {job}", 1))
    Path("sweep/0/metrics.json").unlink()
    report("sweep")
    assert "all jobs 2" in opened(browser, "sweep/report.html")
    assert [row.text[0] for row in browser.find_elements(By.CSS_SELECTOR, "#runs tbody tr")] == ["1", "2", "0"]


def test_memory_follows_the_poses_and_not_the_empty_cells():
    """Each 100 frames have an animal of their own, so the table grows with the square of its length."""

    class Visitors(LazyTracks):
        def __init__(self, animals):
            self.individuals, self.keypoint_names = animal_names(animals), ["nose", "tail"]

        def read_blocks(self):
            for animal in range(len(self.individuals)):
                points = np.full((100, len(self.individuals), 2, 3), np.nan)
                points[:, animal] = seen(wandering(100)).table()[:, 0]
                frames = range(100 * animal, 100 * animal + 100)
                yield PoseTracks.of_points(
                    points.reshape(100, -1, 3), Columns(["nose", "tail"], self.individuals), frames
                )

    tracemalloc.start()
    quality = Quality(Visitors(200))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 20_000_000  # The table has 192 MB.
    assert (quality.empty, quality.jumps_per_1000, quality.animals) == (0, 0, 200)


def test_an_animal_that_is_usually_there_is_missed_and_a_visitor_is_not():
    steady = seen(wandering(100))
    points = np.concatenate([steady.table()] * 3, axis=1)
    points[:10, 1], points[20:, 2] = np.nan, np.nan
    table = PoseTracks.of_points(points.reshape(100, -1, 3), Columns(["a", "b"], animal_names(3)), range(100))
    table.to_dataframe().to_csv("day.csv")
    assert PredictionsReport()([Path("day.csv")])["videos"][0]["figures"]["absent"] == pytest.approx(10 / 100)


@pytest.mark.parametrize(
    ("low", "high", "ticks"),
    [(0, 1, [0, 0.25, 0.5, 0.75, 1]), (0, 3, [0, 1, 2, 3]), (-12, 131, [-50, 0, 50, 100, 150])],
)
def test_an_axis_has_round_ticks_that_hold_its_values(low, high, ticks):
    assert round_ticks(low, high, 4).tolist() == ticks
