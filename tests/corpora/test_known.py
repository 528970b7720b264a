"""One contract for every known corpus, and the real corpora's names."""

from collections import Counter
from pathlib import Path

import pytest

from novadist.errors import NovadistError
from novadist.preparation.corpora import CORPORA
from novadist.preparation.labels import PAPER_CLASSES
from novadist.preparation.sources.source import list_source

NAMES = Path(__file__).parents[3] / "shared" / "data" / "names"

# Label and speaker by path, from each corpus's published naming scheme.
SAMPLES = {
    "aesdd": {"fear/f10 (01).wav": ("fear", "1"), "fear/f18 (5)b.wav": ("fear", "5"), "s02 (6).wav": ("sadness", "6")},
    "asvp-esd": {
        "Audio/actor_/03-02-03-01-07-116-02-02.wav": ("happy", "116"),
        "Audio/actor_5/03-02-06-02-80-05-02-02-03-12 -01.wav": ("fear", "5"),
    },
    "crema-d": {"1040_ITH_SAD_X.wav": ("sadness", "1040"), "AudioWAV/1001_DFA_FEA_XX.wav": ("fear", "1001")},
    "emodb": {"wav/03a01Fa.wav": ("happy", "03"), "wav/16b10Aa.WAV": ("fear", "16"), "08a02Wc.flac": ("anger", "08")},
    "emogator": {"000357-02-3.mp3": ("happy", "000357"), "000001-13-1.mp3": ("elation", "000001")},
    "jnv": {"F1/F1_angry_00_R.wav": ("anger", "F1"), "M2/M2_sad_12_F.wav": ("sadness", "M2")},
    "mesd": {"Happiness_C_B_por_favor.wav": ("happy", None), "Disgust_M_A_niño.wav": ("disgust", None)},
    "nemo": {"samples/WR0_surprised_7.wav": ("surprise", "WR0"), "samples/EB0_happiness_10.wav": ("happy", "EB0")},
    "ravdess": {"03-01-06-02-01-02-24.wav": ("fear", "24"), "Actor_01/03-01-02-01-01-01-01.wav": ("calm", "01")},
    "vivae": {"full_set/S11_pleasure_low_101.wav": ("pleasure", "S11")},
}


def folder_of(folder, paths):
    for path in paths:
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).touch()
    return folder


@pytest.mark.parametrize("name", CORPORA)
def test_a_corpus_is_recognised_and_read(name, tmp_path):
    listing = list_source(folder_of(tmp_path, SAMPLES[name]))
    assert listing.kind == name
    assert {record.path: (record.label, record.speaker) for record in listing.records} == SAMPLES[name]


@pytest.mark.parametrize("name", CORPORA)
def test_no_other_corpus_claims_its_names(name):
    for path in [*SAMPLES[name], CORPORA[name].example]:
        assert [other for other, corpus in CORPORA.items() if corpus.parse(Path(path))] == [name]


def test_ravdess_and_asvp_esd_together_are_never_guessed_between(tmp_path):
    folder_of(tmp_path, [*SAMPLES["ravdess"], *SAMPLES["asvp-esd"]])
    with pytest.raises(NovadistError, match=r"--corpus .*asvp-esd.* or .*ravdess|--corpus .*ravdess or asvp-esd"):
        list_source(tmp_path)
    usable = {record.path for record in list_source(tmp_path, "RAVDESS").records if not record.problem}
    assert usable == SAMPLES["ravdess"].keys()


def test_one_name_of_the_other_among_many_is_still_put_to_the_user(tmp_path):
    ravdess = [f"03-01-03-01-01-01-{actor:02}.wav" for actor in range(1, 25)]
    with pytest.raises(NovadistError, match="ravdess 24, asvp-esd 1"):
        list_source(folder_of(tmp_path, [*ravdess, CORPORA["asvp-esd"].example]))


@pytest.mark.parametrize(
    ("part", "folders"),
    [(None, "b"), ("non-verbal", "b"), ("verbal", "a"), ("bonus", "c"), ("all", "abc")],
)
def test_asvp_esd_parts(part, folders, tmp_path):
    paths = [
        "Audio/a/03-01-03-01-01-05-02-02-01.wav",
        "Audio/b/03-02-03-01-01-05-02-02-01.wav",
        "Bonus/c/03-02-03-01-01-150-05-02-01.wav",
    ]
    listing = list_source(folder_of(tmp_path, paths), part=part)
    assert "".join(record.path.split("/")[1] for record in listing.records) == folders
    assert sum("--part" in note for note in listing.notes) == 3 - len(folders)


def test_ravdess_leaves_out_song_and_second_copies(tmp_path):
    speech, song = "Actor_01/03-01-03-01-01-01-01.wav", "Actor_01/03-02-03-01-01-01-01.wav"
    folder_of(tmp_path, [speech, song, f"audio_speech_actors_01-24/{speech}"])
    assert [record.path for record in list_source(tmp_path).records] == [speech]
    assert [record.path for record in list_source(tmp_path, part="song").records] == [song]


def test_vivae_core_set_adds_nothing(tmp_path):
    folder_of(tmp_path, ["core_set/S01_fear_low_01.wav", "full_set/S01_fear_low_01.wav", "full_set/S01_fear_low_2.wav"])
    assert len(list_source(tmp_path).records) == 2


@pytest.mark.parametrize(
    ("corpus", "part", "message"),
    [
        ("ravdes", None, "no corpus 'ravdes'.*ravdess"),
        ("crema_d", None, "named as in CREMA-D"),
        (None, "song", "It has no parts"),
        ("unlabelled", "song", "not read as one"),
    ],
)
def test_a_wrong_corpus_or_part_is_named(corpus, part, message, tmp_path):
    with pytest.raises(NovadistError, match=message):
        list_source(folder_of(tmp_path, SAMPLES["emodb"]), corpus, part)


@pytest.mark.slow
@pytest.mark.skipif(not NAMES.is_dir(), reason="needs the lists of real names")
@pytest.mark.parametrize(
    ("name", "part", "expected"),
    [
        ("aesdd", None, 604),
        ("mesd", None, 719),
        ("crema-d", None, 6355),
        ("vivae", None, {"anger": 174, "fear": 176}),
        ("asvp-esd", "nonverbal", {"happy": 1172, "sadness": 964, "anger": 389, "fear": 1001, "disgust": 709}),
        ("asvp-esd", "verbal", {"happy": 586, "sadness": 550, "anger": 1064, "fear": 169, "disgust": 190}),
    ],
)
def test_every_real_name_parses_to_the_published_counts(name, part, expected, tmp_path):
    paths = (NAMES / f"{name}.txt").read_text(encoding="utf-8").splitlines()
    assert all(CORPORA[name].parse(Path(path)) for path in paths)
    listing = list_source(folder_of(tmp_path, paths), part=part)
    counts = Counter(record.label for record in listing.records if record.label in PAPER_CLASSES)
    assert listing.kind == name
    assert (counts.total() if isinstance(expected, int) else counts) == expected


def test_a_recording_that_is_also_a_video_is_read_from_its_sound_file(tmp_path):
    folder_of(tmp_path, ["AudioWAV/1001_DFA_ANG_XX.wav", "VideoFlash/1001_DFA_ANG_XX.flv"])
    (tmp_path / "VideoFlash/1001_DFA_ANG_XX.flv").write_bytes(bytes(1000))
    assert [record.path for record in list_source(tmp_path).records] == ["AudioWAV/1001_DFA_ANG_XX.wav"]
