"""The exported starter, in a process that has neither novadist nor PyTorch, beside `novadist predict`."""

from collections.abc import Iterator
from importlib.metadata import distribution
from typing import Any

from packaging.requirements import Requirement

from benchmarks.speed.common import COUNTS, NOVADIST, PROGRAMS, Row, Setup, timed
from benchmarks.speed.peaks import share
from benchmarks.speed.prediction import agreement, predicted, starter_run, voiced_seconds, with_emotion
from benchmarks.speed.whisper_peers import starter_encoder


def installed_files(package: str) -> dict[str, int]:
    """The bytes of each file of a package, and of the packages that it needs."""
    found = distribution(package)
    sizes = {str(file): file.locate().stat().st_size for file in found.files}
    for needed in map(Requirement, found.requires or ()):
        if not needed.marker or needed.marker.evaluate():
            sizes |= installed_files(needed.name)
    return sizes


def export(setup: Setup) -> Iterator[Row]:
    folder, ours = setup.clips("mixed", COUNTS["mixed"]), starter_run(setup, "mixed")[0]

    def measure() -> dict[str, Any]:
        file = setup.emptied("export") / "starter.onnx"
        written = {"writing": timed(*NOVADIST, "export", "starter", file)["seconds"], "bytes": file.stat().st_size}
        return written | timed(setup.peers / "bin" / "python", PROGRAMS / "exported.py", file, folder)

    run = setup.kept("export", "predict", measure)
    yield Row(
        f"The export on {len(run['labels']):,} mixed clips, against `predict`",
        f"{run['seconds']:.1f} s",
        f"{ours['seconds']:.1f} s",
        f"{run['seconds'] / ours['seconds']:.2f} times as long",
        share(setup, starter_encoder(), voiced_seconds(setup, folder) / run["seconds"], "int8"),
    )
    plain = setup.kept("export", "no detector", predicted, setup, "starter", folder, "--no-detect-voice")
    for command, found in (("predict", ours), ("predict --no-detect-voice", plain)):  # the file has no detector
        voices, every = (agreement(each, run["labels"]) for each in (with_emotion(found["labels"]), found["labels"]))
        same = f"the same on {voices} clips that get an emotion; {every} in all"
        yield Row(f"Its labels, against `{command}`", "", f"{found['seconds']:.1f} s", same)
    install = sum(installed_files("onnxruntime").values())
    sizes = f"file {run['bytes'] / 1e6:.0f} MB, written in {run['writing']:.0f} s; install {install / 1e6:.0f} MB"
    yield Row("Its size", "", "", sizes)
