"""Domain-adversarial training (Ganin et al., 2016): the network hides from a critic which domain a clip is from."""

from torch import Tensor, nn
from torch.nn.functional import softplus

from novadist.adaptation.method import Method, Seen, Terms


class Critic(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 1))

    def forward(self, pooled: Tensor) -> Tensor:
        """The logit (clips, 1) of being a target clip. The network below gets the gradient reversed."""
        return self.layers(2 * pooled.detach() - pooled)


class Adaptation(Method):
    def critic(self) -> nn.Module:
        return Critic(self.setting.width)

    def forward(self, source: Seen, target: Seen) -> Terms:
        mistakes = softplus(source.criticism).sum() / source.total + softplus(-target.criticism).sum() / target.total
        return Terms({"domain": self.setting.options.domain_weight * mistakes / 2}, {})
