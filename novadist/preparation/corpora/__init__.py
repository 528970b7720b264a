"""The corpora that novadist recognises. Each module here defines one `CORPUS`, and is found by being here."""

import importlib
import pkgutil

from novadist.preparation.sources.corpus import Corpus

_MODULES = [importlib.import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__)]
CORPORA: dict[str, Corpus] = {module.CORPUS.name: module.CORPUS for module in _MODULES}
