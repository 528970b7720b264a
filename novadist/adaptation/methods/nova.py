"""The paper's objective: transport each target batch to the Fréchet means of the source's classes."""

from torch import nn

from novadist.adaptation.method import DomainOutput, Evaluator, Method, Setting, Terms
from novadist.adaptation.mixture import floored, stated_shares
from novadist.adaptation.transport import Prototypes, marginal_error, soft_labels

# How far each batch's plan moves an estimate of the class shares.
ESTIMATE_RATE = 0.02


class Adaptation(Method):
    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self.prototypes = Prototypes(setting)
        stated = stated_shares(setting.options, setting.classes, setting.source_prior)
        self.estimates = stated is None
        self.shares = nn.Buffer((setting.source_prior if stated is None else stated).clone())

    def refresh(self, evaluator: Evaluator) -> None:
        self.prototypes.fit(evaluator.source())

    def forward(self, source: DomainOutput, target: DomainOutput) -> Terms:
        options, cost = self.setting.options, self.prototypes(target.pooled)
        labels, scale = soft_labels(cost, self.shares, options)
        metrics = {"marginal_error": marginal_error(labels, self.shares)}
        if self.estimates:
            self.shares.copy_(floored(self.shares.lerp(labels.mean(0), ESTIMATE_RATE)))
        # The plan is labels / n, and a constant: gradients flow through the cost and the classifier only.
        # L_OPT takes the cost as Sinkhorn does. Unscaled, its gradient would drown the source's.
        transport = (labels * cost / scale).sum().float() / target.total
        entropy = -(labels.float() * target.logits.log_softmax(1)).sum() / target.total
        return Terms(
            {"transport": options.transport_weight * transport, "soft_labels": options.label_weight * entropy}, metrics
        )
