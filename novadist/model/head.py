"""The network above the encoder: projection into the ball, codebook, fusion, bottleneck, lens, pooling, classifier."""

from typing import NamedTuple

from torch import Tensor, nn

from novadist.encoders.packing import Lengths, Spans
from novadist.geometry import Euclidean, Geometry, PoincareBall, norms
from novadist.model.layers import AttentionPooling, Codebook, Fusion, Lens, Projection, Standardiser
from novadist.model.options import ModelOptions

# The initial norm of projected frames and codewords. PyTorch's default gives about 9, which is at the rim.
INITIAL_NORM = 0.5


class ModelInput(NamedTuple):
    """A batch of clips as packed frames."""

    frames: Tensor
    """(frames, width): the encoder's output or, if the encoder is fine-tuned, its front end's."""
    lengths: Lengths
    domains: Tensor
    """(clips,): the domain whose standardisation each clip takes."""
    noise: Tensor | None = None
    """(clips, encoder width): added to each of a clip's standardised frames."""

    def arguments(self) -> tuple[Tensor, Spans, Tensor, Tensor | None]:
        """The arguments of the network's `forward`."""
        return self.frames, Spans.of(self.lengths, self.frames.device), self.domains, self.noise


class ModelOutput(NamedTuple):
    """The head's outputs for a batch of clips."""

    logits: Tensor
    """(clips, classes)"""
    pooled: Tensor
    """(clips, bottleneck): a tangent vector, whose exp0 is the clip's embedding."""
    quantisation_error: Tensor
    """(clips,): the VQ loss summed over each clip's frames."""
    features: Tensor
    """(clips, encoder width): the mean of the standardised frames. Empty in training mode, which needs none."""
    first_frames: Tensor
    """(clips, width): each clip's first projected frame, on which a codeword can restart."""
    discriminator_logits: Tensor
    """(clips, 0) from the head. Training fills it in if its method has a discriminator."""
    codes: Tensor
    """(frames,): the prosody tokens. Empty without a codebook."""
    at_rim: Tensor
    """(frames,): whether the frame's projection has run into the bound."""
    alpha: Tensor
    """(1,): the lens's power."""


# The fields of `ModelOutput` that carry gradients. Each has a row for each clip.
DIFFERENTIABLE_OUTPUTS = ("logits", "pooled", "quantisation_error", "discriminator_logits")


def geometry_of(options: ModelOptions) -> Geometry:
    return PoincareBall(options.curvature) if options.geometry == "hyperbolic" else Euclidean()


class Head(nn.Module):
    """From the encoder's packed frames (frames, input_width) to each clip's logits and embedding."""

    def __init__(self, options: ModelOptions, input_width: int, classes: int, domains: int) -> None:
        super().__init__()
        self.geometry = geometry = geometry_of(options)
        self.standardiser = Standardiser(domains, input_width) if options.standardise else None
        self.projection = Projection(input_width, options.width)
        nn.init.normal_(self.projection.weight, std=INITIAL_NORM / (input_width * options.width) ** 0.5)
        nn.init.zeros_(self.projection.bias)
        self.codebook: Codebook | None = None
        if options.fusion != "continuous":
            self.codebook = Codebook(geometry, options.codebook_size, options.width, options.commitment, INITIAL_NORM)
        self.fusion = Fusion(geometry, options.fusion, options.width)
        self.bottleneck = nn.Linear(options.width, options.bottleneck)
        self.lens = Lens() if options.lens else None
        self.pooling = AttentionPooling(options.bottleneck)
        self.classifier = nn.Linear(options.bottleneck, classes)

    def forward(self, frames: Tensor, spans: Spans, domains: Tensor, noise: Tensor | None = None) -> ModelOutput:
        geometry, frames = self.geometry, frames.float()
        projected = self.projection(frames, spans, domains, noise, self.standardiser)
        first_frames = projected.detach().index_select(0, spans.starts[:-1])
        raw_norm = norms(projected)
        norm = geometry.bound(raw_norm)
        tangent, at_rim = projected * (norm / raw_norm), geometry.at_rim(norm)

        codes, error, alpha = spans.clip_index[:0], tangent.new_zeros(tangent.shape[0]), tangent.new_ones(1)
        if self.codebook is not None:
            tokens, codes, error, squared_difference = self.codebook(tangent, norm)
            tangent = self.fusion(tangent, norm, tokens, squared_difference)

        # The bottleneck and the lens each end in exp0 and the next stage starts with log0: the two cancel.
        narrow = self.bottleneck(tangent)
        raw_norm = norms(narrow)
        norm = geometry.bound(raw_norm)
        if self.lens is not None:
            norm, alpha = self.lens(norm)
            norm = geometry.bound(norm)
        pooled = self.pooling(narrow, norm / raw_norm, spans)

        empty = pooled.detach()[:, :0]
        features = empty if self.training else self._features(frames, spans, domains)
        logits = self.classifier(pooled)
        return ModelOutput(logits, pooled, spans.sums(error), features, first_frames, empty, codes, at_rim, alpha)

    def _features(self, frames: Tensor, spans: Spans, domains: Tensor) -> Tensor:
        means = spans.means(frames)
        return means if self.standardiser is None else self.standardiser(means, domains)
