"""The `model/` folder: JSON and safetensors, so that opening one runs no code."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors.numpy
import torch
from pydantic import Field, ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor

from novadist.data.signatures import Signatures
from novadist.encoders.encoder import Encoder
from novadist.encoders.hub import HubError, checkpoint_folder, download, weights_digest
from novadist.encoders.options import EncoderSpec, PrecisionName
from novadist.encoders.pretrained import load_pretrained
from novadist.errors import NovadistError
from novadist.model.options import ModelOptions
from novadist.model.statistics import SourceStatistics
from novadist.options import Options
from novadist.starter import resolve_model_path
from novadist.storage.files import read_description, write_description
from novadist.storage.paths import AnyPath, as_path, on_disk

VERSION = 3
WEIGHTS = "weights.safetensors"
# Two tensors in that file are no weights: the checksums of the source and target clips whose labels training saw.
SOURCE_AUDIO, GIVEN_AUDIO = "source_audio", "given_audio"
# This file identifies those clips even when they are cut another way. Models of the first release lack it.
LABELLED_AUDIO = "labelled_audio.safetensors"
# With these a model adapts to a new target without its source. Only one over a frozen encoder has them.
STATISTICS = "statistics.safetensors"


class Domain(Options):
    """A corpus whose standardisation the model holds."""

    name: str
    fingerprint: str


class Calibration(Options):
    temperature: float = Field(gt=0)
    basis: str


class Description(Options):
    classes: list[str]
    encoder: EncoderSpec
    head: ModelOptions
    domains: list[Domain] = Field(min_length=1)
    """The last one serves audio of unknown origin."""
    calibration: Calibration
    max_seconds: float = Field(ge=0.1, le=30)
    precision: PrecisionName
    """bf16 stands for fp32 on hardware that lacks it. Before version 3 there was no auto."""
    holds_encoder: bool = True
    """If not, the encoder comes from the Hub."""


class LabelledAudio(NamedTuple):
    """The audio whose labels a model saw, or any model that it started from."""

    source: list[Signatures]
    given: list[Signatures]
    """The target clips in `data.labels`, with their answers. The latest round comes first."""

    def joined(self, other: "LabelledAudio") -> "LabelledAudio":
        return LabelledAudio(self.source + other.source, self.given + other.given)

    def checksums(self) -> dict[str, np.ndarray]:
        return {
            name: np.unique(np.concatenate([np.zeros(0, np.int64), *(each.checksum for each in sets)]))
            for name, sets in zip((SOURCE_AUDIO, GIVEN_AUDIO), self, strict=True)
        }

    def as_bytes(self) -> bytes:
        arrays: dict[str, np.ndarray] = {}
        for kind, sets in self._asdict().items():
            # A chain of models with one source stores it once.
            distinct = {(each.checksum.tobytes(), each.name.tobytes(), each.answers): each for each in sets}
            for number, signatures in enumerate(distinct.values()):
                arrays |= {f"{kind}.{number}.{key}": array for key, array in signatures.arrays().items()}
        return safetensors.numpy.save(arrays)


def write_model_description(folder: AnyPath, description: Description) -> None:
    write_description(folder, "model", VERSION, description.model_dump(mode="json"))


def write_tensors(path: Path, tensors: dict[str, Tensor]) -> None:
    """safetensors makes its file private. This one gets the permissions of any new file, so colleagues can read it."""
    path.touch()
    mode = path.stat().st_mode
    save_file({name: tensor.cpu().contiguous() for name, tensor in tensors.items()}, path)
    path.chmod(mode)


def save_model(folder: Path, description: Description, weights: dict[str, Tensor]) -> None:
    write_model_description(folder, description)
    write_tensors(folder / WEIGHTS, weights)


def _from_hub(hub_id: str) -> Path:
    try:
        return download(hub_id, ["model.json", "README.md", WEIGHTS, LABELLED_AUDIO, STATISTICS])
    except HubError as error:
        raise NovadistError(
            f"The model folder {hub_id} does not exist, and huggingface.co gave no model of that name ({error})."
        ) from error


def model_folder(model: str | os.PathLike[str] | AnyPath) -> AnyPath:
    """A run's folder stands for its model, and OWNER/NAME for one on the Hub unless OWNER is a folder here."""
    if isinstance(model, str) and re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", model) and not Path(model).parent.exists():
        return _from_hub(model)
    path = resolve_model_path(model) if isinstance(model, str) else as_path(model)
    return path / "model" if (path / "run.json").exists() else path


def read_model_description(folder: AnyPath) -> Description:
    content = read_description(folder, "model", VERSION, "Name the `model` folder of a finished run.")
    try:
        return Description.model_validate({k: v for k, v in content.items() if k not in ("format", "version")})
    except ValidationError as error:
        problem = error.errors()[0]
        where = ".".join(map(str, problem["loc"]))
        raise NovadistError(f"{folder / 'model.json'} is damaged at {where}: {problem['msg']}.") from error


@contextmanager
def _reading(file: AnyPath) -> Iterator[Path]:
    try:
        with on_disk(file) as path:
            yield path
    except (SafetensorError, FileNotFoundError, KeyError, ValueError) as error:
        raise NovadistError(f"{file} is missing or damaged ({error}). Copy the model again.") from error


def read_model_weights(folder: AnyPath) -> dict[str, Tensor]:
    with _reading(folder / WEIGHTS) as path:
        return load_file(path)


def write_statistics(path: Path, statistics: SourceStatistics) -> None:
    """Without the map, which the head's standardiser holds."""
    write_tensors(path, {name: tensor for name, tensor in statistics._asdict().items() if name != "map"})


def read_statistics(folder: AnyPath) -> SourceStatistics:
    with _reading(folder / WEIGHTS) as path, safe_open(path, "pt") as stored:
        matrix = stored.get_tensor("head.standardiser.maps")[0].double()
    with _reading(folder / STATISTICS) as path:
        return SourceStatistics(map=matrix, **load_file(path))


def hub_encoder(spec: EncoderSpec, precision: torch.dtype) -> Encoder:
    """For a model that does not hold its encoder."""
    if weights_digest(checkpoint_folder(spec.name)) != spec.digest:
        raise NovadistError(
            f"This model needs other weights of {spec.name} than this machine has. Delete that encoder from the "
            "Hugging Face cache so that it is downloaded again, or upgrade novadist."
        )
    return load_pretrained(spec.name, spec, precision)


def read_labelled_audio(folder: AnyPath) -> LabelledAudio:
    if not (folder / LABELLED_AUDIO).exists():
        with _reading(folder / WEIGHTS) as path, safe_open(path, "np") as stored:
            source, given = (Signatures.of_checksums(stored.get_tensor(name)) for name in (SOURCE_AUDIO, GIVEN_AUDIO))
            return LabelledAudio([source], [given])
    with _reading(folder / LABELLED_AUDIO) as path:
        sets: dict[str, dict[str, dict[str, np.ndarray]]] = {kind: {} for kind in LabelledAudio._fields}
        for name, array in safetensors.numpy.load_file(path).items():
            kind, number, key = name.split(".")
            sets[kind].setdefault(number, {})[key] = array
        signatures = ([Signatures.from_arrays(kind[n]) for n in sorted(kind, key=int)] for kind in sets.values())
        return LabelledAudio(*signatures)
