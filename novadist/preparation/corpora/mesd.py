"""MESD: single words in Mexican Spanish, named EMOTION_VOICE_WORDLIST_WORD."""

from novadist.preparation.corpora import Corpus

CORPUS = Corpus(
    name="mesd",
    title="MESD",
    example="Anger_F_A_abajo.wav",
    # The voice (female, male or child) is a group of people, so it is not taken for a speaker.
    pattern=r"(?P<emotion>Anger|Disgust|Fear|Happiness|Neutral|Sadness)_[FMC]_[AB]_.+",
    language="es",
)
