"""The Poincaré ball."""

import math

import torch
from torch import Tensor

# The limit of √c‖v‖. Möbius fusion can double it, and 1 − tanh(5) = 9e-5 still has three digits in float32.
MAX_RADIUS = 2.5
_TINY = 1e-12


def _norm(x: Tensor) -> Tensor:
    return torch.linalg.vector_norm(x, dim=-1, keepdim=True)


def _margin(x: Tensor) -> float:
    """How near a point of this precision may come to the rim."""
    return 16 * torch.finfo(x.dtype).eps


class PoincareBall:
    """The ball of curvature −c, with the operations of `Geometry`."""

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
