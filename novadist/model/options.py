"""The shape of the network above the encoder."""

from typing import Literal

from pydantic import Field

from novadist.options import Options


class ModelOptions(Options):
    standardise: bool = True
    """Take out each corpus's offset, and scale down the directions that vary within the source's classes and clips."""
    geometry: Literal["hyperbolic", "euclidean"] = "hyperbolic"
    """The Poincaré ball, or its flat twin."""
    curvature: float = Field(1.0, ge=1e-4, le=100)
    """c, for a ball of curvature −c."""
    width: int = Field(64, ge=2, le=8192)
    """Dimensions of the frames and codewords in the ball."""
    bottleneck: int = Field(32, ge=2, le=8192)
    """Dimensions after fusion, and of the clip's embedding."""
    codebook_size: int = Field(64, ge=1, le=65536)
    """Number of prosody tokens."""
    commitment: float = Field(0.25, ge=0)
    """β, the pull of frames towards their codewords relative to the pull of codewords towards frames."""
    fusion: Literal["mobius", "continuous", "tokens", "concatenate"] = "mobius"
    """How a frame and its token are joined: by the geometry's addition, one of them alone, or by an MLP."""
    lens: bool = True
    """Calibrate intensity with a learned power of the radius."""
