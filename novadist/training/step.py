"""The parts of a training step: the loss, the forward and backward passes, and the revival of dead codewords."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from novadist.adaptation.method import DomainOutput, Method
from novadist.collectives import Collectives
from novadist.encoders.packing import sum_by
from novadist.errors import NovadistError
from novadist.model.head import DIFFERENTIABLE_OUTPUTS, ModelInput, ModelOutput
from novadist.training.engines.plain import Engine
from novadist.training.inputs import Batch
from novadist.training.job import Job
from novadist.training.learner import seed_torch


class Loss(NamedTuple):
    value: Tensor
    """This rank's part of the global batch's loss."""
    metrics: dict[str, Any]
    """Over all ranks."""
    code_counts: Tensor
    """(codebook size,): how many frames of all ranks chose each codeword."""
    first_frames: Tensor
    """(clips, width): the first projected frame of each of this rank's clips."""


def compute_loss(job: Job, batch: Batch, method: Method, output: ModelOutput) -> Loss:
    """Every term divides by a count over all ranks, so that the ranks' gradients only need to be summed."""
    options, is_source = job.config.train, batch.positions < batch.source_count
    source = _domain_output(batch, output, is_source, batch.source_count)
    target = _domain_output(batch, output, ~is_source, batch.target_count)
    weights = None
    if options.balance_classes:
        weights = (1 / (len(job.classes) * method.setting.source_prior)).to(source.logits, non_blocking=True)
    terms = {
        "source": cross_entropy(source.logits, source.labels, weights, reduction="sum") / max(1, source.total),
        "codebook": options.codebook_weight * output.quantisation_error.sum() / batch.frame_count,
    }
    diagnostics = {
        "source_accuracy": (source.logits.argmax(1) == source.labels).sum() / max(1, source.total),
        "rim_share": output.at_rim.sum() / batch.frame_count,
    }
    class_counts = _bincount(target.logits.argmax(1), len(job.classes))
    code_counts = _bincount(output.codes, job.config.model.codebook_size)
    # The method comes last, since solving its transport plan waits for the GPU.
    method_terms, method_metrics = method(source, target)
    terms |= method_terms
    loss = torch.stack(list(terms.values())).sum()

    # One all-reduce and one copy to the host serve all the metrics.
    local = {"loss": loss, **{f"loss_{name}": value for name, value in terms.items()}, **diagnostics}
    totals = method.setting.ranks.sum(torch.cat([torch.stack(list(local.values())), class_counts, code_counts])).cpu()
    scalars, class_counts, code_counts = totals.split([len(local), len(class_counts), len(code_counts)])

    metrics: dict[str, Any] = dict(zip(local, scalars.tolist(), strict=True)) | method_metrics
    metrics |= {"codes_in_use": int(code_counts.count_nonzero()), "alpha": float(output.alpha[0])}
    if not source.total:
        del metrics["loss_source"], metrics["source_accuracy"]
    if target.total:
        metrics["target_shares"] = dict(zip(job.classes, (class_counts.double() / target.total).tolist(), strict=True))
    return Loss(loss, metrics, code_counts, output.first_frames)


def _domain_output(batch: Batch, output: ModelOutput, mask: np.ndarray, total: int) -> DomainOutput:
    table = np.stack([np.flatnonzero(mask), batch.clips.label[mask], batch.clips.number[mask]])
    rows, labels, numbers = torch.from_numpy(table).to(output.logits.device, non_blocking=True)
    per_clip = (output.logits, output.pooled, output.features, output.discriminator_logits)
    logits, pooled, features, discriminator_logits = (values.index_select(0, rows) for values in per_clip)
    return DomainOutput(logits, pooled, features, discriminator_logits, labels, numbers, total)


def _bincount(values: Tensor, bins: int) -> Tensor:
    """`torch.bincount` would wait for the GPU."""
    return sum_by(torch.ones_like(values), values, bins)


def forward_backward(
    engine: Engine,
    model_input: ModelInput,
    micro_batches: list[int],
    loss_fn: Callable[[ModelOutput], Loss],
    seed: tuple[int, ...],
) -> Loss:
    """Compute the loss, and leave its gradients in the engine. `micro_batches` has the number of clips in each.

    Sinkhorn must see the whole batch. So with several micro-batches, a first pass that keeps no activations gives
    the loss, and a second pass takes the loss's gradients back through each micro-batch.
    """
    if not engine.learner.training:
        engine.learner.train()
    if len(micro_batches) == 1:
        loss = loss_fn(next(_forward(engine, model_input, micro_batches, seed)))
        engine.backward(loss.value)
        return loss

    with torch.no_grad():
        whole = ModelOutput(*map(torch.cat, zip(*_forward(engine, model_input, micro_batches, seed), strict=True)))
    leaves = [getattr(whole, name).requires_grad_() for name in DIFFERENTIABLE_OUTPUTS]
    loss = loss_fn(whole)
    gradients = dict(
        zip(DIFFERENTIABLE_OUTPUTS, torch.autograd.grad(loss.value, leaves, materialize_grads=True), strict=True)
    )
    for number, output in enumerate(_forward(engine, model_input, micro_batches, seed)):
        products = [
            (getattr(output, name) * gradients[name].split(micro_batches)[number]).sum()
            for name in DIFFERENTIABLE_OUTPUTS
        ]
        engine.backward(torch.stack(products).sum(), last=number + 1 == len(micro_batches))
    return loss


def _forward(engine: Engine, whole: ModelInput, sizes: list[int], seed: tuple[int, ...]) -> Iterator[ModelOutput]:
    """Each micro-batch's output. Dropout depends only on `seed` and the micro-batch, so a second call repeats it."""
    clip = frame = 0
    for number, size in enumerate(sizes):
        rows = slice(clip, clip + size)
        lengths, noise = whole.lengths[rows], None if whole.noise is None else whole.noise[rows]
        seed_torch(*seed, number)
        frames = whole.frames[frame : frame + sum(lengths)]
        yield engine.forward(ModelInput(frames, lengths, whole.domains[rows], noise))
        clip, frame = clip + size, frame + len(frames)


def check_finite(step: int, metrics: dict[str, Any]) -> None:
    """A step that diverges ends the run, and is never skipped. All ranks have the same metrics, so all stop."""
    if broken := [name for name, value in metrics.items() if isinstance(value, float) and not math.isfinite(value)]:
        raise NovadistError(
            f"Training diverged at step {step}: {', '.join(broken)} no longer finite. Lower train.learning_rate "
            "or train.encoder_learning_rate, or try train.precision=fp32, in a new run.dir."
        )


class CodeRevival(nn.Module):
    """Every `interval` steps, moves the codewords that no frame has chosen onto frames of the batch."""

    def __init__(self, codebook_size: int, interval: int, ranks: Collectives) -> None:
        super().__init__()
        self.interval, self.ranks = interval, ranks
        self.used = nn.Buffer(torch.zeros(codebook_size, dtype=torch.bool))

    @torch.no_grad()
    def forward(self, step: int, engine: Engine, batch: Batch, loss: Loss) -> int:
        """Returns how many codewords moved."""
        codebook = engine.learner.head.codebook
        if codebook is None or not self.interval:
            return 0
        self.used.logical_or_(loss.code_counts.to(self.used.device) > 0)
        if step % self.interval:
            return 0
        # The global batch's order is random, and the same on any number of workers.
        order = self.ranks.gather(torch.from_numpy(batch.positions))[0].argsort()
        candidates = self.ranks.gather(loss.first_frames)[0][order]
        dead = (~self.used).nonzero()[: len(candidates), 0]
        chosen = torch.linspace(0, len(candidates) - 1, len(dead)).long()
        codebook.shifts[dead] = candidates[chosen] - engine.full_tensor(codebook.words)[dead]
        self.used.zero_()
        return len(dead)
