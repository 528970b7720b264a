"""Projecting source clips, target clips and prototypes onto the Poincaré disk."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot

from novadist.collectives import Collectives
from novadist.data.clips import UNLABELLED, clips_of
from novadist.evaluation.summary import Snapshot
from novadist.geometry import frechet_means
from novadist.model.head import geometry_of
from novadist.model.options import ModelOptions
from novadist.training.job import Job


class Cloud(NamedTuple):
    points: Tensor
    """(clips, width) tangent vectors or, once projected, (clips, 2) points of the unit disk."""
    classes: np.ndarray


def embeddings(job: Job, snapshot: Snapshot) -> tuple[Cloud, Cloud]:
    """The labelled source clips, and the target clips with their labels or else their predicted classes."""
    datasets, rows = snapshot.dataset.numpy(), snapshot.row.numpy()
    labels = np.full(len(rows), UNLABELLED)
    for position, dataset in enumerate(job.datasets):
        clips = clips_of(job.datasets, position, "all", job.classes)
        by_row = np.full(len(dataset), UNLABELLED)
        by_row[clips.row] = clips.label
        labels[datasets == position] = by_row[rows[datasets == position]]
    in_target = datasets >= len(job.config.data.source)
    in_source = ~in_target & (labels != UNLABELLED)
    classes = np.where(labels == UNLABELLED, snapshot.logits.argmax(1).numpy(), labels)
    source, target = (Cloud(snapshot.pooled[torch.from_numpy(part)], classes[part]) for part in (in_source, in_target))
    return source, target


def project(options: ModelOptions, source: Cloud, target: Cloud) -> tuple[Cloud, Cloud, Cloud]:
    """The source, the target and the prototypes in the unit disk.

    Principal axes would lay some of the classes over others. So tangent vectors go through the linear map that sets
    the prototypes evenly around the centre, each at its true distance, and no vector's norm grows.
    """
    known = source if len(source.points) else target
    geometry, (present, members) = geometry_of(options), np.unique(known.classes, return_inverse=True)
    embedded = geometry.exp0(known.points.double())
    prototypes = geometry.log0(frechet_means(geometry, embedded, one_hot(torch.from_numpy(members)), Collectives()))
    angles = 2 * torch.pi * torch.arange(len(present)) / len(present)
    wanted = torch.stack([angles.sin(), angles.cos()], 1) * prototypes.norm(dim=1, keepdim=True)
    onto_plane = torch.linalg.pinv(prototypes, rtol=1e-3) @ wanted

    def onto_disk(tangent: Tensor) -> Tensor:
        flat = tangent.double() @ onto_plane
        return geometry.exp0(flat * (tangent.norm(dim=1) / flat.norm(dim=1).clamp_min(1e-12)).clamp_max(1)[:, None])

    projected = [onto_disk(tangent) for tangent in (source.points, target.points, prototypes)]
    farthest = float(torch.cat(projected).norm(dim=1).max().clamp_min(1e-12))
    scale = options.curvature**0.5 if options.geometry == "hyperbolic" else 0.97 / farthest
    first, second, third = (points * scale for points in projected)
    return Cloud(first, source.classes), Cloud(second, target.classes), Cloud(third, present)
