"""How well a model does on a target, as far as that shows without labels."""

import numpy as np

from novadist.adaptation.method import Surveyor, TargetFacts
from novadist.adaptation.votes import vote_matrix, voting_groups


def judge(surveyor: Surveyor, target: TargetFacts, seed: int) -> float:
    import torch

    found = []
    for group in voting_groups(target.corpus, seed)[:1]:
        seen = surveyor.target(group)
        named = torch.nn.functional.one_hot(seen.logits.argmax(1), seen.logits.shape[1]).double()
        voted = (vote_matrix(seen.features.double()) @ (named - named.mean(0))).argmax(1)
        found.append(float((voted == seen.logits.argmax(1)).double().mean()))
    return float(np.mean(found))
