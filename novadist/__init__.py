"""Speech emotion recognition for languages with no emotion labels."""

import os
import sys
from pathlib import Path
from types import ModuleType

from novadist.api import Model, load, prepare, train
from novadist.errors import NovadistError

__all__ = ["Model", "NovadistError", "load", "prepare", "train"]
__version__ = "0.1.0"


class _Package(ModuleType):
    def __setattr__(self, name: str, value: object) -> None:
        """Importing `novadist.train`, which is there for `python -m`, would replace the function of that name."""
        if not (name in __all__ and isinstance(value, ModuleType)):
            super().__setattr__(name, value)


sys.modules[__name__].__class__ = _Package

# PyTorch reads this at its first tensor. With huge pages, a step on a CPU spends far less time in page faults.
if Path("/sys/kernel/mm/transparent_hugepage").exists():
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
# PyTorch 2.14 would compile kernels for some shapes with Triton, and machines often have no C compiler.
os.environ.setdefault("TORCH_DISABLE_NATIVE_JIT", "1")
