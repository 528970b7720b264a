"""One module for each value of `adapt.method`, each with a subclass of `Method` named `Adaptation`."""

import pkgutil

METHODS = tuple(module.name for module in pkgutil.iter_modules(__path__))
