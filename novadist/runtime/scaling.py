"""How many GPUs a job takes when cluster.workers is not given: the number that is projected to finish soonest.

The figures are those of docs/performance.md, for wav2vec2-base on an H100 or H200. Only the job and the nodes decide,
and not the cache, so that a run that continues has the workers that it had.
"""

from dataclasses import replace

from novadist.audio.segments import SAMPLE_RATE
from novadist.data.clips import Clips, Windows
from novadist.runtime.resources import Node, WorkerResources
from novadist.training.engines import encoder_parameters
from novadist.training.job import Job

# Measured, in seconds of audio for each second, and in seconds.
BASE_PARAMETERS, BASE_LAYERS = 91e6, 12
ENCODING_SPEED, TUNING_SPEED = 1139, 2038
EAGER_STEP, DEEPSPEED_STEP = 0.054, 0.022
# Assumed: the start of DeepSpeed and NCCL, and the bytes for each second within a node and between nodes.
START_SECONDS = 15
NEAR_BANDWIDTH, FAR_BANDWIDTH = 100e9, 12.5e9
# Weights, gradients and AdamW's state above this leave a card of 16 GB too little room for activations.
LARGE_STATE_BYTES = 8e9


def _batched(job: Job) -> list[Clips]:
    return [clips for clips in (job.source, job.target if job.adapts else job.target[:0]) if len(clips)]


def projected_seconds(job: Job, most: int, per_node: int) -> dict[int, float]:
    """For each number of GPUs up to `most`. What takes the same time on any number is left out."""
    config, size = job.config, encoder_parameters(job) / BASE_PARAMETERS
    windows = Windows(config.data.max_seconds)
    audio = float(job.source.samples.sum() + job.target.samples.sum()) / SAMPLE_RATE
    batch = sum(
        min(config.train.batch_size, len(clips)) * float(windows.lengths(clips.samples).mean()) / SAMPLE_RATE
        for clips in _batched(job)
    )
    encoding = audio * max(1, size) / ENCODING_SPEED  # the host bounds a small encoder
    computing = 0 if config.encoder.freeze else batch * size / TUNING_SPEED
    # Without CUDA graphs, launching the kernels bounds a step. Their gain on several GPUs is unmeasured, so left out.
    launching = 0 if config.encoder.freeze else EAGER_STEP * job.encoder.layers[-1] / BASE_LAYERS
    sent = 0 if config.encoder.freeze else 6 * encoder_parameters(job)

    def several(gpus: int) -> float:
        sending = sent * 2 * (gpus - 1) / gpus / (NEAR_BANDWIDTH if gpus <= per_node else FAR_BANDWIDTH)
        step = max(computing / gpus, launching) + DEEPSPEED_STEP + sending
        return START_SECONDS + encoding / gpus + job.steps * step

    return {1: encoding + job.steps * computing} | {gpus: several(gpus) for gpus in range(2, most + 1)}


def _needs_their_memory(job: Job) -> bool:
    zero = job.config.zero
    large = zero.stage == 3 or zero.offload or 16 * encoder_parameters(job) > LARGE_STATE_BYTES
    return large and not job.config.encoder.freeze


def chooses_workers(job: Job) -> bool:
    """Whether the number of workers is still open."""
    cluster = job.config.cluster
    return "workers" not in cluster.model_fields_set and cluster.launcher == "ray" and cluster.device != "cpu"


def with_workers(job: Job, nodes: list[Node]) -> Job:
    """The job with cluster.workers set for these nodes, if it was open and they have GPUs."""
    resources, train = WorkerResources(job.config.cluster.cores or 1, gpu=True), job.config.train
    if not (chooses_workers(job) and (gpus := resources.workers_on(nodes))):
        return job
    most = min(gpus, min(train.batch_size, *map(len, _batched(job))) // train.accumulate)
    seconds = projected_seconds(job, most, max(resources.workers_on([node]) for node in nodes))
    workers = most if _needs_their_memory(job) else min(seconds, key=seconds.__getitem__)
    return replace(job, config=job.config.changed({"cluster.workers": workers}))
