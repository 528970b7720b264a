"""DeepJDOT (Damodaran et al., 2018): transport target clips to the batch's source clips, with no prototypes."""

import torch
from torch import Tensor

from novadist.adaptation.method import DomainOutput, Method, Terms
from novadist.adaptation.transport import marginal_error, soft_labels


def _squared_distances(rows: Tensor, columns: Tensor) -> Tensor:
    return (rows[:, None] - columns).square().sum(2)


class Adaptation(Method):
    def forward(self, source: DomainOutput, target: DomainOutput) -> Terms:
        options = self.setting.options
        distance = options.transport_weight * _squared_distances(target.pooled, source.pooled)
        surprise = options.label_weight * -target.logits.log_softmax(1).index_select(1, source.labels)
        uniform = distance.new_full((source.total,), 1 / source.total, dtype=torch.float64)
        plan = soft_labels(distance + surprise, uniform, options).labels
        losses = {"transport": (plan * distance).sum(), "soft_labels": (plan * surprise).sum()}
        metrics = {"marginal_error": marginal_error(plan, uniform)}
        return Terms({name: loss.float() / target.total for name, loss in losses.items()}, metrics)
