import json
import shutil

import huggingface_hub
import pytest
import torch
from safetensors.torch import load_file, save_file

from novadist.encoders.hub import resolve_name
from novadist.encoders.options import EncoderOptions
from novadist.errors import NovadistError
from tests.encoders.test_families import clips, load


@pytest.fixture
def copy(tiny_encoder, tmp_path):
    return shutil.copytree(tiny_encoder("wav2vec2"), tmp_path / "encoder")


def test_the_papers_encoders_have_names():
    assert [resolve_name(name) for name in ("voc2vec", "WavLM", "wav2vec2", "MMS")] == [
        "alkiskoudounas/voc2vec",
        "microsoft/wavlm-base-plus",
        "facebook/wav2vec2-base",
        "facebook/mms-1b",
    ]


@pytest.mark.parametrize(
    ("layers", "numbers"), [("1", (1,)), ("1.0", (12,)), (["0.5", 3, 6], (3, 6)), ([0.01, 0.7], (1, 8))]
)
def test_layers_by_number_or_fraction(layers, numbers):
    assert EncoderOptions(layers=layers).layer_numbers(12) == numbers


def test_an_old_pytorch_bin_checkpoint_loads(copy):
    expected = load(copy)(clips())[0]
    old_names = {"parametrizations.weight.original0": "weight_g", "parametrizations.weight.original1": "weight_v"}
    weights = load_file(copy / "model.safetensors")
    for new, old in old_names.items():
        weights = {name.replace(new, old): tensor for name, tensor in weights.items()}
    torch.save(weights, copy / "pytorch_model.bin")
    (copy / "model.safetensors").unlink()
    assert torch.equal(load(copy)(clips())[0], expected)


@pytest.mark.parametrize(
    "lost", ["layers.1.attention.k_proj.weight", "layers.0.attention.v_proj.bias", "conv_layers.2"]
)
def test_a_missing_weight_is_an_error_and_not_a_random_one(copy, lost):
    weights = load_file(copy / "model.safetensors")
    save_file({name: tensor for name, tensor in weights.items() if lost not in name}, copy / "model.safetensors")
    with pytest.raises(NovadistError, match="lacks 1 of the weights"):
        load(copy)


def test_a_cut_file_is_an_error(copy):
    (copy / "model.safetensors").write_bytes((copy / "model.safetensors").read_bytes()[:5000])
    with pytest.raises(NovadistError, match="cannot be read"):
        load(copy)


def test_another_kind_of_model_is_refused(copy):
    (copy / "config.json").write_text(json.dumps({"model_type": "bert"}))
    with pytest.raises(NovadistError, match="of type bert"):
        load(copy)


def test_a_layer_past_the_depth_is_refused(copy):
    with pytest.raises(NovadistError, match=r"layer 4, .* has 3 layers"):
        load(copy, layers=4)


def test_a_failed_download_says_what_to_do(monkeypatch):
    def unreachable(*arguments, **keywords):
        raise ConnectionError("no route")

    monkeypatch.setattr(huggingface_hub, "snapshot_download", unreachable)
    with pytest.raises(NovadistError, match=r"(?s)nobody/nothing.*no route.*encoder.name=FOLDER"):
        load("nobody/nothing")
