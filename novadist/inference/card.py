"""The model card: `README.md` in a model's folder."""

import json
import re
from typing import Any

from novadist.inference.saved import Description
from novadist.inference.verdict import verdict
from novadist.text import markdown_table, markdown_text, percent

# By the start of the Hub id, as the publishers' model cards give them.
LICENCES = {
    "openai/whisper": "Apache-2.0 on the Hub (MIT in its code repository)",
    "facebook/wav2vec2": "Apache-2.0",
    "facebook/hubert": "Apache-2.0",
    "facebook/mms": "CC BY-NC 4.0, which forbids commercial use",
}
TRUST = "## How far to trust it"
LIMITS = """\
- It predicts how a voice sounds, not what a person feels. Do not use it to make decisions about people.
- It must choose among its classes: speech that shows none of them still gets one.
- It is fitted to the recordings above. Other microphones, rooms, languages or speaking styles need their own run.
- Its probabilities were calibrated on {basis}, and may be too sure of anything else."""


def _scores(summary: dict[str, Any]) -> str:
    rows = [
        [each["dataset"], each["role"], each["clips"], *(percent(each[key]) for key in ("ua", "wa", "macro_f1"))]
        for each in summary["scores"]
    ]
    parts = [markdown_table(["Dataset", "Role", "Clips", "UA %", "WA %", "Macro-F1 %"], rows)] if rows else []
    parts = [*parts, *map(markdown_text, summary["notes"])] or ["None: no labels."]
    if summary["kept"] != "trained":
        parts.append("The run kept its unadapted model.")
    return "\n\n".join(["## Scores", *parts])


def _trust(summary: dict[str, Any]) -> str:
    return "\n\n".join([TRUST, *(markdown_text(" ".join(paragraph)) for paragraph in verdict(summary))])


def with_scores(card: str, summary: dict[str, Any]) -> str:
    """The card with the scores of `summary`. What its owner has written in other sections stays."""
    section = r"(?ms)^{}$.*?(?=\s*^## |\s*\Z)"
    card = re.sub(section.format("## Scores"), lambda _: _scores(summary), card, count=1)
    card = re.sub(section.format(TRUST), lambda _: _trust(summary), card, count=1)
    return re.sub(r"(?<=were calibrated on ).*(?=, and may be)", lambda _: summary["calibration"]["basis"], card)


def inherited_terms(card: str) -> str:
    """The credit and terms in the card of a model that a run starts from. They hold for the new model too."""
    found = re.search(r"(?ms)^## Credit and terms\s*$.*?(?=^## |\Z)", card)
    return f"\n{found[0].rstrip()}\n" if found else ""


def model_card(
    description: Description, data: list[tuple[str, str, int]], recipe: dict[str, Any], summary: dict[str, Any]
) -> str:
    """`data` has the name, role and number of clips of each dataset."""
    name = description.encoder.name
    licence = next((text for start, text in LICENCES.items() if name.startswith(start)), "see its publisher's page")
    sections = [
        "---\npipeline_tag: audio-classification\nlibrary_name: novadist\n---",
        "# Speech emotion recogniser",
        f"Trained with novadist. Classes: {markdown_text(', '.join(description.classes))}.",
        "```sh\nnovadist predict THIS_FOLDER clip.wav\n```",
        _trust(summary),
        "## Data",
        markdown_table(["Dataset", "Role", "Clips"], data),
        _scores(summary),
        "## Licences",
        f"The weights include those of the encoder {markdown_text(name)}. Its licence: {licence}. "
        "The licences of the datasets may also restrict this model.",
        "## Limits",
        LIMITS.format(basis=description.calibration.basis),
        "## Recipe",
        markdown_table(
            ["Key", "Value"], [(key, json.dumps(value, ensure_ascii=False)) for key, value in recipe.items()]
        ),
    ]
    return "\n\n".join(sections) + "\n"
