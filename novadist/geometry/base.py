"""What the model and the objectives need from a geometry."""

from typing import Protocol

from torch import Tensor


def squared_norms(vectors: Tensor) -> Tensor:
    """From (..., d) to (..., 1)."""
    return vectors.square().sum(-1, keepdim=True)


def norms(vectors: Tensor) -> Tensor:
    """From (..., d) to (..., 1), safe to divide by.

    `bound`, `exp0` and `log0` only scale a vector. So they can be given its norm, and return the new norm far faster.
    """
    return squared_norms(vectors).clamp_min(1e-24).sqrt()


class Geometry(Protocol):
    """Points and tangent vectors are (..., d), and the leading dimensions broadcast."""

    def bound(self, tangent: Tensor) -> Tensor:
        """Shorten long vectors smoothly, so that their points stay where float32 can tell them squared_difference."""

    def exp0(self, tangent: Tensor) -> Tensor:
        """The point that a tangent vector at the origin leads to."""

    def log0(self, point: Tensor) -> Tensor:
        """The inverse of `exp0`."""

    def addition_weights(self, u_norm: Tensor, v_norm: Tensor, squared_difference: Tensor) -> tuple[Tensor, Tensor]:
        """The a and b for which log0(exp0(u) ⊕ exp0(v)) = a u + b v, from ‖u‖, ‖v‖ and ‖u − v‖², all (..., 1)."""

    def squared_distance(self, x: Tensor, y: Tensor) -> Tensor:
        """From two points (..., d) to (...)."""

    def nearest(self, points: Tensor, candidates: Tensor) -> Tensor:
        """For points (n, d), the row (n,) of the nearest of candidates (k, d), by one matrix product."""

    def at_rim(self, tangent: Tensor) -> Tensor:
        """From vectors (..., d) that `bound` returned, to whether (...) each is within 1% of its limit."""

    def mean_terms(self, points: Tensor, estimate: Tensor) -> Tensor:
        """Each point's term (n, d + 1) in the sum that improves an estimate (n, d) of its Fréchet mean."""

    def mean_from_sum(self, total: Tensor) -> Tensor:
        """The improved estimates (classes, d), from sums of `mean_terms`. An empty sum gives the origin."""
