"""Checkpoints that do not depend on the number of workers or the ZeRO stage.

Each is a folder of whole tensors in safetensors files. Batches and dropout are functions of seed and step,
so the step is all the random state there is.
"""

import logging
import re
from collections.abc import Iterable
from dataclasses import dataclass

from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor

from novadist.collectives import Collectives
from novadist.errors import NovadistError
from novadist.files import NewerFormatError, atomic, read_description, remove_drafts, write_description
from novadist.storage.places import Place, entries, on_disk, remove, sha256_of
from novadist.storage.s3 import StoreError
from novadist.training.engine import MOMENTS, Engine

VERSION = 1
PARTS = ("weights", "state", *MOMENTS)
log = logging.getLogger(__name__)


def _digests(folder: Place) -> dict[str, str]:
    return {f"{part}.safetensors": sha256_of(folder / f"{part}.safetensors") for part in PARTS}


@dataclass(frozen=True)
class Checkpoint:
    folder: Place
    step: int

    def is_whole(self) -> bool:
        try:
            described = read_description(self.folder, "checkpoint", VERSION)
            return bool(described["step"] == self.step and described["sha256"] == _digests(self.folder))
        except (StoreError, NewerFormatError):
            raise  # no reason to give up a checkpoint
        except (NovadistError, FileNotFoundError, KeyError):
            return False

    def tensors(self, part: str) -> dict[str, Tensor]:
        with on_disk(self.folder / f"{part}.safetensors") as path:
            return load_file(path)

    def restore_moments(self, engine: Engine) -> None:
        engine.set_steps(self.step)
        for moment in MOMENTS:
            with on_disk(self.folder / f"{moment}.safetensors") as path, safe_open(path, "pt") as stored:
                for name, parameter in engine.learner.named_parameters():
                    engine.set_moment(parameter, moment, stored.get_tensor(name))


class Checkpoints:
    def __init__(self, run_folder: Place, keep: int, ranks: Collectives) -> None:
        self.folder, self.keep, self.ranks = run_folder / "checkpoints", keep, ranks
        self._damaged: list[int] = []

    def at(self, step: int) -> Checkpoint:
        return Checkpoint(self.folder / f"step-{step:09}", step)

    def steps(self) -> list[int]:
        """Of all checkpoints, whole or not, oldest first."""
        return [int(found[1]) for entry in entries(self.folder) if (found := re.fullmatch(r"step-(\d+)", entry.name))]

    def newest_step(self) -> int:
        """The step of the newest checkpoint that is whole, or 0."""
        for step in reversed(self.steps()):
            if self.at(step).is_whole():
                return step
            self._damaged.append(step)
            log.warning("The checkpoint %s is incomplete or damaged, and is passed over.", self.at(step).folder)
        return 0

    def save(self, step: int, engine: Engine, state: dict[str, Tensor]) -> None:
        """All ranks call this, to put split tensors together. One writes."""
        parts: dict[str, Iterable[tuple[str, Tensor]]] = {"weights": engine.state(), "state": state.items()}
        parts |= {moment: engine.state(moment) for moment in MOMENTS}
        if not self.ranks.leads:
            for tensors in parts.values():
                for _ in tensors:
                    pass
            return
        remove_drafts(self.folder)
        remove(self.at(step).folder)
        with atomic(self.at(step).folder, durable=True) as draft:
            draft.mkdir()
            for part, tensors in parts.items():
                save_file({name: tensor.cpu().contiguous() for name, tensor in tensors}, draft / f"{part}.safetensors")
            write_description(draft, "checkpoint", VERSION, {"step": step, "sha256": _digests(draft)})
        # Damaged ones must not count among those kept. Later ones are from a worker that was replaced as it wrote.
        others = [found for found in self.steps() if found != step]
        sound = [found for found in others if found < step and found not in self._damaged]
        for stale in sorted(set(others) - set([*sound, step][-self.keep :])):
            remove(self.at(stale).folder)
        self._damaged.clear()
