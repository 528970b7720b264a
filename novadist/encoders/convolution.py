"""Convolutions over frames (time, channels), as they lie."""

import torch
from torch import Tensor
from torch.nn.functional import conv2d, linear, pad


def taps_outermost(weight: Tensor) -> Tensor:
    """The same weight (outputs, inputs, ...), laid out so that each tap is a matrix that needs no copy."""
    return weight.movedim(1, -1).contiguous().movedim(-1, 1)


def convolve_directly(
    frames: Tensor, weight: Tensor, bias: Tensor | None, stride: int = 1, padding: int = 0, groups: int = 1
) -> Tensor:
    """Conv1d. Channels last needs no transposed copy, and is faster."""
    image = frames.contiguous()[None, None].permute(0, 3, 1, 2)
    return conv2d(image, weight[:, :, None], bias, (1, stride), (0, padding), groups=groups)[0, :, 0].T


def _three_taps_by_twos(frames: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Five products for two outputs in place of six, by Winograd's F(2, 2) on the outer taps.

    With frames a b c d e, the outputs are (W0 + W2) c + W0 (a − c) + W1 b and (W0 + W2) c + W2 (e − c) + W1 d.
    """
    first, middle, last = weight.permute(2, 1, 0)
    mixed = frames[1:-1:2] @ middle
    even, odd, centres = mixed[0::2], mixed[1::2], frames[2::4]
    shared = linear(centres, (first + last).T, bias)
    even.add_(shared).addmm_(frames[0::4][: len(even)] - centres, first)
    odd.add_(shared[: len(odd)]).addmm_(frames[4::4] - centres[: len(odd)], last)
    return mixed


def convolve(frames: Tensor, weight: Tensor, bias: Tensor | None, stride: int) -> Tensor:
    """A short kernel, with no padding and no gradient."""
    if frames.is_cpu and torch.is_autocast_enabled("cpu"):
        return convolve_directly(frames, weight, bias, stride)
    # Matrix products are faster on a CPU in float32. cuDNN would plan anew for each length, and round to TF32.
    if frames.is_cpu and (weight.shape[2], stride) == (3, 2):
        return _three_taps_by_twos(frames, weight, bias)
    return linear(frames.unfold(0, weight.shape[2], stride).mT.flatten(1), weight.mT.flatten(1), bias)


def spectra_of(weight: Tensor, groups: int) -> Tensor:
    """A kernel as `convolve_by_fft` takes it: (groups, frequencies, inputs, outputs)."""
    return torch.fft.rfft(weight.flip(2), 2 * weight.shape[2]).unflatten(0, (groups, -1)).transpose(1, 3).contiguous()


def convolve_by_fft(frames: Tensor, spectra: Tensor, bias: Tensor, padding: int) -> Tensor:
    """The first len(frames) outputs of a grouped convolution, in float32, by overlap-save."""
    count, kernel = len(frames), spectra.shape[1] - 1
    size, step = 2 * kernel, kernel + 1
    padded = pad(frames.float(), (0, 0, padding, -(-count // step) * step + kernel - 1 - count - padding))
    blocks = torch.fft.rfft(padded.unfold(0, size, step)).unflatten(1, (len(spectra), -1))
    mixed = torch.fft.irfft(torch.einsum("bgif,gfio->bgof", blocks, spectra), size)[..., kernel - 1 :]
    return mixed.flatten(1, 2).mT.flatten(0, 1)[:count] + bias
