"""The model that comes with the package, for those who have no source corpus."""

from pathlib import Path

from novadist.storage.paths import AnyPath, as_path

STARTER = "starter"
FOLDER = Path(__file__).parent / "model"


def named_folder(name: str) -> AnyPath:
    """`starter` is this model, unless a user's own model or run has that name here."""
    place = as_path(name)
    is_ours = name == STARTER and not any((place / file).exists() for file in ("model.json", "run.json"))
    return FOLDER if is_ours else place
