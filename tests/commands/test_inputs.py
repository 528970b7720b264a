"""What Python programs pass as audio is read correctly, or refused for what it is."""

import array
import gzip
import io
import tempfile
import zipfile
from contextlib import ExitStack
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from novadist.errors import NovadistError
from novadist.inference.inputs import recordings_of
from tests.preparation.sounds import encoded, save, voice

RATE = 16_000
X, Y = voice(1), voice(2)
PCM = (X * 2**15).astype(np.int16)
WAV = encoded(X, subtype="PCM_16")


def clips(audio, rate=None):
    return [next(recording.segments(20)).audio for recording in list(recordings_of(audio, rate))]


class Pipe:
    """It cannot seek, and gives less than was asked for."""

    def __init__(self, content):
        self.inner = io.BytesIO(content)

    def read(self, size):
        return self.inner.read(min(size, 999))


class Upload:
    def __init__(self, file):
        self.file = file

    async def read(self, size=-1):
        return self.file.read(size)


def written(file):
    file.write(WAV)
    return file


def zip_member():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.wav", WAV)
    return zipfile.ZipFile(buffer).open("a.wav")


SELF_CONTAINED = {
    "bytes": lambda: WAV,
    "bytearray": lambda: bytearray(WAV),
    "memoryview": lambda: memoryview(WAV),
    "unrewound": lambda: written(io.BytesIO()),
    "unseekable": lambda: Pipe(WAV),
    "text mode": lambda: io.TextIOWrapper(io.BytesIO(WAV), "utf-8"),
    "zip member": zip_member,
    "gzip": lambda: gzip.GzipFile(fileobj=io.BytesIO(gzip.compress(WAV))),
    "upload": lambda: Upload(written(io.BytesIO())),
    "datasets": lambda: {"array": X, "sampling_rate": RATE, "path": "gone.wav"},
    "datasets, undecoded": lambda: {"bytes": WAV, "path": "gone.wav"},
    "datasets, a row": lambda: {"path": "gone.wav", "audio": {"array": X.tolist(), "sampling_rate": RATE}, "label": 3},
    "torchcodec": lambda: SimpleNamespace(get_all_samples=lambda: SimpleNamespace(data=X[None], sample_rate=RATE)),
    "pyannote": lambda: {"waveform": torch.tensor(X)[None], "sample_rate": RATE},
    "gradio": lambda: (RATE, PCM),
    "soundfile": lambda: (np.stack([X, X], axis=1), RATE),
    "torchaudio": lambda: (torch.tensor(np.stack([X, X])), torch.tensor(RATE)),
}
BARE = {
    "floats": X.tolist(),
    "ints": tuple(PCM.tolist()),
    "stereo frames": np.stack([X, X], axis=1).tolist(),
    "array.array": array.array("h", PCM),
    "typed memoryview": memoryview(X),
    "big-endian": PCM.astype(">i2"),
    "six channels": np.stack([X] * 6, axis=1),
    "16 bits in int32": PCM.astype(np.int32),
    "16 bits in int64": torch.tensor(PCM).long(),
    "16 bits in floats": PCM.astype(np.float32),
    "24 bits in int32": (PCM.astype(np.int32) << 8) + 1,
    "32 bits in int64": PCM.astype(np.int64) << 16,
    "requires_grad": torch.tensor(X, requires_grad=True) * 1,
    "sparse": torch.tensor(X).to_sparse(),
}


@pytest.mark.parametrize("name", SELF_CONTAINED)
def test_audio_that_carries_its_rate_is_read(name):
    make = SELF_CONTAINED[name]
    np.testing.assert_array_equal(clips(make()), [X])
    np.testing.assert_array_equal(clips([make(), Y, make()], RATE), [X, Y, X])


@pytest.mark.parametrize("name", BARE)
def test_samples_of_any_type_are_read_at_their_loudness(name):
    np.testing.assert_array_equal(clips(BARE[name], RATE), [X])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64, torch.float8_e4m3fn])
def test_a_tensor_of_any_precision_is_read(dtype):
    np.testing.assert_allclose(clips(torch.tensor(X).to(dtype), RATE), [X], atol=torch.finfo(dtype).eps / 4 + 2**-16)


@given(st.integers(2, 2**15 - 1), st.sampled_from([np.int32, np.int64]), st.sampled_from([0, 16]))
def test_16_bit_audio_keeps_its_loudness_at_either_end_of_a_wider_type(peak, dtype, shift):
    steps = np.rint(X / np.abs(X).max() * max(peak, 8))
    np.testing.assert_array_equal(clips(steps.astype(dtype) << shift, RATE), clips(steps / 2**15, RATE))


def test_pandas_columns_are_read(tmp_path):
    pandas = pytest.importorskip("pandas")
    np.testing.assert_array_equal(clips(pandas.Series(X, index=np.arange(len(X)) + 5), RATE), [X])
    np.testing.assert_array_equal(clips(pandas.Series([str(save(tmp_path / "a.wav", WAV))] * 2)), [X, X])
    np.testing.assert_array_equal(clips(pandas.Series([X, Y]), RATE), [X, Y])
    with pytest.raises(NovadistError, match="DataFrame is a table"):
        clips(pandas.DataFrame({"time": np.arange(len(X)), "sound": X}), RATE)


def test_a_batch_with_a_channel_axis_gives_each_clip():
    np.testing.assert_array_equal(clips(torch.tensor(np.stack([X, Y, X]))[:, None], RATE), [X, Y, X])


def test_a_file_is_left_open_at_its_position_and_may_be_closed_at_once(tmp_path):
    def opened_in_turn():
        for _ in range(2):
            with save(tmp_path / "a.wav", WAV).open("rb") as file:
                yield file

    np.testing.assert_array_equal(clips(opened_in_turn()), [X, X])
    with ExitStack() as stack:
        for size in 10, 10**6:
            file = written(stack.enter_context(tempfile.SpooledTemporaryFile(size)))
            file.seek(7)
            np.testing.assert_array_equal(clips([file, file]), [X, X])
            assert file.tell() == 7


def closed():
    with io.BytesIO(WAV) as file:
        return file


@pytest.mark.parametrize(
    ("audio", "rate", "message"),
    [
        (np.stack([X] * 16), RATE, r"shape \(16, 8000\) could be a batch.*list\(batch\)"),
        (torch.tensor(np.stack([X] * 3)), RATE, "could be a batch"),
        (np.stack([X] * 16, axis=1), RATE, "could be a batch"),
        ((RATE, X), 8000, "16000 Hz, which contradicts rate=8000"),
        ({"array": X, "sampling_rate": RATE}, 8000, "contradicts"),
        ({"array": X}, None, "needs its sample rate"),
        ({"input_values": X}, RATE, "has 'input_values'"),
        ({"audio": "a.wav", "channel": 1}, None, "'channel' is not read"),
        ({"path": "a.wav", "start": 1.0}, None, "'start' is not read"),
        (PCM.tobytes(), RATE, "Bare PCM"),
        (io.StringIO("RIFF"), None, "StringIO .* gives str"),
        (closed(), None, "closed file"),
        (io.BufferedWriter(io.BytesIO()), None, "not open for reading"),
        (None, RATE, "None is not audio"),
        (3.5, RATE, "float is not audio"),
        ([X, object()], RATE, "object is not audio"),
        ([0.1, "a"], RATE, "is not audio"),
        ([0.1, [0.2, 0.3], 0.4], RATE, "list cannot be read as an array"),
        (X > 0, RATE, "bool"),
        (torch.tensor(X).cfloat(), RATE, "complex64"),
        (torch.empty(8000, device="meta"), RATE, "Tensor cannot be read"),
        (np.zeros((1, 1, 1, 8000)), RATE, "is not audio"),
        ((PCM + np.int32(2**15)).astype(np.uint16), RATE, "never negative"),
        (PCM.astype(np.int32) << 8, RATE, "24-bit audio, or quiet 32-bit"),
        (PCM.astype(np.int64) << 40, RATE, "more than 32 bits"),
        *[(X, rate, "a sample rate is") for rate in (0, -RATE, 44.1, True, "16k", np.nan, np.inf, [RATE, RATE])],
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_rest_is_refused_for_what_it_is(audio, rate, message):
    with pytest.raises(NovadistError, match=message):
        clips(audio, rate)
