"""Speech emotion recognition for languages with no emotion labels."""

from novadist.api import Model, load, prepare, train
from novadist.errors import NovadistError

__all__ = ["Model", "NovadistError", "load", "prepare", "train"]
