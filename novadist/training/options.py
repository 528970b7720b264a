"""The schedule of a run, and where and how it executes."""

from typing import Annotated, Literal

from pydantic import Field

from novadist.options import Location, Options

Beta = Annotated[float, Field(ge=0, lt=1)]


class TrainOptions(Options):
    epochs: int = Field(30, ge=1)
    """Passes over the source. The target cycles beside it."""
    max_steps: int | None = Field(None, ge=1)
    """End sooner than `epochs` would. The learning rate's schedule shrinks to fit."""
    batch_size: int = Field(16, ge=1)
    """Clips from the source, and as many from the target, in each step over all workers."""
    accumulate: int = Field(1, ge=1)
    """Run each worker's share of a batch in this many pieces, to save memory. Costs one more forward pass."""
    activation_checkpointing: bool = False
    """Recompute each fine-tuned layer's activations in the backward pass, to save memory."""
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    """Of the encoder only; auto is bf16 where the hardware has it."""
    learning_rate: float = Field(1e-4, gt=0)
    """AdamW's peak rate for the layers above the encoder."""
    encoder_learning_rate: float = Field(3e-5, gt=0)
    """AdamW's peak rate for a fine-tuned encoder."""
    warmup: float = Field(0.1, ge=0, le=1)
    """The share of steps over which the rates rise. A cosine then takes them to zero."""
    weight_decay: float = Field(0.01, ge=0)
    """On every parameter but the lens's α."""
    betas: tuple[Beta, Beta] = (0.9, 0.98)
    """AdamW's."""
    clip_norm: float = Field(1.0, gt=0)
    """The largest norm of the whole gradient."""
    codebook_weight: float = Field(1.0, ge=0)
    """λ_VQ, the weight of the codebook and commitment terms."""


class ClusterOptions(Options):
    launcher: Literal["ray", "inprocess"] = "ray"
    """inprocess runs one worker in the calling process, with neither Ray nor DeepSpeed."""
    address: str | None = None
    """A running Ray cluster. Null means RAY_ADDRESS or, if that is unset, a private Ray on this machine."""
    workers: int = Field(1, ge=1)
    """Data-parallel workers: one GPU each, or a share of the cores."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """auto is cuda where there is a GPU."""


class ZeroOptions(Options):
    stage: int = Field(2, ge=0, le=3)
    """What DeepSpeed splits among workers: 0 nothing, 1 AdamW's state, 2 gradients too, 3 weights too."""


class RunOptions(Options):
    dir: Location | None = None
    """The folder for the run's config, metrics, checkpoints and model."""
    checkpoint_minutes: float = Field(10.0, ge=0)
    """Besides at each epoch's end, write a checkpoint this often."""
    keep_checkpoints: int = Field(2, ge=1)
    """Older ones are deleted."""
