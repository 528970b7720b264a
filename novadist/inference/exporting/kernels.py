# mypy: ignore-errors
"""The operations inside a transformer block, in ONNX Script. Traced step by step, they would double an export's time.

Their constants have explicit types, since ONNX Runtime warns of the casts that a bare number would need.
"""

from collections.abc import Sequence

import numpy as np
import torch
from onnx.numpy_helper import from_array
from onnxscript import FLOAT, INT64, UINT8, OnnxFunction, script
from onnxscript import opset20 as op
from onnxscript.values import Opset
from torch import Tensor

from novadist.inference.exporting.recording import OWN

RUNTIME = Opset("com.microsoft", 1)
TOP_INPUTS, TOP_WEIGHTS = from_array(np.full((4, 4), 255, np.uint8)), from_array(np.full((4, 4), 127, np.int8))
TOP_SUM = 4 * 255 * 127


@script(OWN)
def largest_input():
    """Without VNNI, an x86 sums pairs of products in 16 bits, which only seven-bit inputs cannot overflow.

    The file may run anywhere, so it tries the machine. ONNX Runtime does that once, when it opens the file.
    """
    sums = op.MatMulInteger(op.Constant(value=TOP_INPUTS), op.Constant(value=TOP_WEIGHTS))
    is_exact = op.Cast(op.ReduceMin(sums, keepdims=0), to=INT64.dtype) == op.Constant(value_int=TOP_SUM)
    return op.Where(is_exact, op.Constant(value_float=127.0), op.Constant(value_float=63.0))


@script(OWN)
def int8_linear(frames, weight, scales, bias, rotation):
    """`weight` is (inputs, outputs). Each frame is rotated in groups of channels, and rounded on a scale of its own."""
    groups = op.Reshape(frames, op.Concat(op.Constant(value_ints=[-1]), op.Shape(rotation, end=1), axis=0))
    frames = op.Reshape(groups @ rotation, op.Shape(frames))
    one, largest = op.Constant(value_float=1.0), largest_input()
    peak = op.Max(op.ReduceMax(frames, [1]), -op.ReduceMin(frames, [1]), op.Constant(value_float=1e-20))
    step, middle = peak / largest, op.Cast(largest + one, to=UINT8.dtype)
    rounded = op.QuantizeLinear(frames, op.Squeeze(step, [1]), op.Expand(middle, op.Shape(step, end=1)), axis=0)
    return RUNTIME.MatMulIntegerToFloat(rounded, weight, one, scales, middle) * step + bias


@script(OWN)
def attention(qkv, tail, bias, scale):
    """From `qkv` (frames, 3, heads, head width) and `tail` (2, heads, rows, head width) to (frames, width)."""
    query, own = op.Split(op.Transpose(qkv, perm=[1, 2, 0, 3]), [1, 2])
    key, value = op.Split(op.Concat(own, tail, axis=2), [1, 1])
    weights = op.Softmax(query @ op.Transpose(key, perm=[0, 1, 3, 2]) * scale + bias)
    return op.Flatten(op.Transpose(weights @ value, perm=[2, 0, 1, 3]))


@script(OWN)
def tail_rows(frames, near, offsets, far, places, steps):
    """The tables are those of `TabledTail`."""
    length = op.Squeeze(op.Shape(frames, end=1))
    clusters = op.Gather(far, op.Gather(places, op.Gather(steps, length)), axis=1)
    return op.Cast(op.Concat(op.Gather(near, length + offsets, axis=2), clusters, axis=2), to=FLOAT.dtype)


@script(OWN)
def tail_bias(frames, kept, offsets, far_bias, steps):
    """(heads, 1, frames + rows): nothing on the rows that are kept, −∞ on the other near ones, then the clusters'."""
    length = op.Squeeze(op.Shape(frames, end=1))
    places = op.Range(op.Constant(value_int=0), length + op.Size(offsets), op.Constant(value_int=1))
    near = op.Log(op.Cast(places < op.Gather(kept, length), to=FLOAT.dtype))
    far = op.Gather(far_bias, op.Gather(steps, length))
    return op.Concat(op.Expand(near, op.Concat(op.Shape(far, end=2), op.Shape(near), axis=0)), far, axis=2)


KERNELS = largest_input, int8_linear, attention, tail_rows, tail_bias


def call(kernel: OnnxFunction, *inputs: Tensor, shape: Sequence[int]) -> Tensor:
    """Only while tracing. The result is float32, of `shape`."""
    name = f"{OWN.domain}::{kernel.name}"
    return torch.onnx.ops.symbolic(name, inputs, dtype=torch.float32, shape=shape, version=OWN.version)
