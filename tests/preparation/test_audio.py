"""From files and arrays to clips."""

import time

import numpy as np
import pytest
import scipy.signal
from hypothesis import given
from hypothesis import strategies as st

from novadist.audio.blocks import MAX_BYTES, AudioError
from novadist.audio.segments import SilentAudio, load_clip, read_segments
from novadist.errors import NovadistError
from novadist.inference.inputs import recordings_of
from tests.preparation.sounds import chord, encoded, ffmpeg_encoded, save

RATE = 48_000
LOSSLESS = {
    **{f"wav-{depth}": ("WAV", depth) for depth in ("PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE")},
    **{name.lower(): (name, "PCM_16") for name in ("FLAC", "AIFF", "AU", "W64", "RF64", "WAVEX", "CAF", "NIST")},
    "flac-24": ("FLAC", "PCM_24"),
    "m4a-alac": ("ipod", "alac"),
    "mka-flac": ("matroska", "flac"),
}
LOSSY = {
    "wav-8": ("WAV", "PCM_U8"),
    "wav-ulaw": ("WAV", "ULAW"),
    "mp3": ("MP3", "MPEG_LAYER_III"),
    "vorbis": ("OGG", "VORBIS"),
    "opus": ("OGG", "OPUS"),
    "m4a": ("ipod", "aac"),
    "webm": ("webm", "libopus"),
}


def in_container(name, samples, rate=RATE):
    format, codec = (LOSSLESS | LOSSY)[name]
    return (encoded if format.isupper() else ffmpeg_encoded)(samples, rate, format, codec)


def from_array(samples, rate):
    """An array as one clip, by the way that `Model.predict` takes. It is empty if the array is silent."""
    (recording,) = recordings_of(samples, rate)
    return next(recording.segments(np.inf)).audio


def error_db(clip, expected):
    """The error relative to the signal, away from the edges."""
    middle = slice(800, min(len(clip), len(expected)) - 800)
    return 10 * np.log10(np.mean((clip[middle] - expected[middle]) ** 2) / np.mean(expected**2))


def with_sizes(wav, riff, data):
    return wav[:4] + riff.to_bytes(4, "little") + wav[8:40] + data.to_bytes(4, "little") + wav[44:]


@pytest.mark.parametrize("name", LOSSLESS)
def test_every_lossless_container_gives_the_same_bits_whatever_its_extension(name, tmp_path):
    samples = np.stack([chord(0, rate=RATE), chord(1, rate=RATE)], axis=1)
    clip = load_clip(save(tmp_path / "v1.2 声.MP3", in_container(name, samples)))
    assert clip.dtype == np.float32
    np.testing.assert_array_equal(clip, from_array(samples, RATE))


@pytest.mark.parametrize("name", LOSSY)
def test_lossy_formats_come_close(name, tmp_path):
    clip = load_clip(save(tmp_path / "clip.wav", in_container(name, chord(seconds=1, rate=RATE))))
    assert len(clip) == pytest.approx(16_000, abs=400)
    assert error_db(clip, chord(seconds=1)) < -15


@pytest.mark.parametrize("rate", [8000, 11_025, 22_050, 44_100, 96_000])
@pytest.mark.parametrize("channels", [1, 2, 6])
def test_any_rate_and_channel_count_gives_the_signal_at_16_khz(rate, channels, tmp_path):
    samples = np.tile(chord(rate=rate)[:, None], channels)
    assert error_db(load_clip(save(tmp_path / "a.wav", encoded(samples, rate))), chord()) < -60


def test_what_lies_above_8_khz_is_removed_not_folded_down():
    whistle = 0.3 * np.sin(2 * np.pi * 12_000 * np.arange(RATE // 2) / RATE)
    assert error_db(from_array(chord(rate=RATE) + whistle, RATE), chord()) < -60


def test_resampling_in_blocks_leaves_no_seam():
    samples = chord(seconds=65, rate=8000)
    error = from_array(samples, 8000) - scipy.signal.resample_poly(samples, 2, 1)
    assert np.abs(error[800:-800]).max() < 1e-3


def test_edges_are_trimmed_with_a_margin_and_loudness_is_kept():
    noise = np.random.default_rng(0).normal(0, 1e-4, 16_000)
    clip = from_array(np.concatenate([noise, chord(), noise]), 16_000)
    assert len(clip) == 8000 + 2 * 960
    np.testing.assert_array_equal(clip[960:-960], chord())


def test_a_faint_voice_is_not_silence():
    assert len(from_array(chord() / 1000, 16_000)) == 8000


@pytest.mark.parametrize("gain", [5, 2**15, 2**31])
def test_samples_above_full_scale_are_turned_down_not_clipped(gain, tmp_path):
    clip = load_clip(save(tmp_path / "a.wav", encoded(chord() * gain)))
    np.testing.assert_allclose(clip, chord() / np.abs(chord()).max(), atol=1e-4)


def test_channels_are_averaged_unless_they_would_cancel():
    np.testing.assert_array_equal(from_array(np.stack([chord(), -chord()], axis=1), 16_000), chord())
    mean = from_array(np.stack([chord(1), chord(2)], axis=1), 16_000)
    np.testing.assert_allclose(mean, (chord(1) + chord(2)) / 2, atol=2**-15)


def test_integer_arrays_are_pcm():
    for dtype, scale in (np.int16, 2**15), (np.int32, 2**31):
        np.testing.assert_array_equal(from_array((chord() * scale).astype(dtype), 16_000), chord())
    assert error_db(from_array(np.round(chord() * 128 + 128).astype(np.uint8), 16_000), chord()) < -30


@pytest.mark.parametrize(
    ("samples", "rate", "message"),
    [
        (np.zeros((8000, 0)), 16_000, "channel count"),
        (np.zeros((2, 2, 2, 2)), 16_000, "is not audio"),
        (np.arange(8000), 16_000, "never negative"),
        (np.zeros(0), 16_000, "no audio"),
        (chord(), 16, "sample rate"),
    ],
)
def test_arrays_that_are_not_audio_are_refused(samples, rate, message):
    with pytest.raises(NovadistError, match=message):
        from_array(samples, rate)


@pytest.mark.parametrize(
    ("riff", "data"), [(0, 0), (36, 0), (2**31 - 1,) * 2, (0x7FFFF024, 0x7FFFF000), (2**32 - 1,) * 2]
)
def test_a_streamed_wav_is_read_whole(riff, data, tmp_path):
    wav = with_sizes(encoded(chord(), subtype="PCM_16"), riff, data)
    np.testing.assert_array_equal(load_clip(save(tmp_path / "a.wav", wav)), chord())


def test_an_mp3_without_a_frame_count_is_read_whole(tmp_path):
    # Loud noise first, so that a length guessed from the first frame's bit rate falls short.
    samples = np.concatenate([np.random.default_rng(0).normal(0, 0.2, RATE).astype("f"), chord(0, 3, RATE)])
    mp3 = ffmpeg_encoded(samples, RATE, "mp3", "libmp3lame", write_xing="0")
    assert len(load_clip(save(tmp_path / "a.mp3", mp3 + b"a tag" * 100))) == pytest.approx(64_000, abs=1500)


def test_mp3_files_joined_end_to_end_are_read_whole(tmp_path):
    mp3 = ffmpeg_encoded(chord(0, 2, RATE), RATE, "mp3", "libmp3lame")
    assert len(load_clip(save(tmp_path / "a.mp3", mp3 * 2))) == pytest.approx(64_000, abs=2500)


def test_a_long_mp3_has_no_clicks(tmp_path):
    samples = chord(seconds=33)
    clip = load_clip(save(tmp_path / "a.mp3", in_container("mp3", samples, 16_000)))
    assert len(clip) == len(samples)
    assert np.abs(clip - samples)[2000:-2000].max() < 0.05


@pytest.mark.parametrize("name", sorted((LOSSLESS | LOSSY).keys() - {"caf", "nist"}))
def test_a_truncated_file_is_refused(name, tmp_path):
    content = in_container(name, chord(seconds=3, rate=RATE))
    with pytest.raises(AudioError, match=r"truncated|cut short"):
        load_clip(save(tmp_path / "a.wav", content[: len(content) * 3 // 4]))


UNUSABLE = {
    "empty file": b"",
    "a header with no audio": encoded(chord(), subtype="PCM_16")[:44],
    "a Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 72846\n",
    "macOS metadata": b"\x00\x05\x16\x07\x00\x02\x00\x00Mac OS X" + bytes(4000),
    "not audio in a known format": b"<html>404</html>",
    "silent": encoded(np.zeros(8000)),
    "NaN or infinite": encoded(np.where(np.arange(8000) == 70, np.nan, chord())),
    "too short": encoded(chord(seconds=0.01)),
    "sample rate out of range": encoded(chord(), rate=1),
}


@pytest.mark.parametrize("reason", UNUSABLE)
def test_an_unusable_file_gives_its_reason(reason, tmp_path):
    with pytest.raises(AudioError, match=f"^{reason}"):
        load_clip(save(tmp_path / "a.wav", UNUSABLE[reason]))


@pytest.mark.parametrize("samples", [np.full(8000, 0.2), np.random.default_rng(0).triangular(-1, 0, 1, 8000) / 2**15])
@pytest.mark.parametrize("rate", [16_000, 44_100])
def test_an_offset_or_dither_is_silence(samples, rate):
    with pytest.raises(SilentAudio):
        load_clip(encoded(samples, rate))
    assert not len(from_array(samples, rate))


def test_too_many_channels_are_refused():
    with pytest.raises(AudioError, match="channel count"):
        load_clip(encoded(np.zeros((8000, 65))))


def test_a_playlist_is_not_followed(tmp_path):
    save(tmp_path / "real.wav", encoded(chord()))
    with pytest.raises(AudioError, match="not audio"):
        load_clip(save(tmp_path / "list.wav", b"ffconcat version 1.0\nfile real.wav\n"))


@pytest.mark.parametrize(("size", "reason"), [(MAX_BYTES + 1, "too large"), (13 * 3600 * 32_000, "too long")])
def test_a_file_past_a_limit_is_refused_at_once(size, reason, tmp_path):
    path = save(tmp_path / "a.wav", with_sizes(encoded(chord(), subtype="PCM_16"), 2**32 - 1, 2**32 - 1))
    with path.open("r+b") as file:
        file.truncate(size)
    began = time.process_time()
    with pytest.raises(AudioError, match=reason):
        next(read_segments(path))
    assert time.process_time() - began < 1


def test_a_long_recording_is_cut_in_its_pauses_and_its_silence_dropped(tmp_path):
    phrases, pause = [chord(seed, 13) for seed in range(3)], np.zeros(16_000, "f")
    samples = np.concatenate([phrases[0], pause, phrases[1], *[pause] * 60, phrases[2]])
    segments = list(read_segments(save(tmp_path / "a.wav", encoded(samples))))
    spans = [(segment.start, segment.end) for segment in segments]
    assert spans[0] == pytest.approx((0, 13), abs=0.07)
    assert spans[1] == pytest.approx((14, 27), abs=0.07)
    assert sum(end - start for start, end in spans[2:]) == pytest.approx(13, abs=0.07)


@given(st.lists(st.tuples(st.integers(1600, 40_000), st.booleans()), min_size=1, max_size=6), st.floats(1, 3))
def test_segments_are_slices_of_the_recording_that_lose_no_sound(stretches, longest):
    tone = chord(seconds=2.5)
    samples = np.concatenate([tone[:length] * sounding for length, sounding in [*stretches, (1600, True)]])
    covered, reached = np.zeros(len(samples), bool), 0
    for start, end, audio in read_segments(encoded(samples), longest=longest):
        first, last = round(start * 16_000), round(end * 16_000)
        assert first >= reached and 1600 <= len(audio) <= longest * 16_000
        np.testing.assert_array_equal(audio, samples[first:last])
        covered[first:last], reached = True, last
    assert np.sum(samples[~covered] ** 2) <= 1e-3 * np.sum(samples**2)


@pytest.mark.parametrize("name", ["wav-PCM_16", "flac", "mp3", "vorbis", "opus", "m4a", "webm"])
@pytest.mark.parametrize("start", [1.0, 4.0])
def test_a_span_starts_at_the_right_time(name, start):
    seconds = [chord(seed, 1, RATE) for seed in range(6)]
    content = in_container(name, np.concatenate(seconds))
    (segment,) = read_segments(content, start, start + 1)
    assert (segment.start, segment.end) == pytest.approx((start, start + 1))
    # WebM keeps time in milliseconds, so allow a shift of one.
    expected = chord(int(start), 1)
    assert min(error_db(np.roll(segment.audio, shift), expected) for shift in range(-16, 17)) < -10
    with pytest.raises(AudioError, match="pass the end"):
        list(read_segments(content, 1000 * start, 1000 * start + 1000))


@given(st.sampled_from(sorted(LOSSY)), st.lists(st.tuples(st.floats(0, 1), st.integers(0, 255)), max_size=8))
def test_a_damaged_file_gives_a_clean_clip_or_a_reason(name, changes):
    content = bytearray(in_container(name, chord(seconds=0.2, rate=RATE)))
    for fraction, byte in changes:
        content[int(fraction**4 * (len(content) - 1))] = byte  # mostly in the header
    try:
        assert all(np.abs(segment.audio).max() <= 1 for segment in read_segments(bytes(content)))
    except AudioError as error:
        assert str(error)
