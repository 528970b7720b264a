"""The default objective: transport whole groups of target clips, whose costs the other clips correct by vote."""

import numpy as np
import torch
from torch import nn

from novadist.adaptation.arousal import arousal_levels
from novadist.adaptation.method import Method, Seen, Setting, Surveyor, Terms
from novadist.adaptation.prototypes import Prototypes
from novadist.adaptation.shares import stated_shares
from novadist.adaptation.votes import GROUP, Voters, centre_speakers, cross_validate, voted_labels, voting_groups

# A class that transport all but emptied must not get a huge weight: this much is added to its relative share.
WEIGHT_FLOOR = 0.05


class Adaptation(Method):
    """The labels are solved once, before the first step. Solved again, they would drift with the model they teach."""

    takes_facts = True

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self.prototypes = Prototypes(setting)
        self.labels = nn.Buffer(torch.zeros(len(setting.target.corpus), len(setting.classes)))
        self.marginal_error = nn.Buffer(torch.zeros((), dtype=torch.float64))
        self.trials = nn.Buffer(torch.zeros(2, dtype=torch.long))

    def tried_on_labels(self) -> tuple[int, int]:
        return int(self.trials[0]), int(self.trials[1])

    @property
    def refreshes_each_epoch(self) -> bool:
        return self.setting.options.transport_weight > 0  # nothing else needs the prototypes again

    def refresh(self, surveyor: Surveyor) -> None:
        self.prototypes.fit(surveyor.source())
        if not self.labels.any():
            for group in voting_groups(self.setting.target.corpus, self.setting.seed):
                self._label(group, surveyor)

    def _label(self, group: np.ndarray, surveyor: Surveyor) -> None:
        setting, facts = self.setting, self.setting.target
        labelled = np.flatnonzero((facts.given_label >= 0) & (facts.corpus == facts.corpus[group[0]]))
        numbers = np.concatenate([group, np.setdiff1d(labelled, group)[:GROUP]])
        seen, efforts = surveyor.target(numbers), surveyor.efforts(numbers)[:, None]
        pooled, features, efforts = (
            centre_speakers(v, facts.speaker[numbers]) for v in (seen.pooled, seen.features, efforts - efforts.mean())
        )
        voters = Voters(self.prototypes(pooled), features, seen.labels, efforts[:, 0])
        shares = stated_shares(setting.options, setting.classes, setting.source_prior)
        problem = (voters, arousal_levels(setting.classes), shares, setting.options)
        labels, error = voted_labels(*problem)
        if (own := seen.labels[seen.labels >= 0]).numel() and labelled[0] in group:  # once for each corpus
            self.trials.add_(torch.tensor([int(cross_validate(*problem).sum()), len(own)], device=self.trials.device))
        self.marginal_error.add_(error * len(group) / len(self.labels))
        # Classes count alike, as they do in UA.
        weighted = labels / (labels.shape[1] * labels.mean(0) + WEIGHT_FLOOR)
        self.labels[group] = (weighted / weighted.sum(1).mean())[: len(group)].float()

    def forward(self, source: Seen, target: Seen) -> Terms:
        options, labels = self.setting.options, self.labels[target.numbers]
        losses = {"soft_labels": options.label_weight * -(labels * target.logits.log_softmax(1)).sum() / target.total}
        if options.transport_weight:
            cost = (labels * self.prototypes(target.pooled)).sum().float() / target.total
            losses["transport"] = options.transport_weight * cost
        return Terms(losses, {"marginal_error": float(self.marginal_error)})
