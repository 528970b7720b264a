"""The paper's objective: transport each target batch to the Fréchet means of the source's classes."""

from collections.abc import Callable

import torch
from torch import nn
from torch.nn.functional import one_hot

from novadist.adaptation.method import Method, Seen, Setting, Terms
from novadist.adaptation.transport import soft_labels
from novadist.geometry.frechet import frechet_means


class Adaptation(Method):
    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self.prototypes = nn.Buffer(torch.zeros(len(setting.source_prior), setting.width, dtype=torch.float64))

    def refresh(self, survey_source: Callable[[], Seen]) -> None:
        source, geometry = survey_source(), self.setting.geometry
        membership = one_hot(source.labels, len(self.prototypes))
        points = geometry.exp0(source.pooled.double())
        self.prototypes.copy_(frechet_means(geometry, points, membership, self.setting.ranks))

    def forward(self, source: Seen, target: Seen) -> Terms:
        options, geometry = self.setting.options, self.setting.geometry
        cost = geometry.squared_distance(geometry.exp0(target.pooled.double())[:, None], self.prototypes)
        labels, marginal_error = soft_labels(cost, self.setting.source_prior, options, self.setting.ranks)
        # The plan is labels / n, and a constant: gradients flow through the cost and the classifier only.
        transport = (labels * cost).sum().float() / target.total
        entropy = -(labels.float() * target.logits.log_softmax(1)).sum() / target.total
        return Terms(
            {"transport": options.transport_weight * transport, "soft_labels": options.label_weight * entropy},
            {"marginal_error": marginal_error},
        )
