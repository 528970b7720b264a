"""How far to trust a model, in plain words. The terminal, the report and the model card all begin with it."""

from typing import Any

# A model that predicts one class for more of the clips than this says so.
NEARLY_ALL = 0.85
UNKNOWN = "The accuracy on your audio is unknown."
SUGGEST = "novadist suggest RUN DATASET -o label.html"


def _percent(share: float) -> str:
    return f"{100 * share:.0f}%"


def _accuracy(entry: dict[str, Any], name: str) -> list[str]:
    (low, high), majority = entry["interval"], entry["majority"]
    if entry["basis"] == "given labels":
        start = f"The accuracy on {name} is about {_percent(entry['accuracy'])}"
        basis = f"This is an estimate from your {entry['labels']:,} labels, each predicted while it was hidden."
    else:
        start = f"The accuracy on {name} is {_percent(entry['accuracy'])}"
        basis = f"This is measured on {entry['labels']:,} clips whose labels training did not see."
    said = [
        f"{start}, and likely between {_percent(low)} and {_percent(high)} (a 95% interval).",
        f"{basis} Guessing would get {_percent(entry['chance'])}, and always answering {majority['class']} "
        f"{'about ' * (entry['basis'] == 'given labels')}{_percent(majority['share'])}.",
    ]
    if low <= max(majority["share"], entry["chance"]):
        said.append("So the model is not clearly better than that. More labels would improve it, and narrow the range.")
    return said


def verdict(summary: dict[str, Any], suggest: str = SUGGEST, named: bool = False) -> list[list[str]]:
    """A paragraph for each target, whose first sentence is the answer. `suggest` is the command for the next step."""
    if not (entries := summary.get("trust")):
        return [[UNKNOWN, "This run had no target. To find out, train with data.target."]]
    paragraphs = []
    for entry in entries:
        name = f"the dataset {entry['dataset']}" if named or len(entries) > 1 else "your audio"
        if entry["basis"]:
            said = _accuracy(entry, name)
        else:
            said = [
                f"The accuracy on {name} is unknown.",
                "It may be no better than guessing, and no other score can tell.",
                f"To find out, label 25 clips by ear: {suggest}",
            ]
        if (most := entry["most_predicted"])["share"] > NEARLY_ALL:
            said.insert(
                2,
                f"The model calls {_percent(most['share'])} of these clips {most['class']}. Unless they really are, "
                "it is not telling emotions apart.",
            )
        paragraphs.append(said)
    return paragraphs
