"""Domain-adversarial training (Ganin et al., 2016): the network hides a clip's domain from a discriminator."""

from torch import Tensor, nn
from torch.nn.functional import softplus

from novadist.adaptation.method import DomainOutput, Method, Terms


class Discriminator(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 1))

    def forward(self, pooled: Tensor) -> Tensor:
        """The logit (clips, 1) of being a target clip. The network below gets the gradient reversed."""
        return self.layers(2 * pooled.detach() - pooled)


class Adaptation(Method):
    def discriminator(self) -> nn.Module:
        return Discriminator(self.setting.width)

    def forward(self, source: DomainOutput, target: DomainOutput) -> Terms:
        mistakes = (
            softplus(source.discriminator_logits).sum() / source.total
            + softplus(-target.discriminator_logits).sum() / target.total
        )
        return Terms({"domain": self.setting.options.domain_weight * mistakes / 2}, {})
