"""Replaying a function of tensors as a CUDA graph, which launches all its small kernels at once."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor


class Replayed:
    """A function that runs eagerly on its first call with some shapes, and is captured when they come again.

    It must not read a tensor's value on the host. Whatever else it reads is frozen at capture, except tensors that
    change in place. Its graphs have memory of their own, so they may run between another graph's two passes.
    """

    def __init__(self, function: Callable[..., Sequence[Tensor]]) -> None:
        self.function = function
        self.warmed_up: set[object] = set()
        self.graphs: dict[object, tuple[torch.cuda.CUDAGraph, list[Any], Sequence[Tensor]]] = {}

    def _capture(self, arguments: Sequence[Any]) -> tuple[torch.cuda.CUDAGraph, list[Any], Sequence[Tensor]]:
        static = [argument.clone() if isinstance(argument, Tensor) else argument for argument in arguments]
        graph, pool = torch.cuda.CUDAGraph(), next((other.pool() for other, _, _ in self.graphs.values()), None)
        # Other threads go on pinning memory, and watching NCCL.
        with torch.cuda.graph(graph, pool, capture_error_mode="thread_local"):
            outputs = self.function(*static)
        return graph, static, outputs

    def __call__(self, *arguments: Any) -> Sequence[Tensor]:
        """Each value of an argument that is no tensor has a graph of its own."""
        key = tuple(argument.shape if isinstance(argument, Tensor) else argument for argument in arguments)
        if key not in self.warmed_up:
            self.warmed_up.add(key)
            return self.function(*arguments)
        if key not in self.graphs:
            self.graphs[key] = self._capture(arguments)
        graph, static, outputs = self.graphs[key]
        for old, new in zip(static, arguments, strict=True):
            if isinstance(old, Tensor):
                old.copy_(new)
        graph.replay()
        return [output.clone() for output in outputs]  # the next replay overwrites them
