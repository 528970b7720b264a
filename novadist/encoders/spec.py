"""An encoder's settings."""

from typing import Any, Literal

from pydantic import field_validator

from novadist.encoders.families import FAMILIES
from novadist.options import Options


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
