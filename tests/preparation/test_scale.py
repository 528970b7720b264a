"""Long recordings, many clips and real corpora."""

import csv
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.signal
import soundfile

from novadist.audio.segments import load_clip
from novadist.cli.main import main
from novadist.data.dataset import Dataset
from novadist.preparation.prepare import prepare
from tests.preparation.calls import music, noise, said, track
from tests.preparation.sounds import chord, encoded, save

pytestmark = pytest.mark.slow
REAL = Path(__file__).parents[3] / "shared" / "data"

# The parent's peak, plus the largest worker's for each of the two. VmHWM, unlike getrusage, starts afresh at exec.
MEASURED = """
import re, resource, sys
from pathlib import Path
from novadist.cli.main import main
assert main(sys.argv[1:]) == 0
own = int(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1])
print(1024 * (own + 2 * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss))
"""


def peak_bytes(source, out, *options):
    return peak_of("prepare", source, out, "--workers", "2", *options)


def peak_of(*command):
    result = subprocess.run([sys.executable, "-c", MEASURED, *command], capture_output=True, text=True, check=True)
    print(result.stdout)
    return int(result.stdout.split()[-1])


def test_a_two_hour_recording_prepares_within_2_gb(tmp_path):
    # As float32 it would take 2.8 GB whole.
    minute = np.tile(np.concatenate([chord(0, 11, 48_000), np.zeros(48_000, "f")]), 5)
    with soundfile.SoundFile(tmp_path / "long.flac", "w", 48_000, 2) as file:
        for _ in range(120):
            file.write(np.stack([minute, minute], axis=1))
    assert peak_bytes(tmp_path / "long.flac", tmp_path / "out", "--no-detect-voice") < 2e9
    dataset = Dataset(tmp_path / "out")
    assert len(dataset) == 600
    assert dataset.column("start") == pytest.approx(12 * np.arange(600), abs=0.1)


def test_a_three_hour_call_takes_hardly_more_memory_than_a_short_one(small_run, tmp_path):
    # At 16 kHz and as float32 it would take 1.4 GB whole.
    sides = track(60, (2, said(0)), (20, said(2)), (30, music(20))), track(60, (10, said(1)), (54, said(3)))
    minute = scipy.signal.resample_poly(np.stack([side + noise(60, 1e-3, n) for n, side in enumerate(sides)], 1), 1, 2)
    assert main(["train", *small_run(tmp_path / "run")]) == 0
    peaks = []
    for minutes in 10, 180:
        call, out, rows = (tmp_path / f"{minutes}{suffix}" for suffix in (".wav", "", ".csv"))
        with soundfile.SoundFile(call, "w", 8000, 2, "ULAW") as file:
            for _ in range(minutes):
                file.write(minute)
        peaks.append([peak_bytes(call, out), peak_of("predict", tmp_path / "run", call, "--timeline", "-o", rows)])
    assert np.diff(peaks, axis=0).max() < 2.5e8
    starts = np.concatenate([np.add.outer(60 * np.arange(180), side).ravel() for side in ([2, 20], [10, 54])])
    assert Dataset(out).column("start") == pytest.approx(starts, abs=0.25)
    with rows.open(encoding="utf-8-sig") as file:
        found = [float(row["start"]) for row in csv.DictReader(file) if row["anger"]]
    assert found == pytest.approx(starts, abs=0.25)


def test_100_000_clips_prepare_within_2_gb(tmp_path):
    wav = encoded(chord(seconds=0.12), subtype="PCM_16")
    for number in range(100_000):
        save(tmp_path / "in" / f"speaker{number % 500}" / f"{number}.wav", wav[:100] + number.to_bytes(4) + wav[104:])
    assert peak_bytes(tmp_path / "in", tmp_path / "out", "--no-detect-voice") < 2e9
    assert len(set(Dataset(tmp_path / "out").column("checksum"))) == 100_000


@pytest.mark.skipif(not REAL.is_dir(), reason="needs the real corpora")
@pytest.mark.parametrize(("name", "clips"), [("emogator", 3000), ("emodb", 375), ("ravdess", 960), ("nemo", 324)])
def test_a_real_corpus_gives_what_its_manifest_lists(name, clips, tmp_path):
    dataset = prepare(REAL / name, tmp_path / "folder").dataset
    with (REAL / f"{name}.csv").open() as file:
        expected = [(row["path"], row["label"], row["speaker"]) for row in csv.DictReader(file)]
    columns = zip(*map(dataset.column, ("path", "label", "speaker")), strict=True)
    assert [(f"{name}/{path}", label, speaker) for path, label, speaker in columns] == expected
    assert len(dataset) == clips
    assert prepare(REAL / f"{name}.csv", tmp_path / "manifest").dataset.fingerprint == dataset.fingerprint
    for row in range(0, clips, 25):
        np.testing.assert_array_equal(dataset.read(row), load_clip(REAL / expected[row][0]))
