"""Reading a transformers checkpoint into an `Encoder`."""

import hashlib
import json
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor

from novadist.encoders.encoder import Encoder
from novadist.encoders.families import FAMILIES, family
from novadist.encoders.hub import (
    CONFIG,
    PREPROCESSOR,
    assets_folder,
    checkpoint_folder,
    resolve_name,
    weight_files,
    weights_digest,
)
from novadist.encoders.options import EncoderOptions, EncoderSpec
from novadist.errors import NovadistError
from novadist.storage.files import atomic

# Raise it when the reference window changes.
TAILS_VERSION = 1


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except NovadistError:
        raise
    except Exception as error:  # a damaged file surfaces as an error of JSON, safetensors, pickle or torch
        raise NovadistError(f"The encoder {name} cannot be read: {error}") from error


def describe(options: EncoderOptions) -> EncoderSpec:
    """Download the encoder if need be, and check it against `options`, without loading its weights."""
    name = resolve_name(options.name)
    folder = checkpoint_folder(name)
    with _reading(name):
        from transformers import AutoConfig

        model_type = json.loads((folder / CONFIG).read_bytes()).get("model_type")
        if model_type not in FAMILIES:
            raise NovadistError(f"The encoder {name} is of type {model_type}; novadist runs {', '.join(FAMILIES)}.")
        config = AutoConfig.from_pretrained(folder)
        preprocessor = folder / PREPROCESSOR
        preprocessing = json.loads(preprocessor.read_bytes()) if preprocessor.exists() else {}
    settings = json.loads(config.to_json_string(use_diff=False))
    for key in ("_name_or_path", "transformers_version", "id2label", "label2id", "suppress_tokens"):
        settings.pop(key, None)
    return EncoderSpec(
        name=Path(name).name if Path(name).is_absolute() else name,
        digest=weights_digest(folder),
        family=model_type,
        config=settings,
        # The defaults of transformers' feature extractors: on for raw waveforms, off for Whisper.
        standardise_waveform=preprocessing.get("do_normalize", "conv_dim" in settings),
        depth=config.num_hidden_layers,
        width=config.hidden_size,
        layers=options.layer_numbers(config.num_hidden_layers),
        combine=options.combine,
        pool_frames=options.pool_frames,
        level=options.level,
        silent_tail=options.silent_tail and hasattr(family(model_type), "reference_window"),
        normalise=options.normalise,
    ).with_dropout(options.dropout)


def convert_weights(pretrained: dict[str, Tensor], encoder: Encoder) -> dict[str, Tensor]:
    """Those of transformers' tensors that `encoder` uses, under its names, with query, key and value joined."""
    renamed = {}
    for name, tensor in pretrained.items():
        for pattern, replacement in family(encoder.spec.family).RENAMES.items():
            if match := re.match(pattern, name):
                for prefix in match.expand(replacement).split("|"):
                    renamed[prefix.replace("transformer.", "context.transformer.") + name[match.end() :]] = tensor
                break
    for name in [name for name in renamed if ".attention.q." in name]:
        query, key, value = (renamed.get(name.replace(".q.", f".{part}.")) for part in "qkv")
        if query is not None and value is not None:
            # Whisper's keys have no bias. One would shift all of a query's scores alike, and change nothing.
            parts = [query, torch.zeros_like(query) if key is None and query.ndim == 1 else key, value]
            renamed[name.replace(".q.", ".qkv.")] = torch.cat([part for part in parts if part is not None])
    return {name: renamed[name] for name in encoder.state_dict() if name in renamed}


def _read_weights(folder: Path, model_type: str) -> dict[str, Tensor]:
    """Under the names of transformers' model without a head. Files are mapped, so unused layers cost nothing."""
    weights: dict[str, Tensor] = {}
    for file in weight_files(folder):
        if file.suffix == ".safetensors":
            weights |= load_file(file)
        else:
            weights |= torch.load(file, "cpu", weights_only=True, mmap=zipfile.is_zipfile(file))
    return {re.sub(rf"^({model_type}|model)\.", "", name): tensor for name, tensor in weights.items()}


def load_pretrained(name: str, spec: EncoderSpec, precision: torch.dtype) -> Encoder:
    """The encoder `name`, which `spec` describes, with its pretrained weights, in evaluation mode."""
    folder, encoder = checkpoint_folder(name), Encoder(spec, precision)
    with _reading(name):
        weights = convert_weights(_read_weights(folder, spec.family), encoder)
    wanted = {key: tensor for key, tensor in encoder.state_dict().items() if not key.endswith(".tail")}
    missing = [key for key, tensor in wanted.items() if key not in weights or weights[key].shape != tensor.shape]
    if missing:
        raise NovadistError(
            f"The encoder {name} lacks {len(missing)} of the weights that its config.json promises, "
            f"such as {missing[0]}. Download or save it again."
        )
    encoder.eval().load_state_dict({key: tensor.float() for key, tensor in weights.items()}, assign=True, strict=False)
    if spec.silent_tail:
        _load_tails(encoder)
    return encoder


def _checksum(tensors: dict[str, Tensor]) -> str:
    return str([zlib.crc32(tensors[name].numpy().data) for name in sorted(tensors)])


def _load_tails(encoder: Encoder) -> None:
    """A window of 30 s takes seconds, so its tails are kept beside the Hub's cache, if that can be written."""
    spec = encoder.spec
    identity = spec.with_dropout(0.0).model_dump_json(include={"digest", "config"}) + str(spec.layers[-1])
    file = assets_folder() / f"tails-{TAILS_VERSION}-{hashlib.sha256(identity.encode()).hexdigest()[:32]}.safetensors"
    with suppress(OSError, SafetensorError), safe_open(file, "pt") as stored:
        tails = {name: stored.get_tensor(name) for name in stored.keys()}  # noqa: SIM118
        if stored.metadata() == {"checksum": _checksum(tails)}:
            encoder.load_state_dict(tails, assign=True, strict=False)
            return
    encoder.context.transformer.store_tails(encoder.front_end([family(spec.family).reference_window(spec)]))
    tails = {name: tensor for name, tensor in encoder.state_dict().items() if name.endswith(".tail")}
    with suppress(OSError, SafetensorError), atomic(file) as draft:
        save_file(tails, draft, {"checksum": _checksum(tails)})
