"""AESDD: Greek speech, named by emotion and utterance, then the speaker in brackets."""

from novadist.preparation.corpora import Corpus

CORPUS = Corpus(
    name="aesdd",
    title="AESDD",
    example="anger/a01 (1).wav",
    # Speaker 1 is also written (01), and a second take ends in a letter.
    pattern=r"(?P<emotion>[adfhs])\d\d ?\(0?(?P<speaker>\d)\)[a-z]?",
    emotions={"a": "anger", "d": "disgust", "f": "fear", "h": "happy", "s": "sadness"},
    language="el",
)
