"""Writing and reading checkpoints. One holds whole tensors, so it fits any number of workers."""

import logging
import re
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from novadist.collectives import Collectives
from novadist.errors import DiskError, NovadistError
from novadist.storage.files import NewerFormatError, atomic, read_description, remove_drafts, write_description
from novadist.storage.paths import AnyPath, entries, on_disk, remove, sha256_of
from novadist.storage.s3 import StoreError
from novadist.training.engines.plain import MOMENTS, Engine
from novadist.training.learner import Learner

VERSION = 1
PARTS = ("weights", "state", *MOMENTS)
log = logging.getLogger(__name__)


def checkpoint_steps(run_folder: AnyPath) -> list[int]:
    """The steps of all checkpoints, intact or not, oldest first."""
    names = (entry.name for entry in entries(run_folder / "checkpoints"))
    return [int(found[1]) for name in names if (found := re.fullmatch(r"step-(\d+)", name))]


def _digests(files: dict[str, Path]) -> dict[str, str]:
    return {f"{part}.safetensors": sha256_of(file) for part, file in files.items()}


@dataclass(frozen=True)
class Checkpoint:
    folder: AnyPath
    step: int

    def tensors(self, part: str) -> dict[str, Tensor]:
        with on_disk(self.folder / f"{part}.safetensors") as path:
            return load_file(path)

    def checked_files(self, lifetime: ExitStack) -> dict[str, Path] | None:
        """Each part's file on this machine, until `lifetime` ends. None if the checkpoint is not intact."""
        try:
            with ExitStack() as copies:
                described = read_description(self.folder, "checkpoint", VERSION)
                files = {part: copies.enter_context(on_disk(self.folder / f"{part}.safetensors")) for part in PARTS}
                if described["step"] != self.step or described["sha256"] != _digests(files):
                    return None
                lifetime.enter_context(copies.pop_all())
                return files
        except (StoreError, NewerFormatError, DiskError):
            raise  # no reason to give up a checkpoint
        except (NovadistError, FileNotFoundError, KeyError):
            return None


class Checkpoints:
    """The checkpoints in a run's folder. Only the leading rank reads or writes them."""

    def __init__(self, run_folder: AnyPath, keep: int) -> None:
        self.run_folder, self.keep = run_folder, keep
        self.folder = run_folder / "checkpoints"
        self._damaged: list[int] = []

    def at(self, step: int) -> Checkpoint:
        return Checkpoint(self.folder / f"step-{step:09}", step)

    def newest(self, lifetime: ExitStack) -> tuple[int, dict[str, Path]]:
        """The step and the `checked_files` of the newest checkpoint that is intact, or 0 and none."""
        for step in reversed(checkpoint_steps(self.run_folder)):
            if files := self.at(step).checked_files(lifetime):
                return step, files
            self._damaged.append(step)
            log.warning("The checkpoint %s is incomplete or damaged, and is passed over.", self.at(step).folder)
        return 0, {}

    def write(self, step: int, parts: dict[str, dict[str, Tensor]]) -> None:
        """Takes the tensors out of `parts`, so that each part's memory is free once it is written."""
        remove_drafts(self.folder)
        remove(self.at(step).folder)
        with atomic(self.at(step).folder, durable=True) as draft:
            draft.mkdir()
            files = {part: draft / f"{part}.safetensors" for part in PARTS}
            for part, file in files.items():
                save_file(parts.pop(part), file)
            write_description(draft, "checkpoint", VERSION, {"step": step, "sha256": _digests(files)})
        # Damaged ones must not count among those kept. Later ones are from a worker that was replaced as it wrote.
        others = [found for found in checkpoint_steps(self.run_folder) if found != step]
        intact = [found for found in others if found < step and found not in self._damaged]
        for stale in sorted(set(others) - set([*intact, step][-self.keep :])):
            remove(self.at(stale).folder)
        self._damaged.clear()


def copy_state(engine: Engine, state: nn.Module, ranks: Collectives) -> dict[str, dict[str, Tensor]]:
    """A checkpoint's parts on the leading rank's host, where later steps cannot change them.

    All ranks call this, to put split tensors together.
    """
    parts = {"weights": engine.state(), "state": iter(state.state_dict().items())}
    parts |= {moment: engine.state(moment) for moment in MOMENTS}
    return {
        part: {name: tensor.to("cpu", copy=True).contiguous() for name, tensor in tensors if ranks.is_main}
        for part, tensors in parts.items()
    }


def restore(
    files: dict[str, Path], learner: Learner, state: nn.Module, make_engine: Callable[[], Engine], ranks: Collectives
) -> Engine:
    """An engine with a checkpoint's tensors. The leading rank has its `files`, and sends them a tensor at a time."""
    if ranks.is_main:
        learner.load_state_dict(load_file(files["weights"]))
        state.load_state_dict(load_file(files["state"]), strict=False)  # earlier releases kept other estimates
    for tensor in (*learner.state_dict().values(), *state.state_dict().values()):
        ranks.broadcast(tensor)
    shapes = {name: parameter.shape for name, parameter in learner.named_parameters()}  # ZeRO-3 hides them
    engine = make_engine()
    for moment in MOMENTS:
        stored = load_file(files[moment]) if ranks.is_main else {}
        for name, parameter in engine.learner.named_parameters():
            value = stored.pop(name) if ranks.is_main else torch.empty(shapes[name])
            engine.set_moment(parameter, moment, ranks.broadcast(value))
    return engine
