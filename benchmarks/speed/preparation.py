"""`novadist prepare` beside a plain loop that decodes, resamples and writes the same files.

All run as commands, start-up included. The loop does less: it neither trims, checks nor indexes. soundfile flushes
every file to the disk, which on some disks is most of the loop's time, so the loop is also timed without that.
"""

import shutil
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import soundfile

from benchmarks.speed.common import Row, Setup, median_and_range, ratio, seconds_of

PLAIN_LOOP = """
import io, sys
from pathlib import Path
import soundfile, soxr

out = Path(sys.argv[2])
out.mkdir()
for number, path in enumerate(Path(sys.argv[1]).read_text().splitlines()):
    audio, rate = soundfile.read(path, dtype="float32", always_2d=True)
    target = io.BytesIO() if sys.argv[3] == "buffered" else out / f"{number}.wav"
    soundfile.write(target, soxr.resample(audio.mean(axis=1), rate, 16_000), 16_000, "PCM_16", format="WAV")
    if sys.argv[3] == "buffered":
        (out / f"{number}.wav").write_bytes(target.getvalue())
"""


def _studio_clips(folder: Path, count: int) -> list[Path]:
    """Noisy tones of 1 to 4 s as 48 kHz FLAC, which need resampling as most studio recordings do."""
    folder.mkdir(exist_ok=True)
    random, files = np.random.default_rng(0), [folder / f"{number}.flac" for number in range(count)]
    for file in files if not files[-1].exists() else ():
        seconds = np.arange(int(48_000 * random.uniform(1, 4))) / 48_000
        audio = 0.2 * np.sin(2 * np.pi * random.uniform(100, 400) * seconds) + random.normal(0, 0.003, len(seconds))
        soundfile.write(file, audio, 48_000)
    return files


def preparing(setup: Setup) -> Iterator[Row]:
    inputs = {"real files": [*setup.files("source"), *setup.files("target")]}
    inputs["generated 48 kHz files"] = _studio_clips(setup.work / "studio-audio", 6000)
    listing, manifest, out = (setup.work / name for name in ("files.txt", "files.csv", "prepared"))
    commands = [
        ["-m", "novadist", "prepare", manifest, out],
        *(["-c", PLAIN_LOOP, listing, out, writing] for writing in ("direct", "buffered")),
    ]
    run = partial(subprocess.run, check=True, capture_output=True)
    for title, files in inputs.items():
        listing.write_text("\n".join(map(str, files)))
        manifest.write_text(f"path\n{listing.read_text()}")
        ours, direct, buffered = times = [], [], []
        for _ in range(setup.repeats):
            for command, found in zip(commands, times, strict=True):
                shutil.rmtree(out, ignore_errors=True)
                found.append(seconds_of(run, [sys.executable, *command]))
        yield Row(
            f"Preparing {len(files):,} {title}",
            median_and_range(ours, " s"),
            f"{median_and_range(direct, ' s')}; without flushes {median_and_range(buffered, ' s')}",
            f"{ratio(direct, ours)}; {ratio(buffered, ours)} without flushes",
        )
