"""Finding a pretrained checkpoint on disk, or downloading it."""

import hashlib
import json
import logging
from contextlib import suppress
from pathlib import Path

from novadist.encoders.options import NAMES
from novadist.errors import NovadistError
from novadist.storage.disk_errors import DiskError, explaining_disk_errors

_PREPROCESSOR = "preprocessor_config.json"
_DESCRIPTIONS = ["config.json", _PREPROCESSOR]
# In order of preference. Most repositories hold the same weights in several forms, and one is enough.
# The patterns also match the index of an fp32 variant. It is no weights, but stored runs' digests include it.
_WEIGHTS = {
    "model.safetensors": ["model.safetensors*", "model-*.safetensors"],
    "pytorch_model.bin": ["pytorch_model.bin*", "pytorch_model-*.bin"],
}
log = logging.getLogger(__name__)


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


def _form(folder: Path) -> str | None:
    """The name of the weights that transformers would load from here, as one file or as shards with an index."""
    return next((name for name in _WEIGHTS if (folder / name).is_file() or _index(folder, name).is_file()), None)


def _index(folder: Path, form: str) -> Path:
    return folder / f"{form}.index.json"


def _missing_shards(folder: Path, form: str) -> list[str]:
    if (folder / form).is_file():
        return []
    try:
        shards = sorted(set(json.loads(_index(folder, form).read_bytes())["weight_map"].values()))
        return [shard for shard in shards if not (folder / shard).is_file()]
    except (ValueError, KeyError, TypeError, AttributeError):
        return [f"a readable {_index(folder, form).name}"]


def _has_weights(folder: Path) -> bool:
    form = _form(folder)
    return form is not None and not _missing_shards(folder, form)


def _lacks_preprocessor(folder: Path) -> bool | None:
    """Whether the repository has that file and this copy does not. None if there is no telling.

    Not all repositories have it, and it says how audio is scaled. The Hub's client notes what a repository holds.
    """
    cache = folder.parent.parent
    if (folder / _PREPROCESSOR).is_file() or (cache / ".no_exist" / folder.name / _PREPROCESSOR).exists():
        return False
    for listing in (cache / "trees" / f"{folder.name}.json", *folder.glob(".cache/huggingface/trees/*.json")):
        with suppress(OSError, ValueError, KeyError):
            return _PREPROCESSOR in json.loads(listing.read_bytes())["files"]
    return None


def checkpoint_folder(name: str) -> Path:
    """Where the checkpoint `name` lies. The Hub is asked only for one that is not whole on this machine yet."""
    name = full_name(name)
    is_folder = Path(name).is_absolute()
    folder = Path(name) if is_folder else _download(name)
    form = _form(folder)
    if form is None or not (folder / "config.json").is_file():
        raise NovadistError(
            f"The encoder {name} has no config.json with model.safetensors or pytorch_model.bin beside it. "
            + "encoder.name must be a model as transformers' save_pretrained writes it."
            + " If its download was cut short, run the command again where huggingface.co can be reached."
            * (not is_folder)
        )
    if missing := _missing_shards(folder, form) + [_PREPROCESSOR] * bool(_lacks_preprocessor(folder)):
        advice = "Download or copy it again" if is_folder else "Run the command where huggingface.co can be reached"
        raise NovadistError(f"The encoder {name} is incomplete: {folder} lacks {missing[0]}. {advice}.")
    return folder


def _download(hub_id: str) -> Path:
    from huggingface_hub import constants, snapshot_download, try_to_load_from_cache

    try:
        with explaining_disk_errors(constants.HF_HUB_CACHE, "set HF_HOME to another folder"):
            cached = try_to_load_from_cache(hub_id, "config.json")
            if isinstance(cached, str) and _has_weights(folder := Path(cached).parent):
                if _lacks_preprocessor(folder) is not False:
                    # At the same commit, and no more than this: the weights' digest must not change.
                    snapshot_download(hub_id, revision=folder.name, allow_patterns=_DESCRIPTIONS)
                if _lacks_preprocessor(folder) is None:
                    log.warning("%s has no %s here, and the Hub did not say whether it should.", hub_id, _PREPROCESSOR)
                return folder
            for patterns in _WEIGHTS.values():
                folder = Path(str(snapshot_download(hub_id, allow_patterns=_DESCRIPTIONS + patterns)))
                if _has_weights(folder):
                    break
    except DiskError:
        raise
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
    patterns = _WEIGHTS.get(_form(folder) or "", [])
    for path in sorted(file for pattern in patterns for file in folder.glob(pattern)):
        blob = path.resolve()
        if blob.parent.name == "blobs" and len(blob.name) == 64:  # the Hub's cache names a file by its SHA-256
            digest.update(blob.name.encode())
        else:
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").hexdigest().encode())
    return digest.hexdigest()
