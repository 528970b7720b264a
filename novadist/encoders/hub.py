"""Finding a pretrained checkpoint on disk, or downloading it."""

import hashlib
from pathlib import Path

from novadist.encoders.options import NAMES
from novadist.errors import NovadistError

_DESCRIPTIONS = ["config.json", "preprocessor_config.json"]
# In order of preference. Most repositories hold the same weights in several forms, and one is enough.
_WEIGHTS = (["model.safetensors*", "model-*.safetensors"], ["pytorch_model.bin*", "pytorch_model-*.bin"])


def full_name(name: str) -> str:
    """The absolute folder or the Hub id that `name` stands for."""
    folder = Path(name).expanduser()
    if name.lower() in NAMES and not (folder / "config.json").is_file():
        return NAMES[name.lower()]
    if folder.is_dir():
        return str(folder.resolve())
    if name.count("/") != 1 or name.startswith(("/", ".", "~")):
        raise NovadistError(
            f"encoder.name={name} is not a folder, a Hub id (OWNER/MODEL) or one of: {', '.join(NAMES)}."
        )
    return name


def _weight_files(folder: Path) -> list[Path]:
    for patterns in _WEIGHTS:
        if files := sorted(file for pattern in patterns for file in folder.glob(pattern)):
            return files
    return []


def _is_checkpoint(folder: Path) -> bool:
    return (folder / "config.json").is_file() and bool(_weight_files(folder))


def checkpoint_folder(name: str) -> Path:
    """Where the checkpoint `name` lies. The Hub is asked only for one that is not on this machine yet."""
    name = full_name(name)
    folder = Path(name) if Path(name).is_absolute() else _download(name)
    if not _is_checkpoint(folder):
        raise NovadistError(
            f"The encoder {name} has no config.json with model.safetensors or pytorch_model.bin beside it. "
            "encoder.name must be a model as transformers' save_pretrained writes it."
        )
    return folder


def _download(hub_id: str) -> Path:
    from huggingface_hub import snapshot_download, try_to_load_from_cache

    try:
        cached = try_to_load_from_cache(hub_id, "config.json")
        if isinstance(cached, str) and _is_checkpoint(Path(cached).parent):
            return Path(cached).parent
        for patterns in _WEIGHTS:
            folder = Path(str(snapshot_download(hub_id, allow_patterns=_DESCRIPTIONS + patterns)))
            if _is_checkpoint(folder):
                break
    except Exception as error:  # the Hub's client raises its own, the HTTP library's and the system's errors
        reason = (str(error).strip().splitlines() or [type(error).__name__])[0]
        raise NovadistError(
            f"Could not download the encoder {hub_id} from huggingface.co ({reason})\n"
            "Check the name and the network, and run `hf auth login` if the model is gated. Or run "
            f"`hf download {hub_id} --local-dir FOLDER` on another machine, copy the folder here and pass "
            "encoder.name=FOLDER."
        ) from error
    return folder


def weights_digest(folder: Path) -> str:
    digest = hashlib.sha256()
    for path in _weight_files(folder):
        blob = path.resolve()
        if blob.parent.name == "blobs" and len(blob.name) == 64:  # the Hub's cache names a file by its SHA-256
            digest.update(blob.name.encode())
        else:
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").hexdigest().encode())
    return digest.hexdigest()
