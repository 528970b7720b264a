"""The base of every component's options."""

from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict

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

Location = Annotated[Path, AfterValidator(lambda path: path.expanduser().resolve())]
"""A path made absolute, since workers run in other folders than the command."""
