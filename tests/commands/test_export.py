"""An exported file answers as the model does, with nothing but ONNX Runtime."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnx_ir
import pytest
import soundfile
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from onnxscript import FLOAT, INT8

import novadist
from novadist import starter
from novadist.audio.blocks import Block
from novadist.audio.segments import MIN_SAMPLES, split
from novadist.cli.main import main
from novadist.data.clips import Windows
from novadist.encoders import int8
from novadist.encoders.attention import attend
from novadist.encoders.options import EncoderOptions
from novadist.encoders.packing import Spans
from novadist.encoders.pretrained import describe, load_pretrained
from novadist.encoders.tail import ShortTail
from novadist.errors import NovadistError
from novadist.inference import saved
from novadist.inference.exporting import export as exporting
from novadist.inference.exporting import kernels
from novadist.inference.exporting.blocks import Int8Linear, TabledTail
from novadist.inference.exporting.graph import whole_graph
from novadist.inference.prediction import _is_background
from novadist.model.head import Head
from novadist.model.options import ModelOptions
from novadist.preparation.synthetic import EMOTIONS, utterance
from tests.commands.test_docs import blocks

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

RATE = 16_000
CLASSES = ["anger", "ärger", '"calm", maybe', "悲しみ"]
VERSION_1 = Path(__file__).parents[1] / "formats/v1"


def random_model(folder, encoder, max_seconds=2.0, head=None, **options):
    """With two corpora that are standardised differently, and a head whose every weight matters."""
    spec = describe(EncoderOptions(name=str(encoder), **{"layers": ("2-3",), **options}))
    weights = load_pretrained(str(encoder), spec, torch.float32).state_dict(prefix="encoder.")
    torch.manual_seed(0)
    head = ModelOptions(width=10, bottleneck=7, codebook_size=11, **head or {})
    for name, tensor in Head(head, spec.output_width, len(CLASSES), 2).state_dict(prefix="head.").items():
        weights[name] = tensor + 0.1 * torch.randn_like(tensor)
    weights |= {name: torch.zeros(0, dtype=torch.long) for name in (saved.SOURCE_AUDIO, saved.GIVEN_AUDIO)}
    description = saved.Description(
        classes=CLASSES,
        encoder=spec,
        head=head,
        domains=[saved.Domain(name=name, fingerprint="") for name in ("secret-source", "secret-target")],
        calibration=saved.Calibration(temperature=0.3, basis="nothing"),
        max_seconds=max_seconds,
        precision="fp32",
    )
    folder.mkdir(parents=True)
    saved.save_model(folder, description, weights)
    return folder


def voice(samples, seed=0):
    random, parts = np.random.default_rng(seed), [np.zeros(0, np.float32)]
    while sum(map(len, parts)) < samples:
        parts.append(np.pad(utterance(random.choice(list(EMOTIONS)), 130, True, random), (0, random.integers(4000))))
    return np.concatenate(parts)[:samples]


def opened(model):
    import onnxruntime  # only once its reports are turned off

    return onnxruntime.InferenceSession(model)


def answers(file, sounds):
    session = opened(file)
    return np.array([session.run(["probabilities"], {"waveform": sound})[0] for sound in sounds])


def assert_agrees(folder, file, like=None, lengths=(1600, 1777, 8400, 31_999, 32_000, 75_001)):
    sounds = [np.pad(voice(9000), 7000), *(voice(length, seed) for seed, length in enumerate(lengths))]
    rows = novadist.load(folder, "cpu").predict(sounds, RATE, like, detect_voice=False)
    expected = np.array([list(row.probabilities.values()) for row in rows])
    assert expected.std(0).max() > 1e-3, "the sounds must get different answers"
    np.testing.assert_allclose(answers(file, sounds), expected, atol=5e-5)


@pytest.fixture(scope="module")
def exported(tmp_path_factory, tiny_encoder):
    folder = random_model(tmp_path_factory.mktemp("export") / "secret-model", tiny_encoder("whisper"))
    card = "## Data\n\nsecret-target\n\n## Licences\n\nAsk us first.\n\n## Limits\n\n## Credit and terms\n\nCC BY-SA\n"
    (folder / "README.md").write_text(card)
    assert main(["export", str(folder), str(folder.parent / "model.onnx"), "--like", "secret-source"]) == 0
    return folder, folder.parent / "model.onnx"


def test_it_answers_as_the_model_does(exported):
    assert_agrees(*exported, like="secret-source", lengths=(1600, 1777, 8400, 31_999, 32_000, 75_001, 45 * RATE))


def test_it_has_the_promised_interface_and_nothing_private(exported, capfd):
    onnx.checker.check_model(exported[1])
    session = opened(exported[1])
    assert capfd.readouterr().err == ""
    ports = [(port.name, port.type, port.shape) for port in session.get_inputs() + session.get_outputs()]
    assert ports == [("waveform", "tensor(float)", ["samples"]), ("probabilities", "tensor(float)", [4])]
    metadata = session.get_modelmeta().custom_metadata_map
    assert (json.loads(metadata["classes"]), metadata["version"]) == (CLASSES, "1")
    assert "Ask us first." in metadata["licence"] and "CC BY-SA" in metadata["licence"]
    for private in "secret", ".py", "site-packages", str(exported[1].parent.parent):
        assert private.encode() not in exported[1].read_bytes()


def test_with_nothing_to_hear_all_classes_are_equal(exported):
    nothing = [voice(0), voice(10), voice(MIN_SAMPLES - 1), np.zeros(50 * RATE, np.float32), np.ones(RATE, np.float32)]
    assert (answers(exported[1], [*nothing, np.full(RATE, np.nan, np.float32)]) == 0.25).all()


def test_samples_that_are_no_numbers_count_as_zero(exported):
    clean, damaged = voice(RATE), voice(RATE)
    clean[5000:5004], damaged[5000:5004] = 0, [np.nan, np.inf, -np.inf, 1e38]
    np.testing.assert_array_equal(*answers(exported[1], [clean, damaged]))


def test_the_manuals_lines_run_without_torch_or_novadist(exported):
    folder, file = exported
    soundfile.write(file.with_name("interview.wav"), np.stack([voice(3 * RATE)] * 2, 1), 22_050)
    lines = blocks("docs/prediction.md", "python")[1]
    assert sum(map(bool, lines.splitlines())) <= 10
    barred = "import sys; sys.modules.update(dict.fromkeys(['torch', 'novadist', 'onnx', 'onnxscript']))\n"
    ran = subprocess.run([sys.executable, "-c", barred + lines], cwd=file.parent, capture_output=True, text=True)
    assert (ran.returncode, ran.stderr) == (0, "")
    (row,) = novadist.load(folder).predict(file.with_name("interview.wav"), like="secret-source", detect_voice=False)
    label, probability = ran.stdout.rsplit(maxsplit=1)
    assert (label, float(probability)) == (row.label, pytest.approx(row.probabilities[row.label], abs=1e-3))


WINDOW = 3 * RATE


@pytest.fixture(scope="module")
def outer_graph():
    """With a network whose logits tell which samples it was given."""
    text = """<ir_version: 10, opset_import: ["" : 20]> probe (float[n] x) => (float[3] y) <float k = {0.001}> {
        norm = ReduceL2(x)  first = ArgMax(x)  place = Cast<to = 1>(first)  n = Shape(x)  size = Cast<to = 1>(n)
        all = Concat<axis = 0>(norm, place, size)  angles = Mul(all, k)  waves = Sin(angles)  y = Mul(waves, waves) }"""
    model = whole_graph(onnx_ir.from_onnx_text(text), 3, WINDOW)
    return opened(onnx_ir.to_proto(model).SerializeToString())


stretches = st.tuples(st.integers(1, 14 * RATE), st.sampled_from([0, 1e-5, 1e-4, 1e-3, 6e-3, 0.02, 0.3, 5]))


@given(st.lists(stretches, min_size=1, max_size=6))
@example([(RATE, 0), (200, 0.3), (RATE, 0)])
@example([(3000, 0), (100, 0.3), (400, 0)])
@example([(20 * RATE, 0.3)])
@example([(20 * RATE + 1, 0.3)])
def test_segments_trimming_and_windows_are_those_of_predict(outer_graph, stretches):
    random = np.random.default_rng(0)
    parts = [level * random.standard_normal(length) for length, level in [(MIN_SAMPLES, 0), *stretches]]
    audio, total = np.concatenate(parts).astype(np.float32), np.zeros(3)
    for _, _, clip in split([Block(audio[:, None], RATE)], 0, 20):
        if len(clip) and not _is_background(clip):
            heard = [[np.linalg.norm(window), window.argmax(), len(window)] for window in Windows(3).cut(clip)]
            odds = np.exp((np.sin(0.001 * np.array(heard)) ** 2).mean(0))
            total += len(clip) * odds / odds.sum()
    (found,) = outer_graph.run(None, {"waveform": audio})
    np.testing.assert_allclose(found, total / total.sum() if total.any() else 1 / 3, atol=1e-4)


def test_in_eight_bits_it_stays_close_to_the_model(tmp_path, tiny_encoder, monkeypatch):
    for module in "network", "blocks":
        monkeypatch.setattr(f"novadist.inference.exporting.{module}.NARROWEST", 24)
    folder = random_model(tmp_path / "model", tiny_encoder("whisper"), 8, {"fusion": "continuous"})
    novadist.load(folder).export(tmp_path / "model.onnx")
    weights = onnx.load(tmp_path / "model.onnx").graph.initializer
    assert sum(weight.data_type == onnx.TensorProto.INT8 and min(weight.dims) >= 24 for weight in weights) == 3 * 4 + 2
    sounds = [voice(length, length) for length in (1600, 7680, 8000, 40_000, 20 * RATE)]
    expected = [
        list(row.probabilities.values()) for row in novadist.load(folder).predict(sounds, RATE, detect_voice=False)
    ]
    np.testing.assert_allclose(answers(tmp_path / "model.onnx", sounds), expected, atol=0.01)


def test_eight_bit_layers_share_the_models_weights():
    """Inputs that need no rounding leave only the weights' own, which must be the same on both sides."""
    torch.manual_seed(0)
    linear = torch.nn.Linear(64, 40).requires_grad_(False)
    if not int8.int8_available() or int8._largest_weight() < 127:
        pytest.skip("this CPU's model has other weights")
    frames = int8.rotated(torch.randint(-127, 128, (9, 64)).float().index_fill_(1, torch.tensor(0), 127) / 127)
    layer = Int8Linear(linear)
    inputs = {name: getattr(layer, name).numpy() for name in ("weight", "scales", "bias", "rotation")}
    types = [FLOAT[...], INT8[...], FLOAT[...], FLOAT[...], FLOAT[...]]
    model = kernels.int8_linear.to_model_proto(input_types=types, output_types=types[:1], ir_version=10)
    (found,) = opened(model.SerializeToString()).run(None, inputs | {"frames": frames.numpy()})
    np.testing.assert_allclose(found, int8.Int8Linear(linear.weight, linear.bias, torch.float32)(frames), atol=1e-5)
    assert 1e-4 < np.abs(found - linear(frames).numpy()).max() < 1e-2


def test_the_tables_hold_the_short_tail_for_every_length():
    """Up to a whole window, where no row of the tail is left."""
    torch.manual_seed(0)
    short = ShortTail(torch.randn(2, 3, 200, 4).half().float(), torch.randn(5, 3, 4))
    tables = {name: tensor.numpy() for name, tensor in TabledTail(short, 200).named_buffers()}
    assert tables["far"].shape[1] < tables["places"].size / 2
    rows_tables = [tables[name] for name in ("near", "offsets", "far", "places", "steps")]
    for length in 1, 8, 9, 24, 25, 100, 136, 137, 199, 200:
        qkv = torch.randn(length, 3, 3, 4)
        rows = kernels.tail_rows(qkv.numpy(), *rows_tables)
        bias = kernels.tail_bias(qkv.numpy(), *(tables[name] for name in ("kept", "offsets", "far_bias", "steps")))
        found = kernels.attention(qkv.numpy(), rows, bias, np.array(0.5, np.float32))
        expected = attend(qkv, Spans.of([length], qkv.device), None, 0.0, short).flatten(1)
        np.testing.assert_allclose(found, expected, atol=2e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("architecture", "head", "options"),
    [
        ("wav2vec2", {"fusion": "concatenate"}, {"pool_frames": 1, "level": False}),
        ("mms-with-adapters", {"geometry": "euclidean"}, {"combine": "concatenate"}),
        ("wavlm", {"fusion": "tokens", "curvature": 3.0}, {"pool_frames": 3}),
        ("wavlm-large", {"standardise": False, "lens": False}, {"normalise": False}),
        ("hubert", {"fusion": "continuous"}, {"layers": (1,)}),
        ("hubert-batch-norm", {}, {}),
        ("whisper", {}, {"silent_tail": False}),
    ],
)
def test_every_kind_of_model_exports(tmp_path, tiny_encoder, architecture, head, options):
    folder = random_model(tmp_path / "model", tiny_encoder(architecture), head=head, **options)
    novadist.load(folder).export(tmp_path / "model.onnx")
    assert_agrees(folder, tmp_path / "model.onnx")


@pytest.mark.slow
@pytest.mark.parametrize("max_seconds", [0.1, 30])
def test_the_shortest_and_the_longest_windows_export(tmp_path, tiny_encoder, max_seconds):
    folder = random_model(tmp_path / "model", tiny_encoder("whisper"), max_seconds)
    novadist.load(folder).export(tmp_path / "model.onnx", precision="fp32")
    assert_agrees(folder, tmp_path / "model.onnx", lengths=(1600, 8400, 20 * RATE, 31 * RATE))


@pytest.mark.slow
def test_a_model_of_the_first_format_exports(tmp_path):
    assert main(["export", str(VERSION_1 / "model"), str(tmp_path / "model.onnx")]) == 0
    assert_agrees(VERSION_1 / "model", tmp_path / "model.onnx")


def test_a_file_that_fails_its_check_is_not_kept(exported, tmp_path, monkeypatch):
    text = '<ir_version: 10, opset_import: ["" : 20]> wrong (float[n] x) => (float[4] y) <float[4] k = {9,0,0,0}>'
    monkeypatch.setattr(exporting, "traced", lambda *_: onnx_ir.from_onnx_text(text + "{ y = Neg(k) }"))
    with pytest.raises(NovadistError, match="was not kept"):
        novadist.load(exported[0]).export(tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_a_model_over_the_limit_is_refused_before_its_weights_are_read(tmp_path, capsys):
    description = json.loads((starter.FOLDER / "model.json").read_text())
    description["encoder"]["config"]["encoder_ffn_dim"] = 2**16
    (tmp_path / "model.json").write_text(json.dumps(description))
    assert main(["export", str(tmp_path), str(tmp_path / "model.onnx")]) == 1
    assert "at most 2 GB" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "more", "message"),
    [
        ("taken.onnx", [], "exists already"),
        ("model.pt", [], "End its name in .onnx"),
        ("a.onnx", ["--like", "x"], "knows no"),
    ],
)
def test_mistakes_are_named_and_nothing_is_written(exported, tmp_path, capsys, name, more, message):
    (tmp_path / "taken.onnx").write_text("mine")
    assert main(["export", str(exported[0]), str(tmp_path / name), *more]) == 1
    assert message in capsys.readouterr().err
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("taken.onnx", "mine")]
