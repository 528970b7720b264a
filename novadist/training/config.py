"""A run's whole configuration: from a named recipe or a YAML file, then `key=value` overrides."""

import difflib
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from pydantic import Field, ValidationError
from ruamel.yaml import YAML, YAMLError

from novadist.adaptation.options import AdaptOptions
from novadist.data.options import DataOptions
from novadist.encoders.options import EncoderOptions
from novadist.errors import NovadistError
from novadist.model.options import ModelOptions
from novadist.options import Options
from novadist.training.format_1 import upgraded
from novadist.training.options import ClusterOptions, RunOptions, TrainOptions, ZeroOptions

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the recipes inside the package; a checkout has them beside it.
RECIPES = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
Schema = TypeVar("Schema", bound=Options)
# A fine-tuned encoder keeps its activations, and the usual batch of them would not fit a laptop.
TUNING_BATCH_SIZE = 32
MAX_FILE_BYTES = 1_000_000


class Config(Options):
    seed: int = Field(0, ge=0, lt=2**63)
    """Decides the first weights, the batches and dropout."""
    data: DataOptions = DataOptions()
    encoder: EncoderOptions = EncoderOptions()
    model: ModelOptions = ModelOptions()
    adapt: AdaptOptions = AdaptOptions()
    train: TrainOptions = TrainOptions()
    cluster: ClusterOptions = ClusterOptions()
    zero: ZeroOptions = ZeroOptions()
    run: RunOptions = RunOptions()

    def flat(self) -> dict[str, Any]:
        """Every value under its dotted key, as JSON would hold it."""
        return flatten(self.model_dump(mode="json"))

    def changed(self, values: Mapping[str, Any]) -> "Config":
        """As if `values` had been given with the keys that were: a default that follows another key still does."""
        return validate(flatten(self.model_dump(mode="json", exclude_unset=True)) | dict(values))

    def as_yaml(self) -> str:
        yaml, text = YAML(), io.StringIO()
        yaml.width = 4096
        yaml.dump(self.model_dump(mode="json"), text)
        return text.getvalue()


def flatten(nested: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Dotted keys. Only sections nest, so a mapping one level down is a value."""
    flat: dict[str, Any] = {}
    for key, value in nested.items():
        if not prefix and key in Config.model_fields and key != "seed" and value in ("", None):
            continue  # a section whose keys are all commented out
        entries = flatten(value, f"{key}.") if isinstance(value, Mapping) and not prefix else {f"{prefix}{key}": value}
        if twice := flat.keys() & entries.keys():
            raise NovadistError(f"The key {twice.pop()} is given twice.")
        flat |= entries
    return flat


KEYS = tuple(Config().flat())


def recipe_names() -> list[str]:
    return sorted(path.stem for path in RECIPES.glob("*.yaml"))


def parse_yaml(text: str, origin: str) -> Any:
    """YAML with every scalar left as text, for the schema to type: `3e-5` is a number and a folder `001` is not."""
    try:
        return YAML(typ="base", pure=True).load(text)  # the optional C parser refuses [s3://bucket]
    except (YAMLError, RecursionError) as error:
        raise NovadistError(f"{origin} is not valid YAML: {error}") from error


def read_yaml(path: Path) -> dict[str, Any]:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise NovadistError(f"{path} is over {MAX_FILE_BYTES:,} bytes, too large for a config.")
    try:
        content = parse_yaml(path.read_text(encoding="utf-8-sig"), str(path)) or {}
    except UnicodeDecodeError as error:
        raise NovadistError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    if not isinstance(content, dict):
        raise NovadistError(f"{path} must hold `key: value` lines, such as `seed: 1`.")
    return content


def read_recipe(name: str, folder: Path, seen: tuple[Path, ...] = ()) -> dict[str, Any]:
    """The dotted keys of a built-in recipe, or of a file relative to `folder`, over those of what it `extends`."""
    built_in, file = RECIPES / f"{name.lower()}.yaml", folder / Path(name).expanduser()
    path = (built_in if name.lower() in recipe_names() else file).resolve()
    if not path.is_file():
        raise NovadistError(f"The config {name} is neither a file nor one of: {', '.join(recipe_names())}.")
    if path in seen:
        raise NovadistError(f"{path} extends itself.")
    content = read_yaml(path)
    base = content.pop("extends", None)
    keys = flatten(content)
    if "run.keep_checkpoints" in keys and "adapt.domain_weight" in keys:  # as a run or a sweep wrote it, with every key
        keys = upgraded(keys)
    return (read_recipe(str(base), path.parent, (*seen, path)) if base else {}) | keys


def parse_overrides(overrides: Sequence[str]) -> dict[str, Any]:
    values = {}
    for override in overrides:
        key, equals, value = (part.strip() for part in override.partition("="))
        if not equals or not value:
            raise NovadistError(f"Expected key=value with no spaces, such as train.epochs=10, but got {override!r}.")
        values[key] = parse_yaml(value, override) if value[0] + value[-1] in ("[]", "{}") else value
    return values


def check_key(key: str) -> None:
    if key not in KEYS:
        alike = [known for known in KEYS if key.lower().rpartition(".")[2] in known.split(".")]
        close = difflib.get_close_matches(key.lower(), KEYS, n=1, cutoff=0.8) or alike
        close = close or difflib.get_close_matches(key.lower(), KEYS)
        hint = f"Did you mean {' or '.join(close)}?" if close else "`novadist train --keys` lists them all."
        raise NovadistError(f"Unknown key {key}. {hint}")


def checked(schema: type[Schema], values: Mapping[str, Any]) -> Schema:
    """`values` as a `schema`, or an error with one line for each bad key."""
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        problems = {".".join(map(str, found["loc"][:2])): found for found in reversed(error.errors())}
        lines = [
            f"{key}={str(found['input'])[:80]}: {found['msg'].removeprefix('Value error, ')}."
            for key, found in problems.items()
        ]
        raise NovadistError("\n".join(f"Bad value {line}" for line in lines)) from error


def validate(values: Mapping[str, Any]) -> Config:
    """The one check that the command line, YAML files, sweeps and resumed runs all pass."""
    nested: dict[str, Any] = {}
    for key, value in values.items():
        check_key(key)
        section, _, name = key.rpartition(".")
        is_null = isinstance(value, str) and value.lower() in ("", "~", "null")
        (nested.setdefault(section, {}) if section else nested)[name] = None if is_null else value
    config = checked(Config, nested)
    if not config.encoder.freeze and "train.batch_size" not in values:
        train = config.train.model_copy(update={"batch_size": TUNING_BATCH_SIZE})
        train.model_fields_set.remove("batch_size")  # it is still a default
        return config.model_copy(update={"train": train})
    return config


def load_config(
    name: str | None = None, overrides: Sequence[str] = (), values: Mapping[str, Any] | None = None
) -> Config:
    return validate(read_recipe(name or "default", Path()) | parse_overrides(overrides) | dict(values or {}))


def describe_key(key: str) -> str:
    section, _, name = key.rpartition(".")
    owner: type[Options] = type(getattr(Config(), section)) if section else Config
    return owner.model_fields[name].description or ""
