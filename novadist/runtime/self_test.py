"""What `novadist doctor` measures on its workers: an all-reduce, and a training step of a small random network."""

import math
import time

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn.functional import cross_entropy

from novadist.collectives import Collectives
from novadist.encoders.encoder import Encoder
from novadist.encoders.options import EncoderSpec
from novadist.model.head import Head, ModelInput
from novadist.model.options import ModelOptions
from novadist.training.engines import EngineFactory, zero_engine
from novadist.training.engines.plain import Engine
from novadist.training.learner import Learner
from novadist.training.options import TrainOptions, ZeroOptions

CLASSES, ROUNDS = 3, 3
_CONFIG = {
    **dict.fromkeys(("hidden_dropout", "attention_dropout", "activation_dropout", "feat_proj_dropout"), 0.0),
    **dict.fromkeys(("hidden_act", "feat_extract_activation"), "gelu"),
    **{"conv_dim": [16] * 3, "conv_kernel": [10, 8, 8], "conv_stride": [5, 8, 8], "conv_bias": False},
    **{"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2, "layer_norm_eps": 1e-5},
    **{"num_conv_pos_embeddings": 16, "num_conv_pos_embedding_groups": 4},
    **{"feat_extract_norm": "group", "do_stable_layer_norm": False},
}
_SPEC = EncoderSpec(
    **{"name": "random", "digest": "", "family": "wav2vec2", "config": _CONFIG, "depth": 2, "width": 32},
    **{"layers": (2,), "combine": "mean", "pool_frames": 1, "level": False, "standardise_waveform": True},
)


def all_reduce_speed(ranks: Collectives) -> float | None:
    """Bytes for each second, counted as nccl-tests counts bus bandwidth. None if any rank got a wrong sum."""
    values = torch.empty(2**26 if ranks.device.type == "cuda" else 2**22, device=ranks.device)
    fastest, wrong = math.inf, False
    for _ in range(ROUNDS):
        values.fill_(ranks.rank + 1)
        ranks.wait()
        began = time.perf_counter()
        dist.all_reduce(values)
        values[0].item()  # waits for a GPU
        fastest = min(fastest, time.perf_counter() - began)
        wrong |= bool((values != ranks.size * (ranks.size + 1) / 2).any())
    if ranks.sum(torch.tensor(float(wrong))):
        return None
    return values.nbytes * 2 * (ranks.size - 1) / ranks.size / fastest


def _gradient(make_engine: EngineFactory, clips: range, device: torch.device) -> Tensor:
    """The whole gradient of a new network, the same on every call, given the numbers of this rank's clips."""
    torch.manual_seed(0)
    encoder = Encoder(_SPEC, torch.float32).to_empty(device="cpu")
    for parameter in encoder.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    # No codebook, where rounding could send a frame to another codeword.
    head = Head(ModelOptions(standardise=False, fusion="continuous"), _SPEC.output_width, CLASSES, 1)
    engine = make_engine(Learner(encoder.to(device).context, head.to(device), None), TrainOptions())

    waveforms = [torch.randn(3000 + 500 * (n % 5), generator=torch.Generator().manual_seed(n)) for n in clips]
    numbers = torch.tensor(clips, device=device)
    output = engine.forward(ModelInput(*encoder.front(waveforms), torch.zeros_like(numbers)))
    engine.backward(cross_entropy(output.logits, numbers % CLASSES, reduction="sum"))
    gradient = torch.cat([engine.full_gradient(parameter).flatten().cpu() for parameter in engine.parameters])
    engine.step(1.0)  # its collectives must work too
    return gradient


def gradient_error(ranks: Collectives, zero: ZeroOptions) -> float:
    """How far the ranks' gradient under ZeRO lies from one process's, relative to its norm, on the worst rank."""
    clips = range(2 * ranks.size + 1)  # which the ranks cannot share evenly
    expected = _gradient(Engine, clips, ranks.device)
    with zero_engine(zero, ranks) as make_engine:
        found = _gradient(make_engine, clips[ranks.rank :: ranks.size], ranks.device)
    return float(ranks.gather(((found - expected).norm() / expected.norm())[None])[0].max())
