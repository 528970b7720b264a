"""Convolutions over frames (time, channels), as they lie."""

import torch
from torch import Tensor
from torch.nn.functional import conv2d, pad


def convolve(
    frames: Tensor, weight: Tensor, bias: Tensor | None, stride: int = 1, padding: int = 0, groups: int = 1
) -> Tensor:
    """Conv1d. Channels last needs no transposed copy, and is faster."""
    image = frames.contiguous()[None, None].permute(0, 3, 1, 2)
    return conv2d(image, weight[:, :, None], bias, (1, stride), (0, padding), groups=groups)[0, :, 0].T


def convolve_by_fft(frames: Tensor, weight: Tensor, bias: Tensor, padding: int, groups: int) -> Tensor:
    """The first len(frames) outputs of `convolve`, in float32, by overlap-save."""
    count, kernel = len(frames), weight.shape[2]
    size, step = 2 * kernel, kernel + 1
    padded = pad(frames.float(), (0, 0, padding, -(-count // step) * step + kernel - 1 - count - padding))
    blocks = torch.fft.rfft(padded.unfold(0, size, step)).unflatten(1, (groups, -1))
    filters = torch.fft.rfft(weight.flip(2), size).unflatten(0, (groups, -1))
    mixed = torch.fft.irfft(torch.einsum("bgif,goif->bgof", blocks, filters), size)[..., kernel - 1 :]
    return mixed.flatten(1, 2).mT.flatten(0, 1)[:count] + bias


def convolve_long(frames: Tensor, weight: Tensor, bias: Tensor, padding: int, groups: int) -> Tensor:
    """A long kernel, by the faster way. A CPU's direct backward pass is about ten times slower than the FFT's."""
    learns, many = torch.is_grad_enabled() and weight.requires_grad, len(frames) > 8 * weight.shape[2]
    if frames.is_cpu and (learns or (many and frames.dtype == torch.float32)):
        return convolve_by_fft(frames, weight, bias, padding, groups).to(frames.dtype)
    return convolve(frames, weight, bias, padding=padding, groups=groups)[: len(frames)]
