"""Memory and traffic of each worker when MMS-1B is fine-tuned: measured on a few of its layers, calculated for all.

    .ci/offline python -m benchmarks.memory [--layers 2] [--workers 2]

Traffic is read from the loopback interface's counter, so nothing else may use that; .ci/offline sees to it.
The weights are random, which changes neither figure.
"""

import argparse
import gc
import resource
from typing import Any

import psutil
import torch
from transformers import Wav2Vec2Config

from novadist.collectives import Collectives
from novadist.encoders.encoder import Encoder
from novadist.encoders.options import EncoderSpec
from novadist.model.head import Head, ModelInput
from novadist.training.config import load_config
from novadist.training.learner import Learner
from tests.ranks import on_ranks

DEPTH, WIDTH = 48, 1280
MMS_1B = {"hidden_size": WIDTH, "num_hidden_layers": DEPTH, "num_attention_heads": 16, "intermediate_size": 5120}
MMS_1B |= {"feat_extract_norm": "layer", "do_stable_layer_norm": True, "conv_bias": True}
CLIP_FRAMES = 200  # four seconds
PAPER = load_config("paper")
# Bytes for each parameter: those that every worker holds, and those that the workers split.
STATE_BYTES = {"0": (16, 0), "1": (8, 8), "2": (4, 12), "3": (0, 16), "2, offloaded": (4, 0), "3, offloaded": (0, 4)}


def learner_of(layers: int) -> Learner:
    spec = EncoderSpec(
        **{"name": "mms-1b", "digest": "", "family": "wav2vec2", "config": Wav2Vec2Config(**MMS_1B).to_dict()},
        **{"standardise_waveform": True, "depth": DEPTH, "width": WIDTH, "layers": (layers,), "combine": "mean"},
        **{"pool_frames": 1, "level": False},
    )
    return Learner(Encoder(spec, torch.bfloat16).context, Head(PAPER.model, WIDTH, 5, 1), None)


def with_weights(learner: Learner) -> Learner:
    assert learner.context is not None
    for parameter in learner.context.to_empty(device="cpu").parameters():
        torch.nn.init.uniform_(parameter, -0.02, 0.02)
    return learner


def parameters(layers: int) -> int:
    return sum(parameter.numel() for parameter in learner_of(layers).parameters())


def clips(count: int, frames: int) -> ModelInput:
    return ModelInput(
        torch.randn(count * frames, 512).bfloat16(), [frames] * count, torch.zeros(count, dtype=torch.long)
    )


def kept_for_backward(learner: Learner, batch: ModelInput) -> int:
    kept: dict[int, torch.UntypedStorage] = {}

    def record(tensor: torch.Tensor) -> torch.Tensor:
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(record, lambda tensor: tensor):
        learner(*batch.arguments())
    return sum(storage.nbytes() for storage in kept.values())


def activation_bytes(recompute: bool) -> tuple[float, float]:
    """For each frame: in one layer, and outside the layers. Differences leave out what does not grow with a batch."""
    per_frame = []
    for layers in (1, 2):
        learner = with_weights(learner_of(layers))
        learner.context.transformer.recompute = recompute
        one, two = (kept_for_backward(learner, clips(count, CLIP_FRAMES)) for count in (1, 2))
        per_frame.append((two - one) / CLIP_FRAMES)
    return per_frame[1] - per_frame[0], 2 * per_frame[0] - per_frame[1]


def tensor_bytes() -> int:
    tensors = [each for each in gc.get_objects() if issubclass(type(each), torch.Tensor) and not each.is_meta]
    tensors += [each.grad for each in tensors if each.is_leaf and each.grad is not None]
    return sum({each.untyped_storage().data_ptr(): each.untyped_storage().nbytes() for each in tensors}.values())


def one_worker(ranks: Collectives, layers: int, stage: int) -> dict[str, Any]:
    from novadist.training.engines.zero import ZeroEngine

    def loopback_bytes() -> int:
        ranks.wait()
        return int(psutil.net_io_counters(pernic=True)["lo"].bytes_sent)

    zero = PAPER.changed({"zero.stage": stage}).zero
    engine = ZeroEngine(with_weights(learner_of(layers)), PAPER.train, zero, ranks)
    for _ in range(3):  # ZeRO-3 spends the first steps learning the order of the layers
        before = loopback_bytes()
        output = engine.forward(clips(1, 20))
        engine.backward(output.logits.square().sum() + output.quantisation_error.sum())
        held = tensor_bytes()
        engine.step(1.0)
        sent = (loopback_bytes() - before) / ranks.size
    return {"held": held, "sent": sent, "peak": 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss}


def state_bytes(count: int, stage: str, workers: int) -> float:
    whole, split = STATE_BYTES[stage]
    return count * (whole + split / workers)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--layers", type=int, default=2)
    parser.add_argument("--workers", type=int, default=2)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    few, full = parameters(arguments.layers), parameters(DEPTH)

    print(f"Measured: {arguments.layers} layers, {few:,} parameters, {arguments.workers} workers. MB for each worker.")
    print("| ZeRO stage | State, calculated | Tensors held | Peak of the process | Sent in a step | per parameter |")
    for stage in range(4):
        found = on_ranks(arguments.workers, one_worker, arguments.layers, stage)[0]
        cells = [state_bytes(few, str(stage), arguments.workers), found["held"], found["peak"], found["sent"]]
        print(f"| {stage} |", *(f"{cell / 1e6:,.0f} |" for cell in cells), f"{found['sent'] / few:.1f} B |", flush=True)

    print(f"\nCalculated: {full:,} parameters. GB of state on 1, 2, 4, 8 and 16 workers.")
    for stage in STATE_BYTES:
        print(f"| {stage} |", *(f"{state_bytes(full, stage, workers) / 1e9:.1f} |" for workers in (1, 2, 4, 8, 16)))

    print("\nActivations: measured kB for each frame in a layer and outside, and calculated GB for 32 clips of 4 s.")
    layer, _ = usual = activation_bytes(recompute=False)
    for name, (each, rest), again in (("kept", usual, 0), ("recomputed", activation_bytes(recompute=True), layer)):
        total = 32 * CLIP_FRAMES * (DEPTH * each + rest + again)
        print(f"| {name} | {each / 1e3:.1f} | {rest / 1e3:.1f} | {total / 1e9:.1f} |")


if __name__ == "__main__":
    main()
