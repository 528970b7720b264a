"""The labelling page as a file, and in Chromium from its first clip to training on its CSV."""

import base64
import csv
import html
import io
import json
import re
import shlex
import shutil
from pathlib import Path

import av
import numpy as np
import pytest
from scipy.signal import correlate

from novadist.cli.main import main
from novadist.data.dataset import Dataset
from novadist.preparation.label_files import clip_name
from novadist.reports.label_page import label_page
from novadist.training.job import plan_job
from novadist.training.start_from import stored_config
from tests.training.helpers import prepared, rows_of, train

HOSTILE = "</script><script>alert(1)</script>"
CLASSES = [HOSTILE, "anger", "fear", "happy", "sadness"]
NONE = "none of these"
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
REFUSE_STORAGE = (
    "Object.defineProperty(window, 'localStorage', {get() { throw new DOMException('', 'SecurityError') }})"
)


def in_chromium(test):
    return pytest.mark.slow(pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")(test))


def rows_by_clip(dataset):
    return {clip_name(checksum): row for row, checksum in enumerate(dataset.column("checksum"))}


def likeness(address, clip):
    """The correlation of an MP3, as FFmpeg decodes it, with the clip."""
    with av.open(io.BytesIO(base64.b64decode(html.unescape(address).partition(",")[2]))) as media:
        heard = np.concatenate([frame.to_ndarray()[0] for frame in media.decode(audio=0)])
    return correlate(heard, clip).max() / np.linalg.norm(heard) / np.linalg.norm(clip)


def test_the_page_holds_each_clips_audio_and_nothing_of_their_order(corpora):
    dataset, rows = Dataset(corpora / "speech"), np.array([3, 20, 7, 11])
    page = label_page(dataset, rows, CLASSES, [], "label.csv")
    assert page == label_page(dataset, rows[::-1], CLASSES, [], "label.csv")
    assert page.count("<script") == 2
    addresses = re.findall(r'(?:src|href)="([^"]*)"', page)
    assert all(address.startswith("data:audio/mpeg;base64,") for address in addresses)
    assert sum(map(len, addresses)) < 9000 * dataset.column("samples")[rows].sum() / 16000
    task = json.loads(re.search(r'type="application/json">(.*?)</script>', page)[1])
    listed = [dict(zip(task["header"], row, strict=True)) for row in task["rows"]]
    assert not any(row["label"] for row in listed)
    assert sorted(rows_by_clip(dataset)[row["clip"]] for row in listed) == sorted(rows)
    for address, row in zip(addresses, listed, strict=True):
        assert likeness(address, dataset.read(rows_by_clip(dataset)[row["clip"]])) > 0.9


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)


@pytest.fixture
def tab(browser):
    """Opens tabs. No page may fail, break its policy, raise an alert or ask the network for anything."""
    contexts, complaints = [], []

    def tab(**options):
        contexts.append(browser.new_context(offline=True, **options))
        page = contexts[-1].new_page()
        page.on("pageerror", complaints.append)
        page.on("console", lambda message: complaints.append(message.text))
        page.on("dialog", lambda dialog: (dialog.type == "alert" and complaints.append(dialog), dialog.accept()))
        page.on("request", lambda sent: sent.url.startswith(("file:", "data:", "blob:")) or complaints.append(sent))
        return page

    yield tab
    for context in contexts:
        context.close()
    assert not complaints


@pytest.fixture
def written(corpora, tmp_path):
    def written(name, rows, classes=CLASSES):
        page = label_page(Dataset(corpora / "speech"), np.array(rows), classes, [], f"{name}.csv")
        (tmp_path / f"{name}.html").write_text(page, encoding="utf-8")
        return (tmp_path / f"{name}.html").as_uri()

    return written


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def name_a_class(page, name):
    press(page, "n")
    page.keyboard.type(name)
    press(page, "Enter")


def saved(page, folder):
    with page.expect_download() as download:
        page.get_by_role("button", name="Save my answers").click()
    download.value.save_as(file := folder / download.value.suggested_filename)
    return list(csv.DictReader(file.read_text("utf-8-sig").splitlines()))


def labels(rows):
    return [row["label"] for row in rows]


def suggested(capsys, *arguments):
    """The command that `suggest` says to run next."""
    capsys.readouterr()
    assert main(["suggest", *map(str, arguments)]) == 0
    return shlex.split(capsys.readouterr().err.splitlines()[-1])[1:]


def trained(command):
    """The run's folder, and the answer that it had for each clip."""
    assert main(command) == 0
    job = plan_job(stored_config(run := Path(command[-1].removeprefix("run.dir="))))
    answers = {n: job.classes[label] for n, label in enumerate(job.target.label) if label >= 0} | job.other_answers
    return run, {int(job.target.row[number]): answer for number, answer in answers.items()}


@in_chromium
def test_from_the_first_clip_to_training_in_two_rounds(tab, corpora, small_run, tmp_path, capsys):
    bursts = [row | {"label": row["label"].replace("disgust", HOSTILE)} for row in rows_of(corpora, "bursts")]
    train(small_run(tmp_path / "first", f"data.source={prepared(tmp_path / 'bursts', bursts)}", "train.max_steps=2"))
    speech, page = Dataset(corpora / "speech"), tab()
    command = suggested(capsys, tmp_path / "first", speech.path, "-n", 7, "-o", tmp_path / "label.html")
    page.goto((tmp_path / "label.html").as_uri())
    assert page.locator("#classes bdi").all_inner_texts() == CLASSES

    press(page, "Space")
    page.get_by_text("Play again").wait_for()
    first_heard = page.evaluate("player.src")
    press(page, "1", "2", "u", "3", "0", "Control+z", "5")
    page.reload()
    assert page.inner_text("#place") == "Clip 4 of 7"
    name_a_class(page, '=Śpiący, "1"')
    page.get_by_role("button", name="None of these").click()
    press(page, "Space", "s")  # Space plays, and does not press that button again
    name_a_class(page, " ANGER ")
    page.reload()
    rows = saved(page, tmp_path)
    assert labels(rows) == [HOSTILE, "fear", "sadness", '\'=Śpiący, "1"', NONE, "", "anger"]
    order = [rows_by_clip(speech)[row["clip"]] for row in rows]
    assert likeness(first_heard, speech.read(order[0])) > 0.9
    run, first = trained(command)
    assert [first.get(row) for row in order] == [HOSTILE, "fear", "sadness", '=śpiący, "1"', NONE, None, "anger"]

    (tmp_path / "label.html").unlink()
    command = suggested(capsys, run, speech.path, "-n", 2, "-o", tmp_path / "label.html")
    page.reload()
    assert page.inner_text("#place") == "Clip 1 of 2"
    assert page.locator("#classes bdi").all_inner_texts() == [*CLASSES, '=śpiący, "1"']
    press(page, "4", "1")
    second = {rows_by_clip(speech)[row["clip"]]: row["label"] for row in saved(page, tmp_path)[:2]}
    assert list(second.values()) == ["happy", HOSTILE]
    assert trained(command)[1] == first | second
    assert len(first | second) == 8


@in_chromium
def test_two_pages_keep_their_work_apart(tab, written, tmp_path):
    page, pages = tab(), [written("anna", [1, 2, 3]), written("ben", [1, 2, 3])]
    for address, keys in zip(pages, ("23", "4"), strict=True):
        page.goto(address)
        press(page, *keys)
    for address, expected in zip(pages, (["anger", "fear", ""], ["happy", "", ""]), strict=True):
        page.goto(address)
        page.click("#stop")
        assert labels(saved(page, tmp_path)) == expected
    page.click("#restart")
    page.reload()
    assert page.inner_text("#place") == "Clip 1 of 3"


@in_chromium
def test_a_phone_that_refuses_storage_can_label_and_share(tab, written):
    page = tab(viewport={"width": 320, "height": 568}, is_mobile=True, has_touch=True)
    page.add_init_script(REFUSE_STORAGE)
    page.add_init_script("navigator.canShare = () => true; navigator.share = async (what) => window.shared = what")
    page.goto(written("label", [1, 2, 3]))
    assert page.is_visible("#unkept")
    assert page.evaluate("document.documentElement.scrollWidth") <= 320
    page.tap("#own")
    page.fill("#name", "<img src=x onerror=alert(1)>")
    page.tap("#add")
    page.locator("#classes button").last.tap()
    page.get_by_role("button", name="fear").tap()
    page.tap("#share")
    text = page.evaluate("shared.files[0].text()")
    assert text == page.input_value("#text")
    assert labels(csv.DictReader(text.splitlines())) == ["<img src=x onerror=alert(1)>"] * 2 + ["fear"]


@in_chromium
def test_one_press_gives_one_answer_on_any_keyboard(tab, written, tmp_path):
    page, classes = tab(), [f"class {number}" for number in range(1, 13)]
    page.goto(written("label", [1, 2, 3, 4], classes))
    page.locator("#classes button").first.dblclick()
    for _ in range(3):
        page.keyboard.down("b")  # held down
    page.keyboard.up("b")
    page.dispatch_event("body", "keydown", {"key": "é", "code": "Digit2"})
    page.dispatch_event("body", "keydown", {"key": "ф", "code": "KeyA"})
    assert labels(saved(page, tmp_path)) == ["class 1", "class 11", "class 2", "class 10"]


@in_chromium
def test_a_preview_without_scripts_still_has_the_clips(tab, written):
    page = tab(java_script_enabled=False)
    page.goto(written("label", [1, 2, 3]))
    assert page.locator("audio:visible").count() == 3
    assert page.locator("button:visible").count() == 0
    assert HOSTILE in page.inner_text("#plain")


@in_chromium
def test_a_class_of_her_own_is_learned(tab, corpora, small_run, tmp_path, capsys):
    train(small_run(tmp_path / "first", "train.max_steps=2"))
    speech, page = Dataset(corpora / "speech"), tab()
    command = suggested(capsys, tmp_path / "first", speech.path, "-n", 6, "-o", tmp_path / "label.html")
    page.goto((tmp_path / "label.html").as_uri())
    name_a_class(page, HOSTILE)
    page.reload()
    press(page, "6", "1", "6", "4", "0")
    rows = saved(page, tmp_path)
    assert labels(rows) == [HOSTILE, HOSTILE, "anger", HOSTILE, "happy", NONE]
    run, answers = trained(command)
    assert answers == {rows_by_clip(speech)[row["clip"]]: row["label"] for row in rows}
    assert HOSTILE in json.loads((run / "model/model.json").read_text())["classes"]
    page.goto((run / "report.html").as_uri())
    assert HOSTILE in page.text_content("body")
