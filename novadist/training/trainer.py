"""The training script: set up, step, finish. It is the same in one process and on every worker of a cluster."""

from contextlib import nullcontext
from dataclasses import replace
from functools import partial

from torch import nn

from novadist.adaptation.method import AccuracyEstimate, Method
from novadist.collectives import Collectives
from novadist.data.clips import UNLABELLED, Clips
from novadist.evaluation.summary import read_snapshot, snapshot_file, write_snapshot
from novadist.gpu_memory import advising_on_memory
from novadist.inference.saved import STATISTICS, write_statistics
from novadist.progress import Listener, Progress, ignore
from novadist.training.checkpoint_manager import CheckpointManager
from novadist.training.engines import EngineFactory, select_engine
from novadist.training.evaluator import Evaluator
from novadist.training.export import export_model
from novadist.training.initialisation import build_learner, build_method, initialise
from novadist.training.inputs import Inputs, training_batches
from novadist.training.job import Job
from novadist.training.learner import Learner, learning_rate_scale
from novadist.training.objective import Objective
from novadist.training.phases import Phases
from novadist.training.scoring import label_free_score, summarise, take_snapshot
from novadist.training.step import CodeRevival, Passes
from novadist.training.step_log import StepLog
from novadist.training.stopping import Stopped


@advising_on_memory(
    "If no other program holds it, raise train.accumulate, or set train.activation_checkpointing=true or "
    "zero.offload=true. The same command with those keys continues from the last checkpoint."
)
def train(job: Job, ranks: Collectives, make_engine: EngineFactory | None = None, listener: Listener = ignore) -> None:
    """Do this worker's part of `job`, from its newest checkpoint to its end. Then write its model and summary."""
    engines = nullcontext(make_engine) if make_engine else select_engine(job, ranks)
    with engines as chosen, CheckpointManager(job, ranks) as checkpoints:
        _train(job, Phases(ranks, listener, checkpoints), checkpoints, chosen)


def _train(job: Job, phases: Phases, checkpoints: CheckpointManager, make_engine: EngineFactory) -> None:
    config, ranks, listener = job.config, phases.ranks, phases.listener

    # Run the frozen layers once, and cache their output.
    inputs = Inputs(job, ranks)
    inputs.fill_cache(Clips.join([job.source, job.target, job.snapshot_clips]), listener)

    # Build the model. A new run initialises it from the data, and a resumed run loads its checkpoint.
    method = build_method(job, ranks)
    learner = build_learner(inputs, method)
    revive_codes = CodeRevival(config.model.codebook_size, config.train.restart_codes, ranks)
    state = nn.ModuleDict({"method": method, "restarts": revive_codes}).to(ranks.device)  # keys of a checkpoint
    if not checkpoints.first_step:
        _begin(inputs, learner, method, phases, checkpoints)
    engine = checkpoints.start(learner, state, lambda: make_engine(learner, config.train))
    splits_weights = ranks.size > 1 and config.zero.stage == 3
    evaluator = Evaluator(inputs, learner, engine.forward, replace(phases, lockstep=splits_weights))

    objective = Objective(job, method)
    compute_loss = objective.bind(engine)
    validate = partial(label_free_score, evaluator, stoppable=False)  # the step has no checkpoint yet

    listener(Progress("training", checkpoints.first_step, job.steps))
    log = StepLog(objective, validate, lambda row: checkpoints.record(row, engine, state), listener)
    for batch, model_input in training_batches(inputs, checkpoints.first_step):
        step = batch.step + 1
        if step == 1 or (batch.step % job.steps_per_epoch == 0 and method.refreshes_each_epoch):
            log.flush()
            try:
                method.refresh(evaluator)
            except Stopped:
                raise checkpoints.stopped(engine, state) from None

        passes = Passes(engine, model_input, batch.micro_batches, (config.seed, step, ranks.rank))
        output = passes.forward()
        log.flush()  # the step before, which a GPU finishes with this pass already in its queue
        loss = compute_loss(batch, output)
        passes.backward(output, loss.gradient)
        rate_scale = learning_rate_scale(batch.step, job.steps, config.train.warmup)
        gradient_norm = engine.step(rate_scale)

        restarted = revive_codes(step, engine, batch, output, loss.code_counts)
        log.hold(step, loss.figures, gradient_norm, restarted, rate_scale)
        if not engine.runs_ahead or step == job.steps:
            log.flush()

    _finish(evaluator, checkpoints, method.accuracy_estimate())


def _begin(inputs: Inputs, learner: Learner, method: Method, phases: Phases, checkpoints: CheckpointManager) -> None:
    """All that comes before the first step. No engine has split the weights yet, so ranks may do unequal work."""
    job = inputs.job
    initialisation = initialise(inputs, learner, phases)
    if initialisation and inputs.frozen and job.config.model.standardise:
        checkpoints.publish(STATISTICS, partial(write_statistics, statistics=initialisation.source))
    evaluator = Evaluator(inputs, learner, lambda batch: learner(*batch.arguments()), phases, initialisation)
    if job.scores_initial_model and not checkpoints.is_published(snapshot_file("unadapted")):
        unadapted = take_snapshot(evaluator, "unadapted")
        head = {name: tensor.cpu() for name, tensor in learner.head.state_dict(prefix="head.").items()}
        checkpoints.publish(snapshot_file("unadapted"), lambda path: write_snapshot(path, unadapted, head))
    method.initialise(evaluator)


def _finish(evaluator: Evaluator, checkpoints: CheckpointManager, accuracy_estimate: AccuracyEstimate) -> None:
    """Choose between the unadapted and the trained model, and only then score and save it."""
    inputs, job = evaluator.inputs, evaluator.inputs.job
    snapshots = {"trained": take_snapshot(evaluator, "trained")}
    checkpoints.wait()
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
