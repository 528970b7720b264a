import functools
import os

import pytest
import torch
from huggingface_hub import constants
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _private_surroundings(tmp_path_factory):
    """Tests keep out of the user's feature cache and cluster. Their models are too small to gain from threads."""
    os.environ["NOVADIST_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["HF_ASSETS_CACHE"] = constants.HF_ASSETS_CACHE = str(tmp_path_factory.mktemp("assets"))
    for name in ("RAY_ADDRESS", "NOVADIST_CONFIG"):
        os.environ.pop(name, None)
    torch.set_num_threads(1)


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory):
    from tests.tiny_encoders import save_tiny_encoder

    return functools.cache(lambda name: save_tiny_encoder(name, tmp_path_factory.mktemp(name)))


@pytest.fixture(scope="session")
def corpora(tmp_path_factory):
    """A folder of synthetic audio in raw/bursts and raw/speech, prepared as bursts and speech."""
    from novadist.preparation.prepare import prepare
    from novadist.preparation.synthetic import write_corpus

    folder = tmp_path_factory.mktemp("corpora")
    prepare(write_corpus(folder / "raw" / "bursts", speech=False, speakers=5, takes=2), folder / "bursts")
    prepare(write_corpus(folder / "raw" / "speech", speech=True, speakers=5, takes=1), folder / "speech")
    return folder


@pytest.fixture(scope="session")
def small_run(corpora, tiny_encoder):
    """The overrides of a run that takes a second, to which a test adds its own."""

    def overrides(folder, *more):
        return [
            f"data.source={corpora / 'bursts'}",
            f"data.target={corpora / 'speech'}",
            f"run.dir={folder}",
            f"encoder.name={tiny_encoder('wav2vec2')}",
            "cluster.launcher=inprocess",
            "cluster.device=cpu",
            "model.width=10",
            "model.bottleneck=7",
            "model.codebook_size=11",
            "train.precision=fp32",
            "train.batch_size=10",
            "train.epochs=2",
            *more,
        ]

    return overrides
