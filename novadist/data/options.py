"""Which data a run reads, and how."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from novadist.environment import local_cache_folder
from novadist.options import Listed, LocalFile, Location, Options
from novadist.storage.paths import is_local
from novadist.storage.s3 import S3Path

Split = Literal["all", "train", "heldout"]


class DataOptions(Options):
    source: Listed[Location] = ()
    """The labelled dataset, as `novadist prepare` wrote it, or a list of them. Empty adapts the starter model."""
    target: Listed[Location] = ()
    """The dataset to adapt to, or a list of them. Any labels in it serve only the final score."""
    classes: Listed[str] = ()
    """The classes to learn. Empty means all that the sources have."""
    labels: Listed[LocalFile] = ()
    """A CSV that labels a few target clips, as `novadist suggest` writes it, or a list of them."""
    use_speakers: bool | Literal["auto"] = "auto"
    """Take out each target speaker's mean when clips vote; auto does unless speakers keep to one emotion each."""
    supervised: bool = False
    """Train on the target's own labels, and score its held-out split: a ceiling for benchmarks."""
    source_split: Split | Literal["auto"] = "auto"
    """The source clips to train on; auto is train unless that lacks a class, and never a user's own test split."""
    target_split: Split | Literal["auto"] = "auto"
    """The target clips to adapt to; auto is all, or train where the dataset has a user's own test split."""
    target_snr: float | None = Field(None, ge=-50, le=100)
    """Add white noise to each target clip at this signal-to-noise ratio in dB, for adapting and for scoring."""
    max_seconds: float = Field(8.0, ge=0.1, le=30)
    """Training crops longer clips to this length, and prediction averages windows of it."""
    cache_dir: Location | None = None
    """Where the output of frozen layers is kept, on a disk or s3://; null is $NOVADIST_CACHE or ~/.cache/novadist."""
    cache_limit_gb: float = Field(20.0, ge=0)
    """The most disk that a run's features may take. Clips that do not fit go through the encoder at each use."""

    @property
    def cache_folder(self) -> Path:
        """Features are read from a disk, even those that come from S3."""
        return self.cache_dir if is_local(self.cache_dir) else local_cache_folder()

    @property
    def cache_store(self) -> S3Path | None:
        return None if is_local(self.cache_dir) else self.cache_dir
