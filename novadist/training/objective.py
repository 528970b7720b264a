"""The loss of a step. Every rank takes it over the whole batch's outputs, which are a few numbers for each clip.

So its shapes never change and it holds no collective: one CUDA graph serves a whole run, on any number of workers.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from novadist.adaptation.method import DomainOutput, Method
from novadist.adaptation.transport import solves_on_device
from novadist.encoders.packing import sum_by
from novadist.model.head import DIFFERENTIABLE_OUTPUTS, ModelOutput
from novadist.training.engines.plain import Engine
from novadist.training.inputs import Batch
from novadist.training.job import Job


class Loss(NamedTuple):
    gradient: Tensor
    """With respect to this rank's `clip_rows`."""
    figures: Tensor
    """Over all ranks, and still on the device. `Objective.metrics` names them."""
    code_counts: Tensor
    """(codebook size,): how many frames of all ranks chose each codeword."""


def clip_rows(output: ModelOutput) -> Tensor:
    """(clips, any): the outputs that carry gradients, side by side."""
    return torch.column_stack([getattr(output, name) for name in DIFFERENTIABLE_OUTPUTS])


def _bincount(values: Tensor, bins: int) -> Tensor:
    """`torch.bincount` would wait for the GPU."""
    return sum_by(torch.ones_like(values), values, bins)


class Objective:
    def __init__(self, job: Job, method: Method) -> None:
        self.job, self.method, self.ranks = job, method, method.setting.ranks
        self.class_weights = None
        if job.config.train.balance_classes:
            self.class_weights = (1 / (len(job.classes) * method.setting.source_prior)).float().to(self.ranks.device)
        self._names: list[str] = []

    def bind(self, engine: Engine) -> Callable[[Batch, ModelOutput], Loss]:
        """The loss as a function of this rank's part of a batch, and of the network's output for it."""
        may_replay = solves_on_device(self.job.config.adapt)
        return partial(self._loss, engine.replayed(self._evaluate) if may_replay else self._evaluate)

    @torch.no_grad()
    def _loss(self, evaluate: Callable[..., Sequence[Tensor]], batch: Batch, output: ModelOutput) -> Loss:
        known = torch.from_numpy(np.stack([batch.positions, batch.clips.label, batch.clips.number], axis=1))
        known = known.to(self.ranks.device, non_blocking=True)
        # In float64, which holds the integers exactly, so that one all-reduce serves for everything.
        mine = torch.cat([known[:, 1:].double(), clip_rows(output).double()], dim=1)
        table = sum_by(mine, known[:, 0], batch.source_count + batch.target_count)
        counts = [_bincount(output.codes, self.job.config.model.codebook_size), _bincount(output.at_rim.long(), 2)]
        totals = self.ranks.sum(torch.cat([table.flatten(), torch.cat(counts).double()]))
        table, code_counts, rim_counts = totals.split([table.numel(), *map(len, counts)])
        arguments = (table.view(-1, mine.shape[1]), code_counts, rim_counts, output.alpha[0], batch.source_count)
        gradient, figures = evaluate(*arguments)
        return Loss(gradient.index_select(0, known[:, 0]), figures, code_counts)

    @torch.enable_grad()
    def _evaluate(
        self, table: Tensor, code_counts: Tensor, rim_counts: Tensor, alpha: Tensor, sources: int
    ) -> tuple[Tensor, Tensor]:
        """The gradient and the figures. `table` has each clip's label, number and `clip_rows`, the source's first."""
        config, classes, frames = self.job.config, len(self.job.classes), rim_counts.sum()
        (labels, numbers), rows = table[:, :2].long().T.contiguous(), table[:, 2:].float().requires_grad_()
        widths = [classes, config.model.bottleneck, 1]
        logits, pooled, error, discriminator_logits = rows.split([*widths, rows.shape[1] - sum(widths)], dim=1)
        per_clip = (logits, pooled, pooled[:, :0], discriminator_logits, labels, numbers)
        source = DomainOutput._make([*(values[:sources] for values in per_clip), sources])
        target = DomainOutput._make([*(values[sources:] for values in per_clip), len(rows) - sources])

        terms, diagnostics = {}, {}
        if sources:
            terms["source"] = cross_entropy(source.logits, source.labels, self.class_weights, reduction="sum") / sources
            diagnostics["source_accuracy"] = (source.logits.argmax(1) == source.labels).sum() / sources
        terms["codebook"] = config.train.codebook_weight * error.sum() / frames.float()
        method_terms, method_metrics = self.method(source, target)
        terms |= method_terms
        loss = torch.stack(list(terms.values())).sum()

        figures = {"loss": loss, **{f"loss_{name}": value for name, value in terms.items()}, **diagnostics}
        figures |= {"rim_share": rim_counts[1] / frames, **method_metrics}
        figures |= {"codes_in_use": (code_counts > 0).sum(), "alpha": alpha}
        self._names = list(figures)
        values = [torch.stack(list(figures.values())).detach().double()]
        if target.total:
            values.append(_bincount(target.logits.argmax(1), classes).double() / target.total)
        return torch.autograd.grad(loss, rows)[0], torch.cat(values)

    def metrics(self, figures: list[float]) -> dict[str, Any]:
        metrics: dict[str, Any] = dict(zip(self._names, figures, strict=False))
        metrics["codes_in_use"] = int(metrics["codes_in_use"])
        if shares := figures[len(self._names) :]:
            metrics["target_shares"] = dict(zip(self.job.classes, shares, strict=True))
        return metrics
