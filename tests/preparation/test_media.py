"""Videos and streams: a player's times and track, and every format that FFmpeg decodes."""

import io
import socket
import tracemalloc
from fractions import Fraction

import av
import numpy as np
import pytest
import soundfile
from av.stream import Disposition
from hypothesis import given
from hypothesis import strategies as st

from novadist.audio import demuxing
from novadist.audio.blocks import AudioError
from novadist.audio.decoding import decode
from novadist.audio.segments import load_clip, read_segments
from novadist.preparation.sources.files import find_audio
from tests.preparation.sounds import chord, encoded, ffmpeg_encoded, save

RATE = 48_000
# Format, and the codecs of the sound and of the picture.
VIDEOS = {
    "mp4": ("mp4", "aac", "mpeg4"),
    "mkv": ("matroska", "flac", "mpeg4"),
    "flv": ("flv", "aac", "flv"),
    "ts": ("mpegts", "mp2", "mpeg2video"),
    "mpg": ("mpeg", "mp2", "mpeg2video"),
}
STREAMS = {"webm": ("webm", "libopus", None), "opus": ("ogg", "libopus", None), "aac-ts": ("mpegts", "aac", None)}


def beeps(times, seconds, rate=RATE):
    """Half a second of sound at each time."""
    samples = np.zeros(round(seconds * rate), np.float32)
    for time in times:
        samples[round(time * rate) :][: rate // 2] = chord(rate=rate)
    return samples


def media(kind, *tracks, stamp=lambda time: time, picture=None, offset=0, default=0):
    """`stamp` gives the timestamp of the sound packet at a time, or None to lose it. `picture` is in seconds."""
    format, audio_codec, video_codec = (VIDEOS | STREAMS)[kind]
    buffer, packets = io.BytesIO(), []
    with av.open(buffer, "w", format=format) as container:
        video = video_codec and container.add_stream(video_codec, rate=25, width=16, height=16)
        streams = [container.add_stream(audio_codec, rate=RATE, layout="mono") for _ in tracks]
        for number, stream in enumerate(streams):
            stream.disposition = Disposition.default.value if number == default else 0
        for stream, samples in zip(streams, tracks, strict=True):
            frame = av.AudioFrame.from_ndarray(samples[None], format="flt", layout="mono")
            frame.rate, frame.pts, frame.time_base = RATE, 0, Fraction(1, RATE)
            for packet in stream.encode(frame) + stream.encode(None):
                if packet.size and (time := stamp(float(packet.pts * packet.time_base))) is not None:
                    packet.pts = packet.dts = round(time / packet.time_base)
                    packets.append(packet)
        for number in range(round(25 * (picture or len(tracks[0]) / RATE))) if video else ():
            frame = av.VideoFrame.from_ndarray(np.zeros((24, 16), np.uint8), format="yuv420p")
            frame.pts = number
            packets += video.encode(frame)
        for packet in sorted(packets + (video.encode(None) if video else []), key=lambda p: p.dts * p.time_base):
            shift = round(offset / packet.time_base)
            packet.pts, packet.dts = packet.pts + shift, packet.dts + shift
            container.mux(packet)
    return buffer.getvalue()


def onsets_and_end(source, start=0.0, end=None):
    """When each beep begins, and last when the audio ends."""
    loud = []
    for samples, rate in decode(source, start, end):
        frames = samples[: len(samples) // (rate // 100) * (rate // 100)].reshape(-1, rate // 100 * samples.shape[1])
        loud += list(frames.std(axis=1) > 0.03)
    onsets = np.flatnonzero(np.diff(np.array(loud, int), prepend=0) > 0)
    return [start + step / 100 for step in (*onsets, len(loud))]


def assert_times(content, times, seconds, folder):
    """In the whole and in spans, on a disk and in memory."""
    for source in content, save(folder / "media", content):
        assert onsets_and_end(source) == pytest.approx([*times, seconds], abs=0.1)
        for time in times:
            assert onsets_and_end(source, time - 0.5, time + 0.75) == pytest.approx([time, time + 0.75], abs=0.1)


@pytest.mark.parametrize("kind", VIDEOS | STREAMS)
def test_lost_packets_are_silence(kind, tmp_path):
    content = media(kind, beeps([1, 11], 12), stamp=lambda time: None if 3 < time < 9 else time)
    assert_times(content, [1, 11], 12, tmp_path)
    if kind != "opus":  # Ogg has a time only for each page
        assert onsets_and_end(tmp_path / "media", 6, 11.8) == pytest.approx([11, 11.8], abs=0.1)
        assert onsets_and_end(tmp_path / "media", 5, 7) == pytest.approx([7], abs=0.02)


@pytest.mark.parametrize("kind", VIDEOS)
def test_sound_may_start_late_and_end_early(kind, tmp_path):
    content = media(kind, beeps([1, 4], 5), stamp=lambda time: time + 12, picture=21)
    assert_times(content, [13, 16], 21, tmp_path)
    assert onsets_and_end(tmp_path / "media", 19, 20) == pytest.approx([20], abs=0.02)
    with pytest.raises(AudioError, match="pass the end"):
        onsets_and_end(tmp_path / "media", 30, 31)


def test_what_an_edit_list_hides_is_not_decoded(tmp_path):
    assert_times(media("mp4", beeps([0.2, 2, 6], 7), offset=-1), [1, 5], 6, tmp_path)


@pytest.mark.parametrize(("kind", "offset"), [("mkv", 500), ("ts", 5000), ("ts", 2**33 / 90_000 - 3)])
def test_a_clock_may_start_anywhere_and_wrap(kind, offset, tmp_path):
    assert_times(media(kind, beeps([1, 6], 7), offset=offset), [1, 6], 7, tmp_path)


@pytest.mark.parametrize(("kind", "offset"), [("ts", 0), ("ts", 9000), ("aac-ts", 0), ("mpg", 0), ("opus", 0)])
def test_joined_streams_run_on(kind, offset, tmp_path):
    content = media(kind, beeps([1], 5)) + media(kind, beeps([3], 5), offset=offset)
    assert_times(content, [1, 8], 10, tmp_path)


def test_after_a_join_the_sound_stays_with_its_picture(tmp_path):
    late = media("ts", beeps([1], 2), stamp=lambda time: time + 3, picture=5)
    assert_times(media("ts", beeps([1], 2), picture=5) + late, [1, 9], 10, tmp_path)


def test_one_damaged_timestamp_moves_nothing(tmp_path):
    content = bytearray(media("flv", beeps([1, 4], 5)))
    position = [packet.pos for packet in av.open(io.BytesIO(content)).demux(audio=0)][100]
    content[position + 4] += 1  # the high byte of a tag's milliseconds
    assert_times(bytes(content), [1, 4], 5, tmp_path)


@given(st.lists(st.tuples(st.floats(0.8, 1.9), st.floats(0, 3)), max_size=3), st.floats(-0.1, 0.1))
def test_any_gaps_and_drift_keep_the_clock(gaps, drift):
    def stamp(time):
        return time * (1 + drift) + sum(length for start, length in gaps if time > start)

    content = media("mkv", beeps([0.2, 2.2], 3), stamp=stamp, picture=0.04)
    *beep_starts, _ = onsets_and_end(content)
    # Drift may put a gap into a beep, so that it seems to begin twice.
    assert beep_starts[0] == pytest.approx(stamp(0.2), abs=0.08)
    assert next(time for time in beep_starts if time > 1.5) == pytest.approx(stamp(2.2), abs=0.11)


def test_a_huge_gap_takes_little_memory():
    def with_gap(seconds):
        return media("webm", beeps([0.5, 2], 3), stamp=lambda time: time + seconds * (time > 1.5))

    content = with_gap(3600)
    tracemalloc.start()
    starts = [segment.start for segment in read_segments(content)]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert starts == pytest.approx([0.5, 3602], abs=0.1)
    assert peak < 30e6
    with pytest.raises(AudioError, match="too long"):
        onsets_and_end(with_gap(10**6))


@pytest.mark.parametrize("kind", ["mp4", "mkv"])
@pytest.mark.parametrize("default", [0, 1])
def test_the_default_track_is_read(kind, default):
    content = media(kind, beeps([1], 3), beeps([2], 3), default=default)
    assert onsets_and_end(content) == pytest.approx([1 + default, 3], abs=0.1)


@pytest.mark.parametrize(
    ("format", "subtype"),
    [("WAV", "GSM610"), ("AIFF", "GSM610"), ("WAV", "G721_32"), ("AU", "G723_24"), ("WAV", "NMS_ADPCM_16")],
)
@pytest.mark.parametrize("start", [0.5, 61.25])
def test_a_span_of_a_codec_that_cannot_seek_is_a_slice_of_the_whole(format, subtype, start):
    content = encoded(beeps([1, 62], 64, 8000), 8000, format, subtype)
    whole, span = (np.concatenate([b.samples for b in decode(content, *times)]) for times in ((), (start, start + 2)))
    np.testing.assert_allclose(span, whole[round(start * 8000) :][:16_000], atol=1e-3)


@pytest.mark.parametrize(
    ("suffix", "format", "codec", "rate"),
    [
        ("avi", "avi", "libmp3lame", RATE),
        ("flv", "flv", "libmp3lame", 44_100),
        ("ts", "mpegts", "ac3", RATE),
        ("vob", "vob", "ac3", RATE),
        ("ac3", "ac3", "ac3", RATE),
        ("eac3", "eac3", "eac3", RATE),
        ("wv", "wv", "wavpack", RATE),
        ("tta", "tta", "tta", RATE),
        ("mp2", "mp2", "mp2", RATE),
        ("nut", "nut", "flac", RATE),
        ("wav", "wav", "g722", 16_000),
        ("g722", "g722", "g722", 16_000),
        ("sln", "s16le", "pcm_s16le", 8000),
    ],
)
def test_other_formats_are_found_and_read(suffix, format, codec, rate, tmp_path):
    path = save(tmp_path / f"a.{suffix}", ffmpeg_encoded(beeps([1, 5], 6, rate), rate, format, codec))
    assert find_audio(tmp_path) == [path]
    assert onsets_and_end(path) == pytest.approx([1, 5, 6], abs=0.1)
    assert onsets_and_end(path, 4.5, 5.8) == pytest.approx([5, 5.8], abs=0.1)


@pytest.mark.parametrize(("format", "codec"), [("mp3", "libmp3lame"), ("adts", "aac"), ("mpegts", "mp2")])
def test_rate_and_channels_may_change_midway(format, codec, tmp_path):
    second = np.stack([beeps([3], 4, 32_000)] * 2, axis=1)
    content = ffmpeg_encoded(beeps([1], 4), RATE, format, codec) + ffmpeg_encoded(second, 32_000, format, codec)
    assert_times(content, [1, 7], 8.05, tmp_path)
    for segment in read_segments(content, longest=4):
        pitches = np.abs(np.fft.rfft(segment.audio, 16_000)), np.abs(np.fft.rfft(chord(), 16_000))
        assert pitches[1][pitches[0].argmax()] > 0.8 * pitches[1].max()


def test_a_long_ogg_file_with_no_gap_has_exact_spans(tmp_path):
    # Sudden sounds make Vorbis change its block size, which FFmpeg's timestamps follow only roughly.
    samples = beeps(np.arange(0, 39, 0.7), 40, 16_000)
    path = save(tmp_path / "a.ogg", encoded(samples, 16_000, "OGG", "VORBIS"))
    (block,) = decode(path, 31, 33)
    np.testing.assert_array_equal(block.samples[:, 0], soundfile.read(path, dtype="float32")[0][496_000:528_000])


def test_a_track_that_appears_midway_is_no_error():
    content = media("ts", beeps([1], 9)) + media("ts", beeps([1], 2), beeps([], 2))
    assert onsets_and_end(content) == pytest.approx([1, 10, 11], abs=0.1)


def test_a_tag_that_is_not_utf_8_is_no_error():
    content = media("mp4", beeps([1], 2)).replace(b"Lavf", b"L\xe4\xff\xfe")
    assert not av.open(io.BytesIO(content)).metadata["encoder"].isascii()
    assert onsets_and_end(content) == pytest.approx([1, 2], abs=0.1)


def test_one_channel_is_read_alone():
    call = encoded(np.stack([chord(1), chord(2)], axis=1))
    for channel in 0, 1:
        (segment,) = read_segments(call, channel=channel)
        np.testing.assert_array_equal(segment.audio, chord(channel + 1))
    for channel in 2, -1:
        with pytest.raises(AudioError, match="no such channel"):
            list(read_segments(call, channel=channel))


@pytest.mark.parametrize("unlisted", [False, True])
def test_no_playlist_opens_a_file_or_an_address(unlisted, tmp_path, monkeypatch):
    if unlisted:  # as with a kind of playlist that a later FFmpeg adds
        monkeypatch.delitem(demuxing.OPTIONS, "format_whitelist")
    monkeypatch.chdir(tmp_path)
    real = save(tmp_path / "real.ts", media("aac-ts", beeps([0], 1)))
    hls = "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXT-X-MEDIA-SEQUENCE:0\n#EXTINF:1,\n{}\n#EXT-X-ENDLIST\n"
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"http://127.0.0.1:{server.getsockname()[1]}/real.ts"
        for text in "ffconcat version 1.0\nfile real.ts\n", hls.format(real), hls.format(address):
            for name in "list.m3u8", "list.gsm":
                with pytest.raises(AudioError):
                    load_clip(save(tmp_path / name, text.encode()))
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
