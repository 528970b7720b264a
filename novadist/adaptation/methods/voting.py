"""The default objective: label whole groups of target clips by the mixture and their votes, and learn those labels."""

import numpy as np
import torch
from torch import nn
from torch.nn.functional import one_hot

from novadist.adaptation.label_propagation import GROUP, expected_accuracy, propagation_groups, solve
from novadist.adaptation.method import AccuracyEstimate, DomainOutput, Evaluator, Method, Setting, Terms
from novadist.adaptation.mixture import least_clips, stated_shares
from novadist.adaptation.transport import Prototypes, marginal_error


class Adaptation(Method):
    """The labels are solved once, before the first step. Solved again, they would drift with the model they teach."""

    uses_source_statistics = True

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self.prototypes = Prototypes(setting)
        self.labels = nn.Buffer(torch.zeros(len(setting.target.corpus), len(setting.classes)))
        self.marginal_error = nn.Buffer(torch.zeros((), dtype=torch.float64))
        self.trials = nn.Buffer(torch.zeros(2, dtype=torch.long))
        self.expected = nn.Buffer(torch.zeros(2, dtype=torch.float64))  # clips expected to be right, and of how many

    def accuracy_estimate(self) -> AccuracyEstimate:
        right, clips = self.expected.tolist()
        return AccuracyEstimate(int(self.trials[0]), int(self.trials[1]), right / clips if clips else None)

    @property
    def refreshes_each_epoch(self) -> bool:
        return self.setting.options.transport_weight > 0  # nothing else needs the prototypes

    def initialise(self, evaluator: Evaluator) -> None:
        for group in propagation_groups(self.setting.target.corpus, self.setting.seed):
            if len(group) >= least_clips(self.setting.has_source):
                self._label(group, evaluator)
            elif not self.setting.has_source:  # nothing else would hold the model where it is
                self.labels[group] = evaluator.target(group).logits.softmax(1)
        given = torch.from_numpy(self.setting.target.given_label).to(self.labels.device).long()
        self.labels[given >= 0] = one_hot(given[given >= 0], self.labels.shape[1]).float()

    def refresh(self, evaluator: Evaluator) -> None:
        if self.refreshes_each_epoch:
            self.prototypes.fit(evaluator.source())

    def _label(self, group: np.ndarray, evaluator: Evaluator) -> None:
        setting, facts = self.setting, self.setting.target
        labelled = np.flatnonzero((facts.given_label >= 0) & (facts.corpus == facts.corpus[group[0]]))
        numbers = np.concatenate([group, np.setdiff1d(labelled, group)[:GROUP]])
        seen = evaluator.target(numbers)
        features, shares = seen.features.double(), stated_shares(setting.options, setting.classes, setting.source_prior)
        shares = None if shares is None else shares.to(features.device)
        mixture = evaluator.mixture(int(facts.corpus[group[0]]), features)
        propagation, labels = solve(
            mixture, features, facts.speaker[numbers], facts.always_centre, shares, setting.options
        )
        if len(labelled):
            if labelled[0] in group:  # once for each corpus
                right = propagation.cross_validate(labels, seen.labels)
                self.trials.add_(torch.tensor([int(right.sum()), len(right)], device=self.trials.device))
            labels = propagation.corrected(labels, seen.labels)
        self.expected.add_(len(group) * self.expected.new_tensor([expected_accuracy(propagation.mixture, labels), 1]))
        if shares is not None:
            self.marginal_error.add_(marginal_error(labels, shares) * len(group) / len(self.labels))
        self.labels[group] = labels[: len(group)].float()

    def forward(self, source: DomainOutput, target: DomainOutput) -> Terms:
        options, labels = self.setting.options, self.labels[target.numbers]
        losses = {"soft_labels": options.label_weight * -(labels * target.logits.log_softmax(1)).sum() / target.total}
        if options.transport_weight:
            cost = (labels * self.prototypes(target.pooled)).sum().float() / target.total
            losses["transport"] = options.transport_weight * cost
        return Terms(losses, {"marginal_error": float(self.marginal_error)})
