"""The default objective: label whole groups of target clips by the mixture and their votes, and learn those labels."""

from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot

from novadist.adaptation.accuracy import confidence_ranks
from novadist.adaptation.label_propagation import GROUP, expected_accuracy, propagation_groups, ridge_fit, solve
from novadist.adaptation.method import (
    AccuracyEstimate,
    DomainOutput,
    Evaluator,
    Group,
    HiddenLabels,
    Method,
    Setting,
    Terms,
)
from novadist.adaptation.mixture import least_clips, stated_shares
from novadist.adaptation.transport import Prototypes, marginal_error

_FIGURES = ("adapted", "expected accuracy", "marginal error", "right when hidden", "rank when hidden")


def _margins(scores: Tensor) -> np.ndarray:
    """By how much each clip's best class leads."""
    best = scores.topk(2).values
    return (best[:, 0] - best[:, 1]).cpu().numpy()


def _hidden_figures(predicted: Tensor, scores: Tensor, labels: Tensor, clips: Tensor) -> Tensor:
    """For each of `clips`, whether it is predicted rightly, and the rank of its confidence."""
    ranks = confidence_ranks(_margins(scores[clips]), _margins(scores[labels < 0]))
    return torch.stack([(predicted == labels)[clips].float(), torch.from_numpy(ranks).float().to(clips.device)], dim=1)


class Adaptation(Method):
    """The labels are solved once, before the first step. Solved again, they would drift with the model they teach."""

    uses_source_statistics = True

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self.prototypes = Prototypes(setting)
        self.labels = nn.Buffer(torch.zeros(len(setting.target.corpus), len(setting.classes)))
        self.marginal_error = nn.Buffer(torch.zeros((), dtype=torch.float64))
        self.expected = nn.Buffer(torch.zeros(2, dtype=torch.float64))  # clips expected to be right, and of how many
        given, others = setting.target.given_label, np.array(setting.target.none_of_these, dtype=int)
        self._answered = np.union1d(np.flatnonzero(given >= 0), others)
        self.hidden = nn.Buffer(torch.zeros(len(self._answered), 2))  # the last two of the figures

    def accuracy_estimate(self) -> AccuracyEstimate:
        right, rank = self.hidden.cpu().double().numpy().T
        tried = rank > 0  # not in a checkpoint of an earlier release
        hidden = HiddenLabels(self.setting.target.given_label[self._answered][tried], right[tried] > 0, rank[tried])
        expected, clips = self.expected.tolist()
        return AccuracyEstimate(hidden, expected / clips if clips else None)

    @property
    def refreshes_each_epoch(self) -> bool:
        return self.setting.options.transport_weight > 0  # nothing else needs the prototypes

    def initialise(self, evaluator: Evaluator) -> None:
        target, classes = self.setting.target, len(self.setting.classes)
        labelled = np.flatnonzero(target.given_label >= 0)
        groups = []
        for clips in propagation_groups(target.corpus, self.setting.seed):
            known = labelled[target.corpus[labelled] == target.corpus[clips[0]]]
            groups.append(Group(clips, np.setdiff1d(known, clips, assume_unique=True)[:GROUP]))
        rows = evaluator.map_groups(groups, partial(self._label, evaluator), classes + len(_FIGURES))
        self.labels.copy_(rows[:, :classes])
        adapted, expected, error = rows[:, classes:-2].sum(0, dtype=torch.float64)
        self.expected.copy_(torch.stack([expected, adapted]))
        self.marginal_error.copy_(error / len(rows))
        self.hidden.copy_(rows[self._answered, -2:])
        self.labels[labelled] = one_hot(torch.from_numpy(target.given_label[labelled]).long(), classes).to(self.labels)

    def refresh(self, evaluator: Evaluator) -> None:
        if self.refreshes_each_epoch:
            self.prototypes.fit(evaluator.source())

    def _is_own(self, labels: Tensor) -> Tensor:
        return labels >= len(self.setting.classes) - self.setting.own_classes

    def _label(self, evaluator: Evaluator, group: Group, seen: DomainOutput) -> Tensor:
        """For each of the group's clips, its soft label and then its `_FIGURES`."""
        setting, target, count = self.setting, self.setting.target, len(group.clips)
        figures = seen.logits.new_zeros(count, len(_FIGURES))
        answered = torch.from_numpy(np.flatnonzero(np.isin(group.clips, self._answered))).to(figures.device)
        if count < least_clips(setting.has_source):
            # This model has seen no label, but for those that gave it the user's own classes.
            predicted = seen.logits.argmax(1).masked_fill(self._is_own(seen.labels), len(setting.classes))
            figures[answered, -2:] = _hidden_figures(predicted, seen.logits, seen.labels, answered)
            # With no source, nothing else would hold the model where it is.
            return torch.cat([seen.logits[:count].softmax(1) * (not setting.has_source), figures], dim=1)

        features, shares = seen.features.double(), stated_shares(setting.options, setting.classes, setting.source_prior)
        shares = None if shares is None else shares.to(features.device)
        mixture = evaluator.mixture(int(target.corpus[group.clips[0]]), features)
        speaker = target.speaker[np.concatenate(group)]
        propagation, labels = solve(mixture, features, speaker, target.always_centre, shares, setting.options)
        if len(answered):
            head = ridge_fit(features)
            for fold, found in propagation.cross_validate(labels, seen.labels, answered):
                # An own class's mean comes from its labelled clips, so only the other clips' votes can vouch for them.
                votes = propagation.matrix @ (found - found.mean(0)) + found.mean(0)
                predicted = torch.where(self._is_own(seen.labels), votes.argmax(1), found.argmax(1))
                figures[fold, -2:] = _hidden_figures(predicted, head(found), seen.labels, fold)
        if (seen.labels >= 0).any():
            labels = propagation.corrected(labels, seen.labels)
        figures[:, 0], figures[:, 1] = 1, expected_accuracy(propagation.mixture, labels)
        if shares is not None:
            figures[:, 2] = marginal_error(labels, shares)
        return torch.cat([labels[:count].float(), figures], dim=1)

    def forward(self, source: DomainOutput, target: DomainOutput) -> Terms:
        options, labels = self.setting.options, self.labels[target.numbers]
        losses = {"soft_labels": options.label_weight * -(labels * target.logits.log_softmax(1)).sum() / target.total}
        if options.transport_weight:
            cost = (labels * self.prototypes(target.pooled)).sum().float() / target.total
            losses["transport"] = options.transport_weight * cost
        return Terms(losses, {"marginal_error": self.marginal_error})
