"""Voice detection and timelines on telephone calls that are built from real speech, as the tables of docs/data.md.

    python -m benchmarks.calls DATA MUSIC WORK [--accuracy]

DATA holds the manifests emogator.csv, ravdess.csv, nemo.csv and urdu.csv (path, label, speaker). MUSIC is a folder of
hold music, such as that of Debian's asterisk-moh-opsound-wav. WORK is a new folder. `--accuracy` runs Whisper-medium.
"""

import argparse
import csv
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
from scipy import signal

import novadist
from novadist.audio.segments import SAMPLE_RATE, load_clip
from novadist.preparation.detector.build import LAST_EMOGATOR_SPEAKER
from novadist.preparation.sources.files import find_audio
from novadist.text import markdown_table, percent

# Neither the starter nor the voice detector was trained on these.
CORPORA = ("ravdess", "nemo", "urdu")
RATE = 8000
CALLS, SCORED_CALLS, TURNS, DOMINANT_TURNS = 10, 4, 12, 7
# The detector's thresholds were chosen on the speakers in between.
FIRST_EMOGATOR_SPEAKER = LAST_EMOGATOR_SPEAKER + 21
# The last tells the cost of the telephone line from that of the cutting.
FORMS = {"clean": "separate clean files", "timeline": "calls, timeline", "true": "calls, cut at the true times"}
RING_TONES = [((425,), 1, 4), ((440, 480), 2, 4), ((400, 450), 0.4, 0.2)]
BAND = signal.butter(4, (300, 3400), "bandpass", fs=RATE, output="sos")


class Event(NamedTuple):
    call: Path
    channel: int
    start: float
    end: float
    label: str
    """An emotion, `music` or `tones`."""
    clean: Path | None = None
    """An utterance's own file."""
    speaker: str = ""


Row = tuple[str, int | None, float, float, str | None]
"""File name, channel, start, end and label of what was taken for a voice."""


def read_rows(manifest: Path) -> list[dict[str, str]]:
    with manifest.open() as file:
        return list(csv.DictReader(file))


def write_manifest(path: Path, header: str, rows: Iterable[Iterable[object]]) -> Path:
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([header.split(","), *rows])
    return path


def at_level(audio: np.ndarray, decibels: float) -> np.ndarray:
    return audio * 10 ** (decibels / 20) / audio.std()


def tone(pitches: Iterable[float], seconds: float) -> np.ndarray:
    return sum(np.sin(2 * np.pi * pitch * np.arange(int(seconds * RATE)) / RATE) for pitch in pitches)


def narrowband(file: Path) -> np.ndarray:
    return signal.resample_poly(load_clip(file), RATE, SAMPLE_RATE)


def turns(clips: list[dict[str, str]], dominant: str, random: np.random.Generator) -> list[dict[str, str]]:
    """What one speaker says, mostly in the dominant emotion if the speaker has it."""
    shuffled = list(random.permutation(clips))
    main = [clip for clip in shuffled if clip["label"] == dominant][:DOMINANT_TURNS]
    others = [clip for clip in shuffled if clip["label"] != dominant] or [c for c in shuffled if c not in main]
    return list(random.permutation(main + others[: TURNS - len(main)]))


def build_call(
    path: Path, sides: list[list[dict[str, str]]], data: Path, music: np.ndarray, random: np.random.Generator
) -> list[Event]:
    """Ringing, keys, a talk with half a minute on hold in it, and a busy tone. Half the calls have an echo."""
    audio, events, free = np.zeros((600 * RATE, 2)), [], [0.0, 0.0]

    def add(channel: int, sound: np.ndarray, label: str, pause: float, *source: object) -> None:
        start = max(max(free) + pause, free[channel] + 0.5)
        audio[int(start * RATE) :, channel][: len(sound)] += sound
        free[channel] = start + len(sound) / RATE
        events.append(Event(path, channel, start, free[channel], label, *source))

    pitches, on, off = RING_TONES[random.integers(len(RING_TONES))]
    for _ in range(3):
        add(1, at_level(tone(pitches, on), -20), "tones", off)
    for _ in range(4):
        keys = random.choice([697, 770, 852, 941]), random.choice([1209, 1336, 1477])
        add(0, at_level(tone(keys, 0.2), -16), "tones", 0.3)
    speech = [[(clip, narrowband(data / clip["path"])) for clip in side] for side in sides]
    # One gain for each side, since loudness says something about emotion.
    gains = [10 ** (random.uniform(-30, -22) / 20) / np.median([sound.std() for _, sound in side]) for side in speech]
    order = random.permutation([channel for channel, side in enumerate(sides) for _ in side])
    for turn, channel in enumerate(order):
        if turn == len(order) // 2:
            first = random.integers(len(music) - 30 * RATE)
            add(1, at_level(music[first : first + 30 * RATE], random.uniform(-30, -22)), "music", 0.5)
        clip, sound = speech[channel].pop()
        gain = min(gains[channel], 0.95 / np.abs(sound).max())
        add(channel, gain * sound, clip["label"], random.uniform(-0.5, 1.5), data / clip["path"], clip["speaker"])
    for _ in range(3):
        add(1, at_level(tone([425], 0.5), -20), "tones", 0.5)

    audio = audio[: int((max(free) + 1) * RATE)]
    if random.random() < 0.5:
        audio = audio + 10 ** (random.uniform(-30, -15) / 20) * np.roll(audio[:, ::-1], random.integers(RATE // 4), 0)
    audio = audio + at_level(random.normal(size=audio.shape), random.uniform(-58, -46))
    soundfile.write(path, np.clip(signal.sosfilt(BAND, audio, axis=0), -1, 1), RATE, "ULAW")
    return events


def build_calls(data: Path, corpus: str, music: np.ndarray, folder: Path) -> list[Event]:
    random, clips = np.random.default_rng(list(corpus.encode())), read_rows(data / f"{corpus}.csv")
    by_speaker = defaultdict(list)
    for clip in clips:
        by_speaker[clip["speaker"]].append(clip)
    speakers = random.permutation([name for name, own in by_speaker.items() if len(own) >= TURNS])
    folder.mkdir(parents=True)
    events = []
    for number in range(CALLS):
        sides = [turns(by_speaker[speakers[(2 * number + side) % len(speakers)]], "anger", random) for side in (0, 1)]
        events += build_call(folder / f"call{number}.wav", sides, data, music, random)
    return events


def overlaps(event: Event, rows: list[Row]) -> Counter[str | None]:
    """The seconds of the event that each label covers. A mixed row counts for both channels."""
    seconds: Counter[str | None] = Counter()
    for name, channel, start, end, label in rows:
        if name == event.call.name and channel in (event.channel, None):
            seconds[label] += max(0.0, min(end, event.end) - max(start, event.start))
    return +seconds


def sounding(event: Event) -> list[Event]:
    """An utterance's steps of 20 ms, without its pauses: those over 30 dB below its loudest."""
    audio, step = narrowband(event.clean), RATE // 50
    power = audio[: len(audio) // step * step].reshape(-1, step).var(1)
    starts = event.start + np.flatnonzero(power > power.max() / 1000) / 50
    return [event._replace(start=start, end=start + 1 / 50) for start in starts]


def detection(events: list[Event], work: Path) -> list[str]:
    index = novadist.prepare(events[0].call.parent, work / "all").index
    rows = list(zip(*(index[name].to_pylist() for name in ("path", "channel", "start", "end", "label")), strict=True))

    by_call = {event.call: [row for row in rows if row[0] == event.call.name] for event in events}

    def covered(chosen: list[Event]) -> float:
        return sum(overlaps(e, by_call[e.call]).total() for e in chosen) / sum(e.end - e.start for e in chosen)

    music, tones = ([event for event in events if event.label == kind] for kind in ("music", "tones"))
    said = [event for event in events if event.clean]
    apart = len({name for name, channel, *_ in rows if channel is not None})
    shortest = min(end - start for _, _, start, end, _ in rows)
    shares = covered(music), covered(tones), 1 - covered([s for e in said for s in sounding(e)]), 1 - covered(said)
    return [*map(percent, shares), f"{apart} of {CALLS}", f"{shortest:.2f} s"]


def bursts_lost(data: Path, work: Path) -> str:
    clips = [clip for clip in read_rows(data / "emogator.csv") if int(clip["speaker"]) >= FIRST_EMOGATOR_SPEAKER]
    manifest = write_manifest(work / "bursts.csv", "path", [[data / clip["path"]] for clip in clips])
    kept = set(novadist.prepare(manifest, work / "bursts").column("path"))
    return f"EmoGator bursts lost: {len(clips) - len(kept)} of {len(clips)} ({percent(1 - len(kept) / len(clips))}%)"


def accuracy(events: list[Event], form: str, work: Path) -> list[list[bool]]:
    """Whether the starter, and then a model adapted to the audio in this form, get each utterance right."""
    calls = sorted({event.call for event in events})[:SCORED_CALLS]
    said = [event for event in events if event.clean and event.call in calls]
    header, lines = {
        "clean": ("path,speaker", [(event.clean, event.speaker) for event in said]),
        "timeline": ("path", [[call] for call in calls]),
        "true": ("path,channel,start,end", [(event.call, event.channel, event.start, event.end) for event in said]),
    }[form]
    manifest = write_manifest(work / f"{form}.csv", header, lines)
    settings = {"data.classes": sorted({event.label for event in said})}
    adapted = novadist.train(None, novadist.prepare(manifest, work / form), work / f"{form}-run", settings=settings)
    right = []
    for model in novadist.load("starter"), adapted:
        if form == "timeline":
            found = [row for row in model.timeline(manifest) if row.probabilities]
            rows = [(Path(row.path).name, row.channel, row.start, row.end, row.label) for row in found]
            labels = [max(seconds, key=seconds.get, default=None) for seconds in (overlaps(e, rows) for e in said)]
        else:
            labels = [row.label for row in model.predict(manifest)]
        right.append([label == event.label for label, event in zip(labels, said, strict=True)])
    return right


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("data", "music", "work"):
        parser.add_argument(name, type=lambda text: Path(text).resolve())
    parser.add_argument("--accuracy", action="store_true")
    arguments = parser.parse_args()
    data, work = arguments.data, arguments.work
    music = np.concatenate([narrowband(file) for file in find_audio(arguments.music)])
    events = {corpus: build_calls(data, corpus, music, work / corpus / "audio") for corpus in CORPORA}

    shares = ["Music taken for voice", "Tones taken for voice", "Speech lost", "With its pauses"]
    header = ["Corpus", *(f"{name}, %" for name in shares), "Sides apart", "Shortest clip"]
    print(markdown_table(header, [[corpus, *detection(events[corpus], work / corpus)] for corpus in CORPORA]))
    print(bursts_lost(data, work), flush=True)
    if arguments.accuracy:
        rows = []
        for form, title in FORMS.items():
            right = [accuracy(events[corpus], form, work / corpus) for corpus in CORPORA]
            for model, each in zip(("starter", "adapted"), zip(*right, strict=True), strict=True):
                rows.append([model, title, *(percent(np.mean(hits)) for hits in (*each, np.concatenate(each)))])
        print(markdown_table(["Model", "Audio", *CORPORA, "All"], sorted(rows, reverse=True)))


if __name__ == "__main__":
    main()
