"""The inner part of an exported graph: the model's own modules, traced from one window to its calibrated logits."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import onnx_ir as ir
import torch
from onnxscript import opset20 as op
from torch import Tensor, nn

from novadist.encoders.families import family
from novadist.encoders.int8 import NARROWEST
from novadist.encoders.options import EncoderSpec
from novadist.encoders.packing import Spans
from novadist.inference.exporting.blocks import quantise
from novadist.inference.exporting.one_clip import replace_modules
from novadist.inference.recogniser import Recogniser


def takes_int8(spec: EncoderSpec, precision: str) -> bool:
    return precision == "int8" and spec.width >= NARROWEST


class Network(nn.Module):
    """For up to `window` samples. It uses up `model`, which must be in float32."""

    def __init__(self, model: Recogniser, domain: int, int8: bool, window: int) -> None:
        super().__init__()
        self.encoder, self.head = model.encoder, model.head
        self.temperature = model.description.calibration.temperature
        spec = self.encoder.spec
        if int8:
            self.encoder.shorten_tails()
        replace_modules(self.encoder, family(spec.family).frame_count(spec, window))
        if int8:
            quantise(self.encoder)
        if standardiser := self.head.standardiser:
            # Folded into the projection, so that the file holds nothing of the other corpora.
            projection, self.head.standardiser = self.head.projection, None
            matrix = standardiser.maps[domain].double() @ projection.weight.double().T
            projection.bias.data = (projection.bias - standardiser.centres[domain].double() @ matrix).float()
            projection.weight.data = matrix.T.float().contiguous()

    def forward(self, window: Tensor) -> Tensor:
        spec = self.encoder.spec
        if spec.level:
            window = window / (2 * window.abs().max()).clamp_min(1e-7)
        if spec.standardise_waveform:
            window = window - window.mean()
            window = window * (window.square().mean() + 1e-7).rsqrt()
        frames = self.encoder.front_end(window)
        length = frames.shape[0]
        frames, spans = self.encoder.context(frames, Spans(torch.full((1,), length), length, length, [length]))
        return self.head(frames, spans, torch.zeros(1, dtype=torch.long)).logits[0] / self.temperature


def _index_add(self: Any, dim: int, index: Any, source: Any, alpha: float = 1) -> Any:
    """PyTorch's exporter would use ScatterND, whose threads in ONNX Runtime race where an index repeats."""
    column: Any = op.Constant(value_ints=[-1] + [1] * (len(source.shape) - 1))
    index = op.Reshape(index, column)
    return op.ScatterElements(self, op.Expand(index, op.Shape(source)), source, axis=dim, reduction="add")


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns of its own insides, and that torchvision is not installed."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)


@_quietly()
def traced(network: Network, window: int) -> ir.Model:
    program = torch.onnx.export(
        network.eval(),
        (torch.zeros(window),),
        dynamic_shapes=({0: torch.export.Dim.DYNAMIC},),
        opset_version=op.version,
        custom_translation_table={torch.ops.aten.index_add.default: _index_add},
        verbose=False,
    )
    assert program is not None
    return program.model
