"""The training loop. It is the same in one process and on every worker of a cluster."""

import time
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import nn

from novadist.adaptation.method import Method, Setting, method_class
from novadist.collectives import Collectives
from novadist.data.clips import UNLABELLED, Clips
from novadist.gpu_memory import advising_on_memory
from novadist.inference.saved import STATISTICS, write_statistics
from novadist.model.head import Head, geometry_of
from novadist.progress import Listener, Progress, ignore
from novadist.training.batches import training_batches
from novadist.training.checkpoints import CheckpointManager
from novadist.training.engines.cuda_graphs import lone_engine
from novadist.training.engines.plain import Engine
from novadist.training.evaluation_pass import EvaluationPass
from novadist.training.export import export_model
from novadist.training.initialisation import begin
from novadist.training.inputs import Inputs
from novadist.training.job import Job
from novadist.training.judging import label_free_score
from novadist.training.learner import Learner, schedule
from novadist.training.objective import check_finite, objective
from novadist.training.options import TrainOptions
from novadist.training.restarts import Restarts
from novadist.training.snapshots import read_snapshot, snapshot_file, take_snapshot, write_snapshot
from novadist.training.step import find_gradients, seed_torch
from novadist.training.summary import summarise


def build(job: Job, inputs: Inputs) -> tuple[Learner, Method]:
    config, ranks = job.config, inputs.ranks
    context = None if config.encoder.freeze else inputs.encoder.context
    if context is not None:
        context.transformer.recompute = config.train.activation_checkpointing
    counts = np.bincount(job.source.label) if len(job.source) else np.ones(len(job.classes))
    setting = Setting(
        options=config.adapt,
        geometry=geometry_of(config.model),
        classes=job.classes,
        source_prior=torch.from_numpy(counts / counts.sum()),
        target=job.target_facts,
        width=config.model.bottleneck,
        seed=config.seed,
        ranks=ranks,
        has_source=bool(len(job.source)),
    )
    method = method_class(config.adapt.method)(setting)
    seed_torch(config.seed)
    head = Head(config.model, job.encoder.output_width, len(job.classes), len(job.domains))
    return Learner(context, head, method.discriminator()).to(ranks.device), method


def _conclude(evaluator: EvaluationPass, journal: CheckpointManager, method: Method) -> None:
    """Choose between the unadapted and the trained model, and only then score and save it."""
    inputs, job = evaluator.inputs, evaluator.inputs.job
    snapshots = {"trained": take_snapshot(evaluator)}
    if not inputs.ranks.leads:
        return
    kept = "trained"
    if (job.folder / snapshot_file("unadapted")).exists():
        snapshots["unadapted"], first_head = read_snapshot(job, "unadapted")
        judged_worse = job.config.adapt.keep_better and snapshots["unadapted"].score > snapshots["trained"].score
        learned_nothing = not len(job.source) and method.evidence().expected is None
        # Given labels are better evidence than a score that cannot see them.
        if (judged_worse or learned_nothing) and (job.target.label == UNLABELLED).all():
            kept = "unadapted"
    summary = summarise(job, snapshots, kept, method.evidence())
    weights = journal.final_weights() if kept == "trained" else first_head
    journal.publish(snapshot_file("trained"), lambda path: write_snapshot(path, snapshots["trained"], {}))
    if job.saves_model:
        journal.publish("model", lambda folder: export_model(folder, inputs, weights, summary))
    journal.finish(summary)


@advising_on_memory(
    "If no other program holds it, raise train.accumulate, or set train.activation_checkpointing=true or "
    "zero.offload=true. The same command with those keys continues from the last checkpoint."
)
def train(
    job: Job,
    ranks: Collectives,
    make_engine: Callable[[Learner, TrainOptions], Engine] = lone_engine,
    listener: Listener = ignore,
) -> None:
    """Train from the job's newest checkpoint to its end, then write its model and summary."""
    config = job.config
    inputs, journal = Inputs(job, ranks), CheckpointManager(job, ranks)
    inputs.fill_cache(Clips.join([job.source, job.target, job.watched]), listener)
    listener(Progress("training", journal.first_step, job.steps))

    learner, method = build(job, inputs)
    restarts = Restarts(config.model.codebook_size, config.train.restart_codes)
    state = nn.ModuleDict({"method": method, "restarts": restarts}).to(ranks.device)
    initialisation = None if journal.first_step else begin(inputs, learner)
    if initialisation and inputs.frozen and config.model.standardise:
        journal.publish(STATISTICS, partial(write_statistics, statistics=initialisation.source))
    if not journal.first_step:
        first_head = {name: tensor.cpu().clone() for name, tensor in learner.head.state_dict().items()}
    engine = journal.start(learner, state, lambda learner: make_engine(learner, config.train))
    evaluator = EvaluationPass(inputs, engine, initialisation)
    if job.compares and not journal.first_step:
        unadapted = take_snapshot(evaluator)
        journal.publish(snapshot_file("unadapted"), lambda path: write_snapshot(path, unadapted, first_head))

    step_started = time.monotonic()
    for batch, given in training_batches(inputs, journal.first_step):
        epoch, place = divmod(batch.step, job.steps_per_epoch)
        step = batch.step + 1
        if step == 1:
            method.begin(evaluator)
        if step == 1 or (place == 0 and method.refreshes_each_epoch):
            method.refresh(evaluator)

        loss_of = partial(objective, job, batch, method)
        outcome = find_gradients(engine, given, batch.pieces, loss_of, (config.seed, step, ranks.rank))
        rate_share = schedule(batch.step, job.steps, config.train.warmup)
        row = {"step": step, "epoch": epoch + 1, **outcome.figures, "gradient_norm": engine.step(rate_share)}
        check_finite(step, row)
        row["codes_restarted"] = restarts(step, outcome.code_counts, outcome.first_frames, batch.places, engine, ranks)
        if job.judges_after(step):
            row["label_free_score"] = label_free_score(evaluator)

        now = time.monotonic()
        row |= {"learning_rate": rate_share * config.train.learning_rate, "seconds": round(now - step_started, 4)}
        step_started = now
        journal.record(row, engine, state)
        note = f"epoch {epoch + 1}, loss {row['loss']:.3f}"
        listener(Progress("training", step, job.steps, note, row.get("label_free_score")))

    _conclude(evaluator, journal, method)
