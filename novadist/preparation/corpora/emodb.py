"""Emo-DB: German speech, named by speaker, text, emotion and version."""

from novadist.preparation.corpora import Corpus

CORPUS = Corpus(
    name="emodb",
    title="Emo-DB",
    example="wav/03a01Fa.wav",
    pattern=r"(?P<speaker>\d\d)[ab]\d\d(?P<emotion>[WLEAFTN])[a-z]",
    # The initials are German: A is Angst, not anger, and F is Freude, not fear.
    emotions={"W": "anger", "L": "boredom", "E": "disgust", "A": "fear", "F": "happy", "T": "sadness", "N": "neutral"},
    language="de",
)
