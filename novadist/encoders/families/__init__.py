"""One module for each `model_type` of transformers that novadist can run."""

import importlib
import pkgutil
from typing import TYPE_CHECKING, Protocol, cast

if TYPE_CHECKING:
    from torch import Tensor, nn

    from novadist.encoders.options import EncoderSpec
    from novadist.encoders.transformer import Transformer

FAMILIES = tuple(module.name for module in pkgutil.iter_modules(__path__))


class Family(Protocol):
    """What a family's module defines."""

    RENAMES: dict[str, str]
    """Patterns that turn transformers' weight names into ours. The first match is used; `|` gives two names."""

    def front_end(self, spec: "EncoderSpec") -> "nn.Module":
        """Turns waveforms (samples,) on the host into packed frames on its own device. It is never trained."""

    def transformer(self, spec: "EncoderSpec") -> "Transformer":
        """The layers above the front end, up to the last of `spec.layers`."""

    def frame_count(self, spec: "EncoderSpec", samples: int) -> int:
        """How many frames the front end gives."""

    def frame_width(self, spec: "EncoderSpec") -> int:
        """How wide the front end's frames are."""

    def reference_voice(self) -> "Tensor":
        """Only in a family that has `reference_window`: the sound with which that begins."""

    def reference_window(self, spec: "EncoderSpec") -> "Tensor":
        """Only in a family that was trained on padded windows: the waveform whose silent tail all clips share."""


def family(name: str) -> Family:
    return cast(Family, importlib.import_module(f"{__name__}.{name}"))
