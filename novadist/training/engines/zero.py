"""The engine of a run that splits its state among workers, or offloads it: DeepSpeed's ZeRO, stages 0 to 3."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import deepspeed
import torch
import torch.distributed as dist
from deepspeed.accelerator import get_accelerator
from deepspeed.utils import (
    groups,
    safe_get_full_fp32_param,
    safe_get_full_grad,
    safe_get_full_optimizer_state,
    safe_set_full_optimizer_state,
    safe_set_local_optimizer_state,
)
from torch import Tensor, nn
from torch.nn.functional import pad

from novadist.collectives import Collectives
from novadist.environment import environment, loopback_interface
from novadist.errors import NovadistError
from novadist.model.head import ModelInput, ModelOutput
from novadist.training.engines.plain import Engine
from novadist.training.learner import Learner
from novadist.training.options import TrainOptions, ZeroOptions

MAX_BUCKET = 25_000_000
# We need none of DeepSpeed's own kernels. Left alone, it calls compilers to see which it could build, and its first
# start on a CPU then spends a minute on an all-reduce that gloo has.
deepspeed.ops.__compatible_ops__ = {}


@contextmanager
def process_group(ranks: Collectives) -> Iterator[None]:
    """The one that Ray Train has set up or, with none, a group of this process alone that ends with the block."""
    device = ranks.device
    if (chosen := get_accelerator().device_name()) != device.type:
        raise NovadistError(
            f"DeepSpeed was started for {chosen} in this process, and cannot also train on {device.type}. "
            "Start Python again, or set cluster.launcher=ray."
        )
    if dist.is_initialized():
        if dist.get_world_size() != ranks.size:
            raise NovadistError(
                f"zero.offload needs a process group of its own, and this process is in one of "
                f"{dist.get_world_size()}. Set cluster.launcher=ray."
            )
        yield
        return
    gpu = device.type == "cuda"
    alone = {"RANK": "0", "WORLD_SIZE": "1", "LOCAL_RANK": str(torch.cuda.current_device() if gpu else 0)}
    with environment(alone | dict.fromkeys(("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"), loopback_interface())):
        dist.init_process_group("nccl" if gpu else "gloo", store=dist.HashStore(), rank=0, world_size=1)
        deepspeed.init_distributed()
        try:
            yield
        finally:
            deepspeed.comm.destroy_process_group()  # PyTorch's, and the copies that DeepSpeed keeps


def zero_settings(options: ZeroOptions, parameters: int) -> dict[str, Any]:
    # DeepSpeed's own buckets hold 500 million values, and it allocates them anew in every step.
    bucket = min(parameters, MAX_BUCKET)
    offload = {"offload_optimizer": {"device": "cpu", "pin_memory": True}} if options.offload else {}
    return {"stage": options.stage, "reduce_bucket_size": bucket, "allgather_bucket_size": MAX_BUCKET, **offload}


class ZeroEngine(Engine):
    """Needs an initialised process group. Precision is left to the encoder: DeepSpeed's would reach the ball."""

    def __init__(self, learner: Learner, options: TrainOptions, zero: ZeroOptions, ranks: Collectives) -> None:
        self.zero, self.stage, self.ranks = zero, zero.stage, ranks
        super().__init__(learner, options)

    def _start(self) -> None:
        settings = {
            "train_micro_batch_size_per_gpu": 1,  # DeepSpeed wants a number, but never sees our batches
            "gradient_accumulation_steps": self.options.accumulate,
            "gradient_clipping": self.options.clip_norm,
            "zero_optimization": zero_settings(self.zero, sum(p.numel() for p in self.learner.parameters())),
            "zero_force_ds_cpu_optimizer": False,  # PyTorch's fused AdamW runs on the CPU, and needs no compiler
        }
        # DeepSpeed would make a copy of the group, with PyTorch's default timeout in place of the run's.
        groups._WORLD_GROUP = dist.group.WORLD
        self.engine = deepspeed.initialize(model=self.learner, optimizer=self.optimiser, config=settings)[0]
        zero = self.engine.optimizer
        if self.stage == 0:
            super()._start()
        elif self.stage < 3:
            self._start_moments(zero.single_partition_of_fp32_groups)
            # Left to itself, DeepSpeed links the moments once the first group has stepped, and loses the others'.
            zero._lazy_init_hp_params_optimizer_state()
        else:
            self._start_moments(zero.fp32_partitioned_groups_flat)

    def forward(self, batch: ModelInput) -> ModelOutput:
        return self.engine(*batch.arguments())

    def backward(self, loss: Tensor, last: bool = True) -> None:
        self.engine.backward(loss * (self.ranks.size * self.options.accumulate))  # DeepSpeed averages over both
        if not last:
            self.engine.step()  # only counts the micro-batch

    def _update(self) -> Tensor:
        self.engine.step()
        # ZeRO skips a step whose gradient is not finite, and says so only here.
        return torch.tensor(math.nan if self.engine.skipped_steps else float(self.engine.get_global_grad_norm()))

    def full_tensor(self, parameter: nn.Parameter, moment: str | None = None) -> Tensor:
        if self.stage == 0 or (self.stage < 3 and moment is None):
            return super().full_tensor(parameter, moment)
        found = safe_get_full_optimizer_state(parameter, moment) if moment else safe_get_full_fp32_param(parameter)
        return found.detach()

    def full_gradient(self, parameter: nn.Parameter) -> Tensor:
        return safe_get_full_grad(parameter)

    def set_moment(self, parameter: nn.Parameter, moment: str, value: Tensor) -> None:
        if self.stage == 0:
            super().set_moment(parameter, moment, value)
        elif self.stage < 3:
            safe_set_full_optimizer_state(parameter, value, moment)
        else:
            # DeepSpeed's setter for whole tensors fails on a size that the ranks do not divide.
            parts = pad(value.flatten(), (0, -value.numel() % self.ranks.size)).view(self.ranks.size, -1)
            safe_set_local_optimizer_state(parameter, parts[self.ranks.rank], moment)
