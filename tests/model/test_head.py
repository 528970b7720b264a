import warnings

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from novadist.encoders.packing import Spans
from novadist.geometry import Euclidean
from novadist.model.head import Head
from novadist.model.layers import Fusion, Standardiser
from novadist.model.options import ModelOptions

with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    import geoopt

variants = pytest.mark.parametrize(
    "variant",
    [{}, {"geometry": "euclidean"}, {"lens": False}, *({"fusion": f} for f in ("continuous", "tokens", "concatenate"))],
    ids=str,
)


def spans_of(lengths):
    return Spans.of(lengths, torch.device("cpu"))


def run(head, frames, lengths):
    return head(frames, spans_of(lengths), torch.zeros(len(lengths), dtype=torch.long))


def perturbed_head(**options):
    torch.manual_seed(0)
    head = Head(ModelOptions(width=8, bottleneck=6, codebook_size=9, **options), 12, 3, 1)
    with torch.no_grad():
        for parameter in head.parameters():
            parameter.add_(0.2 * torch.randn_like(parameter))
    return head


def test_the_head_follows_the_papers_formulas():
    head, frames = perturbed_head(curvature=0.6), torch.randn(7, 12)
    ball = geoopt.PoincareBall(0.6)

    def bounded(v):
        size = 0.6**0.5 * v.norm(dim=-1, keepdim=True)
        return 2.5 * torch.tanh(size / 2.5) * v / size

    x, words = (
        ball.expmap0(bounded(frames @ head.projection.weight.T + head.projection.bias)),
        ball.expmap0(bounded(head.codebook.words)),
    )
    codes = ball.dist(x[:, None], words).argmin(1)
    b = ball.expmap0(bounded(head.bottleneck(ball.logmap0(ball.mobius_add(x, words[codes])))))
    r = ball.logmap0(b).norm(dim=1, keepdim=True) + 1e-8
    calibrated = ball.logmap0(ball.expmap0(bounded(r ** head.lens.log_alpha.exp() * ball.logmap0(b) / r)))
    pooled = (calibrated @ head.pooling.query).softmax(0) @ calibrated

    output = run(head, frames, [7])
    assert torch.equal(output.codes, codes)
    assert_close(output.logits[0], head.classifier(pooled), atol=1e-4, rtol=1e-4)
    error = torch.nn.functional.mse_loss(ball.logmap0(x), ball.logmap0(words[codes]))
    assert_close(output.quantisation_error[0] / 7, 1.25 * error, atol=1e-5, rtol=1e-4)


def test_standardisation_and_noise_come_before_the_projection():
    head, plain = Head(ModelOptions(), 12, 3, 2).eval(), Head(ModelOptions(standardise=False), 12, 3, 2).eval()
    centres, maps = head.standardiser.centres.normal_(), head.standardiser.maps.normal_()
    plain.load_state_dict(head.state_dict(), strict=False)
    frames, noise, domains, owner = torch.randn(5, 12), torch.randn(2, 12), torch.tensor([1, 0]), [0, 0, 0, 1, 1]
    standard = torch.stack([(x - centres[d]) @ maps[d] for x, d in zip(frames, domains[owner], strict=True)])
    found = head(frames, spans_of([3, 2]), domains, noise)
    assert_close(found.logits, plain(standard + noise[owner], spans_of([3, 2]), domains).logits)
    assert_close(found.features, plain(standard, spans_of([3, 2]), domains).features)


def test_codewords_learn_from_their_own_term_and_frames_pass_straight_through():
    head, frames = perturbed_head(fusion="tokens", commitment=0.0), torch.randn(7, 12)
    watched = [head.codebook.words, head.projection.weight]
    output = run(head, frames, [7])
    for value, moved in ((output.logits, [False, True]), (output.quantisation_error, [True, False])):
        gradients = torch.autograd.grad(value.sum(), watched, retain_graph=True, materialize_grads=True)
        assert [bool(gradient.any()) for gradient in gradients] == moved


@variants
@given(lengths=st.lists(st.integers(1, 9), min_size=1, max_size=6))
def test_a_clip_does_not_depend_on_the_rest_of_its_batch(variant, lengths):
    head, frames = perturbed_head(**variant), torch.randn(sum(lengths), 12)
    alone = [run(head, clip, [len(clip)]).logits for clip in frames.split(lengths)]
    assert_close(run(head, frames, lengths).logits, torch.cat(alone))


@variants
@pytest.mark.parametrize("scale", [0.0, 1e4])
def test_extreme_features_give_every_parameter_a_finite_gradient(variant, scale):
    head = Head(ModelOptions(**variant), 12, 3, 1)
    output = run(head, scale * torch.randn(9, 12), [4, 5])
    (output.logits.sum() + output.quantisation_error.sum()).backward()
    assert all(parameter.grad.isfinite().all() for parameter in head.parameters())


def test_frames_start_well_inside_the_ball_and_spread_over_the_codebook():
    torch.manual_seed(0)
    output = run(Head(ModelOptions(width=256, codebook_size=256), 768, 5, 1), torch.randn(2000, 768), [2000])
    assert not output.at_rim.any()
    assert len(output.codes.unique()) > 200


@pytest.mark.parametrize("then", [None, torch.ones(2, 12).cumsum(1)])
def test_standardising_by_all_maps_picks_each_frames_own(then):
    standardiser, frames, domain = Standardiser(3, 12), torch.randn(5, 12), torch.tensor([2, 0, 0, 2, 1])
    centres, maps = standardiser.centres.normal_(), standardiser.maps.normal_()
    expected = torch.stack([(x - centres[d]) @ maps[d] for x, d in zip(frames, domain, strict=True)])
    expected = expected if then is None else expected @ then.T
    assert_close(standardiser.by_all_maps(frames, domain, then), expected, atol=1e-3, rtol=1e-4)


def test_concatenation_starts_with_about_the_gain_of_an_addition():
    torch.manual_seed(0)
    frames, tokens = 0.02 * torch.randn(2, 500, 128)
    fused = Fusion(Euclidean(), "concatenate", 128)(frames, frames[:, :1], tokens, frames[:, :1])
    assert fused.detach().std(0).mean().item() == pytest.approx(float((frames + tokens).std()), rel=0.5)
