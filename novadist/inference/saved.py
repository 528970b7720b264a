"""The `model/` folder: JSON and safetensors, so that opening one runs no code."""

import os
import re
from pathlib import Path
from typing import Literal

from pydantic import Field, ValidationError
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from novadist.encoders.spec import EncoderSpec
from novadist.errors import NovadistError
from novadist.files import read_description, write_description
from novadist.model.options import ModelOptions
from novadist.options import Options
from novadist.storage.places import Place, as_place, on_disk

VERSION = 1
WEIGHTS = "weights.safetensors"
# Two tensors in that file are no weights. They mark the source and target clips whose labels training saw.
SOURCE_AUDIO, GIVEN_AUDIO = "source_audio", "given_audio"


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
    precision: Literal["fp32", "bf16"]


def save_model(folder: Path, description: Description, weights: dict[str, Tensor]) -> None:
    write_description(folder, "model", VERSION, description.model_dump(mode="json"))
    save_file({name: tensor.cpu().contiguous() for name, tensor in weights.items()}, folder / WEIGHTS)
    # safetensors makes its file private; colleagues who may read the description may read the weights.
    (folder / WEIGHTS).chmod((folder / "model.json").stat().st_mode)


def _from_hub(hub_id: str) -> Path:
    from huggingface_hub import snapshot_download

    try:
        return Path(str(snapshot_download(hub_id, allow_patterns=["model.json", WEIGHTS])))
    except Exception as error:  # the Hub's client raises its own, the HTTP library's and the system's errors
        raise NovadistError(
            f"The model folder {hub_id} does not exist, and huggingface.co gave no model of that name "
            f"({type(error).__name__})."
        ) from error


def model_folder(model: str | os.PathLike[str] | Place) -> Place:
    """A run's folder stands for its model, and OWNER/NAME for one on the Hub unless OWNER is a folder here."""
    if isinstance(model, str) and re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", model) and not Path(model).parent.exists():
        return _from_hub(model)
    path = as_place(model)
    return path / "model" if (path / "run.json").exists() else path


def read_model_description(folder: Place) -> Description:
    content = read_description(folder, "model", VERSION, "Name the `model` folder of a finished run.")
    try:
        return Description.model_validate({k: v for k, v in content.items() if k not in ("format", "version")})
    except ValidationError as error:
        problem = error.errors()[0]
        where = ".".join(map(str, problem["loc"]))
        raise NovadistError(f"{folder / 'model.json'} is damaged at {where}: {problem['msg']}.") from error


def read_model_weights(folder: Place) -> dict[str, Tensor]:
    try:
        with on_disk(folder / WEIGHTS) as path:
            return load_file(path)
    except (SafetensorError, FileNotFoundError) as error:
        raise NovadistError(f"{folder / WEIGHTS} is missing or damaged ({error}). Copy the model again.") from error
