"""One step's loss, and its row in the metrics."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from novadist.adaptation.method import DomainOutput, Method
from novadist.encoders.packing import sum_by
from novadist.errors import NovadistError
from novadist.model.head import ModelOutput
from novadist.training.batches import Batch
from novadist.training.job import Job


class Outcome(NamedTuple):
    loss: Tensor
    """This rank's share."""
    figures: dict[str, Any]
    """Over all ranks, as are the code counts."""
    code_counts: Tensor
    first_frames: Tensor


def _seen(batch: Batch, reading: ModelOutput, which: np.ndarray, total: int) -> DomainOutput:
    table = np.stack([np.flatnonzero(which), batch.clips.label[which], batch.clips.number[which]])
    rows, labels, numbers = torch.from_numpy(table).to(reading.logits.device, non_blocking=True)
    outputs = (reading.logits, reading.pooled, reading.features, reading.discriminator_logits)
    logits, pooled, features, discriminator_logits = (values.index_select(0, rows) for values in outputs)
    return DomainOutput(logits, pooled, features, discriminator_logits, labels, numbers, total)


def _counts(values: Tensor, kinds: int) -> Tensor:
    """`bincount`, which would wait for a GPU."""
    return sum_by(torch.ones_like(values), values, kinds)


def objective(job: Job, batch: Batch, method: Method, reading: ModelOutput) -> Outcome:
    """Every term divides by a count over all ranks. The method comes last, since its plan waits for a GPU."""
    options, from_source = job.config.train, batch.places < batch.sources
    source, target = (
        _seen(batch, reading, from_source, batch.sources),
        _seen(batch, reading, ~from_source, batch.targets),
    )
    weights = None
    if options.balance_classes:
        weights = (1 / (len(job.classes) * method.setting.source_prior)).to(source.logits, non_blocking=True)
    losses = {
        "source": cross_entropy(source.logits, source.labels, weights, reduction="sum") / max(1, source.total),
        "codebook": options.codebook_weight * reading.quantisation_error.sum() / batch.frames,
    }
    watched = {
        "source_accuracy": (source.logits.argmax(1) == source.labels).sum() / max(1, source.total),
        "rim_share": reading.at_rim.sum() / batch.frames,
    }
    predicted = _counts(target.logits.argmax(1), len(job.classes))
    code_counts = _counts(reading.codes, job.config.model.codebook_size)
    terms, health = method(source, target)
    losses |= terms
    loss = torch.stack(list(losses.values())).sum()

    shares = {"loss": loss, **{f"loss_{name}": value for name, value in losses.items()}, **watched}
    totals = method.setting.ranks.sum(torch.cat([torch.stack(list(shares.values())), predicted, code_counts])).cpu()
    scalars, predicted, code_counts = totals.split([len(shares), len(predicted), len(code_counts)])

    row: dict[str, Any] = dict(zip(shares, scalars.tolist(), strict=True)) | health
    row |= {"codes_in_use": int(code_counts.count_nonzero()), "alpha": float(reading.alpha[0])}
    if not batch.sources:
        del row["loss_source"], row["source_accuracy"]
    if batch.targets:
        row["target_shares"] = dict(zip(job.classes, (predicted.double() / batch.targets).tolist(), strict=True))
    return Outcome(loss, row, code_counts, reading.first_frames)


def check_finite(step: int, figures: dict[str, Any]) -> None:
    """The figures are the same on all ranks, so all stop together. No step is ever skipped and passed over."""
    values = {name: value for name, value in figures.items() if isinstance(value, float)}
    if broken := [name for name, value in values.items() if not abs(value) < float("inf")]:
        raise NovadistError(
            f"Training diverged at step {step}: {', '.join(broken)} no longer finite. Lower train.learning_rate "
            "or train.encoder_learning_rate, or try train.precision=fp32, in a new run.dir."
        )
