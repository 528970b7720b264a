import numpy as np
import ot
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment
from torch.testing import assert_close

from novadist.adaptation.method import DomainOutput, Setting
from novadist.adaptation.methods.nova import Adaptation
from novadist.adaptation.options import AdaptOptions
from novadist.adaptation.transport import fixed_sinkhorn, marginal_error, sinkhorn, soft_labels
from novadist.collectives import Collectives
from novadist.geometry import Euclidean

PRIOR = torch.tensor([0.5, 0.3, 0.2], dtype=torch.float64)


def balanced(**options):
    return AdaptOptions(strictness=1, **options)


def costs(seed, clips=16):
    return torch.rand(clips, 3, generator=torch.Generator().manual_seed(seed))


@given(seed=st.integers(0, 999), scale=st.sampled_from([0.0, 1e-6, 1.0, 100.0, 1e6]), clips=st.integers(1, 40))
def test_plans_meet_their_marginals_at_any_scale_of_cost(seed, scale, clips):
    options = balanced(epsilon=0.05, iterations=5000)
    labels = soft_labels(scale * costs(seed, clips), PRIOR, options).labels
    assert_close(labels.sum(1), torch.ones(clips, dtype=torch.float64))
    assert_close(labels.mean(0), PRIOR, atol=1e-4, rtol=0)


def test_the_error_of_an_unfinished_plan_is_reported():
    labels = soft_labels(costs(0), PRIOR, balanced(epsilon=0.05, iterations=1)).labels
    assert marginal_error(labels, PRIOR) == pytest.approx(float((labels.mean(0) - PRIOR).abs().sum()))
    assert marginal_error(labels, PRIOR) > 0.01


def test_a_small_epsilon_gives_the_exact_assignment():
    cost, seats = costs(3, 10), np.repeat([0, 1, 2], [5, 3, 2])
    labels = soft_labels(cost, PRIOR, balanced(epsilon=1e-3, iterations=3000)).labels
    assert labels.argmax(1).tolist() == seats[linear_sum_assignment(cost.numpy()[:, seats])[1]].tolist()


@given(
    seed=st.integers(0, 999),
    clips=st.integers(1, 40),
    epsilon=st.sampled_from([0.005, 0.05, 100]),
    iterations=st.sampled_from([1, 2, 50, 300]),
    strictness=st.sampled_from([0, 0.5, 0.99, 1]),
    shares=st.sampled_from([[0.5, 0.3, 0.2], [0.999, 0.001 - 1e-9, 1e-9]]),
)
def test_a_gpus_iterations_are_pots(seed, clips, epsilon, iterations, strictness, shares):
    arguments = (costs(seed, clips).double(), PRIOR.new_tensor(shares), epsilon, iterations, strictness)
    assert_close(fixed_sinkhorn(*arguments) * clips, sinkhorn(*arguments) * clips, atol=1e-4, rtol=0)


@pytest.mark.parametrize("radius", [1.0, 30.0])
def test_the_papers_transport_loss_takes_the_cost_that_sinkhorn_does(radius):
    random = torch.Generator().manual_seed(0)
    pooled, points = (radius * torch.randn(rows, 4, generator=random).double() for rows in (12, 3))
    method = Adaptation(
        Setting(
            options=balanced(class_shares="source", transport_weight=1, iterations=2000),
            geometry=Euclidean(),
            classes=["a", "b", "c"],
            source_prior=PRIOR,
            target=None,
            width=4,
            seed=0,
            ranks=Collectives(),
        )
    )
    method.prototypes.points.copy_(points)
    target = DomainOutput(torch.zeros(12, 3), pooled.requires_grad_(), None, None, None, None, 12)
    loss = method(target, target).losses["transport"]

    cost = torch.cdist(pooled, points).square()
    cost = cost / cost.max().detach()
    plan = ot.sinkhorn(np.full(12, 1 / 12), PRIOR.numpy(), cost.detach().numpy(), 0.05)
    expected = (torch.from_numpy(plan) * cost).sum()
    assert_close(loss, expected.float(), atol=1e-5, rtol=1e-4)
    assert_close(torch.autograd.grad(loss, pooled), torch.autograd.grad(expected, pooled), atol=1e-6, rtol=1e-3)
