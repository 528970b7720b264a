"""RAVDESS: English speech and song, named 03-CHANNEL-EMOTION-INTENSITY-STATEMENT-REPETITION-ACTOR."""

from novadist.preparation.corpora import Corpus

EMOTIONS = ("neutral", "calm", "happy", "sadness", "anger", "fear", "disgust", "surprise")

CORPUS = Corpus(
    name="ravdess",
    title="RAVDESS",
    example="Actor_01/03-01-05-01-02-01-01.wav",
    # Exactly seven fields, each in its range: ASVP-ESD's names start alike, and have eight or more.
    pattern=r"03-(?P<part>0[12])-(?P<emotion>0[1-8])-0[12]-0[12]-0[12]-(?P<speaker>0[1-9]|1\d|2[0-4])",
    emotions={f"{number:02}": name for number, name in enumerate(EMOTIONS, start=1)},
    language="en",
    parts={"01": "speech", "02": "song"},
    repeats_files=True,
)
