"""A GPU that runs out of memory, as an error that says what to do."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from novadist.errors import NovadistError


@contextmanager
def advising_on_memory(advice: str) -> Iterator[None]:
    """Also a decorator."""
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise NovadistError(f"The GPU ran out of memory. {advice}") from error
