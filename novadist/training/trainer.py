"""The training script: set up, step, finish. It is the same in one process and on every worker of a cluster."""

import time
from contextlib import nullcontext
from functools import partial

from torch import nn

from novadist.adaptation.method import AccuracyEstimate
from novadist.collectives import Collectives
from novadist.data.clips import UNLABELLED, Clips
from novadist.evaluation.summary import read_snapshot, snapshot_file, write_snapshot
from novadist.gpu_memory import advising_on_memory
from novadist.inference.saved import STATISTICS, write_statistics
from novadist.progress import Listener, Progress, ignore
from novadist.training.checkpoints import CheckpointManager
from novadist.training.engines import EngineFactory, select_engine
from novadist.training.export import export_model
from novadist.training.initialisation import build_learner, build_method, initialise
from novadist.training.inputs import Inputs, training_batches
from novadist.training.job import Job
from novadist.training.learner import learning_rate_scale
from novadist.training.scoring import Evaluator, label_free_score, summarise, take_snapshot
from novadist.training.step import CodeRevival, check_finite, compute_loss, forward_backward


@advising_on_memory(
    "If no other program holds it, raise train.accumulate, or set train.activation_checkpointing=true or "
    "zero.offload=true. The same command with those keys continues from the last checkpoint."
)
def train(job: Job, ranks: Collectives, make_engine: EngineFactory | None = None, listener: Listener = ignore) -> None:
    """Do this worker's part of `job`, from its newest checkpoint to its end. Then write its model and summary."""
    with nullcontext(make_engine) if make_engine else select_engine(job.config.zero, ranks) as chosen:
        _train(job, ranks, listener, chosen)


def _train(job: Job, ranks: Collectives, listener: Listener, make_engine: EngineFactory) -> None:
    config = job.config
    checkpoints = CheckpointManager(job, ranks)
    is_new = checkpoints.first_step == 0

    # Run the frozen layers once, and cache their output.
    inputs = Inputs(job, ranks)
    inputs.fill_cache(Clips.join([job.source, job.target, job.snapshot_clips]), listener)
    listener(Progress("training", checkpoints.first_step, job.steps))

    # Build the model. A new run initialises it from the data, and a resumed run loads its checkpoint.
    method = build_method(job, ranks)
    learner = build_learner(inputs, method)
    revive_codes = CodeRevival(config.model.codebook_size, config.train.restart_codes, ranks)
    state = nn.ModuleDict({"method": method, "restarts": revive_codes}).to(ranks.device)  # keys of a checkpoint
    initialisation = initialise(inputs, learner) if is_new else None
    if initialisation and inputs.frozen and config.model.standardise:
        checkpoints.publish(STATISTICS, partial(write_statistics, statistics=initialisation.source))
    # Copied now, since the engine may split the weights among the ranks.
    initial_head = {f"head.{name}": tensor.cpu().clone() for name, tensor in learner.head.state_dict().items()}
    engine = checkpoints.start(learner, state, lambda learner: make_engine(learner, config.train))

    evaluator = Evaluator(inputs, engine, initialisation)
    if is_new and job.scores_initial_model:
        unadapted = take_snapshot(evaluator)
        checkpoints.publish(snapshot_file("unadapted"), lambda path: write_snapshot(path, unadapted, initial_head))

    step_started = time.monotonic()
    if is_new:
        method.initialise(evaluator)
    for batch, model_input in training_batches(inputs, checkpoints.first_step):
        step = batch.step + 1
        epoch, step_in_epoch = divmod(batch.step, job.steps_per_epoch)
        if step == 1 or (step_in_epoch == 0 and method.refreshes_each_epoch):
            method.refresh(evaluator)

        loss_fn = partial(compute_loss, job, batch, method)
        loss = forward_backward(engine, model_input, batch.micro_batches, loss_fn, (config.seed, step, ranks.rank))
        rate_scale = learning_rate_scale(batch.step, job.steps, config.train.warmup)
        gradient_norm = engine.step(rate_scale)

        row = {"step": step, "epoch": epoch + 1, **loss.metrics, "gradient_norm": gradient_norm}
        check_finite(step, row)
        row["codes_restarted"] = revive_codes(step, engine, batch, loss)
        if job.validates_after(step):
            row["label_free_score"] = label_free_score(evaluator)
        now = time.monotonic()
        row |= {"learning_rate": rate_scale * config.train.learning_rate, "seconds": round(now - step_started, 4)}
        step_started = now

        checkpoints.record(row, engine, state)
        note = f"epoch {epoch + 1}, loss {row['loss']:.3f}"
        listener(Progress("training", step, job.steps, note, row.get("label_free_score")))

    _finish(evaluator, checkpoints, method.accuracy_estimate())


def _finish(evaluator: Evaluator, checkpoints: CheckpointManager, accuracy_estimate: AccuracyEstimate) -> None:
    """Choose between the unadapted and the trained model, and only then score and save it."""
    inputs, job = evaluator.inputs, evaluator.inputs.job
    snapshots = {"trained": take_snapshot(evaluator)}
    if not inputs.ranks.is_main:
        return

    kept = "trained"
    if (job.folder / snapshot_file("unadapted")).exists():
        snapshots["unadapted"], initial_head = read_snapshot(job.folder, "unadapted")
        got_worse = job.config.adapt.keep_better and snapshots["unadapted"].score > snapshots["trained"].score
        learned_nothing = not len(job.source) and accuracy_estimate.expected is None
        # Labels in data.labels are better evidence than a score that cannot see them.
        if (got_worse or learned_nothing) and (job.target.label == UNLABELLED).all():
            kept = "unadapted"

    summary = summarise(job, snapshots, kept, accuracy_estimate)
    weights = checkpoints.final_weights() if kept == "trained" else initial_head
    checkpoints.publish(snapshot_file("trained"), lambda path: write_snapshot(path, snapshots["trained"], {}))
    if job.saves_model:
        checkpoints.publish("model", lambda folder: export_model(folder, inputs, weights, summary))
    checkpoints.finish(summary)
