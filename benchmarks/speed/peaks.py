"""The machine's matrix peak for each precision, and the share of it that a row's useful work takes."""

from collections.abc import Iterator
from functools import partial

import torch

from benchmarks.speed.common import Row, Setup, device, on_gpu, precision, seconds_of
from novadist.encoders.options import EncoderSpec

FRAMES_A_SECOND = 50


def matrix_peak(name: str, size: int) -> float:
    """Operations a second of a large product on the whole device."""
    if name == "int8":
        matrix = torch.randint(-127, 127, (size, size), dtype=torch.int8)
        weight = torch.ops.onednn.qlinear_prepack(matrix, [size, size]), torch.ones(size), torch.zeros(size).long()
        inputs = matrix.view(torch.uint8), 1.0, 128  # signed ones fall to a kernel that takes minutes
        output = 1.0, 0, torch.float32, "none", [], ""
        product = partial(torch.ops.onednn.qlinear_pointwise, *inputs, *weight, None, *output)
    else:
        matrix = torch.randn(size, size, device=device()).to(getattr(torch, name))
        product = partial(torch.mm, matrix, matrix.T)
    return 2 * size**3 / min(seconds_of(product) for _ in range(8))


def _peak(setup: Setup, name: str) -> float:
    return setup.kept("peaks", name, matrix_peak, name, 256 if setup.quick else 8192 if on_gpu() else 3072)


def name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def share(setup: Setup, spec: EncoderSpec, speed: float, name: str) -> str:
    """`speed` is in seconds of audio a second. Only the products with the layers' weights count as useful."""
    inner = spec.config.get("encoder_ffn_dim") or spec.config["intermediate_size"]
    weights = spec.layers[-1] * (4 * spec.width + 2 * inner) * spec.width
    return f"{speed * FRAMES_A_SECOND * 2 * weights / _peak(setup, name):.0%} of {name}"


def peaks(setup: Setup) -> Iterator[Row]:
    names = [*([] if on_gpu() else ["int8"]), *sorted({name_of(precision()), "float32"})]
    found = "; ".join(f"{name} {_peak(setup, name) / 1e9:,.0f}" for name in names)
    yield Row(f"Matrix peak in GOP/s, {'a GPU' if on_gpu() else f'{torch.get_num_threads()} cores'}", "", "", found)
