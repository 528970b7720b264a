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
EMPTY_CELLS = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null", "\\n", "-", "–", "—"})
NO_LABEL = EMPTY_CELLS | {"?", "unlabelled", "unlabeled"}
# Other ways to say "not known". As labels, some of them may be classes.
UNKNOWN = frozenset(
    {"none", "nil", "unknown", "unk", "<unk>", "undefined", "unspecified", "missing", "not known", "not available"}
    | {"n.a", "--", "---", "??", "???", "(null)", "(blank)", "<null>"}
)


def plain_keyword(text: str) -> str:
    """Without the differences of case, width, spacing and a final full stop that typing leaves."""
    return " ".join(unicodedata.normalize("NFKC", text).lower().split()).rstrip(". ")


def is_placeholder(text: str) -> bool:
    """Whether a cell only says that its value is not known."""
    word = plain_keyword(text)
    return word in NO_LABEL or word in UNKNOWN


def canonical_label(text: str) -> str:
    """`Angry`, `ANG` and `anger` all give `anger`. Other labels are lower-cased, and "no label" gives ""."""
    label = plain_keyword(text)
    return "" if label in NO_LABEL else CANONICAL.get(label, label)


def is_known_emotion(text: str) -> bool:
    return canonical_label(text) in SPELLINGS
