"""The training loop. It is the same in one process and on every worker of a cluster."""

import time
from collections.abc import Callable
from functools import partial

import numpy as np
import torch

from novadist.adaptation.method import Method, Seen, Setting, method_class
from novadist.collectives import Collectives
from novadist.data.clips import Clips
from novadist.model.head import Head
from novadist.progress import Listener, Progress, ignore
from novadist.training.batches import training_batches
from novadist.training.engine import Engine
from novadist.training.export import export_model
from novadist.training.inputs import Inputs
from novadist.training.job import Job
from novadist.training.journal import Journal
from novadist.training.learner import Learner, schedule
from novadist.training.objective import check_finite, objective
from novadist.training.options import TrainOptions
from novadist.training.step import find_gradients, seed_torch
from novadist.training.summary import scored_sets, summarise
from novadist.training.survey import survey


def _build(job: Job, inputs: Inputs) -> tuple[Learner, Method]:
    config, ranks = job.config, inputs.ranks
    context = None if config.encoder.freeze else inputs.encoder.context
    if context is not None:
        context.transformer.recompute = config.train.activation_checkpointing
    seed_torch(config.seed)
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

    journal = Journal(job, ranks)
    engine = journal.start(learner, method, lambda learner: make_engine(learner, config.train))

    def survey_source() -> Seen:
        found = survey(job.source, inputs, engine)
        labels = torch.from_numpy(job.source.label[found.positions]).to(ranks.device).long()
        return Seen(found.logits, found.pooled, labels, len(job.source))

    listener(Progress("training", journal.first_step, job.steps))
    step_started = time.monotonic()
    for batch, frames in training_batches(inputs, journal.first_step):
        epoch, place = divmod(batch.step, job.steps_per_epoch)
        step = batch.step + 1
        if place == 0:
            method.refresh(survey_source)

        loss_of = partial(objective, job, batch, method)
        row = find_gradients(engine, frames, batch.pieces, loss_of, (config.seed, step, ranks.rank))
        rate_share = schedule(batch.step, job.steps, config.train.warmup)
        row["gradient_norm"] = engine.step(rate_share)
        check_finite(step, row)

        now = time.monotonic()
        row |= {"learning_rate": rate_share * config.train.learning_rate, "seconds": round(now - step_started, 4)}
        step_started = now
        journal.record({"step": step, "epoch": epoch + 1} | row, engine, method)
        listener(Progress("training", step, job.steps, f"epoch {epoch + 1}, loss {row['loss']:.3f}"))

    journal.publish("model", lambda folder: export_model(folder, job, inputs, journal.final_weights()))
    journal.finish(summarise(job, inputs, engine))
