"""One-dimensional convolutions on frames (time, channels), which need no transposed copy."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, linear, pad


def channels_last(weight: Tensor) -> Tensor:
    """The same weight (outputs, inputs, ...), with the inputs innermost in memory."""
    return weight.movedim(1, -1).contiguous().movedim(-1, 1)


def convolve_directly(
    frames: Tensor, weight: Tensor, bias: Tensor | None, stride: int = 1, padding: int = 0, groups: int = 1
) -> Tensor:
    """`conv1d`, through `conv2d` for its faster channels-last kernels."""
    image = frames.contiguous()[None, None].permute(0, 3, 1, 2)
    return conv2d(image, weight[:, :, None], bias, (1, stride), (0, padding), groups=groups)[0, :, 0].T


def convolve(frames: Tensor, weight: Tensor, bias: Tensor | None, stride: int) -> Tensor:
    """From (time, inputs) to (time / stride, outputs), by a short kernel (outputs, inputs, taps) with no padding."""
    if frames.is_cpu and torch.is_autocast_enabled("cpu"):
        return convolve_directly(frames, weight, bias, stride)
    # A matrix product is faster on a CPU in float32. cuDNN would plan anew for each length, and round to TF32.
    return linear(frames.unfold(0, weight.shape[2], stride).mT.flatten(1), weight.mT.flatten(1), bias)


def convolution(layer: nn.Module) -> Callable[[Tensor], Tensor]:
    """A front end's layer as a function of frames (time, inputs). One in eight bits is that already."""
    if not isinstance(layer, nn.Conv1d):
        return layer
    return partial(convolve, weight=channels_last(layer.weight), bias=layer.bias, stride=layer.stride[0])


def kernel_spectra(weight: Tensor, groups: int) -> Tensor:
    """From a kernel (outputs, inputs of a group, taps) to (groups, taps + 1, inputs of a group, outputs of a group)."""
    return torch.fft.rfft(weight.flip(2), 2 * weight.shape[2]).unflatten(0, (groups, -1)).transpose(1, 3).contiguous()


def convolve_by_fft(frames: Tensor, spectra: Tensor, bias: Tensor, padding: int) -> Tensor:
    """A grouped convolution by overlap-save, from (time, channels) to the same shape in the spectra's precision."""
    length, taps = len(frames), spectra.shape[1] - 1
    fft_size, step = 2 * taps, taps + 1
    padded_length = -(-length // step) * step + taps - 1
    padded = pad(frames.to(spectra.real.dtype), (0, 0, padding, padded_length - length - padding))
    blocks = torch.fft.rfft(padded.unfold(0, fft_size, step)).unflatten(1, (len(spectra), -1))
    output = torch.fft.irfft(torch.einsum("bgif,gfio->bgof", blocks, spectra), fft_size)[..., taps - 1 :]
    return output.flatten(1, 2).mT.flatten(0, 1)[:length] + bias
