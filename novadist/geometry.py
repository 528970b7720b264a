"""Euclidean space, the Poincaré ball, and Fréchet means in either."""

import math

import torch
from torch import Tensor

from novadist.collectives import Collectives


def squared_norms(vectors: Tensor) -> Tensor:
    """From (..., d) to (..., 1)."""
    return vectors.square().sum(-1, keepdim=True)


def norms(vectors: Tensor) -> Tensor:
    """From (..., d) to (..., 1), safe to divide by.

    `bound`, `exp0` and `log0` only scale a vector. So they can be given its norm, and return the new norm far faster.
    """
    return squared_norms(vectors).clamp_min(1e-24).sqrt()


class Euclidean:
    """Flat space, for comparison. Points and tangent vectors are (..., d), and the leading dimensions broadcast."""

    def bound(self, tangent: Tensor) -> Tensor:
        """Keep vectors where float32 can tell their points apart. Only the ball has to shorten long ones."""
        return tangent

    def exp0(self, tangent: Tensor) -> Tensor:
        """The point that a tangent vector at the origin leads to."""
        return tangent

    def log0(self, point: Tensor) -> Tensor:
        """The inverse of `exp0`."""
        return point

    def addition_weights(self, u_norm: Tensor, v_norm: Tensor, squared_difference: Tensor) -> tuple[Tensor, Tensor]:
        """The a and b for which log0(exp0(u) ⊕ exp0(v)) = a u + b v, from ‖u‖, ‖v‖ and ‖u − v‖², all (..., 1)."""
        return torch.ones_like(u_norm), torch.ones_like(v_norm)

    def squared_distance(self, x: Tensor, y: Tensor) -> Tensor:
        """From two points (..., d) to (...)."""
        return (x - y).square().sum(-1)

    def nearest(self, points: Tensor, candidates: Tensor) -> Tensor:
        """For points (n, d), the row (n,) of the nearest of candidates (k, d), by one matrix product."""
        return torch.addmm(candidates.square().sum(1), points, candidates.T, alpha=-2).argmin(1)

    def at_rim(self, tangent: Tensor) -> Tensor:
        """From vectors (..., d) that `bound` returned, to whether (...) each is within 1% of its limit, if any."""
        return torch.zeros_like(tangent[..., 0], dtype=torch.bool)

    def mean_terms(self, points: Tensor, estimate: Tensor) -> Tensor:
        """Each point's term (n, d + 1) in the sum that improves an estimate (n, d) of its Fréchet mean."""
        return torch.cat([torch.ones_like(points[:, :1]), points], dim=-1)

    def mean_from_sum(self, total: Tensor) -> Tensor:
        """The improved estimates (classes, d), from sums of `mean_terms`. An empty sum gives the origin."""
        return total[:, 1:] / total[:, :1].clamp_min(1e-12)


# The limit of √c‖v‖. Möbius fusion can double it, and 1 − tanh(5) = 9e-5 still has three digits in float32.
MAX_RADIUS = 2.5
_TINY = 1e-12


def _norm(x: Tensor) -> Tensor:
    return torch.linalg.vector_norm(x, dim=-1, keepdim=True)


def _margin(x: Tensor) -> float:
    """How near a point of this precision may come to the rim."""
    return 16 * torch.finfo(x.dtype).eps


class PoincareBall:
    """The ball of curvature −c. Its operations and their shapes are those of `Euclidean`."""

    def __init__(self, curvature: float) -> None:
        self.c = curvature
        self.sqrt_c = math.sqrt(curvature)

    def _radius(self, x: Tensor) -> Tensor:
        """√c‖x‖, safe to divide by."""
        return (self.sqrt_c * _norm(x)).clamp_min(_TINY)

    def _gap(self, x: Tensor) -> Tensor:
        """g(x) = 1 − c‖x‖², safe to divide by."""
        return (1 - self.c * _norm(x).square()).clamp_min(_margin(x))

    def bound(self, tangent: Tensor) -> Tensor:
        """v · tanh(s) / s, with s = √c‖v‖ / MAX_RADIUS."""
        s = self._radius(tangent) / MAX_RADIUS
        return tangent * (s.tanh() / s)

    def exp0(self, tangent: Tensor) -> Tensor:
        """tanh(√c‖v‖) · v / (√c‖v‖)."""
        radius = self._radius(tangent)
        return tangent * (radius.tanh().clamp_max(1 - _margin(tangent)) / radius)

    def log0(self, point: Tensor) -> Tensor:
        """artanh(√c‖x‖) · x / (√c‖x‖)."""
        radius = self._radius(point)
        return point * (radius.clamp_max(1 - _margin(point)).atanh() / radius)

    def addition_weights(self, u_norm: Tensor, v_norm: Tensor, squared_difference: Tensor) -> tuple[Tensor, Tensor]:
        """Möbius addition, rearranged so that few digits cancel near the rim. With g(x) = 1 − c‖x‖² and r = c‖x + y‖²,

        x ⊕ y = (g(x) (x + y) + r x) / (g(x) g(y) + r), and sinh²(√c‖log0(x ⊕ y)‖) = r / (g(x) g(y)).
        """
        u, v = ((self.sqrt_c * norm).clamp_min(_TINY) for norm in (u_norm, v_norm))
        to_x, to_y = u.tanh() / u, v.tanh() / v  # what exp0 multiplies u and v by
        g_x = u.cosh() ** -2
        g_xy = g_x * v.cosh() ** -2
        r = ((to_x + to_y) * (to_x * u**2 + to_y * v**2) - to_x * to_y * self.c * squared_difference).clamp_min(_TINY)
        scale = (r / g_xy).sqrt().asinh() * (r * (g_xy + r)).rsqrt()
        return scale * (g_x + r) * to_x, scale * g_x * to_y

    def _half_distance(self, x: Tensor, y: Tensor) -> Tensor:
        """√c · d(x, y) / 2 = arsinh(√c‖x − y‖ / √(g(x) g(y))), which keeps its digits where artanh would not."""
        return (self.sqrt_c * _norm(x - y) * (self._gap(x) * self._gap(y)).rsqrt()).asinh()

    def squared_distance(self, x: Tensor, y: Tensor) -> Tensor:
        return (2 / self.sqrt_c * self._half_distance(x, y)).square().squeeze(-1)

    def nearest(self, points: Tensor, candidates: Tensor) -> Tensor:
        """For a fixed x, d(x, q) grows with ‖x − q‖² / g(q)."""
        weight = 1 / self._gap(candidates)
        scores = torch.addcmul((_norm(candidates).square() * weight).T, _norm(points).square(), weight.T)
        return scores.addmm_(points, (candidates * weight).T, alpha=-2).min(1).indices

    def at_rim(self, tangent: Tensor) -> Tensor:
        return self._radius(tangent).squeeze(-1) > 0.99 * MAX_RADIUS

    def mean_terms(self, points: Tensor, estimate: Tensor) -> Tensor:
        """The points on the hyperboloid, weighted by δ / sinh δ, with δ = √c · d(point, estimate).

        δ² is concave in cosh δ, which is linear in hyperboloid coordinates. So the normalised sum of these
        terms never has a larger sum of squared distances than `estimate`, and equals it only at the mean.
        """
        delta = (2 * self._half_distance(points, estimate)).clamp_min(_TINY)
        gap = self._gap(points)
        return torch.cat([2 - gap, 2 * self.sqrt_c * points], dim=-1) * (delta / delta.sinh() / gap)

    def mean_from_sum(self, total: Tensor) -> Tensor:
        time, space = total[:, :1], total[:, 1:]
        lorentz_norm = ((time - _norm(space)) * (time + _norm(space))).clamp_min(0).sqrt()
        return space / (self.sqrt_c * (time + lorentz_norm)).clamp_min(_TINY)


Geometry = Euclidean | PoincareBall

MAX_ITERATIONS = 200
TOLERANCE = 1e-9


@torch.no_grad()
def frechet_means(geometry: Geometry, points: Tensor, membership: Tensor, ranks: Collectives) -> Tensor:
    """For each class, the float64 point (classes, d) with the least weighted sum of squared distances.

    `points` (n, d) and their weights `membership` (n, classes) are this rank's, and never leave it: each
    iteration all-reduces classes × (d + 1) sums. A class with no weight on any rank gets the origin.
    """
    rows, classes = membership.nonzero(as_tuple=True)
    points, weights = points.double()[rows], membership.double()[rows, classes, None]
    means = points.new_zeros(membership.shape[1], points.shape[1])
    for _ in range(MAX_ITERATIONS):
        terms = weights * geometry.mean_terms(points, means[classes])
        sums = terms.new_zeros(len(means), terms.shape[1]).index_add_(0, classes, terms)
        previous, means = means, geometry.mean_from_sum(ranks.sum(sums))
        # The means come from all-reduced sums alone, so all ranks stop in the same iteration.
        if geometry.squared_distance(means, previous).max() < TOLERANCE**2:
            break
    return means
