"""No command encodes a clip twice, and the cache changes no result. The tests count what reaches the encoder."""

import errno
import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
import torch
from safetensors.torch import load_file, save_file

import novadist
from novadist.cli.main import main
from novadist.data.dataset import Dataset, NoisyDataset
from novadist.encoders.encoder import Encoder
from novadist.inference import cached
from novadist.inference.recogniser import Recogniser
from tests.training.helpers import prepared, printed, rows_of, same, train, weights, write_rows
from tests.training.test_cache import chunks_in, refuse_writes

SOURCE, TARGET = 50, 25


@pytest.fixture(scope="module")
def first(small_run, tmp_path_factory):
    """A finished run, and its cache."""
    folder = tmp_path_factory.mktemp("first")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NOVADIST_CACHE", str(folder / "cache"))
        train(small_run(folder / "run", "train.max_steps=2"))
    return SimpleNamespace(run=folder / "run", model=folder / "run" / "model", cache=folder / "cache")


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NOVADIST_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def warm(first, cache):
    return shutil.copytree(first.cache, cache)


@pytest.fixture
def encoded(first, monkeypatch):
    """A function that gives the windows that encoders have seen since its last call."""
    seen, front = [], Encoder.front
    monkeypatch.setattr(Encoder, "front", lambda self, windows: seen.extend(map(len, windows)) or front(self, windows))

    def count():
        found = len(seen)
        seen.clear()
        return found

    return count


@pytest.fixture
def predicted(capsys):
    def run(model, *audio):
        lines = printed(capsys, "predict", model, *audio, "--format", "jsonl", "--tokens").splitlines()
        return list(map(json.loads, lines))

    return run


@pytest.fixture
def uncached(predicted):
    def run(*arguments):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Recogniser, "_cache", lambda _: None)
            return predicted(*arguments)

    return run


def assert_same_rows(found, expected):
    assert len(found) == len(expected) > 0
    for row, other in zip(found, expected, strict=True):
        assert row == other | {"probabilities": pytest.approx(other["probabilities"], abs=1e-4)}


def test_after_training_no_command_encodes_or_loads(first, warm, corpora, encoded, predicted, uncached, capsys):
    speech = corpora / "speech"
    expected = uncached(first.model, speech)
    assert encoded() == TARGET
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Recogniser, "load_encoder", lambda _: pytest.fail("the encoder was loaded"))
        assert_same_rows(predicted(first.run, speech), expected)
        scores = json.loads(printed(capsys, "evaluate", first.model, speech, "--json"))
        printed(capsys, "predict", first.model, speech, "--summary")
        printed(capsys, "suggest", first.model, speech, "-n", 5)
    model = novadist.load(first.model)
    assert model.evaluate(speech) == scores
    assert [row.label for row in model.predict(speech)] == [row["label"] for row in expected]
    assert (encoded(), chunks_in(warm)) == (0, chunks_in(first.cache))


def test_later_rounds_encode_nothing(first, warm, corpora, encoded, predicted, uncached, capsys, tmp_path):
    speech, model = corpora / "speech", first.model
    answers = [{"path": row["path"], "label": row["label"]} for row in rows_of(corpora, "speech")[:6]]
    keys = [f"data.target={speech}", f"data.labels={write_rows(tmp_path / 'labels.csv', answers)}"]
    keys += ["cluster.launcher=inprocess", "train.precision=fp32", "train.max_steps=2", "train.batch_size=10"]
    for name in ("second", "third"):
        train([*keys, f"train.start_from={model}", f"run.dir={tmp_path / name}"])
        model = tmp_path / name / "model"
        assert len(printed(capsys, "suggest", model, speech, "-n", 5).splitlines()) == 1 + 5 + 6
    found = predicted(model, speech)
    assert encoded() == 0
    assert_same_rows(found, uncached(model, speech))


def test_training_takes_what_the_commands_left(first, cache, corpora, small_run, encoded, predicted, capsys, tmp_path):
    heldout = int(Dataset(corpora / "speech").is_heldout.sum())
    for expected in (heldout, 0):
        printed(capsys, "evaluate", first.model, corpora / "speech", "--split", "heldout")
        assert encoded() == expected
    predicted(first.model, corpora / "speech", corpora / "bursts")
    assert encoded() == SOURCE + TARGET - heldout
    train(small_run(tmp_path / "run", "train.max_steps=2"))
    assert encoded() == 0
    torch.testing.assert_close(weights(tmp_path / "run"), weights(first.run), atol=2e-3, rtol=2e-3)


@pytest.mark.parametrize("seconds", [8, 0.7])
def test_a_grown_dataset_costs_its_new_clips(
    cache, corpora, small_run, encoded, uncached, predicted, tmp_path, seconds
):
    def run(name, rows, *more):
        target = prepared(tmp_path / "growing", rows)
        train(
            small_run(
                tmp_path / name, f"data.target={target}", f"data.max_seconds={seconds}", "train.max_steps=2", *more
            )
        )
        return target

    def windows(paths):
        dataset = Dataset(tmp_path / "growing")
        names = [path.rpartition("/")[2] for path in dataset.column("path")]
        return int(
            np.ceil(dataset.samples / 16_000 / seconds)[np.isin(names, [row["path"].name for row in paths])].sum()
        )

    rows = rows_of(corpora, "speech")
    run("small", [row for number, row in enumerate(rows) if number % 8 > 1])
    encoded()
    run("larger", [row for number, row in enumerate(rows) if number % 8])
    assert encoded() == windows(rows[1::8]) >= 3
    found = predicted(tmp_path / "larger", grown := prepared(tmp_path / "growing", rows[::-1]))
    assert encoded() == windows(rows[::8]) >= 4
    run("largest", rows)
    assert encoded() == 0
    run("streamed", rows, "data.cache_limit_gb=0")
    torch.testing.assert_close(weights(tmp_path / "largest"), weights(tmp_path / "streamed"), atol=2e-3, rtol=2e-3)
    assert_same_rows(found, uncached(tmp_path / "larger", prepared(grown, rows[::-1])))


def test_a_fine_tuned_model_gets_only_its_own(first, warm, corpora, small_run, encoded, predicted, uncached, tmp_path):
    for seed in (0, 1):
        tuned = tmp_path / f"tuned{seed}"
        train(small_run(tuned, "encoder.freeze=false", "train.max_steps=2", "adapt.keep_better=false", f"seed={seed}"))
        expected, _ = uncached(tuned, corpora / "speech"), encoded()
        for count in (TARGET, 0):
            assert_same_rows(predicted(tuned, corpora / "speech"), expected)
            assert encoded() == count
    train(small_run(tmp_path / "from-tuned", f"train.start_from={tuned}", "train.max_steps=1"))
    assert encoded() == SOURCE
    train(small_run(tmp_path / "pretrained", "train.max_steps=2"))
    assert same(weights(tmp_path / "pretrained"), weights(first.run))


def change_encoder(model):
    tensors = {name: tensor.clone() for name, tensor in load_file(model / "weights.safetensors").items()}
    tensors["encoder.context.transformer.blocks.0.down.weight"] *= -1
    (model / "weights.safetensors").unlink()
    save_file(tensors, model / "weights.safetensors")


@pytest.mark.parametrize("change", ["weights", "precision", "noise"])
def test_other_weights_precision_or_noise_miss(first, warm, corpora, encoded, tmp_path, monkeypatch, change):
    model, dataset = shutil.copytree(first.model, tmp_path / "model"), Dataset(corpora / "speech")
    if change == "weights":
        change_encoder(model)
    elif change == "precision":
        monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": True})
        (model / "model.json").write_text((model / "model.json").read_text().replace('"fp32"', '"bf16"'))
    else:
        dataset = NoisyDataset(dataset.path, 10)
    scores = [novadist.load(model, "cpu").evaluate(dataset) for _ in range(2)]
    assert (encoded(), scores[0]) == (TARGET, scores[1])


def test_a_model_replaced_after_loading_fills_no_entry_of_its_successor(first, cache, corpora, encoded, tmp_path):
    model = novadist.load(shutil.copytree(first.model, tmp_path / "model"))
    change_encoder(tmp_path / "model")
    model.evaluate(corpora / "speech")
    novadist.load(tmp_path / "model").evaluate(corpora / "speech")
    assert encoded() == 2 * TARGET


def test_raw_audio_is_never_cached_and_quiet_clips_stay_silence(
    first, cache, corpora, encoded, predicted, uncached, tmp_path
):
    rows = rows_of(corpora, "speech")[:3]
    soundfile.write(tmp_path / "hiss.wav", np.random.default_rng(0).normal(0, 1e-3, 32_000), 16_000)
    dataset = prepared(tmp_path / "quiet", [*rows, rows[0] | {"path": tmp_path / "hiss.wav"}])
    novadist.load(first.model).evaluate(dataset)
    assert encoded() == 4
    found = predicted(first.model, rows[0]["path"], dataset, rows[1]["path"])
    assert (encoded(), len(chunks_in(cache)), [row["label"] for row in found].count("silence")) == (2, 1, 1)
    assert_same_rows(found, uncached(first.model, rows[0]["path"], dataset, rows[1]["path"]))


@pytest.mark.parametrize("damaged", ["features/*/*.frames", "features/*/clips", "catalogue/*"])
def test_a_damaged_cache_is_mended(first, warm, corpora, encoded, predicted, uncached, tmp_path, damaged):
    part = prepared(tmp_path / "part", rows_of(corpora, "speech")[3:])
    expected = uncached(first.model, part)
    for file in warm.glob(damaged):
        file.write_bytes(file.read_bytes()[::-1])
    for count in (TARGET - 3, 0):
        encoded()
        assert_same_rows(predicted(first.model, part), expected)
        assert encoded() == count


@pytest.mark.parametrize("trouble", ["read-only", "fills up", "nearly full", "a file"])
def test_a_cache_that_takes_nothing_fails_no_command(first, cache, corpora, monkeypatch, caplog, trouble):
    if trouble == "a file":
        cache.touch()
    elif trouble == "nearly full":
        monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10))
    else:
        refuse_writes(monkeypatch, errno.EROFS if trouble == "read-only" else errno.ENOSPC)
    monkeypatch.setattr(cached, "ENTRY_CLIPS", 1)
    assert main(["evaluate", str(first.model), str(corpora / "speech")]) == 0
    assert caplog.text.count("takes no more features") == 1
    assert not chunks_in(cache)


def test_a_read_only_cache_still_serves_another_dataset(warm, corpora, small_run, encoded, tmp_path, monkeypatch):
    target = prepared(tmp_path / "reordered", rows_of(corpora, "speech")[:2:-1])
    refuse_writes(monkeypatch, errno.EROFS)
    train(small_run(tmp_path / "run", f"data.target={target}", "train.max_steps=2"))
    assert encoded() == 0


def test_the_commands_keep_to_their_runs_folder_and_limit(first, cache, corpora, encoded, predicted, tmp_path):
    run, own = shutil.copytree(first.run, tmp_path / "run"), shutil.copytree(first.cache, tmp_path / "own")
    config, size = (run / "config.yaml").read_text(), sum(map(len, chunks_in(own).values()))
    (run / "config.yaml").write_text(config.replace("cache_dir:", f"cache_dir: {own} #"))
    predicted(run, corpora / "speech")
    assert (encoded(), cache.exists()) == (0, False)

    elsewhere = config.replace("cache_dir:", f"cache_dir: {tmp_path / 'never-made'} #")
    (run / "config.yaml").write_text(elsewhere.replace("limit_gb: 20.0", f"limit_gb: {size / 2e9:.12f}"))
    for _ in range(2):
        encoded()
        predicted(run, corpora / "speech", corpora / "bursts")
        assert 0.4 * size < sum(map(len, chunks_in(cache).values())) < 0.501 * size
    assert 0 < encoded() < SOURCE + TARGET
    assert not (tmp_path / "never-made").exists()


def test_a_damaged_model_fails_though_all_is_cached(first, warm, corpora, tmp_path, capsys):
    file = shutil.copytree(first.model, tmp_path / "model") / "weights.safetensors"
    tensors = {name: tensor.clone() for name, tensor in load_file(file).items() if "blocks.0.down" not in name}
    save_file(tensors, file)
    assert main(["evaluate", str(file.parent), str(corpora / "speech")]) == 1
    assert "is damaged" in capsys.readouterr().err
