"""One name for each emotion."""

import unicodedata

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

# What R, pandas, databases, spreadsheets and people write in an empty cell.
NO_LABEL = frozenset({"na", "n/a", "#n/a", "<na>", "nan", "null", "\\n", "-", "–", "—", "?", "unlabelled", "unlabeled"})


def canonical_label(text: str) -> str:
    """`Angry`, `ANG` and `anger` all give `anger`. Other labels are lower-cased, and "no label" gives ""."""
    label = " ".join(unicodedata.normalize("NFKC", text).lower().split())
    return "" if label in NO_LABEL else CANONICAL.get(label, label)


def is_known_emotion(text: str) -> bool:
    return canonical_label(text) in SPELLINGS
