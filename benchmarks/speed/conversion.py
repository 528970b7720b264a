"""Whisper's encoder, cut to the starter's depth, as an int8 model for each peer. None of this is timed."""

import shutil
import site
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import WhisperFeatureExtractor, WhisperForConditionalGeneration

from benchmarks.speed.programs.reading import RATE, read


def _whisper(name: str, layers: int) -> nn.Module:
    """CTranslate2 insists on a decoder, so there is one of next to no size."""
    small = {"decoder_layers": 1, "decoder_ffn_dim": 64}
    model = WhisperForConditionalGeneration.from_pretrained(
        name, encoder_layers=layers, ignore_mismatched_sizes=True, dtype=torch.float32, **small
    )
    model.model.decoder.embed_tokens = nn.Embedding(64, model.config.d_model)
    model.proj_out = nn.Linear(model.config.d_model, 64, bias=False)
    return model.eval().requires_grad_(False)


def _to_ctranslate2(model: nn.Module, mel: Tensor, folder: Path) -> None:
    from ctranslate2.converters.transformers import WhisperLoader

    spec = WhisperLoader().get_model_spec(model)
    spec.register_vocabulary(list(map(str, range(model.proj_out.out_features))))
    spec.validate()
    spec.optimize("int8")
    spec.save(str(folder))


class _FusedAttention(torch.autograd.Function):
    """ONNX Runtime's own kernel. Its optimiser does not recognise the attention of today's transformers."""

    @staticmethod
    def forward(context: Any, query: Tensor, key: Tensor, value: Tensor, heads: int) -> Tensor:
        return query.clone()  # tracing needs only the shape

    @staticmethod
    def symbolic(graph: Any, query: Any, key: Any, value: Any, heads: int) -> Any:
        return graph.op("com.microsoft::MultiHeadAttention", query, key, value, num_heads_i=heads).setType(query.type())


def _attend(layer: nn.Module, hidden_states: Tensor, **unused: Any) -> tuple[Tensor, None]:
    projected = (project(hidden_states) for project in (layer.q_proj, layer.k_proj, layer.v_proj))
    return layer.out_proj(_FusedAttention.apply(*projected, layer.num_heads)), None


def _to_onnxruntime(model: nn.Module, mel: Tensor, folder: Path) -> None:
    from onnx import TensorProto
    from onnxruntime.quantization import quantize_dynamic
    from onnxruntime.transformers.optimizer import optimize_model

    encoder, floats = model.model.encoder, folder / "float.onnx"
    for layer in encoder.layers:
        layer.self_attn.forward = partial(_attend, layer.self_attn)
    torch.onnx.export(encoder, (mel[:1],), floats, dynamo=False, input_names=["mel"], dynamic_axes={"mel": [0]})
    fused = optimize_model(str(floats), "bart", model.config.encoder_attention_heads, model.config.d_model, opt_level=0)
    floats.unlink()
    options = {"per_channel": True, "extra_options": {"DefaultTensorType": TensorProto.FLOAT}}
    quantize_dynamic(fused.model, folder / "model.onnx", ["MatMul"], **options)


def _to_openvino(model: nn.Module, mel: Tensor, folder: Path) -> None:
    import nncf
    import openvino

    floats = openvino.convert_model(model.model.encoder, example_input=mel[:1], input=[-1, *mel.shape[1:]])
    windows = nncf.Dataset(list(mel[:, None].numpy()))
    quantised = nncf.quantize(floats, windows, model_type=nncf.ModelType.TRANSFORMER, subset_size=len(mel))
    openvino.save_model(quantised, folder / "model.xml")


CONVERTERS = {"CTranslate2": _to_ctranslate2, "ONNX Runtime": _to_onnxruntime, "OpenVINO": _to_openvino}


def convert(name: str, layers: int, runtime: str, files: list[Path], packages: Path, models: Path) -> None:
    """Also saves transformers' frames for the first file. The others calibrate OpenVINO. `packages` has the peers."""
    site.addsitedir(str(packages))
    extractor, draft = WhisperFeatureExtractor.from_pretrained(name), models / "draft"
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(parents=True)
    first, *others = map(read, files)
    # Joined, so that a few windows hold many voices, and some silence too.
    clips = [first, *(np.concatenate(others[start::3]) for start in range(3))]
    mel, model = extractor(clips, sampling_rate=RATE, return_tensors="pt").input_features, _whisper(name, layers)
    if not (models / "reference.npy").exists():
        np.save(models / "filters.npy", extractor.mel_filters)
        np.save(models / "reference.npy", model.model.encoder(mel[:1]).last_hidden_state[0].numpy())
    CONVERTERS[runtime](model, mel[1:], draft)
    draft.rename(models / runtime)
