import numpy as np
import pytest
from sklearn.metrics import balanced_accuracy_score

import novadist
from novadist.cli.main import main
from novadist.data.dataset import Dataset, NoisyDataset
from novadist.errors import NovadistError
from novadist.sweeps.experiment import shipped
from novadist.sweeps.study import load_study
from novadist.sweeps.trial import run_folder
from novadist.sweeps.trial_store import read_trials
from novadist.training import trainer
from novadist.training.config import load_config
from tests.sweeps.test_sweep import results

STUDY = """\
study: {sources: [bursts, speech], targets: speech, seeds: [0, 1]}
variants:
  plain: {}
  "=flat & <b>50%": {model.curvature: 0.01}
  noisy: {data.target_snr: -5}
"""


@pytest.fixture
def words(small_run, corpora, tmp_path):
    (tmp_path / "study.yaml").write_text(STUDY)
    settings = [word for word in small_run(tmp_path / "study") if not word.startswith("data.")]
    return ["study", "--config", str(tmp_path / "study.yaml"), f"study.data={corpora}", *settings]


def test_a_study_tabulates_what_separate_runs_give(words, small_run, corpora, tmp_path):
    assert main(words) == 0
    plain, flat, noisy = results(tmp_path / "study")
    assert (plain["variant"], flat["variant"], plain["p"]) == ("plain", "'=flat & <b>50%", "")
    speech, found = Dataset(corpora / "speech"), []
    for seed in (0, 1):
        assert main(["train", *small_run(tmp_path / f"alone-{seed}", f"seed={seed}")]) == 0
        model = novadist.load(tmp_path / f"alone-{seed}" / "model")
        predicted = [answer.label for answer in model.predict([speech.read(row) for row in range(len(speech))], 16000)]
        found.append(balanced_accuracy_score(speech.column("label"), predicted))
    assert float(plain["ua"]) == pytest.approx(np.mean(found))
    assert float(plain["ua_seed_deviation"]) == pytest.approx(np.std(found, ddof=1))
    assert float(noisy["ua_difference"]) == pytest.approx(float(noisy["ua"]) - float(plain["ua"]))
    assert float(noisy["ua_low"]) <= float(noisy["ua"]) <= float(noisy["ua_high"])

    trials = read_trials(tmp_path / "study")
    assert trials[4].score != trials[0].score, "the noisy target must not get the clean one's cached features"
    assert r"=flat \& \textless{}b\textgreater{}50\% & 2 &" in (tmp_path / "study/results.tex").read_text()
    page = (tmp_path / "study/report.html").read_text()
    assert "<b>50" not in page and "=flat &amp; &lt;b&gt;50%" in page and "by curvature c" in page
    assert not list(tmp_path.glob("study/trials/*/run/checkpoints"))


def test_a_failed_run_leaves_a_gap_that_the_same_command_fills(words, tmp_path, monkeypatch, capsys):
    trained, train = [], trainer.train

    def failing_once(job, *arguments, **options):
        trained.append(job.folder)
        if len(trained) == 2:
            raise MemoryError("no room")
        train(job, *arguments, **options)

    monkeypatch.setattr(trainer, "train", failing_once)
    words += ["seed=0", "study.variants=[noisy, plain]"]
    assert main(words) == 1
    assert "1 of 2 runs failed" in capsys.readouterr().err
    assert [(row["seeds"], bool(row["ua"])) for row in results(tmp_path / "study")] == [("1", True), ("0", False)]
    assert main(words) == 0
    assert [(row["seeds"], bool(row["p"])) for row in results(tmp_path / "study")] == [("1", False), ("1", True)]
    assert trained == [run_folder(tmp_path / "study", number) for number in (0, 1, 1)]


def test_missing_datasets_are_all_named(tmp_path, capsys):
    assert main(["study", "--config", "main", f"study.data={tmp_path}", f"run.dir={tmp_path / 'out'}"]) == 1
    assert "asvp-nonverbal, asvp-verbal, mesd, aesdd, ravdess, emodb, crema-d" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_the_shipped_studies_have_the_sizes_in_the_docs():
    sizes = {name: load_study(name).count for name in shipped("studies")}
    assert sizes == {
        "main": 216,
        "verbal": 180,
        "ablations": 33,
        "sensitivity": 39,
        "noise": 15,
        "default-ablations": 54,
    }
    assert load_study("ablations").variants["no lens"] == load_config("paper", ["model.lens=false"])


@pytest.mark.slow
@pytest.mark.parametrize("name", shipped("studies"))
def test_each_shipped_study_runs(name, small_run, tmp_path):
    settings = [word for word in small_run(tmp_path, "seed=0", "train.max_steps=2") if "codebook_size" not in word]
    assert main(["study", "--config", name, *settings]) == 0
    assert [row["variant"] for row in results(tmp_path) if row["ua"]] == list(load_study(name).variants)


@pytest.mark.parametrize(
    ("overrides", "complaint"),
    [
        (["model.lens=false"], "Euclidean and Euclidean without lens have the same settings"),
        (["study.variants=[nonesuch]"], "the variants are: full model, Euclidean"),
        (["study.targets=asvp-nonverbal"], "only source is also its only target"),
        (["study.targets=null"], "names no targets"),
        (["study.seeds=[1, 1]"], "study.seeds holds one entry twice"),
        (["variants.mine={model.len: false}"], "The variant mine: Unknown key model.len"),
        (["variants.mine={seed: 3}"], "only the whole study can"),
        (["train.epoch=3"], "^Unknown key train.epoch"),
        ([f"study.seeds={list(range(200))}"], "2,200 trials"),
    ],
)
def test_a_bad_study_is_refused(overrides, complaint):
    with pytest.raises(NovadistError, match=complaint):
        load_study("ablations", overrides)


@pytest.mark.parametrize("snr", [-5, 10, 40])
def test_noise_is_white_repeatable_and_at_the_stated_ratio(corpora, snr):
    clean, noisy = Dataset(corpora / "speech"), NoisyDataset(corpora / "speech", snr)
    first, second = (noisy.read(row) - clean.read(row) for row in (0, 1))
    assert 10 * np.log10(np.mean(clean.read(0) ** 2) / np.mean(first**2)) == pytest.approx(snr, abs=0.01)
    assert np.array_equal(noisy.read(0), NoisyDataset(corpora / "speech", snr).read(0))
    assert abs(np.corrcoef(first[:-1], first[1:])[0, 1]) < 0.04
    assert abs(np.corrcoef(first[:10000], second[:10000])[0, 1]) < 0.04
