"""Lookups by audio give a clip's own frames, at a cost that does not depend on the rest of the cache."""

import hashlib
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from novadist.data import catalogue as module
from novadist.data.catalogue import CLIP, Catalogue, Located
from novadist.data.clips import Windows
from novadist.data.features import FeatureKind
from novadist.data.options import DataOptions
from novadist.encoders.options import EncoderOptions
from novadist.encoders.pretrained import describe


@pytest.fixture(scope="module")
def kind(tiny_encoder):
    spec = describe(EncoderOptions(name=str(tiny_encoder("wav2vec2"))))
    return FeatureKind(spec, spec.digest, torch.float32, Windows(1))


def clips_numbered(numbers):
    return np.array([(hashlib.md5(b"%d" % n).hexdigest(), 4000 + n * 997 % 30_000) for n in numbers], CLIP)


def frames_for(kind, clips):
    sizes = kind.clip_bytes(clips["samples"]).tolist()
    return [hashlib.shake_128(checksum).digest(size) for checksum, size in zip(clips["checksum"], sizes, strict=True)]


def store(catalogue, numbers):
    clips = clips_numbered(numbers)
    entry, frames = catalogue.entry(clips), frames_for(catalogue.kind, clips)
    catalogue.add(clips)
    for chunk in range(len(entry.sizes)):
        with entry.writing(chunk) as append:
            append(b"".join(frames[row] for row in entry.rows(chunk)))


NUMBERS = st.lists(st.integers(0, 80), min_size=1, max_size=60)


@given(entries=st.lists(NUMBERS, max_size=4), asked=NUMBERS)
def test_each_stored_clip_gives_its_own_frames_and_no_other_any(kind, tmp_path_factory, entries, asked):
    catalogue = Catalogue(DataOptions(cache_dir=tmp_path_factory.mktemp("cache")), kind, "")
    for numbers in entries:
        store(catalogue, numbers)
    clips, stored = clips_numbered(asked), set().union(*entries)
    expected = [frames if n in stored else None for n, frames in zip(asked, frames_for(kind, clips), strict=True)]
    assert list(map(Located(catalogue, clips).read, range(len(asked)))) == expected


def test_another_length_augmentation_or_arithmetic_finds_nothing(kind, tmp_path):
    options, clips = DataOptions(cache_dir=tmp_path), clips_numbered(range(9))
    store(Catalogue(options, kind, ""), range(10))
    assert Located(Catalogue(options, kind, ""), clips).found.all()
    assert not Located(Catalogue(options, kind, " with noise"), clips).found.any()
    assert not Located(Catalogue(options, replace(kind, int8=True), ""), clips).found.any()
    clips["samples"] += 1
    assert not Located(Catalogue(options, kind, ""), clips).found.any()


def test_every_addition_is_found_and_unrelated_entries_are_not_opened(kind, tmp_path, monkeypatch):
    catalogue, opened, read = Catalogue(DataOptions(cache_dir=tmp_path), kind, ""), [], module._read
    store(catalogue, range(1000))
    for first in range(1000, 1200, 10):
        store(catalogue, range(first, first + 10))
    monkeypatch.setattr(module, "_read", lambda file: opened.append(file) or read(file))

    def look():
        opened.clear()
        assert Located(catalogue, clips_numbered(range(1300))).found.tolist() == [True] * 1200 + [False] * 100
        return list(opened)

    before = look()
    for first in range(2000, 2100, 5):
        store(catalogue, range(first, first + 5))
    assert look() == before
    assert len(before) < 150
