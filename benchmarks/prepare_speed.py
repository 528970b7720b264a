"""Time `novadist prepare` against a plain loop that decodes, resamples and writes the same files.

    python benchmarks/prepare_speed.py [FOLDER] [--clips 6000] [--repeats 3]

Without FOLDER it generates 48 kHz FLAC clips of 1 to 4 seconds. All run as commands, start-up included, in
alternation. The plain loop does less: it neither trims, checks nor indexes. As soundfile flushes every file to
the disk, which on some disks is most of the loop's time, the loop is also timed without that.
"""

import argparse
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import soundfile

from novadist.corpora.files import find_audio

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


def generate(folder: Path, clips: int) -> Path:
    folder.mkdir()
    random = np.random.default_rng(0)
    for number in range(clips):
        seconds = np.arange(int(48_000 * random.uniform(1, 4))) / 48_000
        audio = 0.2 * np.sin(2 * np.pi * random.uniform(100, 400) * seconds) + random.normal(0, 0.003, len(seconds))
        soundfile.write(folder / f"{number}.flac", audio, 48_000)
    return folder


def timed(command: list[str | Path], out: Path) -> tuple[float, float]:
    """Seconds on the clock, and on all cores together."""
    before, began = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    elapsed, after = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN)
    shutil.rmtree(out)
    return elapsed, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, nargs="?", help="audio files that soundfile reads")
    parser.add_argument("--clips", type=int, default=6000, help="how many clips to generate")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.folder or generate(Path(scratch, "audio"), arguments.clips)
        files, listing, out = find_audio(folder), Path(scratch, "files.txt"), Path(scratch, "out")
        listing.write_text("\n".join(map(str, files)))
        audio_seconds = sum(soundfile.info(file).duration for file in files)
        commands: dict[str, list[str | Path]] = {
            "plain loop": [sys.executable, "-c", PLAIN_LOOP, listing, out, "direct"],
            "no flushes": [sys.executable, "-c", PLAIN_LOOP, listing, out, "buffered"],
            "prepare": [sys.executable, "-m", "novadist", "prepare", folder, out, "--corpus", "unlabelled"],
        }
        rounds = [[timed(command, out) for command in commands.values()] for _ in range(arguments.repeats)]

    print(f"{len(files):,} files, {audio_seconds:,.0f} s of audio, {os.cpu_count()} cores")
    for name, results in zip(commands, zip(*rounds, strict=True), strict=True):
        clock, cpu = zip(*results, strict=True)
        ratios = [seconds / timings[-1][0] for seconds, timings in zip(clock, rounds, strict=True)]
        speed_up = "" if name == "prepare" else f"; prepare is faster by a factor of {with_spread(ratios)}"
        print(f"{name:10}  {with_spread(clock)} s, {statistics.median(cpu):.2f} CPU s{speed_up}")


def with_spread(values: Sequence[float]) -> str:
    return f"{statistics.median(values):.2f} ({min(values):.2f} to {max(values):.2f})"


if __name__ == "__main__":
    main()
