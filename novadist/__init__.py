"""Speech emotion recognition for languages with no emotion labels."""

import os
from pathlib import Path

from novadist.api import Model, load, prepare, train
from novadist.errors import NovadistError

__all__ = ["Model", "NovadistError", "load", "prepare", "train"]
__version__ = "0.1.0"

# PyTorch reads this at its first tensor. With huge pages, a step on a CPU spends far less time in page faults.
if Path("/sys/kernel/mm/transparent_hugepage").exists():
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
