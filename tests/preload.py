"""Imported once by the process that forks the ranks, so that each of them need not."""

import os

os.environ["DS_ACCELERATOR"] = "cpu"

from transformers import AutoModel, Wav2Vec2Model, WavLMModel  # noqa: F401

import novadist.adaptation.transport
import novadist.training.engines.zero
import novadist.training.trainer  # noqa: F401
