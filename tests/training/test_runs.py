"""Whole runs in this process."""

import json
import shutil

import pytest
import torch
import webdataset
from safetensors.torch import load_file
from sklearn import metrics

from novadist.cli.main import main
from novadist.preparation.prepare import PrepareOptions, prepare
from novadist.training.run_folder import read_metrics
from tests.training.helpers import contents, same, weights


def train(overrides, recipe="paper"):
    assert main(["train", "--config", recipe, "encoder.freeze=true", *overrides]) == 0


@pytest.mark.parametrize("weight", ["adapt.transport_weight", "adapt.label_weight", "train.codebook_weight"])
def test_each_loss_weight_changes_the_gradient(small_run, tmp_path, weight):
    moments = []
    for value in (0, 1, 2):
        train(small_run(tmp_path / str(value), "train.max_steps=1", "train.clip_norm=1e9", f"{weight}={value}"))
        stored = load_file(tmp_path / str(value) / "checkpoints" / "step-000000001" / "exp_avg.safetensors")
        moments.append(stored["head.projection.weight"])  # after one step, a tenth of the gradient
    own = moments[1] - moments[0]
    assert own.norm() > 1e-3 * moments[0].norm()
    assert (moments[2] - moments[1] - own).norm() < 1e-3 * own.norm()


@pytest.mark.parametrize("freeze", ["true", "false"])
def test_cached_features_and_streamed_audio_give_the_same_run(small_run, tmp_path, freeze):
    for name, limit in (("cached", 1), ("streamed", 1e-6)):
        cache = [f"data.cache_dir={tmp_path / f'{name}-cache'}", f"data.cache_limit_gb={limit}"]
        train(small_run(tmp_path / name, *cache, f"encoder.freeze={freeze}", "data.max_seconds=0.7"))
    assert list((tmp_path / "cached-cache").rglob("*.frames"))
    assert not list((tmp_path / "streamed-cache").rglob("*.frames"))
    losses = [[row["loss"] for row in read_metrics(tmp_path / name)] for name in ("cached", "streamed")]
    assert losses[0] == pytest.approx(losses[1], rel=1e-5)


def test_the_cache_is_reused_mended_and_never_confused(small_run, tmp_path, tiny_encoder):
    def chunks_after(name, *more):
        train(small_run(tmp_path / name, f"data.cache_dir={tmp_path / 'cache'}", "train.max_steps=2", *more))
        return {path: path.stat().st_mtime_ns for path in (tmp_path / "cache").rglob("*.frames")}

    first = chunks_after("first")
    assert chunks_after("reused", "seed=1", "model.curvature=2", "encoder.dropout=0.2") == first
    next(iter(first)).write_bytes(b"cut")
    chunks_after("mended")
    assert same(weights(tmp_path / "mended"), weights(tmp_path / "first"))
    changes = ["encoder.layers=1", "encoder.level=true", "encoder.pool_frames=3", "data.max_seconds=0.5"]
    for count, change in enumerate([*changes, "train.precision=bf16", f"encoder.name={tiny_encoder('mms')}"], start=2):
        assert len(chunks_after(f"other{count}", change)) == count * len(first), change


def test_fine_tuning_moves_the_transformer_and_never_the_front_end(small_run, tmp_path):
    train(small_run(tmp_path / "frozen", "train.max_steps=2"))
    train(small_run(tmp_path / "tuned", "train.max_steps=2", "encoder.freeze=false"))
    frozen, tuned = weights(tmp_path / "frozen"), weights(tmp_path / "tuned")
    for name in (name for name in frozen if name.startswith("encoder.")):
        assert torch.equal(frozen[name], tuned[name]) == name.startswith("encoder.front_end."), name


def test_the_schedule_rises_then_falls_by_a_cosine(small_run, tmp_path):
    from transformers import get_cosine_schedule_with_warmup

    train(small_run(tmp_path, "train.epochs=4"))
    oracle = get_cosine_schedule_with_warmup(torch.optim.SGD([torch.zeros(1)]), 2, 20).lr_lambdas[0]
    rates = [row["learning_rate"] / 1e-4 for row in read_metrics(tmp_path)]
    assert rates == pytest.approx([0.5, 1, *map(oracle, range(2, 20))])


def test_evaluation_counts_every_clip_once_and_agrees_with_scikit_learn(small_run, corpora, tmp_path, capsys):
    train(
        small_run(tmp_path, "train.learning_rate=0.02", "train.epochs=6", "adapt.method=none", "data.max_seconds=0.6")
    )
    capsys.readouterr()
    assert main(["evaluate", str(tmp_path / "model"), str(corpora / "speech"), "--json"]) == 0
    scores = json.loads(capsys.readouterr().out)

    shards = webdataset.WebDataset(sorted(map(str, (corpora / "speech").rglob("*.tar"))), shardshuffle=False)
    truth = {str(corpora / "raw/speech" / s["json"]["path"]): s["json"]["label"] for s in shards.decode(only="json")}
    assert main(["predict", str(tmp_path / "model"), *truth, "--format", "jsonl"]) == 0
    predicted = [json.loads(line)["label"] for line in capsys.readouterr().out.splitlines()]
    assert len(set(predicted)) > 1
    assert scores["clips"] == len(truth) == sum(map(sum, scores["confusion"])) == 25
    assert scores["ua"] == pytest.approx(metrics.balanced_accuracy_score(list(truth.values()), predicted))
    assert scores["wa"] == pytest.approx(metrics.accuracy_score(list(truth.values()), predicted))
    assert scores["macro_f1"] == pytest.approx(metrics.f1_score(list(truth.values()), predicted, average="macro"))
    assert json.loads((tmp_path / "summary.json").read_text())["scores"][0]["confusion"] == scores["confusion"]


def test_what_training_saw_is_not_scored(small_run, corpora, tmp_path, capsys):
    train(small_run(tmp_path, "train.max_steps=1", f"data.target={corpora / 'bursts'}", "data.source_split=train"))
    assert "leaves out 40 clips whose labels training saw" in capsys.readouterr().out
    for dataset, counts in (("bursts", (10, 40)), ("speech", (25, 0))):
        main(["evaluate", str(tmp_path / "model"), str(corpora / dataset), "--json"])
        found = json.loads(capsys.readouterr().out)
        assert (found["clips"], found["clips_also_in_source"]) == counts


def test_an_existing_run_is_never_overwritten(small_run, tmp_path, capsys):
    train(small_run(tmp_path, "train.max_steps=2"))
    before = contents(tmp_path)
    train(small_run(tmp_path, "train.max_steps=2"))
    assert "finished already" in capsys.readouterr().err
    assert main(["train", "--config", "paper", *small_run(tmp_path, "train.max_steps=2", "encoder.freeze=1", "seed=5")])
    assert "seed: was 0, now 5" in capsys.readouterr().err
    assert contents(tmp_path) == before


def test_divergence_stops_the_run_with_its_cause(small_run, tmp_path, capsys):
    assert main(["train", *small_run(tmp_path, "train.learning_rate=1e30", "model.geometry=euclidean")]) == 1
    assert "diverged at step" in capsys.readouterr().err
    assert not (tmp_path / "model").exists()


@pytest.fixture(scope="module")
def odd(corpora, tmp_path_factory):
    folder = tmp_path_factory.mktemp("odd")
    prepare(corpora / "raw" / "bursts", folder / "unlabelled", PrepareOptions(corpus="unlabelled"))
    prepare(corpora / "raw/bursts/manifest.csv", folder / "lacking", PrepareOptions(classes=("anger", "fear", "awe")))
    shutil.copytree(corpora / "raw" / "speech", folder / "occupied")
    return folder


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.epoch=1", "train.epoch"),
        ("data.source={odd}/nowhere", "data.source: The dataset folder {odd}/nowhere does not exist"),
        ("data.target={odd}/occupied", "novadist prepare"),
        ("data.target=null", "needs data.target=DIR"),
        ("data.source={odd}/unlabelled", "has no labels"),
        ("data.source={odd}/lacking", "no clips of the class awe"),
        ("cluster.workers=9999", "cluster.workers=9999 needs a core each"),
        ("train.accumulate=11", "more than a batch has clips"),
        ("encoder.name=wisper", "encoder.name=wisper"),
        ("encoder.layers=9", "has 3 layers"),
        ("run.dir={odd}/occupied", "already exists and is not a run"),
    ],
)
def test_a_mistake_fails_before_ray_starts(small_run, odd, tmp_path, capsys, monkeypatch, override, message):
    monkeypatch.setattr("ray.init", lambda **_: pytest.fail("Ray was started"))
    assert main(["train", *small_run(tmp_path / "run", "cluster.launcher=ray", override.format(odd=odd))]) == 1
    assert message.format(odd=odd) in capsys.readouterr().err
    assert not (tmp_path / "run").exists()
