"""Canonical names of emotions."""

from novadist.data.index import NO_LABEL, plain_keyword

PAPER_CLASSES = ("anger", "disgust", "fear", "happy", "sadness")

# Only other spellings of the same word. Whether "excited" is "happy" is for the user to say, with --map.
SPELLINGS = {
    "anger": ("angry", "ang"),
    "boredom": ("bored",),
    "calm": ("calmness",),
    "contempt": ("contemptuous",),
    "disgust": ("disgusted", "dis"),
    "fear": ("fearful", "afraid", "scared", "fea"),
    "happy": ("happiness", "joy", "joyful", "hap"),
    "neutral": ("neutrality", "neu"),
    "sadness": ("sad",),
    "surprise": ("surprised", "sur"),
}
CANONICAL = {spelling: name for name, others in SPELLINGS.items() for spelling in (name, *others)}


def canonical_label(text: str) -> str:
    """`Angry`, `ANG` and `anger` all give `anger`. Other labels are lower-cased, and "no label" gives ""."""
    label = plain_keyword(text)
    return "" if label in NO_LABEL else CANONICAL.get(label, label)


def is_known_emotion(text: str) -> bool:
    return canonical_label(text) in SPELLINGS
