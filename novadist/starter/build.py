"""Making the starter model: `python -m novadist.starter.build DATA OUT`.

DATA holds the corpus folders emogator/ and emodb/, and the manifests banglaser.csv and jvnv.csv (path, label, speaker).
"""

import argparse
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import novadist
from novadist.data.dataset import Dataset
from novadist.errors import NovadistError
from novadist.inference import saved
from novadist.inference.card import LIMITS
from novadist.storage.files import atomic
from novadist.storage.paths import scratch
from novadist.text import markdown_table

CLASSES = ("anger", "disgust", "fear", "happy", "neutral", "sadness")


class Corpus(NamedTuple):
    path: str
    """Inside DATA."""
    title: str
    audio: str
    makers: str
    licence: str


# Only corpora that allow commercial use.
CORPORA = {
    "emogator": Corpus("emogator", "EmoGator", "Non-verbal bursts", "Buhl, 2023", "Apache-2.0"),
    "emodb": Corpus(
        "emodb",
        "Emo-DB",
        "Acted German",
        "Burkhardt, Paeschke, Rolfes, Sendlmeier and Weiss, 2005",
        "reported as CC BY 4.0",
    ),
    "banglaser": Corpus(
        "banglaser.csv",
        "BanglaSER",
        "Acted Bangla",
        "BanglaSER, 2022, Mendeley Data t9h6p943xy",
        "reported as CC BY 4.0",
    ),
    "jvnv": Corpus("jvnv.csv", "JVNV", "Acted Japanese", "Xin and others, 2023", "CC BY-SA 4.0"),
}
CARD = """\
# The starter model

It predicts {classes}. It is a head and class statistics over the encoder {encoder}, which comes from the Hub.

```sh
novadist predict starter clip.wav
novadist train data.target=prepared/speech run.dir=runs/first
```

## Limits

{limits}

## Credit and terms

novadist's starter model was fitted to these corpora, whose makers recorded and labelled them. It holds none of their
audio, only statistics, and loudness contours by which it knows their clips again.

{table}

Each allows commercial use, and asks for credit. JVNV's licence also asks that adaptations be shared alike, so the
starter model is under CC BY-SA 4.0. Keep this section with any model that you adapt from it.
"""


def build(sources: Mapping[str, Dataset], out: Path, settings: Mapping[str, Any] | None = None) -> None:
    """`sources` are prepared datasets, by their names in `CORPORA`."""
    # The head's closed-form initialisation weights all corpora alike. Further steps would follow the largest.
    fixed = {"adapt.method": "none", "train.max_steps": 1, "train.learning_rate": 1e-9, "train.precision": "fp32"}
    with scratch("run") as run, atomic(out) as draft:
        novadist.train(list(sources.values()), None, run, settings=fixed | dict(settings or {}))
        description, weights = saved.read_model_description(run / "model"), saved.read_model_weights(run / "model")
        # Only the standardisation for new audio, which is the last.
        kept = {k: v[-1:] if ".standardiser." in k else v for k, v in weights.items() if not k.startswith("encoder.")}
        changes = {
            "holds_encoder": False,
            "precision": "auto",
            "domains": [saved.Domain(name="pooled", fingerprint="")],
        }
        draft.mkdir()
        saved.save_model(draft, description.model_copy(update=changes), kept)
        for name in (saved.LABELLED_AUDIO, saved.STATISTICS):
            shutil.copyfile(run / "model" / name, draft / name)
        rows = [(*CORPORA[name][1:], f"{len(dataset):,}") for name, dataset in sources.items()]
        card = CARD.format(
            classes=", ".join(description.classes),
            encoder=description.encoder.name,
            limits=LIMITS.format(basis=description.calibration.basis).replace("recordings above", "recordings below"),
            table=markdown_table(["Corpus", "Audio", "Makers", "Licence", "Clips"], rows),
        )
        (draft / "README.md").write_text(card, encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path, help="a new folder")
    arguments = parser.parse_args()
    if arguments.out.exists():
        sys.exit(f"error: {arguments.out} exists already.")
    try:
        with scratch("prepared") as work:
            sources = {
                name: novadist.prepare(arguments.data / corpus.path, work / name, classes=CLASSES)
                for name, corpus in CORPORA.items()
            }
            build(sources, arguments.out)
    except NovadistError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
