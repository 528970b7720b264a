"""CREMA-D: English speech, named ACTOR_SENTENCE_EMOTION_LEVEL."""

from novadist.preparation.corpora import Corpus

CORPUS = Corpus(
    name="crema-d",
    title="CREMA-D",
    example="AudioWAV/1001_DFA_ANG_XX.wav",
    # Older copies have one level of a single letter, in 1040_ITH_SAD_X.
    pattern=r"(?P<speaker>1\d{3})_[A-Z]{3}_(?P<emotion>ANG|DIS|FEA|HAP|NEU|SAD)_[A-Z]{1,2}",
    language="en",
    # Its repository has each recording in AudioWAV and again in AudioMP3.
    repeats_files=True,
)
