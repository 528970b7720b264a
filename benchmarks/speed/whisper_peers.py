"""CTranslate2, ONNX Runtime and OpenVINO on Whisper's 30 s windows: which is fastest, and how long it takes."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from benchmarks.speed.common import COUNTS, PROGRAMS, Row, Setup, in_fresh_process, timed
from benchmarks.speed.conversion import CONVERTERS, convert
from novadist.encoders.options import EncoderSpec
from novadist.environment import usable_cores
from novadist.inference.saved import model_folder, read_model_description


class Layout(NamedTuple):
    runtime: str
    streams: int
    """Each has its share of the cores."""
    batch: int

    def __str__(self) -> str:
        return f"{self.runtime}, streams {self.streams}, batch {self.batch}"


def starter_encoder() -> EncoderSpec:
    return read_model_description(model_folder("starter")).encoder


def converted(setup: Setup) -> Path:
    models, spec = setup.work / "peer-models", starter_encoder()
    for runtime in (name for name in CONVERTERS if not (models / name).exists()):
        files, packages = sorted(setup.clips("mixed", COUNTS["mixed"]).iterdir()), setup.peers.glob("lib/*/site-*")
        in_fresh_process(convert, spec.name, spec.layers[-1], runtime, files[:25], next(packages), models)
    return models


def _run(setup: Setup, layout: Layout, folder: Path, clips: int) -> dict[str, Any]:
    """At least two rounds of the streams, since the first one warms them up."""
    size = layout.streams * layout.batch
    words = converted(setup), *layout, usable_cores(), folder, max(2, -(-clips // size)) * size
    return timed(setup.peers / "bin" / "python", PROGRAMS / "whisper.py", *words, OPENBLAS_NUM_THREADS=1)


def _trial(setup: Setup, layout: Layout) -> dict[str, Any]:
    found = _run(setup, layout, setup.clips("mixed", COUNTS["mixed"]), 0 if setup.quick else 5)
    frames, reference = (torch.from_numpy(np.load(converted(setup) / f"{name}.npy")) for name in ("first", "reference"))
    return found | {"cosine": float(torch.cosine_similarity(frames, reference[: len(frames)]).mean())}


def trials(setup: Setup) -> dict[Layout, dict[str, Any]]:
    shapes = [(1, 1)] if setup.quick else sorted({(1, 1), (1, 2), (usable_cores(), 1)})
    layouts = [Layout(runtime, *shape) for runtime in CONVERTERS for shape in shapes]
    return {layout: setup.kept("peers", str(layout), _trial, setup, layout) for layout in layouts}


def whole_seconds(run: dict[str, Any], clips: int) -> float:
    """Every window costs the same, so a run on some clips gives the time for any number."""
    return run["seconds"] + (clips - run["clips"]) * run["each"]


def fastest(setup: Setup, name: str, clips: int) -> tuple[float, str]:
    """The fastest peer's seconds for this many clips of the kind `name`, and a cell that says how they were found."""
    found, count = trials(setup), setup.size(COUNTS[name])
    layout = min(found, key=lambda layout: whole_seconds(found[layout], count))
    limit = min(count, setup.peer_clips or count)
    run = setup.kept("peers", f"{name}, {limit}, {layout}", _run, setup, layout, setup.clips(name, count), limit)
    scaled = f"; scaled from {run['seconds']:.1f} s for {run['clips']} clips" if run["clips"] != clips else ""
    return whole_seconds(run, clips), f"{whole_seconds(run, clips):,.1f} s; {layout}{scaled}"


def fastest_alone(setup: Setup) -> tuple[float, str]:
    """The same for one clip, with the model loaded."""
    alone = {layout.runtime: run["each"] for layout, run in trials(setup).items() if layout[1:] == (1, 1)}
    runtime = min(alone, key=alone.__getitem__)
    return alone[runtime], f"{1000 * alone[runtime]:,.0f} ms; {runtime}"


def peers(setup: Setup) -> Iterator[Row]:
    found = trials(setup)
    for runtime in CONVERTERS:
        best = min((layout for layout in found if layout.runtime == runtime), key=lambda layout: found[layout]["each"])
        peer, cosine = f"{found[best]['each']:.2f} s; {best}", f"cosine {found[best]['cosine']:.4f} to transformers'"
        yield Row(f"Trial: a 30 s window through {starter_encoder().layers[-1]} layers in int8", "", peer, cosine)
