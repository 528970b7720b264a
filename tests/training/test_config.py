import pytest

from novadist.errors import NovadistError
from novadist.training.config import KEYS, describe_key, load_config, recipe_names


def from_text(tmp_path, text, *overrides):
    (tmp_path / "mine.yaml").write_bytes(text.encode())
    return load_config(str(tmp_path / "mine.yaml"), overrides)


@pytest.mark.parametrize("name", recipe_names())
def test_each_recipe_survives_being_saved(name, tmp_path):
    config = load_config(name, ["run.dir=001", "data.source=[a, b c]"])
    assert from_text(tmp_path, config.as_yaml()) == config


def test_paper_has_the_papers_figures():
    expected = {"train.epochs": 30, "train.warmup": 0.1, "train.batch_size": 16, "train.weight_decay": 0.01}
    expected |= {"train.encoder_learning_rate": 3e-5, "train.learning_rate": 1e-4, "train.clip_norm": 1.0}
    expected |= {"model.curvature": 1.0, "model.width": 256, "model.bottleneck": 128, "model.codebook_size": 256}
    expected |= {"model.commitment": 0.25, "train.codebook_weight": 1.0, "adapt.epsilon": 0.05, "adapt.iterations": 50}
    expected |= {"adapt.transport_weight": 1.0, "adapt.label_weight": 1.0, "encoder.freeze": False}
    assert expected.items() <= load_config("paper").flat().items()


def test_fine_tuning_takes_smaller_batches_unless_told():
    chosen = [[], ["encoder.freeze=false"], ["encoder.freeze=false", "train.batch_size=128"]]
    assert [load_config(None, overrides).train.batch_size for overrides in chosen] == [128, 32, 128]


def test_every_key_is_explained():
    assert [key for key in KEYS if not describe_key(key)] == []


def test_yaml_means_what_it_looks_like(tmp_path):
    text = "\ufeffextends: paper\r\nencoder:\r\n  freeze: no\r\n  layers: [1, 1.0]\r\nzero:\r\n"
    text += "train.learning_rate: 3e-5\r\nadapt: {method: none}\r\nrun: {dir: 007}\r\n"
    config = from_text(tmp_path, text, "seed=4")
    assert (config.train.learning_rate, config.encoder.freeze, config.adapt.method) == (3e-5, False, "none")
    assert (config.run.dir.name, config.seed, config.encoder.name) == ("007", 4, "voc2vec")
    assert config.encoder.layer_numbers(12) == (1, 12)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.epoch=3", "Unknown key train.epoch. Did you mean train.epochs"),
        ("epochs=3", "Did you mean train.epochs"),
        ("train=3", "Unknown key train"),
        ("train.epochs=three", "train.epochs=three"),
        ("train.epochs=0", "train.epochs=0"),
        ("train.learning_rate=nan", "train.learning_rate=nan"),
        ("train.precision=fp16", "train.precision=fp16.*bf16"),
        ("zero.stage=4", "zero.stage=4"),
        ("adapt.method=magic", "adapt.method=magic.*none"),
        ("encoder.layers=1.5", "encoder.layers=1.5"),
        ("encoder.layers=[1,,]", "not valid YAML"),
        ("seed", "Expected key=value"),
        ("data.target=", "Expected key=value"),
    ],
)
def test_a_mistake_is_named(override, message):
    with pytest.raises(NovadistError, match=message):
        load_config(None, [override])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed: 1\nseed: 2\n", "duplicate key"),
        ("train.epochs: 1\ntrain:\n  epochs: 2\n", "train.epochs is given twice"),
        ("- seed\n", "key: value"),
        ("extends: mine.yaml\n", "extends itself"),
        ("extends: papr\n", "neither a file nor one of"),
    ],
)
def test_a_bad_file_is_refused(tmp_path, text, message):
    with pytest.raises(NovadistError, match=message):
        from_text(tmp_path, text)


def test_a_recipes_name_may_have_capitals(tmp_path):
    assert from_text(tmp_path, "extends: Paper") == load_config("PAPER") == load_config("paper")
