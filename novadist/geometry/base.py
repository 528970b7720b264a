"""What the model and the objectives ask of a geometry."""

from typing import Protocol

from torch import Tensor


class Geometry(Protocol):
    """Points and tangent vectors lie along the last dimension; the others broadcast."""

    def bound(self, tangent: Tensor) -> Tensor:
        """Shorten long vectors smoothly, so that their points stay where float32 can tell them apart."""

    def exp0(self, tangent: Tensor) -> Tensor:
        """The point that a tangent vector at the origin leads to."""

    def log0(self, point: Tensor) -> Tensor:
        """The inverse of `exp0`."""

    def sum_weights(self, u_length: Tensor, v_length: Tensor, apart: Tensor) -> tuple[Tensor, Tensor]:
        """The a and b for which log0(exp0(u) ⊕ exp0(v)) = a u + b v, from ‖u‖, ‖v‖ and ‖u − v‖², all (..., 1)."""

    def squared_distance(self, x: Tensor, y: Tensor) -> Tensor:
        """Drops the last dimension."""

    def nearest(self, points: Tensor, candidates: Tensor) -> Tensor:
        """For points (n, d), the row (n,) of the nearest of candidates (k, d), by one matrix product."""

    def at_rim(self, tangent: Tensor) -> Tensor:
        """Whether `bound` has all but flattened a vector that it returned. Drops the last dimension."""

    def mean_terms(self, points: Tensor, estimate: Tensor) -> Tensor:
        """Each point's term (n, d + 1) in the sum that improves an estimate (n, d) of its Fréchet mean."""

    def mean_from_sum(self, total: Tensor) -> Tensor:
        """The improved estimates (classes, d), from sums of `mean_terms`. An empty sum gives the origin."""
