"""Reading a transformers checkpoint into an `Encoder`."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import Tensor

from novadist.encoders.encoder import Encoder
from novadist.encoders.families import FAMILIES, family
from novadist.encoders.hub import CONFIG, PREPROCESSOR, checkpoint_folder, resolve_name, weights_digest
from novadist.encoders.options import EncoderOptions, EncoderSpec
from novadist.errors import NovadistError


@contextmanager
def _reading(name: str) -> Iterator[None]:
    """Silence transformers' report on the weights that we leave unused, and name the encoder in any error."""
    from transformers.utils import logging

    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    except NovadistError:
        raise
    except Exception as error:  # a damaged file surfaces as an error of JSON, safetensors, pickle or torch
        raise NovadistError(f"The encoder {name} cannot be read: {error}") from error
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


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


def load_pretrained(name: str, spec: EncoderSpec, precision: torch.dtype) -> Encoder:
    """The encoder `name`, which `spec` describes, with its pretrained weights, in evaluation mode."""
    from transformers import AutoModel

    folder, encoder = checkpoint_folder(name), Encoder(spec, precision)
    overrides = family(spec.family).depth_overrides(spec.layers[-1])
    with _reading(name), torch.random.fork_rng(devices=[]):
        model, report = AutoModel.from_pretrained(folder, dtype=torch.float32, output_loading_info=True, **overrides)
    # transformers fills the gaps in a checkpoint with random numbers.
    loaded = {key: tensor for key, tensor in model.state_dict().items() if key not in report["missing_keys"]}
    weights = convert_weights(loaded, encoder)
    wanted = {key: tensor for key, tensor in encoder.state_dict().items() if not key.endswith(".tail")}
    missing = [key for key, tensor in wanted.items() if key not in weights or weights[key].shape != tensor.shape]
    if missing:
        raise NovadistError(
            f"The encoder {name} lacks {len(missing)} of the weights that its config.json promises, "
            f"such as {missing[0]}. Download or save it again."
        )
    encoder.eval().load_state_dict(weights, assign=True, strict=False)
    if spec.silent_tail:
        encoder.context.transformer.store_tails(encoder.front_end([family(spec.family).reference_window(spec)]))
    return encoder
