"""Euclidean space."""

import torch
from torch import Tensor


class Euclidean:
    """Flat space with the operations of `Geometry`, for comparison with the ball."""

    def bound(self, tangent: Tensor) -> Tensor:
        return tangent

    def exp0(self, tangent: Tensor) -> Tensor:
        return tangent

    def log0(self, point: Tensor) -> Tensor:
        return point

    def addition_weights(self, u_norm: Tensor, v_norm: Tensor, squared_difference: Tensor) -> tuple[Tensor, Tensor]:
        return torch.ones_like(u_norm), torch.ones_like(v_norm)

    def squared_distance(self, x: Tensor, y: Tensor) -> Tensor:
        return (x - y).square().sum(-1)

    def nearest(self, points: Tensor, candidates: Tensor) -> Tensor:
        return torch.addmm(candidates.square().sum(1), points, candidates.T, alpha=-2).argmin(1)

    def at_rim(self, tangent: Tensor) -> Tensor:
        return torch.zeros_like(tangent[..., 0], dtype=torch.bool)

    def mean_terms(self, points: Tensor, estimate: Tensor) -> Tensor:
        return torch.cat([torch.ones_like(points[:, :1]), points], dim=-1)

    def mean_from_sum(self, total: Tensor) -> Tensor:
        return total[:, 1:] / total[:, :1].clamp_min(1e-12)
