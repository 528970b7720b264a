"""Which encoder and layers to use, and the description of an encoder that models store."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator

from novadist.encoders.families import FAMILIES
from novadist.errors import NovadistError
from novadist.options import Listed, Options

PrecisionName = Literal["auto", "fp32", "bf16"]


class EncoderSpec(Options):
    """An encoder without its weights. Saved models store it, so they open without transformers or the Hub.

    The feature cache's fingerprint hashes these fields, so their names and their order are fixed.
    """

    name: str
    """The Hub id or folder name that the weights came from."""
    digest: str
    """A hash of the pretrained weights."""
    family: str
    """A module in `novadist.encoders.families`, named after transformers' `model_type`."""
    config: dict[str, Any]
    """The checkpoint's configuration, with transformers' defaults filled in."""
    standardise_waveform: bool
    depth: int
    width: int
    layers: tuple[int, ...]
    """The layers whose outputs are used, counted from 1. This and the fields below are as in `EncoderOptions`."""
    combine: Literal["mean", "concatenate"]
    pool_frames: int
    level: bool
    silent_tail: bool = False
    normalise: bool = False
    """Models of format 1 have neither this nor the tail."""

    @field_validator("family")
    @classmethod
    def _known(cls, family: str) -> str:
        if family not in FAMILIES:
            raise ValueError(f"this novadist runs {', '.join(FAMILIES)}")
        return family

    def with_dropout(self, rate: float | None) -> "EncoderSpec":
        rates = {key: rate for key in self.config if key.endswith("dropout") and rate is not None}
        return self.model_copy(update={"config": self.config | rates})

    @property
    def output_width(self) -> int:
        return self.width * (len(self.layers) if self.combine == "concatenate" else 1)

    @property
    def reaches_last_layer(self) -> bool:
        return self.layers[-1] == self.depth


NAMES = {
    "voc2vec": "alkiskoudounas/voc2vec",
    "wavlm": "microsoft/wavlm-base-plus",
    "wav2vec2": "facebook/wav2vec2-base",
    "mms": "facebook/mms-1b",
    "mms-300m": "facebook/mms-300m",
    "hubert": "facebook/hubert-base-ls960",
    "whisper": "openai/whisper-small",
    **{f"whisper-{size}": f"openai/whisper-{size}" for size in ("tiny", "base", "small", "medium", "large-v3")},
}


def _layer(value: Any) -> int | float:
    text = str(value).strip()
    if text.isdecimal() and int(text) >= 1:
        return int(text)
    if text.replace(".", "", 1).isdecimal() and 0 < float(text) <= 1:
        return float(text)
    raise ValueError("a layer is a whole number from 1, or a fraction of the depth such as 0.5 or 1.0")


def _layer_or_range(value: Any) -> int | float | str:
    first, dash, last = str(value).partition("-")
    return f"{_layer(first)}-{_layer(last)}" if dash else _layer(value)


class EncoderOptions(Options):
    name: str = Field("whisper-medium", min_length=1)
    """voc2vec, wavlm, wav2vec2, mms, mms-300m, hubert, whisper, whisper-SIZE, a Hub id or a local folder."""
    freeze: bool = True
    """Keep the pretrained weights. The convolutional front end is frozen either way."""
    layers: Listed[Annotated[int | float | str, BeforeValidator(_layer_or_range)]] = Field(("0.4-0.67",), min_length=1)
    """Numbers from 1, fractions of the depth (1.0 is the last layer), or ranges of either such as 6-14."""
    combine: Literal["mean", "concatenate"] = "mean"
    """How the outputs of several layers become one frame."""
    pool_frames: int = Field(25, ge=1)
    """Average the 20 ms frames in even runs of at most this many."""
    level: bool = True
    """Scale each clip to one peak level first, so that a recording's gain does not matter."""
    silent_tail: bool = True
    """Let Whisper attend to silence after each clip, up to the 30 s that it was trained on."""
    normalise: bool = True
    """Scale every frame of each layer to one norm, so that a few huge frames in a pause cannot swamp a clip."""
    dropout: float | None = Field(None, ge=0, lt=1)
    """One rate for all dropout in a fine-tuned encoder; null keeps the checkpoint's rates."""

    def layer_numbers(self, depth: int) -> tuple[int, ...]:
        """`layers` as sorted whole numbers, for an encoder of `depth` layers."""
        numbers: set[int] = set()
        for entry in self.layers:
            ends = [_layer(end) for end in str(entry).split("-")]
            bounds = [end if isinstance(end, int) else max(1, int(end * depth + 0.5)) for end in ends]
            if max(bounds) > depth:
                raise NovadistError(f"encoder.layers asks for layer {max(bounds)}, but {self.name} has {depth} layers.")
            numbers.update(range(min(bounds), max(bounds) + 1))
        return tuple(sorted(numbers))
