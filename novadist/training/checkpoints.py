"""Checkpoints that do not depend on the number of workers or the ZeRO stage.

Each is a folder of whole tensors in safetensors files. Batches and dropout are functions of seed and step,
so the step is all the random state there is.
"""

import hashlib
import logging
import os
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor

from novadist.collectives import Collectives
from novadist.errors import NovadistError
from novadist.files import atomic, read_description, write_description
from novadist.training.engine import MOMENTS, Engine

VERSION = 1
log = logging.getLogger(__name__)


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    step: int

    def tensors(self, part: str) -> dict[str, Tensor]:
        return load_file(self.folder / f"{part}.safetensors")

    def restore_moments(self, engine: Engine) -> None:
        engine.set_steps(self.step)
        for moment in MOMENTS:
            with safe_open(self.folder / f"{moment}.safetensors", "pt") as stored:
                for name, parameter in engine.learner.named_parameters():
                    engine.set_moment(parameter, moment, stored.get_tensor(name))


class Checkpoints:
    def __init__(self, run_folder: Path, keep: int, ranks: Collectives) -> None:
        self.folder, self.keep, self.ranks = run_folder / "checkpoints", keep, ranks

    def at(self, step: int) -> Checkpoint:
        return Checkpoint(self.folder / f"step-{step:09}", step)

    def _oldest_first(self) -> list[Path]:
        return sorted(self.folder.glob("step-*"))

    def newest_step(self) -> int:
        """The step of the newest checkpoint that is whole, or 0."""
        for folder in reversed(self._oldest_first()):
            try:
                described = read_description(folder, "checkpoint", VERSION)
                if all(_digest(folder / name) == digest for name, digest in described["sha256"].items()):
                    return int(described["step"])
            except (NovadistError, FileNotFoundError, KeyError):
                pass
            log.warning("The checkpoint %s is damaged, and is passed over.", folder)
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
        final = self.at(step).folder
        for stale in [*self.folder.glob(".*.partial"), *(old for old in self._oldest_first() if old >= final)]:
            shutil.rmtree(stale)  # torn by a crash; the run is past the checkpoint that it fell back to
        with atomic(final) as draft:
            draft.mkdir()
            for part, tensors in parts.items():
                path = draft / f"{part}.safetensors"
                save_file({name: tensor.cpu().contiguous() for name, tensor in tensors}, path)
                with path.open("rb") as file:
                    os.fsync(file.fileno())  # before an older checkpoint is deleted
            digests = {path.name: _digest(path) for path in sorted(draft.iterdir())}
            write_description(draft, "checkpoint", VERSION, {"step": step, "sha256": digests})
        for old in self._oldest_first()[: -self.keep]:
            shutil.rmtree(old)
