import warnings

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from novadist.geometry import MAX_RADIUS, Euclidean, PoincareBall, norms, squared_norms

with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    import geoopt

curvatures = st.floats(0.01, 10)
seeds = st.integers(0, 2**31)


def tangents(seed, curvature, count=20, longest=MAX_RADIUS):
    random = torch.Generator().manual_seed(seed)
    directions = torch.nn.functional.normalize(torch.randn(count, 6, generator=random, dtype=torch.float64))
    return directions * torch.rand(count, 1, generator=random, dtype=torch.float64) * longest / curvature**0.5


def fused(geometry, u, v):
    a, b = geometry.addition_weights(norms(u), norms(v), squared_norms(u - v))
    return a * u + b * v


@given(curvature=curvatures, seed=seeds, ratio=st.sampled_from([1.0, -1.0, -0.999, 0.0, None]))
def test_fusion_has_geoopts_gradients_in_float32_for_like_and_opposite_vectors(curvature, seed, ratio):
    oracle, u = geoopt.PoincareBall(torch.tensor(curvature, dtype=torch.float64)), tangents(seed, curvature)
    v = tangents(seed + 1, curvature) if ratio is None else ratio * u + 1e-3 * tangents(seed + 1, curvature)
    both, direction = torch.stack([u, v]).requires_grad_(), tangents(seed + 2, 1.0)
    results = fused(PoincareBall(curvature), *both.float()), oracle.logmap0(oracle.mobius_add(*oracle.expmap0(both)))
    found, expected = (torch.autograd.grad((result * direction).sum(), both)[0] for result in results)
    # Digits cancel where a token points against its frame at the rim, which a nearest codeword hardly does.
    tolerance = 5e-2 if ratio and ratio < 0 else 1e-3
    assert ((found - expected).norm(dim=2) <= tolerance * expected.norm(dim=2)).all()


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-8), (torch.float32, 2e-4)])
@given(curvature=curvatures, seed=seeds)
def test_operations_agree_with_geoopt(dtype, tolerance, curvature, seed):
    ball, oracle = PoincareBall(curvature), geoopt.PoincareBall(torch.tensor(curvature, dtype=torch.float64))
    u, v = tangents(seed, curvature), tangents(seed + 1, curvature)
    x, y = oracle.expmap0(u), oracle.expmap0(v)
    pairs = [
        (ball.exp0(u.to(dtype)), x),
        (ball.log0(x.to(dtype)), oracle.logmap0(x)),
        (fused(ball, u.to(dtype), v.to(dtype)), oracle.logmap0(oracle.mobius_add(x, y))),
        (ball.squared_distance(x.to(dtype), y.to(dtype)), oracle.dist2(x, y)),
    ]
    for ours, theirs in pairs:
        assert_close(ours.double(), theirs, rtol=tolerance, atol=tolerance)


@given(curvature=curvatures, seed=seeds)
def test_nearest_by_matrix_product_is_nearest_by_distance(curvature, seed):
    for geometry in (PoincareBall(curvature), Euclidean()):
        points, words = geometry.exp0(tangents(seed, curvature, 50)), geometry.exp0(tangents(seed + 1, curvature))
        assert torch.equal(geometry.nearest(points, words), geometry.squared_distance(points[:, None], words).argmin(1))


@given(curvature=curvatures, seed=seeds, longest=st.floats(1e-3, 1e6))
def test_the_bound_keeps_direction_and_order_within_the_limit(curvature, seed, longest):
    long = tangents(seed, curvature, longest=longest)
    bounded = PoincareBall(curvature).bound(long)
    assert (bounded.norm(dim=1) * curvature**0.5 <= MAX_RADIUS * (1 + 1e-12)).all()
    assert_close(bounded / bounded.norm(dim=1, keepdim=True), long / long.norm(dim=1, keepdim=True))
    assert (bounded.norm(dim=1)[long.norm(dim=1).argsort()].diff() >= -1e-12).all()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("curvature", [0.01, 1.0, 10.0])
@pytest.mark.parametrize("radius", [0.0, 1e-30, 1e-9, 1 - 1e-7, 1.0, 1.001])
@pytest.mark.parametrize("side", [1.0, 0.0, -1.0])
def test_values_and_gradients_are_finite_at_the_origin_and_the_rim(dtype, curvature, radius, side):
    ball = PoincareBall(curvature)
    x = (torch.tensor([[0.6, 0.8, 0.0]], dtype=dtype) * radius / curvature**0.5).requires_grad_()
    y = (side * x).detach().requires_grad_()
    values = [ball.exp0(x), ball.exp0(1e4 * x), ball.bound(1e4 * x), ball.log0(x), fused(ball, 2.5 * x, 2.5 * y)]
    for value in [*values, ball.squared_distance(x, y)]:
        gradients = torch.autograd.grad(value.sum(), [x, y], materialize_grads=True)
        assert all(tensor.isfinite().all() for tensor in (value, *gradients))


def test_the_maps_are_the_identity_at_the_origin():
    ball = PoincareBall(2.0)
    for function in (ball.exp0, ball.log0, ball.bound):
        assert_close(torch.autograd.functional.jacobian(function, torch.zeros(3)), torch.eye(3))
