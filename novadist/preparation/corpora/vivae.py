"""VIVAE: non-verbal vocalisations, named SPEAKER_EMOTION_INTENSITY_ITEM."""

from novadist.preparation.corpora import Corpus

CORPUS = Corpus(
    name="vivae",
    title="VIVAE",
    example="full_set/S01_anger_peak_01.wav",
    pattern=(
        r"(?P<speaker>S\d\d)_(?P<emotion>achievement|anger|fear|pain|pleasure|surprise)"
        r"_(?:low|moderate|strong|peak)_\d+"
    ),
    # core_set is a selection from full_set.
    repeats_files=True,
)
