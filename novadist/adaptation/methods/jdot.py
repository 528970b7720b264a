"""DeepJDOT (Damodaran et al., 2018): transport target clips to the batch's source clips, with no prototypes."""

import torch
from torch import Tensor

from novadist.adaptation.method import DomainOutput, Method, Terms
from novadist.adaptation.transport import marginal_error, soft_labels


def _squared_distances(rows: Tensor, columns: Tensor) -> Tensor:
    return (rows[:, None] - columns).square().sum(2)


class Adaptation(Method):
    def forward(self, source: DomainOutput, target: DomainOutput) -> Terms:
        options, ranks = self.setting.options, self.setting.ranks
        (sources, my_sources), (targets, _) = ranks.gather(source.pooled), ranks.gather(target.pooled)
        distance = options.transport_weight * _squared_distances(target.pooled, sources)
        surprise = options.label_weight * -target.logits.log_softmax(1)[:, ranks.gather(source.labels)[0]]
        uniform = torch.full((len(sources),), 1 / len(sources), dtype=torch.float64)
        mine, everyone, _ = soft_labels(distance + surprise, uniform, options, ranks)

        # Gathered vectors carry no gradient, so each rank adds the pull on its own source clips, at no value.
        pull = (everyone[:, my_sources] * options.transport_weight * _squared_distances(targets, source.pooled)).sum()
        losses = {"transport": (mine * distance).sum() + pull - pull.detach(), "soft_labels": (mine * surprise).sum()}
        metrics = {"marginal_error": marginal_error(everyone, uniform)}
        return Terms({name: loss.float() / target.total for name, loss in losses.items()}, metrics)
