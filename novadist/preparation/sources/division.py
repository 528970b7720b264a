"""A source's own division into training, validation and test data, as cells, folders and files name it."""

import functools
import re
from collections.abc import Iterable

from novadist.preparation.labels import plain_keyword

WORDS = {
    "train": ("train", "training", "trn", "tr"),
    "validation": ("dev", "devel", "development", "val", "valid", "validation", "validate"),
    "test": ("test", "testing", "tst", "eval", "evaluation", "heldout", "holdout"),
}
SPLITS = {word: split for split, words in WORDS.items() for word in words}
# What may stand beside such a word, as in `train_set`, `test-clean` or `dev-00000-of-00002.parquet`.
FILLERS = frozenset(
    {"set", "data", "dataset", "split", "splits", "part", "fold", "audio", "wav", "wavs", "clips", "files"}
    | {"clean", "other", "public", "private", "of", "tar", "parquet"}
)


def _words(name: str) -> set[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    return set(re.findall(r"[^\W\d_]+", re.sub(r"(?<=h[eo]ld)[-_ ](?=out)", "", spaced)))


def split_in(name: str) -> str | None:
    """The one split that a name mentions, as `emodb_test_fold_1.json` does. `tr` is more often Turkish."""
    found = {SPLITS[word] for word in _words(name) - {"tr"} if word in SPLITS}
    return found.pop() if len(found) == 1 else None


@functools.lru_cache(maxsize=1024)
def split_word(name: str) -> str | None:
    """The split of a name that says nothing else: `Train`, `dev_set`, `Test1`."""
    return split_in(name) if _words(name) - FILLERS <= SPLITS.keys() else None


def split_cell(text: str) -> str | None:
    """The split that a cell of a split column means."""
    return SPLITS.get(plain_keyword(text)) or split_word(text)


def split_folders(names: Iterable[str]) -> dict[str, str]:
    """Those of a source's folders that name a split. Names such as `emodb_test` count only beside an `emodb_train`."""
    found = {name: split for name in names if (split := split_in(name))}
    if is_division(found.values()):
        return found
    return {name: split for name, split in found.items() if split_word(name)}


def is_division(splits: Iterable[str | None]) -> bool:
    """Whether some are for training and some are not."""
    found = set(splits) - {None}
    return "train" in found and len(found) > 1
