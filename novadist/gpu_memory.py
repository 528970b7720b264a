"""A GPU that runs out of memory, as an error that says what to do."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from novadist.errors import NovadistError
from novadist.gpu_faults import known_fault


@contextmanager
def advising_on_memory(advice: str) -> Iterator[None]:
    """Also a decorator. An old driver or an unsupported card gets its own message, and not `advice`."""
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise NovadistError(f"The GPU ran out of memory. {advice}") from error
    except RuntimeError as error:
        if fault := known_fault(error):
            raise NovadistError(fault) from error
        raise
