"""Ray Train on a private Ray. These two changes reach into its internals; tests/runtime shows when those move."""

from dataclasses import dataclass
from typing import Any

import ray
from ray.train.torch import TorchConfig, TorchTrainer, config


class _FileBackend(config._TorchBackend):
    def on_start(self, worker_group: Any, backend_config: "FileRendezvous") -> None:
        worker_group.execute(config._set_torch_distributed_env_vars)
        size = len(worker_group)
        common = {"world_size": size, "init_method": backend_config.init_method, "timeout_s": backend_config.timeout_s}
        join = config._setup_torch_process_group
        ray.get(
            [
                worker_group.execute_single_async(rank, join, backend=backend_config.backend, world_rank=rank, **common)
                for rank in range(size)
            ]
        )


@dataclass
class FileRendezvous(TorchConfig):
    """Workers meet through the file that `init_method` names.

    PyTorch's TCP store listens on every interface with no token, and asks the DNS server for its peers' names.
    """

    @property
    def backend_cls(self) -> type:
        return _FileBackend


class OneMachineTrainer(TorchTrainer):
    def _create_default_callbacks(self) -> list[Any]:
        # The cleaner asks the dashboard every second, and logs that there is none. A private Ray ends with its run.
        callbacks = super()._create_default_callbacks()
        return [callback for callback in callbacks if type(callback).__name__ != "PlacementGroupCleanerCallback"]
