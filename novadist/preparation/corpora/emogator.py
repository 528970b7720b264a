"""EmoGator: non-verbal bursts in 30 categories, named SPEAKER-CATEGORY-TAKE."""

from novadist.preparation.corpora import Corpus

# Amusement (laughter) is our "happy". Elation, ecstasy and the like stay classes of their own.
CATEGORIES = (
    *("adoration", "happy", "anger", "awe", "confusion", "contempt", "contentment", "desire", "disappointment"),
    *("disgust", "distress", "ecstasy", "elation", "embarrassment", "fear", "guilt", "interest", "neutral", "pain"),
    *("pride", "realization", "relief", "romantic love", "sadness", "serenity", "shame", "negative surprise"),
    *("positive surprise", "sympathy", "triumph"),
)

CORPUS = Corpus(
    name="emogator",
    title="EmoGator",
    example="data/mp3/000001-02-1.mp3",
    pattern=r"(?P<speaker>000\d{3})-(?P<emotion>0[1-9]|[12]\d|30)-\d",
    emotions={f"{number:02}": name for number, name in enumerate(CATEGORIES, start=1)},
)
