"""Downloads from the Hugging Face Hub, and pretrained checkpoints on disk."""

import hashlib
import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from novadist.encoders.options import NAMES
from novadist.errors import NovadistError, explaining_disk_errors

CONFIG, PREPROCESSOR = "config.json", "preprocessor_config.json"
# The files of each weight format, in order of preference. Most repositories hold several formats, and one is enough.
# The patterns also match the index of an fp32 variant. It holds no weights, but stored runs' digests include it.
_WEIGHT_PATTERNS = {
    "model.safetensors": ["model.safetensors*", "model-*.safetensors"],
    "pytorch_model.bin": ["pytorch_model.bin*", "pytorch_model-*.bin"],
}
log = logging.getLogger(__name__)


class HubError(NovadistError):
    """A download failed. The message is the reason alone, for the caller to put in context."""


@contextmanager
def _raising_hub_errors() -> Iterator[None]:
    from huggingface_hub import constants, errors

    try:
        with explaining_disk_errors(constants.HF_HUB_CACHE, "set HF_HOME to another folder"):
            yield
    except NovadistError:
        raise
    except errors.GatedRepoError as error:
        raise HubError("the model is gated") from error
    except errors.RepositoryNotFoundError as error:
        raise HubError("it does not exist, or is private") from error
    except Exception as error:  # a transfer fails in httpx, in hf_xet or in the system, and they share no type
        raise HubError(str(error).strip().partition("\n")[0] or type(error).__name__) from error


@_raising_hub_errors()
def download(hub_id: str, patterns: list[str], revision: str | None = None) -> Path:
    """The folder in the Hub's cache that holds those of the repository's files that match `patterns`."""
    from huggingface_hub import snapshot_download

    return Path(str(snapshot_download(hub_id, revision=revision, allow_patterns=patterns)))


def assets_folder() -> Path:
    """Where the Hub's client lets a library keep what it derives from a model."""
    from huggingface_hub import constants

    return Path(constants.HF_ASSETS_CACHE) / "novadist"


def resolve_name(name: str) -> str:
    """The absolute folder or the Hub id that `encoder.name` stands for."""
    folder = Path(name).expanduser()
    if name.lower() in NAMES and not (folder / CONFIG).is_file():
        return NAMES[name.lower()]
    if folder.is_dir():
        return str(folder.resolve())
    if name.count("/") != 1 or name.startswith(("/", ".", "~")):
        raise NovadistError(
            f"encoder.name={name} is not a folder, a Hub id (OWNER/MODEL) or one of: {', '.join(NAMES)}."
        )
    return name


def _weight_format(folder: Path) -> str | None:
    """The weights that transformers would load from here, as one file or as shards with an index."""
    for name in _WEIGHT_PATTERNS:
        if (folder / name).is_file() or (folder / f"{name}.index.json").is_file():
            return name
    return None


def weight_files(folder: Path) -> list[Path]:
    weight_format = _weight_format(folder)
    assert weight_format is not None
    if (folder / weight_format).is_file():
        return [folder / weight_format]
    shards = json.loads((folder / f"{weight_format}.index.json").read_bytes())["weight_map"].values()
    return [folder / shard for shard in sorted(set(shards))]


def _missing_shards(folder: Path, weight_format: str) -> list[str]:
    try:
        return [file.name for file in weight_files(folder) if not file.is_file()]
    except (ValueError, KeyError, TypeError, AttributeError):
        return [f"a readable {weight_format}.index.json"]


def _has_weights(folder: Path) -> bool:
    weight_format = _weight_format(folder)
    return weight_format is not None and not _missing_shards(folder, weight_format)


def _lacks_preprocessor(folder: Path) -> bool | None:
    """Whether the repository has that file, which says how audio is scaled, and this copy does not. None if unknown."""
    cache = folder.parent.parent
    if (folder / PREPROCESSOR).is_file() or (cache / ".no_exist" / folder.name / PREPROCESSOR).exists():
        return False
    # The client's `get_cached_repo_tree` reads these listings too, but needs a Hub id, which a copied folder lacks.
    for listing in (cache / "trees" / f"{folder.name}.json", *folder.glob(".cache/huggingface/trees/*.json")):
        with suppress(OSError, ValueError, KeyError):
            return PREPROCESSOR in json.loads(listing.read_bytes())["files"]
    return None


@_raising_hub_errors()
def _hub_checkpoint(hub_id: str) -> Path:
    """The checkpoint's folder in the Hub's cache, after downloading what it lacks."""
    from huggingface_hub import try_to_load_from_cache

    cached = try_to_load_from_cache(hub_id, CONFIG)
    if isinstance(cached, str) and _has_weights(folder := Path(cached).parent):
        if _lacks_preprocessor(folder) is not False:
            # At the same commit, and no more than this: the weights' digest must not change.
            download(hub_id, [CONFIG, PREPROCESSOR], revision=folder.name)
        if _lacks_preprocessor(folder) is None:
            log.warning("%s has no %s here, and the Hub did not say whether it should.", hub_id, PREPROCESSOR)
        return folder
    for patterns in _WEIGHT_PATTERNS.values():
        folder = download(hub_id, [CONFIG, PREPROCESSOR, *patterns])
        if _has_weights(folder):
            break
    return folder


def checkpoint_folder(name: str) -> Path:
    """The folder of the checkpoint `name`. The Hub is asked only for one that is not complete on this machine yet."""
    name = resolve_name(name)
    is_local = Path(name).is_absolute()
    try:
        folder = Path(name) if is_local else _hub_checkpoint(name)
    except HubError as error:
        raise NovadistError(
            f"Could not download the encoder {name} from huggingface.co ({error})\n"
            "Check the name and the network, and run `hf auth login` if the model is gated. Or run "
            f"`hf download {name} --local-dir FOLDER` on another machine, copy the folder here and pass "
            "encoder.name=FOLDER."
        ) from error

    weight_format = _weight_format(folder)
    if weight_format is None or not (folder / CONFIG).is_file():
        retry = " If its download was cut short, run the command again where huggingface.co can be reached."
        raise NovadistError(
            f"The encoder {name} has no config.json with model.safetensors or pytorch_model.bin beside it. "
            f"encoder.name must be a model as transformers' save_pretrained writes it.{'' if is_local else retry}"
        )
    missing = _missing_shards(folder, weight_format)
    if _lacks_preprocessor(folder):
        missing.append(PREPROCESSOR)
    if missing:
        advice = "Download or copy it again" if is_local else "Run the command where huggingface.co can be reached"
        raise NovadistError(f"The encoder {name} is incomplete: {folder} lacks {missing[0]}. {advice}.")
    return folder


def weights_digest(folder: Path) -> str:
    """A hash of the checkpoint's weight files. Runs and models store it, and the feature cache's key includes it."""
    digest = hashlib.sha256()
    patterns = _WEIGHT_PATTERNS.get(_weight_format(folder) or "", [])
    for path in sorted(file for pattern in patterns for file in folder.glob(pattern)):
        blob = path.resolve()
        if blob.parent.name == "blobs" and len(blob.name) == 64:  # the Hub's cache names a file by its SHA-256
            digest.update(blob.name.encode())
        else:
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").hexdigest().encode())
    return digest.hexdigest()
