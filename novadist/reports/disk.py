"""Source, target and prototypes on the Poincaré disk."""

from typing import NamedTuple

import numpy as np
import torch
from markupsafe import Markup
from torch import Tensor
from torch.nn.functional import one_hot

from novadist.collectives import Collectives
from novadist.geometry.frechet import frechet_means
from novadist.model.head import geometry_of
from novadist.model.options import ModelOptions
from novadist.reports.charts import svg
from novadist.reports.markup import colour, tag

SIZE, RADIUS = 440, 208
MOST_CLIPS = 600
LONGEST_NAME = 18


class Cloud(NamedTuple):
    points: Tensor
    """(clips, width) tangent vectors or, once flattened, (clips, 2) places in the unit disk."""
    classes: np.ndarray


def flatten(options: ModelOptions, source: Cloud, target: Cloud) -> tuple[Cloud, Cloud, Cloud]:
    """The source, the target and the prototypes in the unit disk.

    Principal axes would lay some of the classes over others. So tangent vectors go through the linear map that sets
    the prototypes evenly around the centre, each at its true distance, and none comes out longer than it went in.
    """
    known = source if len(source.points) else target
    geometry, (present, members) = geometry_of(options), np.unique(known.classes, return_inverse=True)
    embedded = geometry.exp0(known.points.double())
    prototypes = geometry.log0(frechet_means(geometry, embedded, one_hot(torch.from_numpy(members)), Collectives()))
    angles = 2 * torch.pi * torch.arange(len(present)) / len(present)
    wanted = torch.stack([angles.sin(), angles.cos()], 1) * prototypes.norm(dim=1, keepdim=True)
    onto_plane = torch.linalg.pinv(prototypes, rtol=1e-3) @ wanted

    def place(tangent: Tensor) -> Tensor:
        flat = tangent.double() @ onto_plane
        return geometry.exp0(flat * (tangent.norm(dim=1) / flat.norm(dim=1).clamp_min(1e-12)).clamp_max(1)[:, None])

    placed = [place(tangent) for tangent in (source.points, target.points, prototypes)]
    farthest = float(torch.cat(placed).norm(dim=1).max().clamp_min(1e-12))
    scale = options.curvature**0.5 if options.geometry == "hyperbolic" else 0.97 / farthest
    first, second, third = (points * scale for points in placed)
    return Cloud(first, source.classes), Cloud(second, target.classes), Cloud(third, present)


def disk(options: ModelOptions, source: Cloud, target: Cloud, names: list[str], description: str) -> Markup:
    source, target, prototypes = flatten(options, source, target)
    # At a low curvature all points lie near the centre.
    farthest = max(float(cloud.points.norm(dim=1).max()) for cloud in (source, target) if len(cloud.points))
    zoom = next(factor for factor in (100, 50, 20, 10, 5, 3, 2, 1) if factor * farthest < 1 or factor == 1)

    def spots(cloud: Cloud) -> list[tuple[float, float, int]]:
        shown = np.random.default_rng(0).permutation(len(cloud.points))[:MOST_CLIPS]
        places = SIZE / 2 + RADIUS * zoom * cloud.points.numpy()[shown] * [1, -1]
        return [(x, y, number) for (x, y), number in zip(places.tolist(), cloud.classes[shown].tolist(), strict=True)]

    centre, rim = SIZE // 2, {"stroke": "#8792a5", "stroke_dasharray": "4 4" if zoom > 1 else None}
    marks = [tag("circle", cx=centre, cy=centre, r=RADIUS, fill="#f8fafc", **rim)]
    marks.append(tag("path", d=f"M{centre - 5} {centre}h10M{centre} {centre - 5}v10", stroke="#8792a5"))
    marks.append(tag("text", f"the centre, enlarged {zoom}×" * (zoom > 1), x=0, y=SIZE - 4))
    rings = (tag("circle", cx=x, cy=y, r=2.4, stroke=colour(number)) for x, y, number in spots(source))
    dots = (tag("circle", cx=x, cy=y, r=2.8, fill=colour(number)) for x, y, number in spots(target))
    marks += [tag("g", rings, fill="none", opacity="0.35"), tag("g", dots, opacity="0.8")]
    for x, y, number in spots(prototypes):
        name = names[number] if len(names[number]) <= LONGEST_NAME else names[number][: LONGEST_NAME - 1] + "…"
        diamond = f"M{x:.1f} {y - 9:.1f}l9 9-9 9-9-9z"
        marks.append(tag("path", d=diamond, fill=colour(number), stroke="#111", stroke_width=1.5))
        marks.append(tag("text", name, x=x, y=y + (-14 if y < centre else 23), text_anchor="middle", class_="name"))
    return svg(SIZE, SIZE, description, marks)
