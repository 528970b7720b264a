"""nEMO: Polish speech, named SPEAKER_EMOTION_SENTENCE. It has no disgust."""

from novadist.preparation.corpora import Corpus

CORPUS = Corpus(
    name="nemo",
    title="nEMO",
    example="samples/EB0_anger_10.wav",
    pattern=r"(?P<speaker>[A-Z]{2}\d)_(?P<emotion>anger|fear|happiness|sadness|neutral|surprised)_\d+",
    language="pl",
)
