"""The options of training, and of the workers, ZeRO and the run's folder."""

from typing import Annotated, Literal

from pydantic import Field, ValidationInfo, field_validator

from novadist.encoders.options import PrecisionName
from novadist.options import Location, Options
from novadist.starter import STARTER, resolve_model_path
from novadist.storage.paths import AnyPath


class ClusterOptions(Options):
    launcher: Literal["ray", "inprocess"] = "ray"
    """inprocess runs one worker in the calling process, without Ray."""
    address: str | None = None
    """A running Ray cluster. Null means RAY_ADDRESS or, if that is unset, a private Ray on this machine."""
    workers: int = Field(1, ge=1)
    """Data-parallel workers: one GPU each, or a share of the cores. Left out, as many GPUs as make the run faster."""
    cores: int | None = Field(None, ge=1)
    """For each worker. Null shares out all of the cluster's, or gives each GPU its part of its node's."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """auto is cuda where there is a GPU."""
    restarts: int = Field(3, ge=0)
    """How often in a row lost workers are replaced. Each new checkpoint starts the count again."""
    wait_seconds: float = Field(60.0, ge=0)
    """How long to wait for a lost node to be replaced, before going on with the nodes that are left."""
    timeout_minutes: float = Field(30.0, ge=0.1, le=10_000)
    """A worker that keeps the others waiting this long counts as lost."""


class ZeroOptions(Options):
    stage: int = Field(2, ge=0, le=3)
    """What DeepSpeed splits: 0 nothing, 1 AdamW's state, 2 gradients too, 3 weights too. Unset, GPUs may skip it."""
    offload: bool = False
    """Keep AdamW's state in the host's memory and update it on the CPU, to spare a GPU's memory."""

    @field_validator("offload")
    @classmethod
    def _needs_split_state(cls, offload: bool, info: ValidationInfo) -> bool:
        if offload and info.data.get("stage") == 0:
            raise ValueError("offloading needs zero.stage 1, 2 or 3")
        return offload


class RunOptions(Options):
    dir: Location | None = None
    """The folder for the run's config, metrics, checkpoints and model, on a disk or under s3://."""
    checkpoint_minutes: float = Field(10.0, ge=0)
    """Write a checkpoint at least this often, in the middle of an epoch too."""
    epoch_checkpoint_seconds: float = Field(60.0, ge=0)
    """Write one at an epoch's end if the last is this old. 0 writes one for every epoch."""
    keep_checkpoints: int = Field(2, ge=1)
    """Older ones are deleted."""


Beta = Annotated[float, Field(ge=0, lt=1)]


class TrainOptions(Options):
    epochs: int | None = Field(None, ge=1)
    """Passes over the source, while the target cycles. Null is enough for 200 steps and five passes over both."""
    max_steps: int | None = Field(None, ge=1)
    """End sooner than `epochs` would. The learning rate's schedule shrinks to fit."""
    batch_size: int = Field(128, ge=1)
    """Clips from the source, and as many from the target, in each step over all workers. 32 if fine-tuning."""
    accumulate: int = Field(1, ge=1)
    """Run each worker's share of a batch in this many pieces, to save memory. Costs one more forward pass."""
    activation_checkpointing: bool = False
    """Recompute each fine-tuned layer's activations in the backward pass, to save memory."""
    precision: PrecisionName = "auto"
    """Of the encoder only; auto is int8 for a frozen one on an x86 CPU, and else bf16 where the hardware has it."""
    start: Literal["ridge", "random"] = "ridge"
    """The head's first weights: the source's shrunk linear discriminant, or small random numbers."""
    start_from: Annotated[Literal["starter"] | Location | None, Field(union_mode="left_to_right")] = None
    """A saved model to begin with instead, or starter. Its encoder and the shape of its head replace the config's."""
    noise: float = Field(1.5, ge=0)
    """The deviation of Gaussian noise added to each clip's standardised features."""
    balance_classes: bool = True
    """Weight the source's loss so that all classes count alike."""
    restart_codes: int = Field(25, ge=0)
    """Every this many steps, move the codewords that went unused onto frames of the batch. 0 is never."""
    judge_every: int = Field(0, ge=0)
    """Every this many steps, add the label-free score to the metrics. 0 is never."""
    learning_rate: float = Field(3e-4, gt=0)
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

    @property
    def start_folder(self) -> AnyPath | None:
        """The config keeps the word `starter`, since each machine has that model in its own install."""
        return resolve_model_path(STARTER) if isinstance(self.start_from, str) else self.start_from
