"""Evaluating a job's model while it trains."""

import numpy as np
import torch
from torch import Tensor

from novadist.adaptation.method import DomainOutput
from novadist.adaptation.mixture import Mixture
from novadist.data.clips import Clips
from novadist.evaluation.evaluation_pass import EvaluationPass
from novadist.evaluation.label_free import validation_score
from novadist.evaluation.summary import STAGES, Snapshot, read_snapshot, snapshot_file
from novadist.training.engines.plain import Engine
from novadist.training.initialisation import Initialisation
from novadist.training.inputs import Inputs
from novadist.training.job import Job
from novadist.training.start_from import saved_statistics


class Evaluator:
    """The evaluation pass over a job's clips, as adaptation methods and validation use it."""

    def __init__(self, inputs: Inputs, engine: Engine, initialisation: Initialisation | None) -> None:
        self.inputs, self.initialisation = inputs, initialisation
        ranks, options = inputs.ranks, inputs.job.config.train
        batch_size = max(8, 2 * options.batch_size // (ranks.size * options.accumulate))
        self.outputs = EvaluationPass(engine.learner, engine.forward, inputs.stream, inputs.windows, batch_size, ranks)

    def source(self) -> DomainOutput:
        return self.outputs.local(self.inputs.job.source)

    def target(self, numbers: np.ndarray) -> DomainOutput:
        return self.outputs.gathered(self.inputs.job.target[numbers], features=True)

    def mixture(self, corpus: int, features: Tensor) -> Mixture:
        assert self.initialisation is not None
        return self.initialisation.mixture(corpus, features)


def label_free_score(evaluator: Evaluator) -> float:
    job = evaluator.inputs.job
    source: Clips | Tensor = job.source
    if not len(job.source) and (start := job.config.train.start_folder):
        saved = saved_statistics(start, job.classes)
        source = saved.means[saved.classes]
    return validation_score(evaluator.outputs, source, job.target, len(job.classes))


def take_snapshot(evaluator: Evaluator) -> Snapshot:
    job = evaluator.inputs.job
    output = evaluator.outputs.gathered(job.watched)
    score = torch.tensor(label_free_score(evaluator) if len(job.target) else np.nan, dtype=torch.float64)
    dataset, row = torch.from_numpy(job.watched.dataset), torch.from_numpy(job.watched.row)
    return Snapshot(dataset, row, output.logits.cpu(), output.pooled.cpu(), score)


def read_snapshots(job: Job) -> dict[str, Snapshot]:
    stored = [stage for stage in STAGES if (job.folder / snapshot_file(stage)).exists()]
    return {stage: read_snapshot(job.folder, stage)[0] for stage in stored}
