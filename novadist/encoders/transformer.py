"""The transformer that all encoder families share, on packed frames."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from novadist.encoders.dropout import Dropout, dropout
from novadist.encoders.packing import Lengths
from novadist.errors import NovadistError


def activation(name: str) -> nn.Module:
    known: dict[str, Callable[[], nn.Module]] = {"gelu": nn.GELU, "relu": nn.ReLU, "silu": nn.SiLU, "swish": nn.SiLU}
    if name not in known:
        raise NovadistError(f"This encoder uses the activation {name!r}; novadist runs {', '.join(known)}.")
    return known[name]()


@dataclass(frozen=True)
class BlockShape:
    width: int
    heads: int
    inner_width: int
    activation: str
    norm_first: bool
    norm_epsilon: float
    dropout: float
    attention_dropout: float
    inner_dropout: float

    def norm(self) -> nn.LayerNorm:
        return nn.LayerNorm(self.width, eps=self.norm_epsilon)


def _attend(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, rate: float) -> Tensor:
    """One clip's (heads, frames, width)."""
    if query.device.type != "cpu" or not (rate or query.requires_grad):
        return functional.scaled_dot_product_attention(query[None], key[None], value[None], bias, rate)[0]
    # On a CPU the fused kernel has no dropout, and its backward pass in bfloat16 is several times slower than this.
    scores = query * query.shape[-1] ** -0.5 @ key.mT
    return dropout((scores if bias is None else scores + bias).softmax(-1), rate) @ value


class Attention(nn.Module):
    """Self-attention within each clip. `gate` scales a position bias for each frame and head."""

    def __init__(self, shape: BlockShape) -> None:
        super().__init__()
        self.shape = shape
        self.qkv = nn.Linear(shape.width, 3 * shape.width)
        self.out = nn.Linear(shape.width, shape.width)
        self.gate: nn.Module | None = None

    def forward(self, frames: Tensor, lengths: Lengths, bias: Tensor | None) -> Tensor:
        clips = self.qkv(frames).unflatten(1, (3, self.shape.heads, -1)).split(list(lengths))
        biases: list[Tensor | None] = [None] * len(clips)
        if self.gate is not None and bias is not None:
            gates = self.gate(frames).split(list(lengths))
            biases = [gate.T[:, :, None] * bias[:, : len(gate), : len(gate)] for gate in gates]
        rate = self.shape.attention_dropout if self.training else 0.0
        mixed = []
        for clip, clip_bias in zip(clips, biases, strict=True):
            query, key, value = (part.transpose(0, 1) for part in clip.unbind(1))
            mixed.append(_attend(query, key, value, clip_bias, rate).transpose(0, 1))
        return self.out(torch.cat(mixed).flatten(1))


class Block(nn.Module):
    def __init__(self, shape: BlockShape, adapter: nn.Module | None = None) -> None:
        super().__init__()
        self.norm_first = shape.norm_first
        self.attention = Attention(shape)
        self.attention_norm = shape.norm()
        self.up = nn.Linear(shape.width, shape.inner_width)
        self.activation = activation(shape.activation)
        self.inner_dropout = Dropout(shape.inner_dropout)
        self.down = nn.Linear(shape.inner_width, shape.width)
        self.feed_norm = shape.norm()
        self.dropout = Dropout(shape.dropout)
        self.adapter = adapter

    def _feed(self, frames: Tensor) -> Tensor:
        return self.dropout(self.down(self.inner_dropout(self.activation(self.up(frames)))))

    def forward(self, frames: Tensor, lengths: Lengths, bias: Tensor | None) -> Tensor:
        if self.norm_first:
            frames = frames + self.dropout(self.attention(self.attention_norm(frames), lengths, bias))
            frames = frames + self._feed(self.feed_norm(frames))
        else:
            frames = self.attention_norm(frames + self.dropout(self.attention(frames, lengths, bias)))
            frames = self.feed_norm(frames + self._feed(frames))
        return frames if self.adapter is None else frames + self.adapter(frames)


class Transformer(nn.Module):
    """A stem, then blocks up to the last of `layers`. It returns the output of each of those layers.

    There is no LayerDrop: ranks that skip different layers get wrong gradients under ZeRO.
    """

    def __init__(
        self, stem: nn.Module, blocks: list[Block], layers: tuple[int, ...], last_norm: nn.Module | None
    ) -> None:
        super().__init__()
        self.stem = stem
        self.position_bias: nn.Module | None = None
        self.blocks = nn.ModuleList(blocks)
        self.last_norm = last_norm
        self.layers = layers
        self.recompute = False

    def forward(self, frames: Tensor, lengths: Lengths) -> list[Tensor]:
        frames = self.stem(frames, lengths)
        bias = None if self.position_bias is None else self.position_bias(max(lengths))
        outputs = []
        for number, block in enumerate(self.blocks, start=1):
            if self.recompute and torch.is_grad_enabled():
                frames = checkpoint(block, frames, lengths, bias, use_reentrant=False)
            else:
                frames = block(frames, lengths, bias)
            if number in self.layers:
                outputs.append(frames)
        if self.last_norm is not None:
            outputs[-1] = self.last_norm(frames)
        return outputs
