import base64
import io
import json
import re

import av
import numpy as np
import pytest

from novadist.audio.blocks import AudioError
from novadist.inference.prediction import Failure
from novadist.inference.timelines import Timeline
from novadist.reports import timeline_page
from tests.labelling.test_page import browser, in_chromium  # noqa: F401
from tests.preparation.sounds import encoded, save, voice
from tests.reports.test_drawing import Parsed
from tests.results.helpers import CLASSES, RATE, part, row, whole

EVIL = "</script><script>alert(1)</script><img src=x onerror=alert(1)><!--"


def page(folder, results, classes=CLASSES, with_audio=True, made_with=""):
    timeline_page.write_page(folder / "page.html", results, classes, made_with, with_audio, print)
    return folder / "page.html"


def blocks(path, attribute):
    return re.findall(rf'<script type="[^"]*" {attribute}[^>]*>(.*?)</script>', path.read_text())


def test_names_change_no_element(tmp_path):
    def tags(name):
        results = [whole([row(name, 0, 1, None, name, [name, "b"])], 1), Failure(name, name)]
        return [tag for tag, _ in Parsed(page(tmp_path, results, [name, "b"], made_with=name).read_text()).tags]

    assert tags("a") == tags(EVIL)
    assert json.loads(*blocks(tmp_path / "page.html", 'class="recording"'))["path"] == EVIL


def test_the_audio_keeps_its_times_and_its_faint_voices(tmp_path):
    audio, beeps = np.zeros(40 * RATE), {3: 0.8, 17: 0.004, 35: 0.3}
    for second, level in beeps.items():
        audio[second * RATE : (second + 1) * RATE] = level * np.sin(np.arange(RATE) / 3)
    path = page(tmp_path, [Timeline("call.wav", [part([row("anger", 100, 140)], 100, 140, audio)])])
    with av.open(io.BytesIO(mp3 := base64.b64decode(*blocks(path, 'id="audio'), validate=True))) as container:
        heard = np.concatenate([frame.to_ndarray()[0] for frame in container.decode(audio=0)])
    assert len(heard) / 16_000 == pytest.approx(40, abs=0.15)
    assert len(mp3) * 8 / 40 == pytest.approx(24_000, rel=0.02)
    levels = heard[: 40 * 16_000].reshape(40, -1)[:, 3000:].std(axis=1) * 2**0.5
    assert levels == pytest.approx([beeps.get(second, 0) for second in range(40)], rel=0.15, abs=1e-4)


def test_audio_is_left_out_when_asked_past_the_limit_or_when_its_file_is_gone(tmp_path, monkeypatch):
    def gone(longest):
        raise AudioError("file not found")

    monkeypatch.setattr(timeline_page, "MAX_AUDIO_HOURS", 5 / 3600)
    results = [whole([row("anger", 0, seconds)], seconds) for seconds in (3, 4, 1, 1)]
    (first,) = results[2].parts
    results[2].parts.append(first._replace(recording=first.recording._replace(segments=gone)))
    path = page(tmp_path, results)
    assert [json.loads(text)["parts"] for text in blocks(path, 'class="recording"')] == [[0], None, None, [0]]
    assert len(blocks(path, 'id="audio')) == 2
    assert "holds the audio of 2 recordings" in path.read_text() and "2 recordings is left out" in path.read_text()
    path = page(tmp_path, results, with_audio=False)
    assert not blocks(path, 'id="audio') and "holds no audio" in path.read_text()


def test_every_class_has_a_colour_of_its_own(tmp_path):
    classes = ["tired", *timeline_page.USUAL_COLOURS, *"abcdefghi", "silence"]
    legend = json.loads(*blocks(page(tmp_path, [], classes), 'id="labels"'))
    assert len({entry["colour"] for entry in legend[:-3]}) == len(classes) - 1
    assert legend[-3:] == [{"name": name} for name in ("unsure", "non-speech", "silence")]


@pytest.fixture
def show(browser):  # noqa: F811
    """Opens a page offline. It may not fail, break its policy, raise an alert or ask for any other file."""
    context, complaints = browser.new_context(offline=True), []

    def show(path, width=1280):
        tab = context.new_page()
        tab.set_viewport_size({"width": width, "height": 900})
        for event in ("pageerror", "console", "dialog"):
            tab.on(event, lambda complaint: complaints.append(complaint))
        tab.on(
            "request", lambda asked: asked.url.startswith((path.as_uri(), "blob:", "data:")) or complaints.append(asked)
        )
        tab.goto(path.as_uri())
        return tab

    yield show
    context.close()
    assert not complaints


def played_past(tab, seconds):
    """The player's time once it is past `seconds`, where it is then paused."""
    return tab.evaluate(
        """(seconds) => new Promise((resolve, reject) => {
          const audio = document.querySelector("audio");
          setTimeout(() => reject(new Error(`stuck at ${audio.currentTime}`)), 30000);
          audio.addEventListener("timeupdate", function check() {
            if (audio.currentTime <= seconds) return;
            audio.removeEventListener("timeupdate", check);
            audio.pause();
            resolve(audio.currentTime);
          });
        })""",
        seconds,
    )


@in_chromium
@pytest.mark.parametrize("width", [1280, 390])
def test_a_click_plays_from_its_span_and_the_cursor_follows(show, width, tmp_path):
    spans = [(EVIL, 0, 10, 0), ("non-speech", 10, 50, 0), ("unsure", 5, 20, 1), ("happy", 30, 45, 1)]
    rows = [row(*span, path=EVIL, classes=[EVIL, "happy"]) for span in spans]
    tab = show(page(tmp_path, [whole(rows, 50)], [EVIL, "happy"]), width)
    assert EVIL in tab.inner_text("h3") and EVIL in tab.inner_text("#legend") and EVIL in tab.inner_text("#summary")
    assert tab.evaluate("document.documentElement.scrollWidth") == width
    span = tab.locator(".lane").nth(1).locator("[title*=happy]")
    span.click()
    time = played_past(tab, 30.5)
    assert time < 34
    box, cursor = span.bounding_box(), tab.locator(".cursor").bounding_box()
    assert cursor["x"] == pytest.approx(box["x"] + (time - 30) / 15 * box["width"], abs=8)
    assert "channel 0: non-speech · channel 1: happy 75%" in tab.inner_text("#playing")
    tab.locator(".jumps button", has_text="unsure").click()
    assert played_past(tab, 5.2) < 9


@in_chromium
def test_the_clips_of_a_dataset_play_one_after_the_other(show, tmp_path):
    parts = [part([row("happy", 100, 110)], 100, 110), part([row("anger", 60, 60.5)], 60, 60.5)]
    tab = show(page(tmp_path, [Timeline("call.wav", parts)]))
    tab.click("[title*=anger]")
    played_past(tab, 1)
    assert re.search(r"1:4\d · happy", tab.inner_text("#playing"))


@in_chromium
def test_three_hours_and_thousands_of_files_draw_few_elements(show, tmp_path):
    rows = [row("anger" if at == 9000 else "happy", at, at + 3, side) for side in (0, 1) for at in range(0, 10_800, 4)]
    short = [whole([row("happy", 0, 4, path=f"{number}.wav")], 4) for number in range(3000)]
    tab = show(page(tmp_path, [*short, whole(rows, 10_800)], with_audio=False))
    tab.locator("nav button", has_text="Next").first.click()
    assert tab.locator("h3").first.inner_text().startswith("25.wav")
    tab.select_option("#order", label="most anger first")
    assert tab.locator("h3").first.inner_text().startswith("call.wav")
    assert tab.locator("#timelines *").count() < 3000
    tab.locator(".jumps button", has_text="anger").click()
    assert "Close-up of 2:29:48" in tab.inner_text(".caption")
    assert "not in this page" in tab.inner_text("#playing")
    tab.fill("#find", "2999")
    assert tab.locator("h3").count() == 1
    tab.set_input_files("input[type=file]", save(tmp_path / "2999.wav", encoded(voice(seconds=4), subtype="PCM_16")))
    played_past(tab, 0.3)
    assert "2999.wav" in tab.inner_text("#playing")
