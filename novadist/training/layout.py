"""Where a run executes and what it keeps. None of this changes the experiment, so all may change on resuming."""

from typing import Literal

from pydantic import Field, ValidationInfo, field_validator

from novadist.options import Location, Options


class ClusterOptions(Options):
    launcher: Literal["ray", "inprocess"] = "ray"
    """inprocess runs one worker in the calling process, without Ray."""
    address: str | None = None
    """A running Ray cluster. Null means RAY_ADDRESS or, if that is unset, a private Ray on this machine."""
    workers: int = Field(1, ge=1)
    """Data-parallel workers: one GPU each, or a share of the cores."""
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
    """What DeepSpeed splits among workers: 0 nothing, 1 AdamW's state, 2 gradients too, 3 weights too."""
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
