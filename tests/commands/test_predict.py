import csv
import io
import json
import shutil
import subprocess
import sys
from itertools import groupby, pairwise

import numpy as np
import pyarrow.parquet as pq
import pytest
import soundfile
import torch
from safetensors.torch import load_file, save_file

import novadist
from novadist.cli.main import main
from tests.preparation.sounds import encoded, save, voice
from tests.preparation.test_audio import LOSSLESS, RATE, in_container
from tests.preparation.test_media import beeps, media

CLASSES = ["anger", "disgust", "fear", "happy", "sadness"]


@pytest.fixture(scope="module")
def folder(small_run, tmp_path_factory):
    run = tmp_path_factory.mktemp("run")
    assert main(["train", *small_run(run, "data.max_seconds=1.5")]) == 0
    return shutil.move(run / "model", tmp_path_factory.mktemp("elsewhere") / "model")


@pytest.fixture(scope="module")
def model(folder):
    return novadist.load(folder)


@pytest.fixture(scope="module")
def files(corpora):
    return sorted((corpora / "raw/speech").glob("*.wav"))


def probabilities(predictions):
    return np.array([list(found.probabilities.values()) for found in predictions])


def run(capsys, *arguments, code=0):
    assert main([str(argument) for argument in arguments]) == code
    return capsys.readouterr()


def test_every_kind_of_input_gives_the_same_probabilities(model, files, corpora):
    expected = probabilities(model.predict(files))
    assert expected.shape == (25, 5)
    assert np.allclose(expected.sum(1), 1)
    arrays = [soundfile.read(file)[0] for file in files]
    alone = [model.predict(file)[0] for file in files]
    with pytest.warns(UserWarning, match="passed over .*manifest.csv"):
        others = [model.predict(corpora / name) for name in ("raw/speech", "raw/speech/manifest.csv", "speech")]
    stereo = [torch.from_numpy(np.stack([array, array])) for array in arrays]
    for found in (alone, *others, model.predict(arrays, rate=16_000), model.predict(stereo, rate=16_000)):
        assert np.allclose(probabilities(found), expected, atol=1e-4)


def test_every_lossless_container_gives_the_same_prediction(folder, tmp_path, capsys):
    files = [save(tmp_path / f"{name}.wav", in_container(name, voice(0, rate=RATE))) for name in LOSSLESS]
    files.append(save(tmp_path / "another.wav", in_container("flac", voice(1, rate=RATE))))
    lines = run(capsys, "predict", folder, *files, "--format", "jsonl").out.splitlines()
    *same, other = (json.loads(line)["probabilities"] for line in lines)
    assert len(same) == len(LOSSLESS)
    assert all(row == pytest.approx(same[0], abs=1e-6) for row in same)
    assert other != pytest.approx(same[0], abs=1e-6)


def test_an_iterator_may_refill_one_buffer(model, files):
    arrays, buffer = [soundfile.read(file, 4000, dtype="float32")[0] for file in files], np.empty(4000, np.float32)
    refilled = (np.positive(array, out=buffer) for array in arrays)
    assert np.array_equal(
        probabilities(model.predict(refilled, rate=16_000)), probabilities(model.predict(arrays, rate=16_000))
    )


def test_a_full_gpu_is_an_error_with_advice(folder, files, monkeypatch, capsys):
    def full(*_):
        raise torch.OutOfMemoryError("CUDA out of memory.")

    monkeypatch.setattr("novadist.encoders.encoder.Encoder.forward", full)
    assert "CUDA_VISIBLE_DEVICES" in run(capsys, "predict", folder, files[0], code=1).err


def test_every_format_holds_the_same_rows(folder, model, files, tmp_path, capsys):
    expected, command = model.predict(files[:3]), ["predict", folder, *files[:3]]
    extras = ["--embedding", "--intensity", "--tokens"]
    lines = [json.loads(line) for line in run(capsys, *command, "--format", "jsonl", *extras).out.splitlines()]
    sheet = list(csv.DictReader(io.StringIO(run(capsys, *command, "--format", "csv").out)))
    run(capsys, *command, "-o", tmp_path / "out.parquet")
    table, text = pq.read_table(tmp_path / "out.parquet").to_pylist(), run(capsys, *command).out.splitlines()[1:]
    for found, line, row, stored, shown in zip(expected, lines, sheet, table, text, strict=True):
        assert found.path == line["path"] == row["path"] == stored["path"] == shown.split()[-1]
        assert found.label == line["label"] == row["label"] == stored["label"] == shown.split()[0]
        assert line["channel"] == int(row["channel"]) == stored["channel"] == 0
        assert found.probabilities == line["probabilities"] == stored["probabilities"]
        assert found.probabilities == {name: float(row[name]) for name in CLASSES}
        assert line["intensity"] == pytest.approx(2 * np.arctanh(np.linalg.norm(line["embedding"])))
        assert line["tokens"]
        assert set(line["tokens"]) <= set(range(11))
    assert "exists already" in run(capsys, *command, "-o", tmp_path / "out.parquet", code=1).err


def test_a_bad_file_is_reported_and_the_rest_go_on(folder, files, tmp_path, capsys):
    (tmp_path / "text.wav").write_text("not audio")
    soundfile.write(tmp_path / "quiet.wav", np.zeros(16_000), 16_000)
    paths = [tmp_path / "text.wav", files[0], tmp_path / "missing.wav", tmp_path / "quiet.wav", files[1]]
    printed = run(capsys, "predict", folder, *paths, "--format", "jsonl", code=1)
    rows = [json.loads(line) for line in printed.out.splitlines()]
    assert [row["path"] for row in rows] == [str(paths[index]) for index in (1, 3, 4)]
    assert rows[1] == {"path": str(paths[3]), "channel": 0, "label": "silence", "probabilities": {}}
    assert [line.split(": ")[1] for line in printed.err.splitlines()] == [str(paths[0]), str(paths[2])]


@pytest.mark.parametrize("room_noise", [0.0, 1e-3])
def test_a_timeline_finds_the_speech_and_the_silences(model, files, room_noise):
    first, second = (soundfile.read(file)[0] for file in files[:2])
    audio = np.concatenate([np.zeros(6 * 16_000), first, np.zeros(9 * 16_000), second, np.zeros(7 * 16_000)])
    rows = model.timeline(audio + room_noise * np.random.default_rng(0).normal(size=len(audio)), rate=16_000)
    stretches = [list(same) for _, same in groupby(rows, key=lambda row: row.label == "silence")]
    assert [stretch[0].label == "silence" for stretch in stretches] == [True, False, True, False, True]
    edges = np.cumsum([0, 6, len(first) / 16_000, 9, len(second) / 16_000, 7])
    assert np.allclose([(same[0].start, same[-1].end) for same in stretches], list(pairwise(edges)), atol=0.1)


def test_a_long_recording_is_the_weighted_mean_of_its_segments(model, files):
    audio = np.concatenate([soundfile.read(file)[0] for file in files])
    rows = model.timeline(audio, rate=16_000, window=20)
    assert len(rows) > 1
    mean = np.average(probabilities(rows), axis=0, weights=[row.end - row.start for row in rows])
    assert np.allclose(probabilities(model.predict(audio, rate=16_000)), mean)


def test_prediction_needs_no_ray_deepspeed_transformers_or_hub(folder, files):
    banned = "import sys; sys.modules.update(dict.fromkeys(['ray', 'deepspeed', 'transformers', 'huggingface_hub']))"
    script = f"{banned}; import novadist; print(novadist.load(sys.argv[1]).predict(sys.argv[2])[0].label)"
    done = subprocess.run([sys.executable, "-c", script, folder, files[0]], capture_output=True, text=True, check=True)
    assert done.stdout.strip() in CLASSES


def test_a_model_loads_by_its_hub_id(folder, monkeypatch):
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda name, **_: {"someone/model": folder}[name])
    assert novadist.load("someone/model").classes == CLASSES
    with pytest.raises(novadist.NovadistError, match="someone/other does not exist"):
        novadist.load("someone/other")


def without(path, name):
    save_file({key: tensor for key, tensor in load_file(path).items() if key != name}, path.with_suffix(".new"))
    path.with_suffix(".new").replace(path)


def edited(path, old, new):
    path.write_text(path.read_text().replace(old, new))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda model: (model / "weights.safetensors").unlink(), "missing or damaged"),
        (lambda model: (model / "weights.safetensors").write_bytes(b"\x80\x04pickle"), "missing or damaged"),
        (lambda model: without(model / "weights.safetensors", "head.classifier.bias"), "head.classifier.bias"),
        (lambda model: edited(model / "model.json", '"bottleneck": 7', '"bottleneck": 8'), "do not match"),
        (lambda model: edited(model / "model.json", '"family": "wav2vec2"', '"family": "os"'), "encoder.family"),
        (lambda model: edited(model / "model.json", '"conv_dim"', '"other"'), "damaged"),
        (lambda model: edited(model / "model.json", '"version": 3', '"version": 99'), "Upgrade novadist"),
    ],
)
def test_a_damaged_model_is_an_error(folder, tmp_path, damage, message):
    damage(shutil.copytree(folder, tmp_path / "model"))
    with pytest.raises(novadist.NovadistError, match=message):
        novadist.load(tmp_path / "model")


def test_the_card_lists_classes_data_scores_and_recipe(folder):
    card = (folder / "README.md").read_text()
    assert all(text in card for text in ("anger, disgust", "| bursts | source | 40 |", "| speech | target | 25 |"))
    assert '| adapt.method | "voting" |' in card
    assert str(folder.parents[1]) not in card + (folder / "model.json").read_text()


def test_the_api_prepares_trains_and_scores(corpora, tiny_encoder, tmp_path):
    two = novadist.prepare(corpora / "raw/bursts/manifest.csv", tmp_path / "two", classes=["anger", "sad"])
    settings = {"encoder.name": str(tiny_encoder("whisper")), "train.max_steps": 3, "cluster.device": "cpu"}
    model = novadist.train(two, corpora / "speech", tmp_path / "run", settings=settings)
    scores = model.evaluate(corpora / "speech")
    assert (model.classes, scores["clips"], scores["clips_left_out"]) == (["anger", "sadness"], 10, 15)
    with pytest.raises(novadist.NovadistError, match="sample rate"):
        model.predict(np.zeros(16_000))
    with pytest.raises(novadist.NovadistError, match="heldout=3"):
        novadist.prepare(corpora / "raw/bursts", tmp_path / "other", heldout=3)


def test_a_folder_has_each_file_read_or_mentioned(folder, model, tmp_path, capsys):
    read = [save(tmp_path / f"a.{kind}", media(kind, beeps([0], 1))) for kind in ("flv", "mkv", "ts")]
    others = [save(tmp_path / name, encoded(voice())) for name in ("deep/notes.txt", "take 2", ".hidden.wav")]
    printed = run(capsys, "predict", folder, tmp_path, "--format", "json")
    assert [row["path"] for row in json.loads(printed.out)] == list(map(str, read))
    with pytest.warns(UserWarning, match="passed over") as warned:
        assert len(model.predict(tmp_path)) == len(read)
    for text in printed.err, str(warned[0].message):
        assert [line.split(": ")[0] for line in text.splitlines()] == [f"passed over {file}" for file in others]


def test_a_manifest_picks_a_channel(folder, model, tmp_path, capsys):
    save(tmp_path / "call.wav", encoded(np.stack([voice(1), voice(2), 0 * voice()], axis=1)))
    manifest = save(tmp_path / "calls.csv", b"path,channel\ncall.wav,1\ncall.wav,0\ncall.wav,2\n")
    found = model.predict(manifest)
    assert [row.channel for row in found] == [row.channel for row in model.timeline(manifest)] == [1, 0, 2]
    assert np.allclose(
        probabilities(found[:2]), probabilities(model.predict([voice(2), voice(1)], rate=16_000)), atol=1e-5
    )
    assert found[2].label == "silence"
    run(capsys, "predict", folder, manifest, "-o", tmp_path / "out.parquet")
    assert pq.read_table(tmp_path / "out.parquet")["channel"].to_pylist() == [1, 0, 2]
    column = [line.split()[0] for line in run(capsys, "predict", folder, manifest).out.splitlines()]
    assert column == ["channel", "1", "0", "2"]


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("a.CSV", lambda file: list(csv.DictReader(file))),
        ("a.tsv", lambda file: list(csv.DictReader(file, delimiter="\t"))),
        ("a.json", json.load),
        ("a.ndjson", lambda file: list(map(json.loads, file))),
    ],
)
def test_a_file_has_the_format_that_its_name_says(folder, files, name, read, tmp_path, capsys):
    run(capsys, "predict", folder, *files[:2], "-o", tmp_path / name)
    with (tmp_path / name).open() as file:
        assert [row["path"] for row in read(file)] == list(map(str, files[:2]))


@pytest.mark.parametrize(
    ("command", "name", "options", "message"),
    [
        *[("predict", name, [], "would not be a true") for name in ("a.xls", "a.csv.gz", "a.srt", "a.npy")],
        ("predict", "a.txt", ["--format", "xlsx"], "End its name in .xlsx"),
        ("predict", "a.xlsx", ["--tokens"], "do not fit"),
        ("predict", "a.html", ["--intensity"], "no place"),
        ("predict", "a.csv", ["--summary", "--embedding"], "no place"),
        ("predict", "a.csv", ["--summary", "--timeline"], "get both"),
        ("predict", "a.csv", ["--no-audio"], "Only an .html page"),
        *[("predict", "a.csv", ["--min-confidence", p], "from 0 to 1") for p in ("60", "-0.1", "nan")],
        ("predict", "a.ods", ["--format", "csv"], "End its name in .csv"),
        ("predict", "a.txt", ["--format", "parquet"], "End its name in .parquet"),
        ("predict", "a.csv", ["--format", "jsonl"], "contradicts"),
        *[("suggest", name, [], "End its name in .csv") for name in ("a.xlsx", "a.parquet", "a.json")],
    ],
)
def test_a_name_of_another_format_is_refused_before_any_work(command, name, options, message, tmp_path, capsys):
    missing = tmp_path / "missing"
    assert message in run(capsys, command, missing, missing, "-o", tmp_path / name, *options, code=1).err
    assert not list(tmp_path.iterdir())


def test_no_control_character_reaches_the_terminal(folder, corpora, tmp_path, capsys):
    evil = "\x1b[2J\x9b31m\x07\x7f\r\u202e"
    edited(shutil.copytree(folder, tmp_path / "model") / "model.json", '"anger"', json.dumps(f"anger{evil}"))
    for name, content in {"a.wav": encoded(voice()), "b.wav": b"", "c.txt": b""}.items():
        save(tmp_path / "audio" / f"{evil}{name}", content)
    formats = ("table", "csv", "tsv", "json", "jsonl")
    printed = [run(capsys, "predict", tmp_path / "model", tmp_path / "audio", "--format", f, code=1) for f in formats]
    printed.append(run(capsys, "predict", tmp_path / "model", tmp_path / "audio", "--summary", code=1))
    printed.append(run(capsys, "suggest", tmp_path / "model", corpora / "speech", "-o", tmp_path / f"{evil}.csv"))
    for out, err in printed:
        assert "[2J" in out + err
        assert not set(out + err) & set("\x1b\x9b\x07\x7f\r\u202e")
