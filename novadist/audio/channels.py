"""Whether a recording's channels hold different voices, as the two sides of a call do, or are ordinary stereo.

Spectra tell whether two channels carry the same sound, whatever the delay, phase or room. Levels tell whose it is.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from novadist.audio.blocks import SAMPLE_RATE, Block, Decoder
from novadist.audio.frames import HOP, around, decibels, frames_in, power_spectra, with_context
from novadist.audio.segments import resample
from novadist.audio.voice import CONTEXT_FRAMES, Activity, detect

WINDOW = 1024
TELEPHONE_BAND = slice(250 * WINDOW // SAMPLE_RATE, 3400 * WINDOW // SAMPLE_RATE)
ECHO_FRAMES = frames_in(0.5)
SAME_WAVEFORM = 0.99
# The similarity of two spectra that makes them the same sound, and the share of frames that must have it.
# Two voices at once reach about 0.15, and one voice at two places in a hall 0.55.
SAME_SOUND, SAME_SHARE = 0.35, 0.35
# Channels closer than this are equally loud.
EQUAL_DB = 5
# A sound this far above what leaks in from the other channels is the channel's own.
OWN_DB = 7
LEAST_FRAMES = frames_in(0.4)


class _Channels(NamedTuple):
    """Each is (channels, frames)."""

    voice: np.ndarray
    level: np.ndarray
    band_level: np.ndarray
    """In the telephone band, which any two microphones share."""
    same: np.ndarray
    """Whether the other channels carry the same sound."""


def separate_sides(decoder: Decoder) -> list[Activity]:
    """What each channel holds of its own, without crosstalk and echo. Empty if the channels are to be mixed.

    The whole recording is read, since one side may be silent or on hold for most of it.
    """
    if not _waveforms_differ(decoder()):
        return []
    pieces = [
        [values[:, kept] for values in _measure(audio.T)]
        for audio, kept in with_context(resample(decoder(), mix=False), CONTEXT_FRAMES)
    ]
    channels = _Channels(*(np.concatenate(values, axis=1) for values in zip(*pieces, strict=True)))
    sides = [_side(channels, number) for number in range(len(channels.voice))]
    return [activity for activity, _ in sides] if sum(is_own for _, is_own in sides) > 1 else []


def _waveforms_differ(blocks: Iterable[Block]) -> bool:
    """A quick look, which spares the voice detector mono, copies of one channel, and dead channels."""
    products = None
    for samples, _ in blocks:
        if samples.shape[1] == 1 or (products is not None and samples.shape[1] != len(products)):
            return False
        centred = np.ascontiguousarray(samples.T, np.float64)
        with np.errstate(all="ignore"):  # samples that are no numbers are refused later
            centred -= centred.sum(1, keepdims=True) / max(1, len(samples))
        products = np.einsum("an,bn->ab", centred, centred) + (0 if products is None else products)
    if products is None:
        return False
    energy = np.diag(products)
    return bool((products**2 < SAME_WAVEFORM**2 * np.outer(energy, energy)).any())


def _measure(audio: np.ndarray) -> _Channels:
    voice, level = map(np.stack, zip(*map(detect, audio), strict=True))
    power = np.stack([power_spectra(channel, WINDOW, HOP)[:, TELEPHONE_BAND] for channel in audio])
    # Less their envelope, which all voices have much alike, the spectra keep the harmonics.
    harmonics = np.sqrt(power)
    harmonics -= np.einsum("ctfk->ctf", around(harmonics, 4)) / 9
    others = [np.delete(harmonics, number, axis=0).sum(0) for number in range(len(audio))]
    same = np.stack([_similarity(*pair) > SAME_SOUND for pair in zip(harmonics, others, strict=True)])
    return _Channels(voice, level, decibels(power.sum(2)), same)


def _similarity(own: np.ndarray, other: np.ndarray) -> np.ndarray:
    """The cosine between two spectrograms (frames, bins) over half a second around each frame, at the best delay."""

    def summed(values: np.ndarray) -> np.ndarray:
        return around(values.astype(np.float64), 8).sum(-1)

    products = summed(np.einsum("tf,ftd->dt", own, around(other.T, ECHO_FRAMES)))
    own_energy, other_energy = (summed(np.einsum("tf,tf->t", spectra, spectra)) for spectra in (own, other))
    return (products / np.sqrt(own_energy * around(other_energy, ECHO_FRAMES).T + 1e-30)).max(0)


def _side(channels: _Channels, number: int) -> tuple[Activity, bool]:
    """One channel without what leaks into it, and whether enough is left for it to be a side of its own."""
    voice, level, own, same = (values[number] for values in channels)
    others = np.delete(channels.band_level, number, axis=0).max(0)
    others_speak = _peak(np.delete(channels.voice, number, axis=0).max(0))
    difference = _peak(own) - _peak(others)

    def is_shared(frames: np.ndarray) -> bool:
        return bool(frames.any() and same[frames].mean() > SAME_SHARE)

    leak, in_all = np.zeros_like(voice), np.zeros_like(voice)
    if is_shared(equal := voice & others_speak & (abs(difference) <= EQUAL_DB)):
        in_all = equal
    clearly_own = voice & ~in_all
    if is_shared(fainter := voice & others_speak & (difference < -EQUAL_DB)):
        gain = np.median(difference[fainter & same])
        # Where this channel is the louder, the others hold only its leak.
        leak = around(own, 3).max(-1) < _peak(np.where(others > own, others, -np.inf)) + gain + OWN_DB
        clearly_own &= ~leak & (difference > gain + OWN_DB)

    speaks = clearly_own.sum() >= max(LEAST_FRAMES, 0.03 * (voice & leak).sum(), 0.25 * in_all.sum())
    # Hold music would be mixed into the other side's voice.
    on_hold = others_speak.any() and not is_shared(others_speak)
    on_hold = on_hold and (own > np.median(_peak(others)[others_speak]) - 25).sum() >= frames_in(1)
    return Activity(voice & ~leak, np.where(leak, decibels(np.zeros_like(level)), level)), bool(speaks or on_hold)


def _peak(values: np.ndarray) -> np.ndarray:
    """The highest value within the reach of an echo."""
    return around(values, ECHO_FRAMES).max(-1)
