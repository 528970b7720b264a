"""JNV: Japanese non-verbal vocalisations, named SPEAKER_EMOTION_NUMBER_SESSION."""

from novadist.preparation.corpora import Corpus

CORPUS = Corpus(
    name="jnv",
    title="JNV",
    example="F1/F1_angry_00_R.wav",
    pattern=r"(?P<speaker>[FM]\d)_(?P<emotion>angry|disgust|fear|happy|sad|surprise)_\d+_[A-Z]",
    language="ja",
)
