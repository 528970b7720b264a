"""How to learn from the unlabelled target."""

from typing import Annotated, Literal

from pydantic import Field, field_validator

from novadist.adaptation.methods import METHODS
from novadist.options import Options


class AdaptOptions(Options):
    method: str = "voting"
    """voting (the default), nova (the paper's), jdot, adversarial, or none (source only)."""
    keep_better: bool = False
    """Keep the unadapted model if its label-free score is higher than the trained one's."""
    class_shares: Literal["estimate", "source", "uniform"] | dict[str, Annotated[float, Field(ge=0)]] = "estimate"
    """The target's share of each class: estimate, source, uniform, or given, such as {neutral: 0.6}."""
    strictness: float = Field(0.5, ge=0, le=1)
    """How firmly transport holds to those shares: 1 exactly, 0 not at all. In voting, only to stated ones."""
    epsilon: float = Field(0.05, ge=1e-4, le=100)
    """ε_OT, Sinkhorn's entropy, as a share of the largest cost or, in voting, of a fixed scale."""
    iterations: int = Field(50, ge=1, le=100_000)
    """Sinkhorn iterations."""
    flat_costs: bool = False
    """Take prototypes and costs in the tangent space, as if it were flat."""
    vote_weight: float = Field(16.0, ge=0)
    """The weight of label propagation among the target's clips, beside the source's classifier."""
    transport_weight: float = Field(0.0, ge=0)
    """λ_OPT, the weight of the transport cost."""
    label_weight: float = Field(1.0, ge=0)
    """λ_OT, the weight of the cross-entropy with the plan's soft labels."""
    domain_weight: float = Field(0.1, ge=0)
    """The weight of the adversarial discriminator's loss."""

    @field_validator("method")
    @classmethod
    def _known(cls, method: str) -> str:
        if method not in METHODS:
            raise ValueError(f"the methods are {', '.join(METHODS)}")
        return method
