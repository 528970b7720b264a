"""Training that begins with a saved model's weights, to adapt it to new audio."""

import torch

from novadist.encoders.encoder import Encoder
from novadist.encoders.spec import EncoderSpec
from novadist.errors import NovadistError
from novadist.inference.saved import (
    LABELLED_AUDIO,
    WEIGHTS,
    LabelledAudio,
    model_folder,
    read_labelled_audio,
    read_model_description,
    read_model_weights,
)
from novadist.storage.places import Place, as_place, on_disk, sha256_of
from novadist.training.config import Config, load_config


def stored_config(run: Place) -> Config:
    with on_disk(run / "config.yaml") as path:
        return load_config(str(path))


def adopt(config: Config, classes: list[str]) -> tuple[Config, EncoderSpec]:
    """The config with the saved model's shape in place of its own, and that model's encoder."""
    assert config.train.start_from is not None
    folder = model_folder(config.train.start_from)
    saved = read_model_description(folder)
    if saved.classes != classes:
        raise NovadistError(
            f"train.start_from: the model's classes are {', '.join(saved.classes)}, but the source's are "
            f"{', '.join(classes)}."
        )
    digest = sha256_of(folder / WEIGHTS)
    shape = {f"model.{key}": value for key, value in saved.head.model_dump().items()}
    shape |= {
        f"encoder.{key}": getattr(saved.encoder, key) for key in ("name", "layers", "combine", "pool_frames", "level")
    }
    spec = saved.encoder.model_copy(update={"digest": digest}).with_dropout(config.encoder.dropout)
    return config.changed(shape | {"train.start_from": str(folder)}), spec


def inherited_audio(folder: Place) -> LabelledAudio:
    """A model of the first release kept no record of the one that it started from, but its run's config names it."""
    own, run = read_labelled_audio(folder), as_place(str(folder).removesuffix("/model"))
    if (folder / LABELLED_AUDIO).exists() or not all((run / name).exists() for name in ("run.json", "config.yaml")):
        return own
    earlier = stored_config(run).train.start_from
    if not earlier or not (earlier / WEIGHTS).exists():
        return own
    is_that_model = sha256_of(earlier / WEIGHTS) == read_model_description(folder).encoder.digest
    return own.joined(inherited_audio(earlier)) if is_that_model else own


def saved_encoder(folder: Place, spec: EncoderSpec, precision: torch.dtype) -> Encoder:
    encoder, weights = Encoder(spec, precision), read_model_weights(folder)
    encoder.load_state_dict({name: weights[f"encoder.{name}"] for name in encoder.state_dict()}, assign=True)
    return encoder.eval()
