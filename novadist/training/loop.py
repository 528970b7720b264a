"""The training loop. It is the same in one process and on every worker of a cluster."""

import time
from collections.abc import Callable

import numpy as np
import torch

from novadist.adaptation.method import Method, Seen, Setting, method_class
from novadist.collectives import Collectives
from novadist.data.clips import Clips
from novadist.files import write_description
from novadist.model.head import Head
from novadist.progress import Listener, Progress, ignore
from novadist.training.batches import training_batches
from novadist.training.checkpoints import Checkpoints
from novadist.training.engine import Engine
from novadist.training.export import export_model
from novadist.training.inputs import Inputs
from novadist.training.job import Job
from novadist.training.learner import Learner, schedule
from novadist.training.objective import check_finite, objective
from novadist.training.options import TrainOptions
from novadist.training.run_folder import VERSION, MetricsLog
from novadist.training.summary import scored_sets, summarise
from novadist.training.survey import survey


def _seed_torch(*key: int) -> None:
    torch.manual_seed(int(np.random.SeedSequence(key).generate_state(1)[0]))


def _build(job: Job, inputs: Inputs) -> tuple[Learner, Method]:
    config, ranks = job.config, inputs.ranks
    context = None if config.encoder.freeze else inputs.encoder.context
    _seed_torch(config.seed)
    head = Head(config.model, job.encoder.output_width, len(job.classes))
    prior = torch.from_numpy(np.bincount(job.source.label) / len(job.source))
    method = method_class(config.adapt.method)(
        Setting(config.adapt, head.geometry, prior, config.model.bottleneck, ranks)
    )
    return Learner(context, head).to(ranks.device), method.to(ranks.device)


def train(
    job: Job,
    ranks: Collectives,
    make_engine: Callable[[Learner, TrainOptions], Engine] = Engine,
    listener: Listener = ignore,
) -> None:
    """Train from the job's newest checkpoint to its end, then write its model and summary."""
    config = job.config
    inputs = Inputs(job, ranks)
    inputs.fill_cache(Clips.join([job.source, job.target, *(clips for *_, clips in scored_sets(job))]), listener)
    learner, method = _build(job, inputs)

    checkpoints = Checkpoints(job.folder, config.run.keep_checkpoints, ranks)
    first_step = int(ranks.sum(torch.tensor(checkpoints.newest_step() if ranks.leads else 0)))
    if first_step:
        learner.load_state_dict(checkpoints.at(first_step).tensors("weights"))
        method.load_state_dict(checkpoints.at(first_step).tensors("method"))
    engine = make_engine(learner, config.train)
    if first_step:
        checkpoints.at(first_step).restore_moments(engine)
    metrics = MetricsLog(job.folder, first_step) if ranks.leads else None

    def survey_source() -> Seen:
        found = survey(job.source, inputs, engine)
        labels = torch.from_numpy(job.source.label[found.positions]).to(ranks.device).long()
        return Seen(found.logits, found.pooled, labels, len(job.source))

    listener(Progress("training", first_step, job.steps))
    last_saved = step_started = time.monotonic()
    for batch, frames in training_batches(inputs, first_step):
        epoch, place = divmod(batch.step, job.steps_per_epoch)
        step = batch.step + 1
        if place == 0:
            method.refresh(survey_source)

        _seed_torch(config.seed, step, ranks.rank)
        learner.train()
        loss, row = objective(job, batch, engine.forward(*frames), method)
        check_finite(step, row)
        engine.backward(loss)
        rate_share = schedule(batch.step, job.steps, config.train.warmup)
        row["gradient_norm"] = engine.step(rate_share)
        check_finite(step, row)

        now = time.monotonic()
        row |= {"learning_rate": rate_share * config.train.learning_rate, "seconds": round(now - step_started, 4)}
        step_started = now
        if metrics:
            metrics.append({"step": step, "epoch": epoch + 1} | row)
        listener(Progress("training", step, job.steps, f"epoch {epoch + 1}, loss {row['loss']:.3f}"))

        # Clocks differ, so the ranks vote.
        overdue = ranks.sum(torch.tensor(float(now - last_saved >= 60 * config.run.checkpoint_minutes))) > 0
        if overdue or place + 1 == job.steps_per_epoch or step == job.steps:
            checkpoints.save(step, engine, method.state_dict())
            last_saved = time.monotonic()

    if ranks.leads:
        export_model(job, inputs, checkpoints.at(job.steps))
    summary = summarise(job, inputs, engine)
    if ranks.leads:
        write_description(job.folder, "summary", VERSION, summary)
