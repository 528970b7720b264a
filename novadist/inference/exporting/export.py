"""Writing the file: its limit, its metadata, and a check against the model."""

import json
import os
import re
from pathlib import Path

import numpy as np
import onnx_ir as ir
import torch

from novadist.audio.segments import SAMPLE_RATE
from novadist.audio.voice import _session
from novadist.encoders.encoder import Encoder
from novadist.errors import NovadistError
from novadist.inference.card import LICENCES, inherited_terms
from novadist.inference.exporting.graph import whole_graph
from novadist.inference.exporting.network import Network, takes_int8, traced
from novadist.inference.exporting.recording import LONGEST
from novadist.inference.inputs import recordings_of
from novadist.inference.prediction import Prediction, predict
from novadist.inference.recogniser import Recogniser
from novadist.inference.saved import Description, model_folder, read_model_description
from novadist.model.head import Head
from novadist.preparation.synthetic import EMOTIONS, utterance
from novadist.storage.files import atomic
from novadist.storage.paths import AnyPath
from novadist.threads import sharing_cores

VERSION = 1
# Protocol Buffers end at 2**31 bytes. The rest is left for the graph.
MAX_BYTES = 2_100_000_000
# By precision: how far a sample sound's probabilities may be from the model's, on average.
TOLERANCES = {"int8": 0.1, "fp32": 0.005}


@sharing_cores()
@torch.no_grad()
def export(model: str | os.PathLike[str] | AnyPath, path: Path, like: str | None, precision: str) -> list[str]:
    """Returns the classes, in the order of the file's probabilities."""
    if precision not in TOLERANCES:
        raise NovadistError(f"An export's precision is {' or '.join(TOLERANCES)}, not {precision!r}.")
    if path.suffix.lower() != ".onnx":
        raise NovadistError(f"{path} would be an ONNX file. End its name in .onnx.")
    if path.exists():
        raise NovadistError(f"{path} exists already. Name another file, or delete it.")
    folder = model_folder(model)
    description = read_model_description(folder)
    int8 = takes_int8(description.encoder, precision)
    _check_size(description, int8)
    with atomic(path) as draft:
        draft.touch()  # so that a folder that cannot be written is found before the work
        recogniser = Recogniser(folder, "cpu", precision="fp32")
        domain, sounds = recogniser.domain(like), _sample_sounds()
        rows = predict(recogniser, recordings_of(sounds, SAMPLE_RATE), domain, detect_voice=False)
        expected = np.array([list(row.probabilities.values()) for row in rows if isinstance(row, Prediction)])

        window = min(recogniser.windows.size, LONGEST)  # no segment is longer
        network = traced(Network(recogniser, domain, int8, window), window)
        graph = whole_graph(network, len(description.classes), window)
        _describe(graph, description, folder)
        ir.save(graph, draft, format="protobuf")
        del recogniser, rows, network, graph
        _check_answers(draft, sounds, expected, int8)
    return description.classes


def _check_size(description: Description, int8: bool) -> None:
    """On modules without weights, so that nothing is loaded or downloaded first."""
    with torch.device("meta"):
        head = Head(description.head, description.encoder.output_width, len(description.classes), domains=0)
    size = sum(tensor.nbytes for tensor in head.state_dict().values())
    for name, tensor in Encoder(description.encoder, torch.float32).state_dict().items():
        is_narrowed = int8 and ".blocks." in name and tensor.ndim > 1
        size += tensor.numel() if is_narrowed else tensor.nbytes
    if size > MAX_BYTES:
        advice = "Train" if int8 else "Export it in int8, or train"
        raise NovadistError(
            f"This model would take {size / 1e9:.1f} GB, and an ONNX file holds at most 2 GB. "
            f"{advice} one with a smaller encoder or lower encoder.layers."
        )


def _sample_sounds() -> list[np.ndarray]:
    """Synthetic voices of different lengths, with silent ends."""
    random = np.random.default_rng(0)
    voices = (utterance(emotion, 150, number % 2 == 1, random) for number, emotion in enumerate(EMOTIONS))
    return [np.pad(voice, SAMPLE_RATE // 4) for voice in voices]


def _check_answers(file: Path, sounds: list[np.ndarray], expected: np.ndarray, int8: bool) -> None:
    session = _session.__wrapped__(str(file))  # not cached, so that its memory is freed
    found = np.array([session.run(None, {"waveform": sound})[0] for sound in sounds])
    difference = np.abs(found - expected).max(1).mean()
    if not difference <= TOLERANCES["int8" if int8 else "fp32"]:
        advice = " This model may not bear 8-bit weights: try --precision fp32." * int8
        raise NovadistError(
            f"The file was not kept: on sample sounds its probabilities are {difference:.3f} from the model's.{advice}"
        )


def _describe(graph: ir.Model, description: Description, folder: AnyPath) -> None:
    graph.producer_name = "novadist"
    graph.doc_string = "Speech emotion recogniser. It predicts how a voice sounds, not what a person feels."
    graph.metadata_props.update(
        format="novadist-onnx",
        version=str(VERSION),
        classes=json.dumps(description.classes),
        sample_rate=str(SAMPLE_RATE),
        licence=_terms(description, folder),
    )


def _terms(description: Description, folder: AnyPath) -> str:
    """Only these sections of the model card: the others name the user's datasets and settings."""
    card = (folder / "README.md").read_bytes().decode(errors="replace") if (folder / "README.md").is_file() else ""
    if found := re.search(r"(?ms)^## Licences\s*$(.*?)(?=^## |\Z)", card):
        licences = found[1].strip()
    else:
        name = description.encoder.name
        licence = next((text for start, text in LICENCES.items() if name.startswith(start)), "see its publisher's page")
        licences = f"The weights include those of the encoder {name}. Its licence: {licence}."
    return f"{licences}\n{inherited_terms(card)}"
