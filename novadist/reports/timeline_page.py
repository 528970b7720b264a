"""One HTML file with the summary and timeline of each recording, and its audio. It is written a recording at a time."""

import base64
import shutil
import tempfile
from collections.abc import Callable, Iterable, Sequence
from importlib.resources import files
from pathlib import Path
from typing import IO, Any

from jinja2.utils import htmlsafe_json_dumps
from markupsafe import Markup
from matplotlib.colors import to_rgb

from novadist.audio.blocks import AudioError
from novadist.inference.prediction import Failure, Prediction
from novadist.inference.summary import CAUTION, NO_EMOTION, summarise, summary_labels
from novadist.inference.timelines import Timeline
from novadist.reports.pages import digest, render
from novadist.reports.plots import colour
from novadist.reports.soundtrack import write_mp3
from novadist.text import counted, printable

# At 14 MB an hour. A browser holds the whole page in memory.
MAX_AUDIO_HOURS = 6
# This much audio takes about ten seconds to compress.
SLOW_SECONDS = 1500
MAX_FAILURES_SHOWN = 1000
# From Okabe and Ito's palette, like the report's, but given as readers expect: red for anger, blue for sadness.
USUAL_COLOURS = {
    "anger": "#d55e00",
    "disgust": "#009e73",
    "fear": "#cc79a7",
    "happy": "#f0e442",
    "neutral": "#56b4e9",
    "sadness": "#0072b2",
}


def write_page(
    path: Path,
    results: Iterable[Timeline | Failure],
    classes: Sequence[str],
    made_with: str,
    with_audio: bool,
    say: Callable[[str], None],
) -> str:
    """Returns the page's own note on the audio that it holds. `say` gets the reason for a wait."""
    failures: list[Failure] = []
    count = with_sound = 0
    seconds_left = MAX_AUDIO_HOURS * 3600.0
    # The top of the page says what is in it, so the data waits on the disk.
    with tempfile.TemporaryFile(dir=path.parent) as data:
        for result in results:
            if isinstance(result, Failure):
                failures.append(result)
                continue
            seconds = sum(part.end - part.start for part in result.parts)
            fits = with_audio and seconds <= seconds_left
            if fits and seconds > SLOW_SECONDS:
                say(f"Compressing the audio of {printable(result.path)} for the page.")
            has_audio = fits and _write_audio(data, count, result)
            _write_recording(data, count, result, classes, has_audio)
            count, with_sound, seconds_left = count + 1, with_sound + has_audio, seconds_left - has_audio * seconds
        note = _audio_note(count, with_sound) if with_audio and count else "This page holds no audio."
        with path.open("wb") as page:
            page.write(_top(count, summary_labels(classes), made_with, note, failures).encode())
            data.seek(0)
            shutil.copyfileobj(data, page)
            page.write(b"</body>\n</html>\n")
    return note


def _audio_note(count: int, with_sound: int) -> str:
    held = f"This page holds the audio of {counted(with_sound, 'recording')}, and whoever gets it can listen."
    held += " For a page without audio, use --no-audio."
    left_out = (
        f"The audio of {counted(count - with_sound, 'recording')} is left out, as a page holds at most "
        f"{MAX_AUDIO_HOURS:g} hours. Make pages of fewer recordings, or play those from your disk."
    )
    return " ".join([held] * (with_sound > 0) + [left_out] * (with_sound < count))


def _top(count: int, labels: list[str], made_with: str, audio_note: str, failures: list[Failure]) -> str:
    templates = files("novadist.reports") / "templates"
    style = "".join((templates / name).read_text("utf-8") for name in ("style.css", "timeline.css"))
    script = (templates / "timeline.js").read_text("utf-8")
    policy = f"default-src 'none'; script-src {_hash(script)}; style-src {_hash(style)}; media-src blob:"
    return render(
        "timeline.html",
        policy=Markup(f"{policy}; base-uri 'none'; form-action 'none'"),
        style=Markup(style),
        script=Markup(script),
        title=f"Emotions in {counted(count, 'recording')}",
        made_with=made_with,
        caution=CAUTION,
        audio_note=audio_note,
        labels=_legend(labels),
        failed=counted(len(failures), "recording") if failures else "",
        failures=failures[:MAX_FAILURES_SHOWN],
    )


def _hash(text: str) -> str:
    return f"'sha256-{digest(text)}'"


def _legend(labels: list[str]) -> list[dict[str, str]]:
    """What is no emotion gets no colour, and the style sheet has a pattern for it."""
    taken = {USUAL_COLOURS.get(label) for label in labels}
    spare = (each for each in map(colour, range(len(labels))) if each not in taken)
    legend = [{"name": printable(label)} for label in labels]
    for label, entry in zip(labels, legend, strict=True):
        if label not in NO_EMOTION:
            entry["colour"] = USUAL_COLOURS.get(label) or next(spare)
            red, green, blue = to_rgb(entry["colour"])
            entry["ink"] = "#000" if 0.3 * red + 0.59 * green + 0.11 * blue > 0.4 else "#fff"
    return legend


def _write_recording(data: IO[bytes], number: int, timeline: Timeline, classes: Sequence[str], has_audio: bool) -> None:
    index = {label: place for place, label in enumerate(summary_labels(classes))}

    def span(part: int, row: Prediction) -> list[Any]:
        top = max(row.probabilities, key=row.probabilities.__getitem__, default=None)
        guess = [None, None] if top is None else [index[top], round(row.probabilities[top], 3)]
        return [round(row.start or 0, 3), round(row.end or 0, 3), index[row.label], *guess, part]

    lanes = [
        {
            "channel": summary.channel,
            "main": None if summary.main_emotion is None else index[summary.main_emotion],
            "minutes": list(summary.minutes.values()),
            "total": summary.total_minutes,
        }
        for summary in (summary.rounded(2) for summary in summarise(timeline, classes))
    ]
    starts, end = [round(part.start, 3) for part in timeline.parts], max(part.end for part in timeline.parts)
    recording = {"number": number, "path": printable(timeline.path), "start": min(starts), "end": end, "lanes": lanes}
    _write_json(data, 'class="recording"', recording | {"parts": starts if has_audio else None})
    _write_json(data, f'id="spans-{number}"', [[span(*pair) for pair in lane] for lane in timeline.lanes().values()])


def _write_json(data: IO[bytes], attribute: str, value: object) -> None:
    text = htmlsafe_json_dumps(value, separators=(",", ":"))
    data.write(f'<script type="application/json" {attribute}>{text}</script>\n'.encode())


def _write_audio(data: IO[bytes], number: int, timeline: Timeline) -> bool:
    """Only the spans and channels that were asked for go in. False if the file has changed and cannot be read again."""
    before = data.tell()
    try:
        for place, part in enumerate(timeline.parts):
            with tempfile.SpooledTemporaryFile(2**24) as mp3:
                write_mp3(mp3, part.recording)
                mp3.seek(0)
                data.write(f'<script type="text/plain" id="audio-{number}-{place}">'.encode())
                while piece := mp3.read(3 * 2**18):  # whole groups of three bytes need no padding
                    data.write(base64.b64encode(piece))
                data.write(b"</script>\n")
    except AudioError:
        data.truncate(data.seek(before))
        return False
    return True
