# mypy: ignore-errors
"""The outer part of an exported graph, in ONNX Script: from a recording of any length to its probabilities.

It does what `predict --no-detect-voice` does in NumPy, which cannot be traced, and each function names its original.
One segment and one window are worked on at a time, so memory does not grow with the recording.
"""

from onnxscript import FLOAT, INT64, script
from onnxscript import opset20 as op
from onnxscript.values import Opset

from novadist.audio import segments
from novadist.audio.segments import (
    FRAME,
    FULL_SCALE,
    MARGIN_FRAMES,
    MIN_SAMPLES,
    SAMPLE_RATE,
    SEGMENT_SECONDS,
    SILENT_POWER,
)

OWN = Opset("novadist", 1)
"""`OWN.Network` stands for the traced network, from one window to its calibrated logits."""

LONGEST = int(SEGMENT_SECONDS * SAMPLE_RATE)
FIRST_CUT, LAST_CUT = int(0.5 * LONGEST) // FRAME, int(0.9 * LONGEST) // FRAME
PAUSE_FRAMES = 10
LEVEL_FRAME = SAMPLE_RATE // 20
# As ratios of powers.
TRIM, INAUDIBLE, QUIET, STEADY = (
    10 ** (level / 10) for level in (-segments.TRIM_DB, segments.INAUDIBLE_DB, segments.QUIET_DB, segments.STEADY_DB)
)
LARGEST_SAMPLE, TOP_STEP = 2.0**32, 1 - 1 / FULL_SCALE


@script(OWN)
def count(values):
    return op.Shape(values)[0]


@script(OWN)
def part(audio, start, end):
    return op.Slice(audio, op.Unsqueeze(start, [0]), op.Unsqueeze(end, [0]))


@script(OWN)
def framed(audio, size):
    """Its whole frames (frames, size)."""
    return op.Reshape(part(audio, 0, count(audio) / size * size), op.Concat([-1], op.Unsqueeze(size, [0]), axis=0))


@script(OWN)
def variances(frames):
    centred = frames - op.ReduceMean(frames, [1])
    return op.ReduceMean(centred * centred, [1], keepdims=0)


@script(OWN)
def highest(values):
    return op.ReduceMax(values, keepdims=0)


@script(OWN)
def segment_length(audio):
    """`segments._cut_at_pauses`, for the first segment."""
    length = count(audio)
    if length > LONGEST:
        power = op.Reshape(variances(framed(audio, FRAME))[FIRST_CUT:LAST_CUT], [1, 1, -1])
        quietest = op.ArgMin(op.Squeeze(op.AveragePool(power, kernel_shape=[PAUSE_FRAMES])), keepdims=0)
        length = (quietest + FIRST_CUT + op.Div(PAUSE_FRAMES, 2)) * FRAME
    return length


@script(OWN)
def trimmed(audio, power):
    """`segments.trimmed`. Digital silence stays whole."""
    loud = op.Reshape(op.NonZero(power >= highest(power) * TRIM), [-1])
    first = op.Max((op.ReduceMin(loud, keepdims=0) - MARGIN_FRAMES) * FRAME, 0)
    last = op.Min(count(audio), op.Max((highest(loud) + 1 + MARGIN_FRAMES) * FRAME, first + MIN_SAMPLES))
    clip = part(audio, op.Min(first, last - MIN_SAMPLES), last)
    steps = op.Round(clip / op.Max(highest(op.Abs(clip)), 1.0) * FULL_SCALE)
    return op.Min(steps / FULL_SCALE, TOP_STEP)


@script(OWN)
def is_background(clip):
    """`prediction._is_background`."""
    frames = framed(clip, LEVEL_FRAME)
    level, hiss = highest(variances(frames)), variances(frames[:, 1:] - frames[:, :-1]) + 1e-12
    ordered, _ = op.TopK(hiss, op.Shape(hiss), largest=0)
    # The 20th percentile of its logarithm.
    rank = count(hiss) - 1
    below, above = op.Gather(ordered, rank / 5), op.Gather(ordered, (rank + 4) / 5)
    floor = below * op.Pow(above / below, op.CastLike(rank % 5, hiss) / 5.0)
    steady = (count(hiss) >= 10) & (highest(hiss) < floor * STEADY)
    return (level < QUIET) & (steady | (level < INAUDIBLE))


@script(OWN)
def clip_in(audio):
    """What the network hears of a segment. It is empty if that is too short, silent or background."""
    is_long = count(audio) >= MIN_SAMPLES
    audio = op.Pad(audio, op.Concat([0], op.Max(MIN_SAMPLES - op.Shape(audio), 0), axis=0))
    power = variances(framed(audio, FRAME))
    clip = trimmed(audio, power)
    is_heard = is_long & (highest(power[1:-1]) >= SILENT_POWER) & op.Not(is_background(clip))
    return part(clip, 0, op.Where(is_heard, count(clip), 0))


@script(OWN)
def clip_probabilities(clip, window, zeros):
    """`Windows.cut`, and the mean over the windows in `Recogniser.predict_batch`."""
    windows, logits = (count(clip) + window - 1) / window, op.Identity(zeros)
    for index in range(windows):
        start = (count(clip) - window) * index / op.Max(windows - 1, 1)
        logits = logits + OWN.Network(part(clip, start, start + window)) / op.CastLike(windows, zeros)
    return op.Softmax(logits)


@script(OWN)
def recording(waveform: FLOAT[None], window: INT64, zeros: FLOAT[None]) -> FLOAT[None]:
    """`prediction._average`. `window` is the network's longest input. With nothing to hear, all classes are equal."""
    position, total = op.Constant(value_int=0), op.Identity(zeros)
    remains = position < count(waveform)
    while remains:
        audio = part(waveform, position, position + LONGEST + 1)
        audio = op.Where(op.Abs(audio) <= LARGEST_SAMPLE, audio, 0.0)
        length = segment_length(audio)
        clip = clip_in(part(audio, 0, length))
        total = total + clip_probabilities(clip, window, zeros) * op.CastLike(count(clip), zeros)
        position = position + length
        remains = position < count(waveform)
    heard = op.ReduceSum(total)
    return op.Where(heard == 0.0, op.Softmax(zeros), total / heard)
