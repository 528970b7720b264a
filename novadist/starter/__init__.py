"""The model that comes with the package, for those who have no source corpus."""

from pathlib import Path

from novadist.storage.paths import AnyPath, as_path

STARTER = "starter"
FOLDER = Path(__file__).parent / "model"


def resolve_model_path(name: str) -> AnyPath:
    """`starter` is this model, unless a user's own model or run has that name here."""
    path = as_path(name)
    is_starter = name == STARTER and not any((path / file).exists() for file in ("model.json", "run.json"))
    return FOLDER if is_starter else path
