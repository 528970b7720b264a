"""Loss curves and stored tensors' names against recorded ones, so that no change moves either unnoticed.

After a change that is meant to, record them again: `NOVADIST_RECORD=1 pytest tests/training/test_golden.py`.
"""

import json
import os
from pathlib import Path

import pytest
from safetensors.torch import load_file

from novadist.runtime.launch import check, launch
from novadist.training.config import load_config

GOLDEN = Path(__file__).with_name("golden")
RUNS = {
    "default": (None, "whisper"),
    "finetune": ("finetune", "whisper"),
    "paper": ("paper", "wav2vec2"),
    "adversarial": ("adversarial", "wavlm"),
}


@pytest.mark.parametrize("name", RUNS)
def test_the_losses_are_the_recorded_ones(name, small_run, tiny_encoder, tmp_path):
    recipe, family = RUNS[name]
    # Dropout's masks come from whichever generator is fastest, which is no part of a result.
    more = (f"encoder.name={tiny_encoder(family)}", "encoder.dropout=0", "train.epochs=4")
    launch(check(load_config(recipe, small_run(tmp_path / "run", *more))))
    rows = map(json.loads, (tmp_path / "run" / "metrics.jsonl").read_text().splitlines())
    curves = [{key: value for key, value in row.items() if "loss" in key or key == "gradient_norm"} for row in rows]
    files = [*tmp_path.glob("run/checkpoints/*/*.safetensors"), *tmp_path.glob("run/model/*.safetensors")]
    tensors = sorted({key for file in files for key in load_file(file)})
    if os.environ.get("NOVADIST_RECORD"):
        (GOLDEN / f"{name}.txt").write_text("".join(key + "\n" for key in tensors))
        (GOLDEN / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in curves))
    assert tensors == (GOLDEN / f"{name}.txt").read_text().splitlines()
    recorded = list(map(json.loads, (GOLDEN / f"{name}.jsonl").read_text().splitlines()))
    assert len(curves) == len(recorded) >= 12
    for step, (found, expected) in enumerate(zip(curves, recorded, strict=True), 1):
        assert found == pytest.approx(expected, rel=2e-3, abs=1e-5), f"step {step}"
