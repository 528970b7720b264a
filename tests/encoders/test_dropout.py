import pytest
import torch

from novadist.encoders.dropout import dropout


@pytest.mark.parametrize("rate", [0.01, 0.1, 0.5])
def test_masks_have_the_rate_keep_the_mean_and_follow_the_seed(rate):
    def drawn(seed):
        torch.manual_seed(seed)
        return dropout(torch.ones(999, 333).T, rate)

    values = drawn(0)
    assert values.unique().tolist() == pytest.approx([0, 1 / (1 - rate)])
    assert float((values == 0).double().mean()) == pytest.approx(rate, rel=0.05)
    assert abs(torch.corrcoef(torch.stack([values[:, 1:].flatten(), values[:, :-1].flatten()]))[0, 1]) < 0.01
    assert torch.equal(values, drawn(0))
    assert not torch.equal(values, drawn(1))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_gradients_pass_through_the_same_mask(dtype):
    values, slope = (torch.rand(50, 7, dtype=dtype) + 1).requires_grad_(), torch.randn(50, 7, dtype=dtype)
    with torch.autocast("cpu", enabled=dtype == torch.bfloat16):
        dropped = dropout(values, 0.5)
    dropped.backward(slope)
    assert torch.equal(dropped, 2 * values * (dropped != 0))
    assert torch.equal(values.grad, 2 * slope * (dropped != 0))
