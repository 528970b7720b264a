"""ASVP-ESD: speech and non-verbal sounds, named 03-CHANNEL-EMOTION-INTENSITY-STATEMENT-ACTOR-AGE-SOURCE-..."""

from pathlib import Path

from novadist.preparation.corpora import Corpus, ParsedName

EMOTIONS = (
    *("boredom", "neutral", "happy", "sadness", "anger", "fear", "disgust", "surprise"),
    *("excited", "pleasure", "pain", "disappointment", "other"),
)


class AsvpEsd(Corpus):
    def parse(self, file: Path) -> ParsedName | None:
        parsed = super().parse(file)
        if parsed and "bonus" in (file.parent.name.lower(), file.parent.parent.name.lower()):
            # Recordings of babies. Their names do not set them apart; only the folder does.
            return parsed._replace(part="bonus")
        return parsed


CORPUS = AsvpEsd(
    name="asvp-esd",
    title="ASVP-ESD",
    example="Audio/actor_5/03-02-05-01-08-05-01-03-01.wav",
    # Eight fields or more, where RAVDESS has seven. Channel 02 is non-verbal here, and song there.
    pattern=r"03-(?P<part>0[12])-(?P<emotion>\d\d)-\d+-\d+-0*(?P<speaker>\d+)(?: *- *\d+){2,}.*",
    emotions={f"{number:02}": name for number, name in enumerate(EMOTIONS, start=1)},
    parts={"02": "nonverbal", "01": "verbal", "": "bonus"},
)
