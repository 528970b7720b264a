"""How to learn from the unlabelled target."""

from pydantic import Field, field_validator

from novadist.adaptation.methods import METHODS
from novadist.options import Options


class AdaptOptions(Options):
    method: str = "nova"
    """nova (transport to prototypes), or none (source only)."""
    epsilon: float = Field(0.05, ge=1e-4)
    """ε_OT, Sinkhorn's entropy, as a share of the batch's largest cost."""
    iterations: int = Field(50, ge=1, le=100_000)
    """Sinkhorn iterations."""
    transport_weight: float = Field(1.0, ge=0)
    """λ_OPT, the weight of the transport cost."""
    label_weight: float = Field(1.0, ge=0)
    """λ_OT, the weight of the cross-entropy with the plan's soft labels."""

    @field_validator("method")
    @classmethod
    def _known(cls, method: str) -> str:
        if method not in METHODS:
            raise ValueError(f"the methods are {', '.join(METHODS)}")
        return method
