"""Sparing the memory of large tensors that are cheap to build again in the backward pass."""

from collections.abc import Callable, Sequence

from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks

Builder = Callable[[], Tensor]


def call_rebuilding(function: Callable[..., Tensor], builders: Sequence[Builder]) -> Tensor:
    """`function` of what the builders give, of which autograd keeps nothing. They must give the same every time.

    Unlike activation checkpointing this never runs `function` again. So it needs no random state, which a CUDA graph
    cannot read.
    """
    arguments = [build() for build in builders]
    by_address = {built.untyped_storage().data_ptr(): build for built, build in zip(arguments, builders, strict=True)}

    def pack(tensor: Tensor) -> Builder:
        if build := by_address.get(tensor.untyped_storage().data_ptr()):
            layout = tensor.shape, tensor.stride(), tensor.storage_offset()
            return lambda: build().as_strided(*layout)
        return tensor.detach().detach  # the tensor itself would make a cycle, if it is the function's output

    with saved_tensors_hooks(pack, lambda build: build()):
        return function(*arguments)
