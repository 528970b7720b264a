"""The transformer that all encoder families share, on packed frames."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from novadist.encoders.attention import GatedBias, attend
from novadist.encoders.dropout import Dropout
from novadist.encoders.int8 import Int8Linear
from novadist.encoders.packing import Spans
from novadist.encoders.tail import ShortTail
from novadist.errors import NovadistError

# Frames that the widest layers take at a time in eight bits, so that their outputs stay in the CPU's cache.
TILE = 512
# A layer keeps its whole tail if the short one moves its attention further. Two of Whisper-tiny's do, and none of the
# default's.
SHORT_TAIL_ERROR = 0.04


def activation(name: str) -> nn.Module:
    known: dict[str, Callable[[], nn.Module]] = {"gelu": nn.GELU, "relu": nn.ReLU, "silu": nn.SiLU, "swish": nn.SiLU}
    if name not in known:
        raise NovadistError(f"This encoder uses the activation {name!r}; novadist runs {', '.join(known)}.")
    return known[name]()


@dataclass(frozen=True)
class BlockConfig:
    """What all of a transformer's blocks have in common."""

    width: int
    heads: int
    inner_width: int
    activation: str
    norm_first: bool
    norm_epsilon: float
    dropout: float
    attention_dropout: float
    inner_dropout: float
    tail_frames: int = 0
    """The window that Whisper's silent tail fills after each clip, in frames. 0 for no tail."""

    def norm(self) -> nn.LayerNorm:
        return nn.LayerNorm(self.width, eps=self.norm_epsilon)


class Attention(nn.Module):
    """Self-attention within each clip. `gate` scales a position bias for each frame and head."""

    def __init__(self, config: BlockConfig) -> None:
        super().__init__()
        self.config = config
        self.qkv = nn.Linear(config.width, 3 * config.width)
        self.out = nn.Linear(config.width, config.width)
        self.gate: nn.Module | None = None
        # The silent tail's keys and values. Fine-tuning leaves them as the pretrained weights gave them.
        size = (2, config.heads, config.tail_frames, config.width // config.heads)
        self.tail: Tensor | None = nn.Buffer(torch.empty(size)) if config.tail_frames else None
        self.short_tail: ShortTail | None = None

    def project(self, frames: Tensor) -> Tensor:
        """From (frames, width) to queries, keys and values (frames, 3, heads, head width)."""
        return self.qkv(frames).unflatten(1, (3, self.config.heads, -1))

    def forward(self, frames: Tensor, spans: Spans, bias: Tensor | None) -> Tensor:
        gated = None if self.gate is None or bias is None else GatedBias(bias, self.gate(frames))
        dropout_p = self.config.attention_dropout if self.training else 0.0
        return self.out(attend(self.project(frames), spans, gated, dropout_p, self.short_tail or self.tail).flatten(1))


class Block(nn.Module):
    """One layer, from (frames, width) to the same. `bias` (heads, longest, longest) is WavLM's for position."""

    def __init__(self, config: BlockConfig, adapter: nn.Module | None = None) -> None:
        super().__init__()
        self.norm_first = config.norm_first
        self.attention = Attention(config)
        self.attention_norm = config.norm()
        self.up: nn.Module = nn.Linear(config.width, config.inner_width)
        self.activation = activation(config.activation)
        self.inner_dropout = Dropout(config.inner_dropout)
        self.down = nn.Linear(config.inner_width, config.width)
        self.feed_norm = config.norm()
        self.dropout = Dropout(config.dropout)
        self.adapter = adapter

    def _feed_forward(self, frames: Tensor) -> Tensor:
        if isinstance(self.up, Int8Linear) and len(frames) >= 2 * TILE:
            return torch.cat([self._feed_forward(tile) for tile in frames.tensor_split(len(frames) // TILE)])
        return self.dropout(self.down(self.inner_dropout(self.activation(self.up(frames)))))

    def forward(self, frames: Tensor, spans: Spans, bias: Tensor | None) -> Tensor:
        if self.norm_first:
            frames = frames + self.dropout(self.attention(self.attention_norm(frames), spans, bias))
            frames = frames + self._feed_forward(self.feed_norm(frames))
        else:
            frames = self.attention_norm(frames + self.dropout(self.attention(frames, spans, bias)))
            frames = self.feed_norm(frames + self._feed_forward(frames))
        return frames if self.adapter is None else frames + self.adapter(frames)


class Transformer(nn.Module):
    """A stem, then blocks up to the last of `layers`. It returns the output (frames, width) of each of `layers`.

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
        self.recompute = False  # activation checkpointing

    def forward(self, frames: Tensor, spans: Spans) -> list[Tensor]:
        frames = self.stem(frames, spans)
        bias = None if self.position_bias is None else self.position_bias(spans.longest)
        outputs = []
        for number, block in enumerate(self.blocks, start=1):
            if self.recompute and torch.is_grad_enabled():
                frames = checkpoint(block, frames, spans, bias, use_reentrant=False)
            else:
                frames = block(frames, spans, bias)
            if number in self.layers:
                outputs.append(frames)
        if self.last_norm is not None:
            outputs[-1] = self.last_norm(frames)
        return outputs

    def _projections(self, frames: Tensor) -> Iterator[tuple[Attention, Tensor]]:
        """Each block's attention with its queries, keys and values, for the front end's `frames` of one clip."""
        spans = Spans.of([len(frames)], frames.device)
        frames = self.stem(frames, spans)
        for block in cast(list[Block], self.blocks):
            yield block.attention, block.attention.project(block.attention_norm(frames) if block.norm_first else frames)
            frames = block(frames, spans, None)

    @torch.no_grad()
    def store_tails(self, window: Tensor) -> None:
        """Keep each block's keys and values for `window` (frames, width), the front end's output for 30 s."""
        for attention, qkv in self._projections(window):
            attention.tail = qkv[:, 1:].permute(1, 2, 0, 3).contiguous()

    @torch.no_grad()
    def shorten_tails(self, voice: Tensor) -> None:
        """`voice` (frames, width) is the front end's output for a sound whose queries are typical."""
        for attention, qkv in self._projections(voice):
            assert attention.tail is not None
            short, spans = ShortTail(attention.tail, qkv[:, 0]), Spans.of([len(qkv)], qkv.device)
            found, exact = (attend(qkv, spans, None, 0.0, tail) for tail in (short, attention.tail))
            if (found - exact).norm() <= SHORT_TAIL_ERROR * exact.norm():
                attention.short_tail = short
