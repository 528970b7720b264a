"""The base of every component's options."""

from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, PlainSerializer, PlainValidator

from novadist.storage.paths import AnyPath, as_path, is_local

T = TypeVar("T")


class Options(BaseModel):
    """Frozen settings that refuse unknown keys, NaN and infinity."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)


def _as_list(value: Any) -> Any:
    if value is None:
        return ()
    return value if isinstance(value, list | tuple) else (value,)


Listed = Annotated[tuple[T, ...], BeforeValidator(_as_list)]
"""One value or a list of them."""


def _absolute_path(value: Any) -> AnyPath:
    if not isinstance(value, str | AnyPath):
        raise ValueError("Input should be a folder or an s3:// address")
    return as_path(value).expanduser().resolve()


def _local_path(value: Any) -> Path:
    if is_local(path := _absolute_path(value)):
        return path
    raise ValueError("This must be a file on a disk")


LocalFile = Annotated[Path, PlainValidator(_local_path), PlainSerializer(str, when_used="json")]
"""A path made absolute, for what only the command itself reads."""

Location = Annotated[AnyPath, PlainValidator(_absolute_path), PlainSerializer(str, when_used="json")]
"""An s3:// address, or a path made absolute, since workers run in other folders than the command."""
